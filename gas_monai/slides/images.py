"""Images that a caller holds in memory, as the RGB bytes that everything else here takes."""

from typing import Any

import numpy as np
from PIL import Image

from gas_monai.errors import GasError
from gas_monai.slides.backends.plain import refuse_greyscale
from gas_monai.slides.backends.samples import on_white

IN_MEMORY = "the image"


def as_pixels(image: Any) -> np.ndarray:
    """A PIL image, or an array (height, width, 3 or 4) of bytes or of floats from 0 to 1."""
    if isinstance(image, Image.Image):
        refuse_greyscale(image, IN_MEMORY)
        image = image if image.mode == "RGB" else image.convert("RGBA")
    pixels = np.asarray(image)
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size or _is_channel_first(pixels):
        hint = " Put its channels last, with np.moveaxis(image, 0, -1)." if _is_channel_first(pixels) else ""
        raise GasError(f"An image must be RGB of shape (height, width, 3), not {pixels.shape}.{hint}")
    pixels = np.require(pixels if pixels.dtype == np.uint8 else _as_bytes(pixels), requirements=["C", "W"])
    return on_white(pixels) if pixels.shape[2] == 4 else pixels


def _is_channel_first(pixels: np.ndarray) -> bool:
    return pixels.ndim == 3 and pixels.shape[0] == 3 and pixels.shape[2] > 4


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind not in "fiu":
        raise GasError(f"An image must hold bytes, or floats from 0 to 1, not {pixels.dtype}.")
    white = 1 if pixels.dtype.kind == "f" else 255
    low, high = pixels.min(), pixels.max()
    if not (low >= -1e-6 and high <= white + 1e-6):  # NaN fails too
        raise GasError(
            f"An image of {pixels.dtype} must run from 0 to {white}, but this one runs from {low:g} to {high:g}. "
            "Scale it, or pass bytes (uint8)."
        )
    return np.rint(pixels * np.float32(255 / white)).astype(np.uint8)
