"""The one slide reader. It owns scale, resampling and padding; backends only decode."""

from __future__ import annotations

import logging
import math
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openslide
from PIL import Image

from gas_monai.errors import GasError, MissingScaleError
from gas_monai.geometry import TILE_PX, WORKING_MPP, ForcedMpp, Region, TileGrid, given_scale
from gas_monai.parallel import thread_map
from gas_monai.slides.backends.base import Backend
from gas_monai.slides.backends.cucim import CuCimBackend, cucim_reads
from gas_monai.slides.backends.openslide import OpenSlideBackend
from gas_monai.slides.backends.plain import PlainBackend, open_plain
from gas_monai.slides.images import IN_MEMORY, as_pixels
from gas_monai.slides.resample import read_padded, resample

COARSEST_MPP = 2.0
MAX_SIDE_MM = 160  # a whole-mount slide is 150 mm long
MAX_PIXELS = 10**11  # a full 75 × 26 mm slide at 0.25 µm/px is 3 × 10¹⁰
MAX_TILE_IMAGE_PX = 1024
_READ_SIDE_PX = 2560  # of source pixels decoded at once

log = logging.getLogger(__name__)


class Slide:
    """An open slide or plain image. Safe to read from several threads."""

    def __init__(self, path: Path, backend: Backend, mpp: tuple[float, float]) -> None:
        self.path = path
        self.backend = backend
        self.mpp = mpp
        self.reader: object = None  # what opened its file; None for an image in memory
        self.width, self.height = backend.level_sizes[0]
        if self.width * self.height > MAX_PIXELS or max(self.width * mpp[0], self.height * mpp[1]) > MAX_SIDE_MM * 1000:
            raise GasError(
                f"{path}: claims {self.width} × {self.height} px at {mpp[0]:g} µm/px, over the limit of "
                f"{MAX_PIXELS // 10**9} gigapixels or {MAX_SIDE_MM} mm a side. Check the file and its scale."
            )

    @property
    def is_tile(self) -> bool:
        """A small plain image: a piece of a section, with no outline of its own to find."""
        return isinstance(self.backend, PlainBackend) and max(self.width, self.height) <= MAX_TILE_IMAGE_PX

    def bounds(self, mpp: float = WORKING_MPP) -> Region:
        """The whole slide in pixels at `mpp`."""
        return Region(
            0, 0, max(round(self.width * self.mpp[0] / mpp), 1), max(round(self.height * self.mpp[1] / mpp), 1)
        )

    def grid(self, mpp: float = WORKING_MPP, tile_px: int = TILE_PX) -> TileGrid:
        """The tiles that models work on. Refuses a scan too coarse to show nuclei."""
        if max(self.mpp) > COARSEST_MPP:
            raise GasError(
                f"{self.path}: {max(self.mpp):.3g} µm/px is too coarse to show nuclei (the limit is {COARSEST_MPP:g}). "
                "Supply the full-resolution scan."
            )
        return TileGrid(self.bounds(mpp), mpp, self.mpp, tile_px)

    def read(self, region: Region, mpp: float = WORKING_MPP) -> np.ndarray:
        """RGB bytes (height, width, 3) of `region`, given in pixels at `mpp`. White beyond the slide."""
        return read_padded(partial(self._read_inside, mpp=mpp), self.bounds(mpp), region)

    def thumbnail(self, longest_side: int = 1024, finest_mpp: float | None = None) -> tuple[np.ndarray, float]:
        """The whole slide, at most `longest_side` px long and never enlarged, and its µm/px."""
        fitting = max(self.width * self.mpp[0], self.height * self.mpp[1]) / longest_side
        mpp = max(fitting, finest_mpp or 0, *self.mpp)
        return self.read(self.bounds(mpp), mpp), mpp

    def _read_inside(self, region: Region, mpp: float) -> np.ndarray:
        level, step = self._level_for(mpp)
        bounds = Region(0, 0, *self.backend.level_sizes[level])
        read_piece = partial(resample, partial(self._decode, level), bounds, step=step)
        pieces = list(region.split(max(int(_READ_SIDE_PX / max(*step, 1)), 1)))
        if len(pieces) == 1:
            return read_piece(region)
        pixels = np.empty((region.height, region.width, 3), np.uint8)
        for piece, piece_pixels in zip(pieces, thread_map(read_piece, pieces), strict=True):
            pixels[piece.within(region)] = piece_pixels
        return pixels

    def _level_for(self, mpp: float) -> tuple[int, tuple[float, float]]:
        """The coarsest level with enough detail, and how many of its pixels span one at `mpp`."""
        for level, (width, height) in reversed(list(enumerate(self.backend.level_sizes))):
            # A downsample of 16.003 is 16 with the remainder cut off; taking it literally would drift.
            whole = round(self.width / width)
            is_whole = abs(self.width / whole - width) <= 1 and abs(self.height / whole - height) <= 1
            downsample = (whole, whole) if is_whole else (self.width / width, self.height / height)
            step = mpp / (self.mpp[0] * downsample[0]), mpp / (self.mpp[1] * downsample[1])
            # OpenSlide cannot address such a level's pixels exactly, which would show as seams in converted tissue.
            addressable = (width * whole, height * whole) == (self.width, self.height)
            if min(step) > 0.9 and (addressable or mpp > WORKING_MPP):
                return level, step
        return 0, step

    def _decode(self, level: int, region: Region) -> np.ndarray:
        try:
            return self.backend.read(level, region)
        except Exception as error:  # each library has exceptions of its own
            raise GasError(
                f"{self.path}: damaged near x={region.x}, y={region.y} of level {level} ({error}). "
                "Copy or scan the slide again."
            ) from error

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> Slide:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class SlideReader:
    """Opens files. cuCIM decodes those that it can, unless `use_cucim` is false; OpenSlide and others take the rest."""

    use_cucim: bool = True

    def __call__(self, path: Path, mpp: float | None = None, tile_mpp: float | None = None) -> Slide:
        slide = _at_scale(path, _open_backend(path, self.use_cucim), mpp, tile_mpp)
        slide.reader = self
        return slide


