"""Tiles and thumbnails, cut from the slide when asked for and kept in one bounded cache."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache

from gas_monai.geometry import Region
from gas_monai.slides.reader import Slide
from gas_monai.slides.writer import encode_jpeg
from gas_monai.viewer.refusals import NotFound

TILE_PX = 512
CACHE_BYTES = 96 * 2**20


class PictureCache:
    """Values are tuples that begin with the encoded picture."""

    def __init__(self, limit: int = CACHE_BYTES) -> None:
        self._items: LRUCache[Hashable, Any] = LRUCache(limit, getsizeof=lambda item: len(item[0]) + 512)
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
        with self._lock:
            item = self._items.get(key)
        if item is None:
            item = make()
            with self._lock:
                self._items[key] = item
        return item


def pyramid_tile(slide: Slide, halvings: int, column: int, row: int, synthetic: bool) -> bytes:
    """A tile of the slide at its own scale, halved so many times."""
    mpp = slide.mpp[0] * 2**halvings
    full = slide.bounds(slide.mpp[0])
    # OpenSeadragon rounds a level's size up.
    level = Region(0, 0, -(-full.width >> halvings), -(-full.height >> halvings))
    region = Region(column * TILE_PX, row * TILE_PX, TILE_PX, TILE_PX).clipped(level)
    if not region.area or max(full.width, full.height) < 2**halvings:
        raise NotFound("There is no such tile.")
    return encode_jpeg(slide.read(region, mpp), 85, synthetic)
