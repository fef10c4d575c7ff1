"""cuCIM: the faster decoder for Aperio and plain tiled TIFF. It misreports scale, so OpenSlide supplies that."""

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
import openslide
import tifffile

from gas_monai import process
from gas_monai.geometry import Region
from gas_monai.slides.backends.openslide import OpenSlideBackend
from gas_monai.slides.backends.tile_cache import read_by_tile

_JPEG, _LZW, _DEFLATE, _ADOBE_DEFLATE, _APERIO_J2K_YCBCR, _APERIO_J2K_RGB = 7, 5, 32946, 8, 33003, 33005
_REDIRECTING = threading.Lock()
_COMPRESSIONS = {_JPEG, _LZW, _DEFLATE, _ADOBE_DEFLATE, _APERIO_J2K_YCBCR, _APERIO_J2K_RGB}


def cucim_reads(path: Path) -> bool:
    """cuCIM picks its decoder by lower-case suffix, and paints missing tiles black."""
    if importlib.util.find_spec("cucim") is None or path.suffix not in (".svs", ".tif", ".tiff"):
        return False
    if openslide.OpenSlide.detect_format(path) not in ("aperio", "generic-tiff"):
        return False
    with tifffile.TiffFile(path) as tiff:
        return all(
            page.compression in _COMPRESSIONS
            and (page.samplesperpixel, page.bitspersample, page.planarconfig) == (3, 8, 1)
            and min(page.databytecounts) > 0
            for page in tiff.pages
            if page.is_tiled
        )


@contextmanager
def quiet_cucim() -> Iterator[Any]:
    """The module. Its native code prints harmless complaints, about cuFile and deflate, as it loads and opens files.

    Hiding them hides all else that is printed meanwhile, so they stay in a caller's process that has other threads.
    """
    os.environ.setdefault("CUFILE_LOGFILE_PATH", os.devnull)  # or it leaves a cufile.log in the working folder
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


class CuCimBackend(OpenSlideBackend):
    name = "cucim"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with quiet_cucim() as cucim:
            self._image = cucim.CuImage(str(path))
        levels = self._image.resolutions
        sizes = [tuple(size) for size in levels["level_dimensions"]]
        self._levels = [
            (sizes.index(size), levels["level_downsamples"][sizes.index(size)]) for size in self.level_sizes
        ]
        self._identity = object()

    def read(self, level: int, region: Region) -> np.ndarray:
        decode, bounds = partial(super().read, level), Region(0, 0, *self.level_sizes[level])
        return read_by_tile(decode, (self._identity, level), bounds, self._tile_sizes[level], region)

    def _decode(self, level: int, region: Region) -> np.ndarray:
        index, downsample = self._levels[level]
        # cuCIM divides by the downsample and truncates, so aim inside the pixel.
        origin = [math.ceil((edge + 0.25) * downsample) if index else edge for edge in (region.x, region.y)]
        return np.asarray(self._image.read_region(origin, (region.width, region.height), index))
