"""Writers of synthetic images. Blocks may arrive from any thread in any order; only scale is copied from the source."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from gas_monai import SYNTHETIC_NOTICE, __version__
from gas_monai.errors import GasError
from gas_monai.files import atomic, exclusive, write_bytes
from gas_monai.geometry import Region
from gas_monai.parallel import thread_map
from gas_monai.slides.backends.base import MAX_PLAIN_PIXELS
from gas_monai.slides.png import png_parts
from gas_monai.slides.resample import padded_to, shrink

BLOCK_PX = 1024
TIFF_SUFFIXES = (".tif", ".tiff")
_TILE_PX = 256
_LEVELS_IN_BLOCK = 3  # 1024, 512 and 256 px
_JPEG_QUALITY = 90


def encode_png(pixels: np.ndarray, notice: str | None = None, mpp: float | None = None) -> bytes:
    return b"".join(png_parts(pixels, notice, mpp))


def encode_jpeg(pixels: np.ndarray, quality: int = 88, synthetic: bool = False) -> bytes:
    """`synthetic` puts the notice in a comment segment, so that it stays with a picture saved from a page."""
    data = bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), level=quality))
    if not synthetic:
        return data
    notice, after_jfif = SYNTHETIC_NOTICE.encode(), 4 + int.from_bytes(data[4:6])
    return data[:after_jfif] + b"\xff\xfe" + (len(notice) + 2).to_bytes(2) + notice + data[after_jfif:]


def save_png(path: Path, pixels: np.ndarray, synthetic: bool = False) -> None:
    write_bytes(path, encode_png(pixels, SYNTHETIC_NOTICE if synthetic else None))


class PngWriter:
    def __init__(self, path: Path, bounds: Region, mpp: float, notice: str) -> None:
        if bounds.area > MAX_PLAIN_PIXELS:
            raise GasError(
                f"{path}: {bounds.width} × {bounds.height} px is over the limit of {MAX_PLAIN_PIXELS // 10**6} "
                "megapixels for a PNG. Name an output that ends in .tiff."
            )
        self._path, self._bounds, self._mpp, self._notice = path, bounds, mpp, notice
        self._pixels = np.empty((bounds.height, bounds.width, 3), np.uint8)

    def add(self, block: Region, pixels: np.ndarray) -> None:
        self._pixels[block.within(self._bounds)] = pixels

    def finish(self) -> None:
        with atomic(self._path) as unfinished, unfinished.open("wb") as file:
            file.writelines(png_parts(self._pixels, self._notice, self._mpp))

    def close(self) -> None:
        del self._pixels


class PyramidWriter:
    """Compresses tiles as they come into a nameless spool file, so a killed run leaves nothing behind."""

    def __init__(self, path: Path, bounds: Region, mpp: float, lossless: bool, notice: str) -> None:
        self._path, self._mpp, self._lossless, self._notice = path, mpp, lossless, notice
        self._levels = [bounds]
        while max((last := self._levels[-1]).width, last.height) > _TILE_PX:
            self._levels.append(Region(0, 0, -(-last.width // 2), -(-last.height // 2)))
        # Offset and length in the spool of each tile of each level.
        self._places = [
            np.zeros((-(-level.height // _TILE_PX), -(-level.width // _TILE_PX), 2), np.int64) for level in self._levels
        ]
        self._spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115 - see close()
        self._spool_lock = threading.Lock()

    def add(self, block: Region, pixels: np.ndarray) -> None:
        """`block` is one of `bounds.split(BLOCK_PX)`."""
        for level in range(min(_LEVELS_IN_BLOCK, len(self._levels))):
            pixels = shrink(pixels, 2) if level else pixels
            area = Region(block.x >> level, block.y >> level, pixels.shape[1], pixels.shape[0])
            for tile in area.split(_TILE_PX):
                self._store(level, tile, pixels[tile.within(area)])

    def finish(self) -> None:
        for level in range(_LEVELS_IN_BLOCK, len(self._levels)):
            parents = self._levels[level - 1].split(2 * _TILE_PX)
            for _ in thread_map(partial(self._halve, level), parents):
                pass
        is_ome = self._path.stem.lower().endswith(".ome")
        with atomic(self._path) as unfinished, tifffile.TiffWriter(unfinished, bigtiff=True, ome=is_ome) as tiff:
            for level, bounds in enumerate(self._levels):
                px_per_cm = 10_000 / (self._mpp * 2**level)
                tiff.write(
                    self._encoded_tiles(level),
                    shape=(bounds.height, bounds.width, 3),
                    dtype=np.uint8,
                    tile=(_TILE_PX, _TILE_PX),
                    photometric="rgb" if self._lossless else "ycbcr",
                    compression="zlib" if self._lossless else "jpeg",
                    resolution=(px_per_cm, px_per_cm),
                    resolutionunit="CENTIMETER",
                    subfiletype=int(level > 0),
                    software=f"gas-monai {__version__}",
                    **self._describe(level, is_ome),
                )

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing fails again to flush what nobody will read
            self._spool.close()

    def _describe(self, level: int, is_ome: bool) -> dict[str, object]:
        if not is_ome:
            return {"description": self._notice, "metadata": None}
        if level:
            return {"metadata": None}
        scale = {"PhysicalSizeX": self._mpp, "PhysicalSizeY": self._mpp}
        return {
            "subifds": len(self._levels) - 1,
            "metadata": {"Name": "SYNTHETIC", "Description": self._notice, **scale},
        }

    def _store(self, level: int, tile: Region, pixels: np.ndarray) -> None:
        pixels = padded_to(pixels, _TILE_PX, cv2.BORDER_REPLICATE)
        if self._lossless:
            data = imagecodecs.deflate_encode(np.ascontiguousarray(pixels), level=1)
        else:
            data = imagecodecs.jpeg8_encode(pixels, level=_JPEG_QUALITY, subsampling=(2, 2))
        with self._spool_lock:
            self._places[level][tile.y // _TILE_PX, tile.x // _TILE_PX] = self._spool.seek(0, 2), len(data)
            self._spool.write(data)

    def _load(self, offset: int, length: int) -> bytes:
        with self._spool_lock:
            self._spool.seek(offset)
            return self._spool.read(length)

    def _encoded_tiles(self, level: int) -> Iterator[bytes]:
        return (self._load(offset, length) for offset, length in self._places[level].reshape(-1, 2).tolist())

    def _halve(self, level: int, parent: Region) -> None:
        """Makes one tile of `level` from the four under it."""
        pixels = np.empty((parent.height, parent.width, 3), np.uint8)
        for tile in parent.split(_TILE_PX):
            data = self._load(*self._places[level - 1][tile.y // _TILE_PX, tile.x // _TILE_PX])
            decoded = (
                np.frombuffer(imagecodecs.deflate_decode(data), np.uint8).reshape(_TILE_PX, _TILE_PX, 3)
                if self._lossless
                else imagecodecs.jpeg8_decode(data)
            )
            pixels[tile.within(parent)] = decoded[: tile.height, : tile.width]
        half = shrink(pixels, 2)
        self._store(level, Region(parent.x // 2, parent.y // 2, half.shape[1], half.shape[0]), half)


@contextmanager
def writing(
    path: Path, bounds: Region, mpp: float, lossless: bool = False, notice: str = SYNTHETIC_NOTICE
) -> Iterator[Callable[[Region, np.ndarray], None]]:
    """Gives a function to call with each of `bounds.split(BLOCK_PX)`. The file appears when all went well."""
    with exclusive(path):
        is_png = path.suffix.lower() == ".png"
        writer = PngWriter(path, bounds, mpp, notice) if is_png else PyramidWriter(path, bounds, mpp, lossless, notice)
        with closing(writer):
            yield writer.add
            writer.finish()
