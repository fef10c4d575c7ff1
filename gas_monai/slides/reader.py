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
from gas_monai.slides.backends.base import Backend
from gas_monai.slides.backends.choice import is_plain_image, open_backend
from gas_monai.slides.backends.isolated import IsolatedBackend, is_isolating
from gas_monai.slides.backends.plain import backend_of, pillow_reads
from gas_monai.slides.images import IN_MEMORY, as_pixels
from gas_monai.slides.levels import read_scaled
from gas_monai.slides.resample import read_padded

__all__ = ["Slide", "SlideReader", "is_plain_image", "open_slide", "opened", "slide_from_pixels"]

COARSEST_MPP = 2.0
MAX_SIDE_MM = 160  # a whole-mount slide is 150 mm long
MAX_PIXELS = 10**11  # a full 75 × 26 mm slide at 0.25 µm/px is 3 × 10¹⁰
MAX_TILE_IMAGE_PX = 1024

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
                f"{MAX_PIXELS // 10**9} gigapixels or {MAX_SIDE_MM} mm a side. Check the file; "
                "--force-mpp overrules a wrong scale."
            )

    @property
    def is_tile(self) -> bool:
        """A small plain image: a piece of a section, with no outline of its own to find."""
        return self.backend.is_plain and max(self.width, self.height) <= MAX_TILE_IMAGE_PX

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
                "Supply the full-resolution scan; or, if that scale is wrong, give the true one with --force-mpp."
            )
        return TileGrid(self.bounds(mpp), mpp, self.mpp, tile_px, self.backend.qupath_origin)

    def read(self, region: Region, mpp: float = WORKING_MPP) -> np.ndarray:
        """RGB bytes (height, width, 3) of `region`, given in pixels at `mpp`. White beyond the slide."""
        return read_padded(partial(self._read_inside, mpp=mpp), self.bounds(mpp), region)

    def thumbnail(self, longest_side: int = 1024, finest_mpp: float | None = None) -> tuple[np.ndarray, float]:
        """The whole slide, at most `longest_side` px long and never enlarged, and its µm/px."""
        fitting = max(self.width * self.mpp[0], self.height * self.mpp[1]) / longest_side
        mpp = max(fitting, finest_mpp or 0, *self.mpp)
        return self.read(self.bounds(mpp), mpp), mpp

    def _read_inside(self, region: Region, mpp: float) -> np.ndarray:
        step = mpp / self.mpp[0], mpp / self.mpp[1]
        return read_scaled(self.backend, self._decode, region, step, for_models=mpp <= WORKING_MPP)

    def _decode(self, level: int, region: Region) -> np.ndarray:
        try:
            return self.backend.read(level, region)
        except GasError:
            raise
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
    """Opens files. cuCIM decodes those that it can, unless `use_cucim` is false; other libraries take the rest."""

    use_cucim: bool = True

    def __call__(self, path: Path, mpp: float | None = None, tile_mpp: float | None = None) -> Slide:
        if not path.is_file():
            raise GasError(f"{path}: no such file.")
        decoder = IsolatedBackend if is_isolating() and not pillow_reads(path) else open_backend
        slide = _at_scale(path, decoder(path, self.use_cucim), mpp, tile_mpp)
        for note in slide.backend.notes:
            log.warning("%s: %s.", path, note)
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
    # An image as it was opened has its file's scale, rotation and synthetic mark. An edited one would lie.
    file = getattr(source, "filename", "") if isinstance(source, Image.Image) else ""
    image.info.update(source.info if file else {})
    return _at_scale(Path(os.fsdecode(file) or IN_MEMORY), backend_of(image), mpp, tile_mpp)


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
                overruled = "%s states %g µm/px, which is used in place of the %g given. --force-mpp overrules it."
                log.warning(overruled, path, backend.mpp[0], mpp)
            return Slide(path, backend, backend.mpp)
        if scale := mpp or tile_mpp:
            slide = Slide(path, backend, (scale, scale))
            if mpp or slide.is_tile:
                return slide
        option = "mpp=" if path.name == IN_MEMORY else "--mpp"
        doubt = f": {backend.stated_mpp[0]:g} µm/px is finer than a microscope resolves" if backend.stated_mpp else ""
        raise MissingScaleError(
            f"{path}: states no believable scale{doubt}. Give its µm/px with {option} (about 0.5 at 20×)."
        )
    except GasError:
        backend.close()
        raise


def slide_from_pixels(pixels: np.ndarray, mpp: float = WORKING_MPP) -> Slide:
    """RGB bytes in memory, treated exactly as the same image in a file would be."""
    return open_slide(pixels, mpp)
