"""Philips iSyntax, through pyisyntax."""

import threading
from pathlib import Path

import numpy as np
from isyntax import ISyntax

from gas_monai.geometry import Region
from gas_monai.slides.backends.base import believable, on_white


class ISyntaxBackend:
    name = "pyisyntax"

    def __init__(self, path: Path) -> None:
        self._slide = ISyntax.open(path)
        self._one_reader = threading.Lock()
        self.level_sizes = list(self._slide.level_dimensions)
        self.mpp = believable((self._slide.mpp_x, self._slide.mpp_y))

    def read(self, level: int, region: Region) -> np.ndarray:
        with self._one_reader:
            return on_white(self._slide.read_region(region.x, region.y, region.width, region.height, level))

    def close(self) -> None:
        self._slide.close()
