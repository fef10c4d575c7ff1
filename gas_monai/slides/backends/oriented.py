"""An image that is stored turned or mirrored, read as its EXIF or TIFF orientation displays it."""

import numpy as np

from gas_monai.geometry import Region
from gas_monai.slides.backends.base import Backend

ORIENTATION_TAG = 274
_MIRRORED_ACROSS, _MIRRORED_DOWN, _TRANSPOSED = (2, 3, 7, 8), (3, 4, 6, 7), (5, 6, 7, 8)  # the stored image, in turn


def upright(stored: Backend, orientation: object) -> Backend:
    return _Upright(stored, orientation) if orientation in range(2, 9) else stored


class _Upright(Backend):
    def __init__(self, stored: Backend, orientation: object) -> None:
        super().__init__(**stored.header)
        self._stored, self._orientation = stored, orientation
        if orientation in _TRANSPOSED:
            self.level_sizes = [(height, width) for width, height in stored.level_sizes]
            self.stated_mpp = stored.stated_mpp and (stored.stated_mpp[1], stored.stated_mpp[0])

    def read(self, level: int, region: Region) -> np.ndarray:
        across, down, transposed = (
            self._orientation in kind for kind in (_MIRRORED_ACROSS, _MIRRORED_DOWN, _TRANSPOSED)
        )
        part = Region(region.y, region.x, region.height, region.width) if transposed else region
        width, height = self._stored.level_sizes[level]
        x, y = width - part.right if across else part.x, height - part.bottom if down else part.y
        pixels = self._stored.read(level, Region(x, y, part.width, part.height))
        pixels = pixels[:: -1 if down else 1, :: -1 if across else 1]
        return np.ascontiguousarray(pixels.swapaxes(0, 1) if transposed else pixels)

    def close(self) -> None:
        self._stored.close()
