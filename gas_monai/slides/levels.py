"""Reading a pyramid at any scale, from the coarsest of its levels that has enough detail."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gas_monai.geometry import Region
from gas_monai.parallel import thread_map
from gas_monai.slides.backends.base import Backend
from gas_monai.slides.resample import resample

Step = tuple[float, float]
_READ_SIDE_PX = 2560  # of source pixels decoded at once


def read_scaled(
    backend: Backend, decode: Callable[[int, Region], np.ndarray], region: Region, step: Step, for_models: bool = True
) -> np.ndarray:
    """`region` of an image whose pixels each span `step` full-resolution ones."""
    level, step = _level_for(backend, step, for_models)
    read_piece = partial(resample, partial(decode, level), Region(0, 0, *backend.level_sizes[level]), step=step)
    pieces = list(region.split(max(int(_READ_SIDE_PX / max(*step, 1)), 1)))
    if len(pieces) == 1:
        return read_piece(region)
    pixels = np.empty((region.height, region.width, 3), np.uint8)
    for piece, piece_pixels in zip(pieces, thread_map(read_piece, pieces), strict=True):
        pixels[piece.within(region)] = piece_pixels
    return pixels


def _level_for(backend: Backend, step: Step, for_models: bool) -> tuple[int, Step]:
    """The level, and how many of its pixels span one that is asked for."""
    full_width, full_height = backend.level_sizes[0]
    for level, (width, height) in reversed(list(enumerate(backend.level_sizes))):
        # A downsample of 16.003 is 16 with the remainder cut off; taking it literally would drift.
        whole = round(full_width / width)
        is_whole = abs(full_width / whole - width) <= 1 and abs(full_height / whole - height) <= 1
        downsample = (whole, whole) if is_whole else (full_width / width, full_height / height)
        own = step[0] / downsample[0], step[1] / downsample[1]
        if min(own) > 0.9 and (not for_models or (is_whole and level not in backend.blurred_levels)):
            return level, own
    return 0, step
