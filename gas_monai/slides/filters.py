"""The paper's two tile filters: grey mean and variance for background, the Laplacian for blur."""

import math
from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from gas_monai.geometry import WORKING_MPP


class Verdict(StrEnum):
    KEPT = "kept"
    BACKGROUND = "background"
    BLURRED = "blurred"


@dataclass(frozen=True)
class TileFilter:
    """`sharpness` is the product's one measure of blur: Assessment's `focus` comes from it too."""

    background_mean: float = 190.0
    background_variance: float = 40.0
    min_laplacian_variance: float = 120.0
    min_detail_ratio: float = 0.3

    def __call__(self, tile: np.ndarray, source_mpp: float = WORKING_MPP, tile_mpp: float = WORKING_MPP) -> Verdict:
        grey = cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY)
        if self._is_background(grey):
            return Verdict.BACKGROUND
        return Verdict.BLURRED if self._sharpness(grey, source_mpp, tile_mpp) < 1 else Verdict.KEPT

    def sharpness(self, tile: np.ndarray, source_mpp: float = WORKING_MPP, tile_mpp: float = WORKING_MPP) -> float:
        """The tile's detail as a multiple of the least that is not blurred. Glass is never blurred."""
        grey = cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY)
        return math.inf if self._is_background(grey) else self._sharpness(grey, source_mpp, tile_mpp)

    def _is_background(self, grey: np.ndarray) -> bool:
        mean, deviation = (value.item() for value in cv2.meanStdDev(grey))
        return bool(mean > self.background_mean and deviation**2 < self.background_variance)

    def _sharpness(self, grey: np.ndarray, source_mpp: float, tile_mpp: float) -> float:
        # An enlarged scan is smooth without being out of focus, so judge it at the scale it was made at.
        enlargement = max(source_mpp, WORKING_MPP) / tile_mpp  # the thresholds are not for finer scales
        if enlargement > 1.2 and min(grey.shape) >= 8:
            grey = cv2.resize(grey, None, fx=1 / enlargement, fy=1 / enlargement)
        # Glass has no edges to offer, so a tile is judged on the part of it that is stained.
        brightest = np.percentile(grey[::8, ::8], 98)
        stained_below = min(225, brightest - 15) if brightest > self.background_mean else 225  # glass may be tinted
        stained_share = float(np.count_nonzero(grey[::4, ::4] < stained_below) / grey[::4, ::4].size)
        margins = [(_laplacian_variance(grey), self.min_laplacian_variance * stained_share)]
        if stained_share > 0.1 and min(grey.shape) >= 32:
            # A camera's noise passes for detail at full size. Halving removes it, and blur still shows there.
            half = cv2.pyrDown(grey)
            fine, coarse = _laplacian_variance(half), _laplacian_variance(cv2.pyrDown(half))
            margins.append((fine**2, (self.min_detail_ratio * coarse) ** 2))  # squared, to vary as much as the first
        return min(found / least if least else math.inf for found, least in margins)


def _laplacian_variance(grey: np.ndarray) -> float:
    return float(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item() ** 2)
