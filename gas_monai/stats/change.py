"""A reference-free score of haematoxylin structure that a conversion added, lost or let fade."""

from dataclasses import dataclass

import cv2
import numpy as np

from gas_monai.slides.colours import DENSITY, HAEMATOXYLIN_WEIGHTS
from gas_monai.slides.resample import shrink

FLAG_THRESHOLD = 1.0
MOST_FADING = 0.2
_SHRINK = 4  # at 2 µm/px a nucleus is still 3 to 6 px wide
# So that noise on glass or in weak stain is not stretched to the contrast of nuclei.
_MIN_STAIN_CONTRAST, _MIN_DARKNESS_CONTRAST = 0.2, 0.08
_DARKNESS_GAIN = 2.0  # gaps and lumens make a nucleus a smaller share of the spread in darkness
_DARKEST = 4.0  # standard deviations; a speck of dirt must not outweigh a nucleus
_AROUND = (7, 7)
_LEAST_SPOT = 0.15  # in optical density
_PART_PX = 32  # 64 µm, so that the stroma beside a lymphoid aggregate does not hide its fading
_FEWEST_SPOT_PX = 80  # about eight nuclei
_FAINTEST_SPOTS = 12.0  # in L* × 2.55


def haematoxylin(rgb: np.ndarray) -> np.ndarray:
    return cv2.transform(cv2.LUT(rgb, DENSITY), np.array([HAEMATOXYLIN_WEIGHTS], np.float32))


@dataclass(frozen=True)
class Change:
    """The strongest nucleus-sized gain and loss, in units of the tile's own haematoxylin contrast.

    `faded` is the share of their contrast that nuclei lost together, in the tile or a part of it.
    The other two cannot see that.
    """

    added: float
    lost: float
    faded: float

    @property
    def score(self) -> float:
        return max(self.added, self.lost, (self.faded / MOST_FADING) ** 2 * FLAG_THRESHOLD)

    @property
    def flagged(self) -> bool:
        return self.score > FLAG_THRESHOLD


def structure_change(before: np.ndarray, after: np.ndarray) -> Change:
    """Compares two RGB images at 0.5 µm/px. A change of stain scores near 0, as long as nuclei stay as clear."""
    before, after = shrink(before, _SHRINK), shrink(after, _SHRINK)
    stain = haematoxylin(before)
    in_stain = _blobs(stain, haematoxylin(after), _MIN_STAIN_CONTRAST)
    in_darkness = _DARKNESS_GAIN * _blobs(_darkness(before), _darkness(after), _MIN_DARKNESS_CONTRAST)
    # A nucleus that comes or goes shows in both. A steep change of stain moves haematoxylin alone.
    added, lost = np.minimum(in_stain, in_darkness).max(), -np.maximum(in_stain, in_darkness).min()
    return Change(max(float(added), 0.0), max(float(lost), 0.0), _fading(before, after, stain))


def _darkness(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) / -255


def _blobs(before: np.ndarray, after: np.ndarray, min_contrast: float) -> np.ndarray:
    """What is gained at the size of a nucleus, once both maps are standardised."""
    (original, contrast), (converted, _) = (_standardised(values, min_contrast / 7) for values in (before, after))
    scale = min(contrast / min_contrast, 1)
    difference = np.minimum(converted * scale, _DARKEST) - np.minimum(original * scale, _DARKEST)
    return cv2.GaussianBlur(difference, (5, 5), 1.0) - cv2.blur(difference, (15, 15))


def _standardised(values: np.ndarray, least_deviation: float) -> tuple[np.ndarray, float]:
    mean, deviation = (value.item() for value in cv2.meanStdDev(values))
    contrast = max(deviation, least_deviation)
    return (values - mean) / contrast, contrast


def _fading(before: np.ndarray, after: np.ndarray, stain: np.ndarray) -> float:
    """By how much less, in L*, spots of haematoxylin are darker than what is around them, where that is worst."""
    is_spot = (stain - cv2.blur(stain, _AROUND) > _LEAST_SPOT).astype(np.float32)
    parts = [-(-side // _PART_PX) for side in is_spot.shape[::-1]]

    def in_parts(values: np.ndarray) -> np.ndarray:
        """The sum in each part, and last in the whole."""
        sums = cv2.resize(values, parts, interpolation=cv2.INTER_AREA) * (values.size / np.prod(parts))
        return np.append(sums, sums.sum())

    spots = in_parts(is_spot)
    levels = (cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)[..., 0].astype(np.float32) for rgb in (before, after))
    was, now = (in_parts((cv2.blur(level, _AROUND) - level) * is_spot) / np.maximum(spots, 1) for level in levels)
    counts = (spots >= _FEWEST_SPOT_PX) & (was >= _FAINTEST_SPOTS)
    return float(np.clip(1 - now[counts] / was[counts], 0, 1).max(initial=0))
