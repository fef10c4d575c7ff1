"""PNG, JPEG and untiled TIFF, which can only be decoded whole."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.backends.base import believable, on_white

MAX_PLAIN_PIXELS = 400_000_000
_MAX_TIFF_PIXELS = 170_000_000  # Pillow decodes no larger one
_UM_PER_INCH = 25_400
_DECODERS: dict[bytes, Callable[[Path], Image.Image]] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"II": TiffImagePlugin.TiffImageFile,
    b"MM": TiffImagePlugin.TiffImageFile,
}
_READING_HEADER = threading.Lock()


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """It takes an ordinary section for a decompression bomb. The limits above replace it."""
    with _READING_HEADER:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def open_plain(path: Path) -> Image.Image:
    """Reads the header only."""
    with path.open("rb") as file:
        decoder = _DECODERS.get(file.read(2))
    if decoder is None:
        raise ValueError("not a slide or image format that is supported")
    with _without_pillows_limit():
        image = decoder(path)
    limit = _MAX_TIFF_PIXELS if image.format == "TIFF" else MAX_PLAIN_PIXELS
    if image.width * image.height > limit:
        raise GasError(
            f"{path}: {image.width} × {image.height} px is over the limit of {limit // 10**6} megapixels "
            "for an image that must be decoded whole. Save it as a tiled TIFF."
        )
    refuse_greyscale(image, path)
    return image


def refuse_greyscale(image: Image.Image, name: object) -> None:
    if image.mode not in ("RGB", "RGBA", "P", "CMYK", "YCbCr"):
        raise GasError(f"{name}: is a greyscale image, not brightfield H&E. Supply a colour scan.")


class PlainBackend:
    name = "plain"

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self._decoding = threading.Lock()
        self.level_sizes = [image.size]
        dpi = [float(value) for value in image.info.get("dpi", (0, 0))]
        self.mpp = believable((round(_UM_PER_INCH / dpi[0], 5), round(_UM_PER_INCH / dpi[1], 5)) if all(dpi) else None)

    def read(self, level: int, region: Region) -> np.ndarray:
        with self._decoding:
            self._image.load()
        part = self._image.crop((region.x, region.y, region.right, region.bottom))
        return np.array(part) if part.mode == "RGB" else on_white(np.asarray(part.convert("RGBA")))

    def close(self) -> None:
        self._image.close()
