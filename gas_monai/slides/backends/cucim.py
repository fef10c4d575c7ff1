"""cuCIM: a quick decoder for ordinary Aperio and tiled TIFF. It misreports scale, so another backend supplies that."""

import ctypes
import importlib.util
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gas_monai import process
from gas_monai.geometry import Region
from gas_monai.slides.backends.base import Backend
from gas_monai.slides.backends.jpeg_tiles import JpegTiles, is_mistagged
from gas_monai.slides.backends.oriented import ORIENTATION_TAG
from gas_monai.slides.backends.tile_cache import read_by_tile

_JPEG, _DEFLATE, _APERIO_J2K_YCBCR, _APERIO_J2K_RGB = 7, 8, 33003, 33005
_RGB, _YCBCR = 2, 6
# Compression and colour model. The tests compare each pair with what was written; cuCIM crashes on some others.
_PROVEN = {(_JPEG, _YCBCR), (_DEFLATE, _RGB)}
_PROVEN_IN_APERIO = {*_PROVEN, (_JPEG, _RGB), (_APERIO_J2K_YCBCR, _RGB), (_APERIO_J2K_RGB, _RGB)}
_REDIRECTING = threading.Lock()


def cucim_reads(path: Path, described: Backend) -> bool:
    """Whether the file is one pyramid, stored in a way that cuCIM is proven to read. It goes by lower-case suffix."""
    if importlib.util.find_spec("cucim") is None or path.suffix not in (".svs", ".tif", ".tiff"):
        return False
    with tifffile.TiffFile(path) as tiff:
        pages, is_aperio = [page.aspage() for page in tiff.pages], described.name == "openslide"
        levels = [page for page in pages if page.is_tiled or not is_aperio]
        texts = [tag.value for page in pages for tag in page.tags if tag.dtype == tifffile.DATATYPE.ASCII]
        return (
            tiff.byteorder == "<"
            and [(page.imagewidth, page.imagelength) for page in levels] == described.level_sizes
            and (is_aperio or all(page.subfiletype == (page.index > 0) for page in pages))
            and all(isinstance(text, str) and text.isascii() for text in texts)
            and all(_is_proven(page, _PROVEN_IN_APERIO if is_aperio else _PROVEN) for page in levels)
        )


def _is_proven(page: Any, codecs: set[tuple[int, int]]) -> bool:
    return bool(
        (page.compression, page.photometric) in codecs
        and (page.samplesperpixel, page.bitspersample, page.sampleformat, page.planarconfig) == (3, 8, 1, 1)
        and (page.predictor, page.fillorder, page.tags.valueof(ORIENTATION_TAG, 1)) == (1, 1, 1)
        and page.tilewidth == page.tilelength > 0
        and not page.subifds
        and min(page.databytecounts) > 0  # it paints missing tiles black
        and not is_mistagged(page)
    )


@contextmanager
def quiet_cucim() -> Iterator[Any]:
    """The module. Its native code prints harmless complaints, about cuFile and deflate, as it loads and opens files.

    Hiding them hides all else that is printed meanwhile, so they stay in a caller's process that has other threads.
    """
    os.environ.setdefault("CUFILE_LOGFILE_PATH", os.devnull)  # or it leaves a cufile.log in the working folder
    if not Path("/proc/modules").exists():  # as in many sandboxes, where torch's cuFile would wait for it for ever
        os.environ.setdefault("CUFILE_ENV_PATH_JSON", os.devnull)  # it gives up on empty settings; we never use it
    if not process.is_ours() and threading.active_count() > 1:
        yield importlib.import_module("cucim")
        return
    with _REDIRECTING, Path(os.devnull).open("wb") as nowhere:
        ctypes.CDLL(None).fflush(None)  # what C code printed before is not ours to drop
        streams = {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in streams:
                os.dup2(nowhere.fileno(), stream)
            yield importlib.import_module("cucim")
        finally:
            ctypes.CDLL(None).fflush(None)
            for stream, original in streams.items():
                os.dup2(original, stream)
                os.close(original)


class CuCimBackend(Backend):
    def __init__(self, path: Path, described: Backend) -> None:
        super().__init__(**described.header)
        self.name, self.blurred_levels = "cucim", ()
        with quiet_cucim() as cucim:
            self._image = cucim.CuImage(str(path))
        levels = self._image.resolutions
        sizes = [tuple(size) for size in levels["level_dimensions"]]
        self._levels = [
            (index, levels["level_downsamples"][index], levels["level_tile_sizes"][index])
            for index in map(sizes.index, self.level_sizes)
        ]
        self._jpeg_tiles, self._identity = JpegTiles(path), object()
        described.close()

    def read(self, level: int, region: Region, into: np.ndarray | None = None) -> np.ndarray:
        decode, bounds = partial(self._decode, level), Region(0, 0, *self.level_sizes[level])
        return read_by_tile(decode, (self._identity, level), bounds, self._levels[level][2], region, into)

    def read_into(self, level: int, region: Region, pixels: np.ndarray) -> None:
        self.read(level, region, pixels)

    def _decode(self, level: int, region: Region) -> np.ndarray:
        self._jpeg_tiles.verify(self.level_sizes[level], region)
        index, downsample, _ = self._levels[level]
        # cuCIM divides by the downsample and truncates, so aim inside the pixel.
        origin = [math.ceil((edge + 0.25) * downsample) if index else edge for edge in (region.x, region.y)]
        return np.asarray(self._image.read_region(origin, (region.width, region.height), index))
