"""Philips iSyntax, through pyisyntax."""

import threading
from pathlib import Path

import numpy as np
from isyntax import ISyntax

from gas_monai.geometry import Region
from gas_monai.slides.backends.base import Backend, scale_of_tags
from gas_monai.slides.backends.samples import on_white

_UNKNOWN_MPP = (1.0, 1.0)  # libisyntax's stand-in where the header has none; Philips scans at 0.25


class ISyntaxBackend(Backend):
    def __init__(self, path: Path) -> None:
        self._slide = ISyntax.open(path)
        self._one_reader = threading.Lock()
        mpp = scale_of_tags(self._slide.mpp_x, self._slide.mpp_y)
        super().__init__("pyisyntax", list(self._slide.level_dimensions), None if mpp == _UNKNOWN_MPP else mpp)

    def read(self, level: int, region: Region) -> np.ndarray:
        with self._one_reader:
            return on_white(self._slide.read_region(region.x, region.y, region.width, region.height, level))

    def close(self) -> None:
        self._slide.close()
