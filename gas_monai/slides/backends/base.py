"""What the reader needs from a slide library."""

from typing import Protocol

import cv2
import numpy as np

from gas_monai.geometry import Region

# Resolution tags outside this range describe paper or a screen: 72 dpi would be 352.8 µm/px.
_BELIEVABLE_TAG_MPP = (0.05, 10.0)


class Backend(Protocol):
    name: str
    level_sizes: list[tuple[int, int]]
    mpp: tuple[float, float] | None

    def read(self, level: int, region: Region) -> np.ndarray:
        """RGB bytes of a region that lies inside the level, in that level's pixels. Unscanned areas are white."""

    def close(self) -> None: ...


def believable(mpp: tuple[float, float] | None) -> tuple[float, float] | None:
    low, high = _BELIEVABLE_TAG_MPP
    return mpp if mpp and all(low <= value <= high for value in mpp) else None


def on_white(rgba: np.ndarray) -> np.ndarray:
    rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    alpha = cv2.extractChannel(rgba, 3)
    if alpha.min() == 255:
        return rgb
    return 255 - cv2.multiply(255 - rgb, cv2.merge([alpha] * 3), scale=1 / 255)