def open_slide(
    source: Any, mpp: float | None = None, tile_mpp: float | None = None, force_mpp: float | None = None
) -> Slide:
    """Opens any supported file, an OpenSlide handle, a PIL image or an array. The caller's object is left open.

    `mpp` is used where the source states no scale, `force_mpp` in any case, and `tile_mpp` only for tile images.
    """
    mpp = given_scale(mpp, force_mpp)
    if isinstance(source, openslide.OpenSlide):
        # Its file is opened anew, for cuCIM and the synthetic mark. OpenSlide has no public name for it.
        source = os.fsdecode(source._filename)
    if isinstance(source, str | os.PathLike):
        return SlideReader()(Path(source), mpp, tile_mpp)
    if isinstance(source, openslide.AbstractSlide):
        source = source.read_region((0, 0), 0, source.dimensions)
    image = Image.fromarray(as_pixels(source))
    # An image as it was opened has its file's scale and synthetic mark. One that was resized since would lie.
    file = getattr(source, "filename", "") if isinstance(source, Image.Image) else ""
    image.info.update(source.info if file else {})
    return _at_scale(Path(os.fsdecode(file) or IN_MEMORY), PlainBackend(image), mpp, tile_mpp)


def opened(source: Any, mpp: float | None = None) -> AbstractContextManager[Slide]:
    """`open_slide` for a `with` block, which also takes a slide that is open already, and leaves that one open."""
    return nullcontext(source) if isinstance(source, Slide) else open_slide(source, mpp)


def _at_scale(path: Path, backend: Backend, mpp: float | None, tile_mpp: float | None) -> Slide:
    try:
        if mpp is not None and not (math.isfinite(mpp) and mpp > 0):
            raise GasError(f"{path}: --{'force-' * isinstance(mpp, ForcedMpp)}mpp must be a number above 0, not {mpp}.")
        if isinstance(mpp, ForcedMpp):
            return Slide(path, backend, (mpp, mpp))
        if backend.mpp:
            if mpp and not math.isclose(mpp, backend.mpp[0], rel_tol=0.05):
                log.warning("%s states %g µm/px, which is used in place of the %g given.", path, backend.mpp[0], mpp)
            return Slide(path, backend, backend.mpp)
        if scale := mpp or tile_mpp:
            slide = Slide(path, backend, (scale, scale))
            if mpp or slide.is_tile:
                return slide
        option = "mpp=" if path.name == IN_MEMORY else "--mpp"
        raise MissingScaleError(f"{path}: states no believable scale. Give its µm/px with {option} (about 0.5 at 20×).")
    except GasError:
        backend.close()
        raise


def slide_from_pixels(pixels: np.ndarray, mpp: float = WORKING_MPP) -> Slide:
    """RGB bytes in memory, treated exactly as the same image in a file would be."""
    return open_slide(pixels, mpp)


def is_plain_image(path: Path) -> bool:
    return path.suffix.lower() != ".isyntax" and openslide.OpenSlide.detect_format(path) is None


def _open_backend(path: Path, use_cucim: bool) -> Backend:
    if not path.is_file():
        raise GasError(f"{path}: no such file.")
    try:
        if path.suffix.lower() == ".isyntax":
            from gas_monai.slides.backends.isyntax import ISyntaxBackend

            return ISyntaxBackend(path)
        if is_plain_image(path):
            return PlainBackend(open_plain(path))
        return CuCimBackend(path) if use_cucim and cucim_reads(path) else OpenSlideBackend(path)
    except GasError:
        raise
    except Exception as error:  # each library has exceptions of its own
        raise GasError(f"{path}: cannot be opened ({error}). Check that it is a whole slide or image file.") from error
