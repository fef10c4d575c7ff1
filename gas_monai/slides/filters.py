"""The paper's two tile filters: grey mean and variance for background, the Laplacian for blur."""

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
    background_mean: float = 190.0
    background_variance: float = 40.0
    min_laplacian_variance: float = 120.0

    def __call__(self, tile: np.ndarray, source_mpp: float = WORKING_MPP, tile_mpp: float = WORKING_MPP) -> Verdict:
        grey = cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY)
        mean, deviation = (value.item() for value in cv2.meanStdDev(grey))
        if mean > self.background_mean and deviation**2 < self.background_variance:
            return Verdict.BACKGROUND
        # An enlarged scan is smooth without being out of focus, so judge it at the scale it was made at.
        if source_mpp > 1.2 * tile_mpp and min(grey.shape) >= 8:
            grey = cv2.resize(grey, None, fx=tile_mpp / source_mpp, fy=tile_mpp / source_mpp)
        laplacian_variance = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item() ** 2
        # Glass has no edges to offer, so a tile is judged on the part of it that is stained.
        stained_share = np.count_nonzero(grey[::4, ::4] < 225) / grey[::4, ::4].size
        return Verdict.BLURRED if laplacian_variance < self.min_laplacian_variance * stained_share else Verdict.KEPT
