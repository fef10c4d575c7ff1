"""Focus as the tile filter measures it, so that a tile is blurred for every command or for none."""

import cv2
import numpy as np

from gas_monai.geometry import Region
from gas_monai.slides.filters import TileFilter, Verdict
from gas_monai.slides.tiling import Tiler

_WINDOWS = 8  # to a tile's side
_PLAINLY_POOR = 0.2  # half the least detail, since a small window varies more than a tile


def focus_score(tiler: Tiler, pixels: np.ndarray, source_mpp: float) -> float:
    """From 0 to 1, and under a half exactly where the filter says blurred."""
    if not isinstance(tiler.tile_filter, TileFilter):
        return float(tiler.tile_filter(pixels, source_mpp, tiler.mpp) != Verdict.BLURRED)
    return 1 - 1 / (1 + tiler.tile_filter.sharpness(pixels, source_mpp, tiler.mpp) ** 2)


def blur_map(tiler: Tiler, tile: np.ndarray, source_mpp: float, is_blurred: bool, suspected: np.ndarray) -> np.ndarray:
    """Bytes like `suspected`, the network's map: all of a blurred tile, and the blurred parts of another.

    Over so small a window, sharp colloid or scar measures as blurred too, so the network must agree.
    """
    if is_blurred:
        return np.full_like(suspected, 255)
    is_suspect = cv2.resize(suspected, (_WINDOWS, _WINDOWS), interpolation=cv2.INTER_AREA) > 127
    confirmed = np.zeros((_WINDOWS, _WINDOWS), np.uint8)
    side, bounds = tiler.tile_px // _WINDOWS, Region(0, 0, tile.shape[1], tile.shape[0])
    for row, column in np.argwhere(is_suspect).tolist():
        window = Region(column * side, row * side, side, side).clipped(bounds)
        confirmed[row, column] = (
            window.area and focus_score(tiler, tile[window.within(bounds)], source_mpp) < _PLAINLY_POOR
        )
    return suspected * cv2.resize(confirmed, suspected.shape, interpolation=cv2.INTER_NEAREST)
