"""A simulator of what freezing does to a section, so that FFPE can stand as the truth behind a frozen-like image."""

import cv2
import numpy as np

from gas_monai.data.augmentations import RandomChange
from gas_monai.data.transforms import Item
from gas_monai.networks.stain import GOOD_STAIN, mean_stain
from gas_monai.slides.tissue import CLEAR_GLASS
from gas_monai.stats.change import haematoxylin

_WHITE = CLEAR_GLASS + 6
_FINEST_KEPT_GAP = 3.5  # σ in px; what is finer is a crack within the cytoplasm
_STIFFNESS = 0.004  # keeps a change of stain sane where nuclei and other tissue are of one hue


def _density(levels: np.ndarray) -> np.ndarray:
    return np.log(_WHITE / np.maximum(levels, 4, dtype=np.float32))


def _levels(density: np.ndarray) -> np.ndarray:
    return np.clip(_WHITE * np.exp(-density) + 0.5, 0, 255).astype(np.uint8)


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


class RandFreezed(RandomChange):
    """Damages RGB bytes (height, width, 3) of FFPE at 0.5 µm/px. Each pair of numbers is a range to draw from.

    The item may hold a mask of `nuclei`, or else they are guessed from the stain. A `frozen_stain` in it (the mean
    colours of other tissue and of nuclei) is given to the result, even in the `intact_share` that get nothing else.
    A `target` in it gets the wide ice gaps too, since no generator should learn to fill those. A `gap_area` in it gives
    each place's share of gaps, which is otherwise drawn. `gaps` is added: the share of each pixel that is open.

    In `cleft_share` of images the gaps are long and slanted, in `frayed_share` their edges are ragged and thin out,
    and in `strand_share` strands of tissue span them.
    """

    def __init__(
        self,
        keys: str = "image",
        smudge: tuple[float, float] = (0.2, 1.0),
        thickness: tuple[float, float] = (0.08, 0.4),
        gap_prob: float = 0.6,
        gap_area: tuple[float, float] = (0.03, 0.35),
        gap_sigma: tuple[float, float] = (1.3, 7.0),
        intact_share: float = 0.0,
        cleft_share: float = 0.0,
        frayed_share: float = 0.0,
        strand_share: float = 0.0,
        prob: float = 1.0,
    ) -> None:
        super().__init__(keys, prob)
        self.smudge, self.thickness, self.intact_share = smudge, thickness, intact_share
        self.gap_prob, self.gap_area, self.gap_sigma = gap_prob, gap_area, gap_sigma
        self.cleft_share, self.frayed_share, self.strand_share = cleft_share, frayed_share, strand_share

    def changes(self, data: Item) -> Item:
        image = data[self.keys[0]]
        is_nuclear = data["nuclei"] > 0 if "nuclei" in data else _likely_nuclei(image)
        density, changes = _density(image), {"gaps": np.zeros(is_nuclear.shape, np.float32)}
        if self.R.random() >= self.intact_share:
            nuclei = _blurred(is_nuclear.astype(np.float32), 1)
            density = self._thickened(self._smudged(density, nuclei))
            if data["gap_area"].any() if "gap_area" in data else self.R.random() < self.gap_prob:
                sigma = float(np.exp(self.R.uniform(*np.log(self.gap_sigma))))
                gaps = changes["gaps"] = self._gaps(density, nuclei, sigma, data.get("gap_area"))
                rims = 1 + self.R.uniform(0, 0.6) * _blurred(gaps, 2) * (1 - nuclei)
                density *= (rims * (1 - gaps))[..., None]
                if "target" in data and sigma > _FINEST_KEPT_GAP:
                    changes["target"] = _levels(_density(data["target"]) * (1 - gaps)[..., None])
        if "frozen_stain" in data:
            density = _in_stain(density, is_nuclear, data["frozen_stain"])
        return {**changes, self.keys[0]: _levels(density)}

    def _smudged(self, density: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
        """Chromatin runs together, and cytoplasm loses its grain."""
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (self.R.choice([3, 5]),) * 2)
        solid = _blurred(cv2.morphologyEx(density, cv2.MORPH_CLOSE, disc), 0.7)
        smooth = _blurred(density, self.R.uniform(0.4, 0.9))
        inside, outside = self.R.uniform(*self.smudge, 2).tolist()
        return (
            density
            + (solid - density) * (inside * nuclei)[..., None]
            + (smooth - density) * (outside * (1 - nuclei))[..., None]
        )

    def _thickened(self, density: np.ndarray) -> np.ndarray:
        """A second layer of cells lies out of focus, wherever there is tissue."""
        behind = _blurred(np.ascontiguousarray(density[::-1, ::-1]), self.R.uniform(2, 4))
        is_tissue = np.clip(_blurred(density[..., 1], 1.5) / 0.3 - 0.2, 0, 1)
        return density + behind * (self.R.uniform(*self.thickness) * is_tissue)[..., None]

    def _gaps(self, density: np.ndarray, nuclei: np.ndarray, sigma: float, area: np.ndarray | None) -> np.ndarray:
        """Ice grows where smooth noise is high, the tissue is pale and there is no nucleus."""
        stretch = self.R.uniform(1, 3) if self.R.random() < 0.4 else 1
        across, down = self.R.permutation([sigma * stretch**0.5, sigma / stretch**0.5])
        noise = cv2.GaussianBlur(self.R.standard_normal(nuclei.shape).astype(np.float32), (0, 0), across, sigmaY=down)
        if self.cleft_share and self.R.random() < self.cleft_share:
            turn = cv2.getRotationMatrix2D((0, 0), self.R.uniform(0, 180), 1)
            turn[:, 0] *= self.R.uniform(2, 5)
            noise = cv2.warpAffine(noise, turn, noise.shape[::-1], borderMode=cv2.BORDER_REFLECT)
        stain = _blurred(density[..., 1], 1)
        ease = noise / (noise.std() + 1e-6) - 0.7 * stain / (stain.std() + 0.05) - 6 * _blurred(nuclei, 1)
        if is_frayed := self.frayed_share and self.R.random() < self.frayed_share:
            grain = _blurred(self.R.standard_normal(nuclei.shape).astype(np.float32), self.R.uniform(1, 2.5))
            ease += self.R.uniform(0.2, 0.8) * grain / grain.std()
        if area is None:
            level = np.quantile(ease, 1 - self.R.uniform(*self.gap_area))
        else:
            shares = np.linspace(0, 1, 101)
            level = np.quantile(ease[::4, ::4], 1 - shares)[(area * 100).astype(np.uint8)]
        is_open = np.clip((ease - level) / self.R.uniform(0.3, 1.8) + 0.5, 0, 1) if is_frayed else ease > level
        gaps = (is_open * (nuclei < 0.2)).astype(np.float32)
        if self.strand_share and self.R.random() < self.strand_share:
            gaps *= 1 - self.R.uniform(0.4, 1) * self._strands(nuclei.shape)
        return _blurred(gaps, 0.7)

    def _strands(self, shape: tuple[int, ...]) -> np.ndarray:
        """The walls between crystals that grew from random seeds, 8 to 25 µm apart."""
        seeds = self.R.random(shape) > self.R.uniform(16, 50) ** -2
        cells = cv2.distanceTransformWithLabels(seeds.view(np.uint8), cv2.DIST_L2, 3)[1].astype(np.float32)
        return (cv2.dilate(cells, np.ones((self.R.choice([2, 3]),) * 2)) != cells).astype(np.float32)


def _likely_nuclei(image: np.ndarray) -> np.ndarray:
    return _blurred(haematoxylin(image), 1.5) > 0.7


def stain_of(image: np.ndarray) -> np.ndarray:
    """The mean colours of other tissue and of what looks like nuclei."""
    return mean_stain(image, _likely_nuclei(image), np.array(GOOD_STAIN))


def restained(image: np.ndarray, stain: np.ndarray) -> np.ndarray:
    return _levels(_in_stain(_density(image), _likely_nuclei(image), stain))


def _in_stain(density: np.ndarray, is_nuclear: np.ndarray, stain: np.ndarray) -> np.ndarray:
    own = mean_stain(_levels(density), is_nuclear, np.array(GOOD_STAIN))
    return cv2.transform(density, _stain_change(_density(own), _density(stain)))


def _stain_change(source: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The matrix nearest to a plain change of strength that takes two optical densities to two others."""
    plain = np.eye(3) * goal.sum() / source.sum()
    return plain + np.linalg.solve(source.T @ source + _STIFFNESS * np.eye(3), source.T @ (goal - source @ plain)).T
