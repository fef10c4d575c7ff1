"""A reference-free score of haematoxylin structure that a conversion added or lost."""

from dataclasses import dataclass

import cv2
import numpy as np

from gas_monai.slides.resample import shrink

# The haematoxylin column of Ruifrok and Johnston's colour deconvolution, for optical densities of R, G and B.
HAEMATOXYLIN_WEIGHTS = (1.878, -0.066, -0.602)
FLAG_THRESHOLD = 1.0
_DENSITY = -np.log(np.maximum(np.arange(256), 1) / 255).astype(np.float32)
_SHRINK = 4  # at 2 µm/px a nucleus is still 3 to 6 px wide
_MIN_CONTRAST = 0.2  # so that noise on glass or in weak stain is not stretched to the contrast of nuclei
_DARKEST = 4.0  # standard deviations; a speck of dirt must not outweigh a nucleus


def haematoxylin(rgb: np.ndarray) -> np.ndarray:
    return cv2.transform(cv2.LUT(rgb, _DENSITY), np.array([HAEMATOXYLIN_WEIGHTS], np.float32))


@dataclass(frozen=True)
class Change:
    """The strongest nucleus-sized gain and loss, in units of the tile's own haematoxylin contrast."""

    added: float
    lost: float

    @property
    def score(self) -> float:
        return max(self.added, self.lost)

    @property
    def flagged(self) -> bool:
        return self.score > FLAG_THRESHOLD


def structure_change(before: np.ndarray, after: np.ndarray) -> Change:
    """Compares two RGB images at 0.5 µm/px. A change of stain scales the map and so scores near 0."""
    (original, contrast), (converted, _) = _standardised(before), _standardised(after)
    scale = min(contrast / _MIN_CONTRAST, 1)
    difference = np.minimum(converted * scale, _DARKEST) - np.minimum(original * scale, _DARKEST)
    blobs = cv2.GaussianBlur(difference, (5, 5), 1.0) - cv2.blur(difference, (15, 15))
    lowest, highest, _, _ = cv2.minMaxLoc(blobs)
    return Change(added=max(highest, 0.0), lost=max(-lowest, 0.0))


def _standardised(rgb: np.ndarray) -> tuple[np.ndarray, float]:
    stain = haematoxylin(shrink(rgb, _SHRINK))
    mean, deviation = (value.item() for value in cv2.meanStdDev(stain))
    contrast = max(deviation, _MIN_CONTRAST / 7)
    return (stain - mean) / contrast, contrast
