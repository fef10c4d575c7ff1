"""Decoded tiles, kept because neighbouring reads overlap: one with a margin touches up to 36 tiles to fill 16."""

import threading
from collections.abc import Callable, Hashable

import numpy as np
from cachetools import LRUCache

from gas_monai.geometry import Region

CACHE_BYTES = 128 * 2**20  # for all open slides together
_SMALLEST_PX = 192  # smaller tiles are decoded several at a time

_tiles: LRUCache[Hashable, np.ndarray] = LRUCache(CACHE_BYTES, getsizeof=lambda pixels: pixels.nbytes)
_lock = threading.Lock()


def read_by_tile(
    decode: Callable[[Region], np.ndarray],
    level: Hashable,
    bounds: Region,
    tile_size: tuple[int, int],
    region: Region,
    into: np.ndarray | None = None,
) -> np.ndarray:
    """`region` of a tiled image, whose own tiles are all that `decode` is asked for. `level` is that image's alone."""
    width, height = (-(-_SMALLEST_PX // side) * side for side in tile_size)
    pixels = np.empty((region.height, region.width, 3), np.uint8) if into is None else into
    for y in range(region.y // height * height, region.bottom, height):
        for x in range(region.x // width * width, region.right, width):
            tile = Region(x, y, width, height).clipped(bounds)
            with _lock:
                decoded = _tiles.get((level, x, y))
            if decoded is None:
                decoded = decode(tile)
                with _lock:
                    _tiles[level, x, y] = decoded
            shared = tile.clipped(region)
            pixels[shared.within(region)] = decoded[shared.within(tile)]
    return pixels
