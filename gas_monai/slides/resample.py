"""Resampling in which a pixel's value depends on its place in the slide, never on the region asked for."""

from collections.abc import Callable

import cv2
import numpy as np

from gas_monai.geometry import Region

Reader = Callable[[Region], np.ndarray]
_SUBPIXEL_STEPS = 32


def read_padded(read: Reader, bounds: Region, region: Region, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """Reads what lies inside `bounds` and fills the rest: white, unless `border` is another OpenCV border mode."""
    inside = region.clipped(bounds)
    if inside == region:
        return read(region)
    if not inside.area:
        return np.full((region.height, region.width, 3), 255, np.uint8)
    margins = inside.y - region.y, region.bottom - inside.bottom, inside.x - region.x, region.right - inside.right
    return cv2.copyMakeBorder(read(inside), *margins, border, value=(255, 255, 255))


def shrink(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Averages `factor`² pixels into one; the last row and column are repeated to fill their cells."""
    height, width = pixels.shape[:2]
    if height % factor or width % factor:
        pixels = cv2.copyMakeBorder(pixels, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE)
    while factor % 2 == 0:  # OpenCV halves several times faster than it divides by anything else
        pixels, factor = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), factor // 2
    return (
        pixels if factor == 1 else cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    )


def resized(pixels: np.ndarray, side: int) -> np.ndarray:
    is_shrinking = min(pixels.shape[:2]) > side
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR)


def padded_to(pixels: np.ndarray, side: int, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """At least `side` px each way, filled on the right and below: white, or by another OpenCV border mode."""
    below, right = (max(side - length, 0) for length in pixels.shape[:2])
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, border, value=(255, 255, 255)) if below or right else pixels


def resample(
    read: Reader, bounds: Region, region: Region, step: tuple[float, float], interpolation: int = cv2.INTER_CUBIC
) -> np.ndarray:
    """`region` of an image whose pixels are `step` source pixels wide; `read` and `bounds` describe the source."""
    factor = max(int(min(step) + 0.25), 1)
    xs = _centres(region.x, region.width, step[0] / factor)
    ys = _centres(region.y, region.height, step[1] / factor)
    on_lattice = _is_lattice(xs) and _is_lattice(ys)
    reach = 0 if on_lattice else 2
    left, top = int(np.floor(xs[0])) - reach, int(np.floor(ys[0])) - reach
    source = Region(
        left * factor,
        top * factor,
        (int(np.floor(xs[-1])) + reach + 1 - left) * factor,
        (int(np.floor(ys[-1])) + reach + 1 - top) * factor,
    )
    pixels = shrink(read_padded(read, bounds, source, cv2.BORDER_REPLICATE), factor)
    if on_lattice:
        return pixels
    map_x, map_y = np.meshgrid((xs - left).astype(np.float32), (ys - top).astype(np.float32))
    return cv2.remap(pixels, map_x, map_y, interpolation)


def _centres(start: int, count: int, step: float) -> np.ndarray:
    """Source positions of pixel centres, on a grid that float32 holds exactly whatever the offset."""
    return np.round(((np.arange(start, start + count) + 0.5) * step - 0.5) * _SUBPIXEL_STEPS) / _SUBPIXEL_STEPS


def _is_lattice(centres: np.ndarray) -> bool:
    return bool(np.array_equal(centres, np.floor(centres[0]) + np.arange(len(centres))))
