"""OpenSlide: every vendor format but iSyntax, and the one source of their levels and scale."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import openslide

from gas_monai.geometry import Region
from gas_monai.slides.backends.base import Backend, refuse_huge_tiles
from gas_monai.slides.backends.jpeg_tiles import JpegTiles
from gas_monai.slides.backends.samples import on_white
from gas_monai.slides.backends.tile_cache import CACHE_BYTES, read_by_tile

_CACHE = openslide.OpenSlideCache(CACHE_BYTES)
# A level is addressed in full-resolution pixels. Where its downsample is not whole, OpenSlide interpolates by up to
# half of one of those: from this downsample on, that is at most an eighth of the level's own.
_HARMLESS_DOWNSAMPLE = 3.9
_FIXED_TILE = (512, 512)


class OpenSlideBackend(Backend):
    def __init__(self, path: Path) -> None:
        self._path, self._identity = path, object()
        self._slide = self._open()
        properties, self._downsamples = self._slide.properties, self._slide.level_downsamples
        x, y = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        super().__init__(
            "openslide",
            list(self._slide.level_dimensions),
            (x, y) if x > 0 and y > 0 else None,
            qupath_origin=_corner(self._slide),
            blurred_levels=tuple(
                level for level, factor in enumerate(self._downsamples) if factor % 1 and factor < _HARMLESS_DOWNSAMPLE
            ),
        )
        for level in range(len(self.level_sizes)):
            key = f"openslide.level[{level}].tile-"
            refuse_huge_tiles(path, int(properties.get(f"{key}width", 0)), int(properties.get(f"{key}height", 0)))
        self._jpeg_tiles = JpegTiles(path) if properties["openslide.vendor"] in ("aperio", "philips") else None

    def _open(self) -> openslide.OpenSlide:
        slide = openslide.OpenSlide(self._path)
        slide.set_cache(_CACHE)
        return slide

    def read(self, level: int, region: Region) -> np.ndarray:
        if self._downsamples[level] % 1 == 0:
            return self._decode(level, region)
        # Asked for in fixed pieces, a pixel is interpolated alike whichever region needs it.
        bounds = Region(0, 0, *self.level_sizes[level])
        return read_by_tile(partial(self._decode, level), (self._identity, level), bounds, _FIXED_TILE, region)

    def _decode(self, level: int, region: Region) -> np.ndarray:
        if self._jpeg_tiles:
            self._jpeg_tiles.verify(self.level_sizes[level], region)
        origin = round(region.x * self._downsamples[level]), round(region.y * self._downsamples[level])
        try:
            return on_white(np.asarray(self._slide.read_region(origin, level, (region.width, region.height))))
        except openslide.OpenSlideError:
            # After one bad tile a handle refuses every read.
            self._slide = self._open()
            raise

    def close(self) -> None:
        self._slide.close()


def scanned_corner(path: Path) -> tuple[int, int]:
    """Where OpenSlide says that the scanned area starts, for a file that another library decodes."""
    with suppress(openslide.OpenSlideError), openslide.OpenSlide(path) as slide:
        return _corner(slide)
    return 0, 0


def _corner(slide: openslide.OpenSlide) -> tuple[int, int]:
    return int(slide.properties.get("openslide.bounds-x", 0)), int(slide.properties.get("openslide.bounds-y", 0))
