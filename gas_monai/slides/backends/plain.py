"""PNG, JPEG, BMP and WebP, which can only be decoded whole."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from gas_monai.geometry import Region
from gas_monai.slides.backends.base import Backend, greyscale_error, refuse_huge_plain, scale_of_tags
from gas_monai.slides.backends.oriented import ORIENTATION_TAG, upright
from gas_monai.slides.backends.samples import as_bytes, bits_in_use, on_white

_UM_PER_INCH = 25_400
_DECODERS: dict[bytes, Callable[[Path], Image.Image]] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
}
_PNG_DEPTH_AT = 24
_READING_HEADER = threading.Lock()


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """It takes an ordinary section for a decompression bomb. Our own limit replaces it."""
    with _READING_HEADER:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def pillow_reads(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) in _DECODERS


def open_plain(path: Path) -> Backend:
    """Reads the header only."""
    with path.open("rb") as file:
        start = file.read(32)
    if (decoder := _DECODERS.get(start[:2])) is None:
        raise ValueError("not a slide or image format that is supported")
    with _without_pillows_limit():
        image = decoder(path)
    refuse_huge_plain(path, *image.size)
    refuse_greyscale(image, path)
    return backend_of(image, path if image.format == "PNG" and start[_PNG_DEPTH_AT] == 16 else None)


def backend_of(image: Image.Image, deep_png: Path | None = None) -> Backend:
    # A PNG's own `getexif` would decode it.
    return upright(_PlainBackend(image, deep_png), Image.Image.getexif(image).get(ORIENTATION_TAG))


def refuse_greyscale(image: Image.Image, name: object) -> None:
    if image.mode not in ("RGB", "RGBA", "P", "CMYK", "YCbCr"):
        raise greyscale_error(name)


class _PlainBackend(Backend):
    def __init__(self, image: Image.Image, deep_png: Path | None) -> None:
        dpi = [float(value) for value in image.info.get("dpi", (0, 0))]
        mpp = scale_of_tags(*(round(_UM_PER_INCH / value, 5) for value in dpi)) if all(dpi) else None
        super().__init__("plain", [image.size], mpp, is_plain=True)
        self._image, self._deep_png, self._decoding = image, deep_png, threading.Lock()

    def read(self, level: int, region: Region) -> np.ndarray:
        with self._decoding:
            if self._deep_png:  # Pillow keeps the high 8 of 16 bits, which are dark where a camera has 12
                samples = imagecodecs.png_decode(self._deep_png.read_bytes())
                self._image.close()
                self._image, self._deep_png = Image.fromarray(as_bytes(samples, bits_in_use([samples]))), None
            self._image.load()
        part = self._image.crop((region.x, region.y, region.right, region.bottom))
        return np.array(part) if part.mode == "RGB" else on_white(np.asarray(part.convert("RGBA")))

    def close(self) -> None:
        self._image.close()
