"""From the samples that files store to RGB bytes on white."""

from collections.abc import Iterable

import cv2
import numpy as np


def on_white(rgba: np.ndarray) -> np.ndarray:
    rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    alpha = cv2.extractChannel(rgba, 3)
    if alpha.min() == 255:
        return rgb
    return 255 - cv2.multiply(255 - rgb, cv2.merge([alpha] * 3), scale=1 / 255)


def bits_in_use(parts: Iterable[np.ndarray], stated: int | None = None) -> int:
    """Cameras put 10 to 14 bits into 16 and seldom say so, but glass fills over half of any range.

    0 stands for floats from 0 to 1.
    """
    peaks = [(np.nanpercentile(part[::2, ::2, :3], 99.9), part.dtype.kind) for part in parts]
    brightest, kind = max(peaks, default=(0, "u"))
    return 0 if kind == "f" and brightest < 2 else max(int(brightest).bit_length(), stated or 8)


def as_bytes(samples: np.ndarray, bits: int) -> np.ndarray:
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "f":
        scaled = np.nan_to_num(samples) * (2.0 ** (8 - bits) if bits else 255) + 0.5 * (bits <= 8)
    else:
        scaled = samples >> (bits - 8)
    return scaled.clip(0, 255).astype(np.uint8)
