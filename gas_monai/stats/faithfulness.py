"""Whether a conversion kept what it must keep. Images are RGB bytes at 0.5 µm/px."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from gas_monai.slides.colours import TISSUE_BELOW
from gas_monai.stats.change import haematoxylin, structure_change
from gas_monai.stats.estimate import Estimate, by_group
from gas_monai.stats.nuclei import nucleus_contrasts

_FEWEST_NUCLEI = 5
_FAINTEST = 2.0  # in L*; a ratio to less than can be seen is noise


@dataclass(frozen=True)
class Measure:
    """A row of a report. `limit` is the worst value that is still faithful."""

    title: str
    higher_is_better: bool
    digits: int
    limit: float | None = None
    step: float = 1.0  # a miss of this size counts as much as another measure's
    over_images: Callable[[np.ndarray], float] = np.mean
    source: str = ""  # the key of an image's own value, where that is not the measure's

    def shortfall(self, value: float) -> float:
        if self.limit is None:
            return 0.0
        return max(self.limit - value if self.higher_is_better else value - self.limit, 0) / self.step


MEASURES = {
    "contrast_median": Measure("Nucleus contrast, median image", True, 2, 1.0, 0.1, np.median, "contrast"),
    "contrast_worst": Measure("Nucleus contrast, worst image", True, 2, 0.9, 0.1, np.min, "contrast"),
    "nuclei_faded": Measure("Share of nuclei that stand out less", False, 2),
    "f1_change": Measure("Change in a detector's F1", True, 3, -0.01, 0.02),
    "nucleus_auroc_drop": Measure("Drop in nucleus AUROC", False, 3),
    "chromatin_kept": Measure("Detail kept inside nuclei", True, 3, 0.8, 0.1),
    "detail_kept": Measure("Detail kept when real FFPE is converted", True, 3, 0.95, 0.02),
    "glass_change": Measure("Change on glass, in grey levels", False, 2, 1.0),
    "checkerboard": Measure("Checkerboard, worst image, in grey levels", False, 2, 0.7, over_images=np.max),
    "flagged": Measure("Share of images that the change map flags", False, 2, 0.1, 0.2),
}


def nucleus_auroc(rgb: np.ndarray, nuclei: np.ndarray) -> float:
    """How well the haematoxylin channel separates nuclear from other pixels."""
    return float(roc_auc_score(nuclei.ravel() > 0, haematoxylin(rgb).ravel()))


def looks_like_glass(rgb: np.ndarray) -> np.ndarray:
    """True where an image is bright, or is dim and nearly grey."""
    smooth = cv2.blur(rgb, (3, 3))
    darkest, brightest = smooth.min(axis=2), smooth.max(axis=2)
    return (darkest > TISSUE_BELOW) | ((darkest > 200) & (brightest - darkest <= 10))


def glass_change(before: np.ndarray, after: np.ndarray) -> float | None:
    """Mean absolute change in grey levels on glass at least 4.5 µm wide; None if there is hardly any."""
    glass = cv2.erode(looks_like_glass(before).view(np.uint8), np.ones((9, 9), np.uint8)) > 0
    return float(cv2.absdiff(before, after)[glass].mean()) if glass.sum() >= 100 else None


def checkerboard(before: np.ndarray, after: np.ndarray) -> float:
    """Standard deviation of the mean change across the 16 positions of a 4 × 4 cell, in the worst channel."""
    height, width = (side // 4 * 4 for side in before.shape[:2])
    change = after[:height, :width].astype(np.float32) - before[:height, :width]
    return float(change.reshape(-1, 4, width // 4, 4, 3).mean((0, 2), dtype=np.float64).std((0, 1)).max())


def detail_kept(before: np.ndarray, after: np.ndarray, where: np.ndarray | None = None, sigma: float = 4.0) -> float:
    """The correlation, before and after, of the green channel less its blur."""
    greens = [image[..., 1].astype(np.float32) for image in (before, after)]
    a, b = ((green - cv2.GaussianBlur(green, (0, 0), sigma))[... if where is None else where] for green in greens)
    if min(a.std(), b.std()) < 1e-3:
        return float(a.std() < 1e-3)
    return float(np.corrcoef(a.ravel(), b.ravel())[0, 1])


def measure_faithfulness(before: np.ndarray, after: np.ndarray, nuclei: np.ndarray | None) -> dict[str, float]:
    """Every measure that applies to this pair and needs no network."""
    change = structure_change(before, after)
    measures = {
        "structure_change": change.score,
        "flagged": float(change.flagged),
        "checkerboard": checkerboard(before, after),
    }
    if (on_glass := glass_change(before, after)) is not None:
        measures["glass_change"] = on_glass
    if nuclei is None or not nuclei.any() or nuclei.all():
        return measures
    measures["nucleus_auroc_drop"] = nucleus_auroc(before, nuclei) - nucleus_auroc(after, nuclei)
    was, now = nucleus_contrasts([before, after], nuclei)
    if len(was) >= _FEWEST_NUCLEI and np.median(was) > _FAINTEST:
        measures |= {"contrast": float(np.median(now) / np.median(was)), "nuclei_faded": float(np.mean(now < was))}
    if (inside := cv2.erode((nuclei > 0).view(np.uint8), np.ones((5, 5), np.uint8)) > 0).sum() >= 100:
        measures["chromatin_kept"] = detail_kept(before, after, inside, sigma=1.5)
    return measures


def summarise_faithfulness(images: Sequence[Mapping[str, float]], groups: Sequence[str]) -> dict[str, Estimate]:
    """Each of `MEASURES` that some image has. `groups` are the images' patients; a worst case has no interval."""
    summary = {}
    for name, measure in MEASURES.items():
        source = measure.source or name
        if having := [index for index, image in enumerate(images) if source in image]:
            values = np.array([images[index][source] for index in having])
            summary[name] = (
                Estimate(float(measure.over_images(values)))
                if measure.over_images in (np.min, np.max)
                else by_group(measure.over_images, values, [groups[index] for index in having])
            )
    return summary


def shortfalls(summary: Mapping[str, float]) -> dict[str, float]:
    """By how many steps each limit is missed. A faithful conversion misses none."""
    missed = {name: measure.shortfall(summary[name]) for name, measure in MEASURES.items() if name in summary}
    return {name: steps for name, steps in missed.items() if steps}
