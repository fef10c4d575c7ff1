"""Colour on a slide that is not H&E: pen, ink and other stains. Overviews here are balanced to white glass."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from gas_monai.geometry import Region
from gas_monai.slides.colours import DENSITY, STAIN_MATRIX
from gas_monai.slides.masks import close, erode, grow
from gas_monai.slides.reader import Slide

_UNMIXING = np.linalg.inv(STAIN_MATRIX)
_PATCH_MPP, _PATCH_PX = 1.0, 40
_PEN_DETAIL, _TISSUE_DETAIL = 1.0, 2.0  # grey levels at the size of nuclei; sharp tissue has 5 to 20
_MOST_STROKES = 40


@dataclass(frozen=True)
class Magnifier:
    """Looks at places of an overview at a scale that shows nuclei."""

    slide: Slide
    overview_mpp: float
    gain: tuple[float, ...]

    def __call__(self, where: np.ndarray, count: int, corner: tuple[int, int] = (0, 0)) -> Iterator[np.ndarray]:
        """Balanced patches, spread evenly over a mask whose first pixel lies at `corner`."""
        places, bounds = np.argwhere(where)[:, ::-1] + corner, self.slide.bounds(_PATCH_MPP)
        for place in places[len(places) // (2 * count) :: max(len(places) // count, 1)][:count]:
            x, y = ((place + 0.5) * self.overview_mpp / _PATCH_MPP - _PATCH_PX / 2).astype(int).tolist()
            if (region := Region(x, y, _PATCH_PX, _PATCH_PX).clipped(bounds)).area:
                yield cv2.multiply(self.slide.read(region, _PATCH_MPP), (*self.gain, 0))


def _detail(patch: np.ndarray) -> float:
    grey = patch.mean(2, np.float32)
    return float(np.median(np.abs(cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 4))))


def ink(balanced: np.ndarray, texture: np.ndarray, magnifier: Magnifier) -> np.ndarray:
    """Colours that no mix of haematoxylin and eosin gives, judged by optical density; and violet without any cells."""
    red, green, blue = cv2.split(cv2.LUT(balanced, DENSITY))
    green_or_blue = (red > 0.15) & ((green < 0.72 * red) | ((green < red) & (blue < 0.33 * green)))
    black = (red > 0.9) & (np.abs(green - red) < 0.08 * red) & (blue > 0.86 * red)
    scarlet = (green > 1.3) & (blue > 0.82 * green) & (red < 0.22 * green)
    violet = (green > 0.25) & (red > 0.25 * green) & (blue < 0.5 * green) & ~green_or_blue
    return green_or_blue | black | scarlet | _strokes(violet, texture, magnifier)


def _strokes(violet: np.ndarray, texture: np.ndarray, magnifier: Magnifier) -> np.ndarray:
    """A lymph node is as violet as a pen and, from afar, nearly as smooth."""
    pen = np.zeros_like(violet)
    if not (cores := erode(violet, 2) & (texture <= 5)).any():
        return pen
    _, labels, parts, _ = cv2.connectedComponentsWithStats(cores.view(np.uint8))
    for label in np.argsort(-parts[1:, cv2.CC_STAT_AREA])[:_MOST_STROKES] + 1:
        x, y, width, height, area = parts[label].tolist()
        own = labels[y : y + height, x : x + width] == label
        if area >= 12 and all(_detail(patch) < _PEN_DETAIL for patch in magnifier(own, 5, (x, y))):
            pen[y : y + height, x : x + width] |= own
    if pen.any():
        for _ in range(6):  # out to the stroke's edge, which is not smooth
            pen = grow(pen, 1) & violet
    return pen


def other_stain(balanced: np.ndarray, stained: np.ndarray, magnifier: Magnifier, least_eosin: float) -> str | None:
    """What a section without eosin seems to be stained with."""
    if not stained.any() or _eosin(_densities(balanced[stained])) >= 2 * least_eosin:
        return None
    patches = [patch for patch in magnifier(erode(close(stained, 2), 3), 24) if _detail(patch) > _TISSUE_DETAIL]
    densities = _densities(np.concatenate([patch.reshape(-1, 3) for patch in patches] or [balanced[:0, 0]]))
    if len(densities) < _PATCH_PX**2 / 2 or _eosin(densities) >= least_eosin:
        return None
    red, green, blue = densities.T
    if ((blue > green) & (green > red)).mean() > 0.02:
        return "brown, as with DAB"
    return "blue, as with toluidine blue or haematoxylin alone" if (red > blue).mean() > 0.5 else "in other colours"


def _densities(colours: np.ndarray) -> np.ndarray:
    """Of a sample of the colours (count, 3) that are dark enough to have a hue, each scaled to a length of 1."""
    densities = DENSITY[colours[:: len(colours) // 50_000 + 1]]
    lengths = np.linalg.norm(densities, axis=1)
    return densities[lengths > 0.15] / lengths[lengths > 0.15, None]


def _eosin(densities: np.ndarray) -> float:
    """Its share of the stain in the pinkest tenth."""
    return float(np.percentile(densities @ _UNMIXING[:, 1], 90)) if len(densities) else 1.0
