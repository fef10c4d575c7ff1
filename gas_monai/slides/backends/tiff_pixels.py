"""One image of a TIFF, decoded tile by tile with tifffile and imagecodecs, whatever its layout."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF

from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.backends.base import greyscale_error, refuse_huge_plain, refuse_huge_tiles
from gas_monai.slides.backends.jpeg_tiles import require_whole, says_ycbcr
from gas_monai.slides.backends.samples import as_bytes, bits_in_use, on_white
from gas_monai.slides.backends.tile_cache import read_by_tile

_MAYBE_YCBCR = (33003, 33004)
_JPEG_2000 = (*_MAYBE_YCBCR, 33005, 34712)
_COLOUR_MODELS = (
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
    PHOTOMETRIC.YCBCR,
)
_SAMPLED_SEGMENTS = 48


class TiffImage:
    """`pages` is one page of all colours, or a grey one for each of R, G and B. Their file must still be open."""

    def __init__(self, path: Path, pages: Sequence[Any], significant_bits: int | None = None) -> None:
        self._path, self._pages, self._significant_bits = path, pages, significant_bits
        self.page = page = pages[0].keyframe
        self.bounds = Region(0, 0, page.imagewidth, page.imagelength)
        self.channels = len(pages) * (3 if page.photometric == PHOTOMETRIC.PALETTE else page.samplesperpixel)
        self._segment = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        self._across = -(-page.imagewidth // self._segment[0])
        self._count = self._across * -(-page.imagelength // self._segment[1])
        self._planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        self._identity, self._decoding = object(), threading.Lock()
        self._whole: np.ndarray | None = None
        self.base = self  # the image whose range and colour space this one shares, as levels do

    def prepare(self) -> None:
        """Refuses, by its cause, what cannot be read."""
        page, path = self.page, self._path
        if self.channels < 3:
            raise greyscale_error(path) if len(self._pages) == 1 else self._fluorescence_error()
        if len(self._pages) > 3 or self.channels > 5:
            raise self._fluorescence_error()
        if page.is_tiled:
            refuse_huge_tiles(path, *self._segment)
        else:
            refuse_huge_plain(path, self.bounds.width, self.bounds.height)
        if page.compression not in TIFF.DECOMPRESSORS:
            raise self._unsupported(f"compression {getattr(page.compression, 'name', page.compression)}")
        if page.photometric not in _COLOUR_MODELS:
            raise self._unsupported(f"colour model {getattr(page.photometric, 'name', page.photometric)}")
        if page.dtype is None or page.dtype.kind not in "uif" or page.imagedepth > 1:
            raise self._unsupported("kind of sample")
        for part in self._pages:
            ends = np.add(part.dataoffsets, part.databytecounts)
            if len(ends) < self._count * self._planes or ends.max() > part.parent.filehandle.size:
                raise ValueError("it is cut short")
        if page.compression == COMPRESSION.JPEG:
            page.is_jfif = says_ycbcr(page)  # tifffile looks only for JFIF, and only in the first tile
        elif page.compression in _JPEG_2000:
            page.subsampling = (1, 1)  # the codec has undone it
        elif page.is_subsampled and page.compression != COMPRESSION.OJPEG:
            raise self._unsupported("subsampled YCbCr without JPEG")
        self._decode = page.decode
        self._colours = page.colormap

    def _fluorescence_error(self) -> GasError:
        return GasError(f"{self._path}: has {self.channels} channels, as in fluorescence. Only RGB H&E is supported.")

    def _unsupported(self, what: str) -> GasError:
        return GasError(f"{self._path}: its {what} is not supported. Save it as RGB with JPEG, deflate or LZW.")

    def read(self, region: Region) -> np.ndarray:
        if self.page.is_tiled:
            return read_by_tile(self._assemble, self._identity, self.bounds, self._segment, region)
        with self._decoding:
            if self._whole is None:
                self._whole = self._assemble(self.bounds)
        return self._whole[region.within(self.bounds)].copy()

    def _assemble(self, region: Region) -> np.ndarray:
        """`region` is made of whole tiles or strips, but for the image's edge."""
        (width, height), pixels = self._segment, np.empty((region.height, region.width, 3), np.uint8)
        for y in range(region.y, region.bottom, height):
            for x in range(region.x, region.right, width):
                part = Region(x, y, width, height).clipped(region)
                samples = self._samples(y // height * self._across + x // width)
                rgb = None if samples is None else self._as_rgb(samples)
                if rgb is not None and rgb.shape == pixels.shape and rgb.flags.c_contiguous:
                    return rgb
                pixels[part.within(region)] = 255 if rgb is None else rgb
        return pixels

    def _samples(self, segment: int) -> np.ndarray | None:
        """(height, width, channels) as stored, or None where nothing was scanned."""
        planes = []
        for page in self._pages:
            for index in range(segment, self._count * self._planes, self._count):
                if not (data := _stored(page, index)):
                    return None
                if self.page.compression == COMPRESSION.JPEG:
                    require_whole(data)
                planes.append(
                    self._decode(data, index, jpegtables=page.jpegtables, jpegheader=self.page.jpegheader)[0][0]
                )
        (row, column), (width, height) = divmod(segment, self._across), self._segment
        samples = planes[0] if len(planes) == 1 else np.concatenate(planes, 2)
        return samples[: self.bounds.height - row * height, : self.bounds.width - column * width]

    def _as_rgb(self, samples: np.ndarray) -> np.ndarray:
        page = self.page
        if page.photometric == PHOTOMETRIC.PALETTE:
            return as_bytes(self._colours, 16 if self._colours.max() > 255 else 8).T[samples[..., 0]]
        pixels = samples if samples.dtype == np.uint8 else as_bytes(samples, self.base._bits)
        if page.photometric == PHOTOMETRIC.SEPARATED:
            return cv2.multiply(255 - pixels[..., :3], cv2.merge([255 - pixels[..., 3]] * 3), scale=1 / 255)
        if self.base.is_ycbcr:
            return cv2.cvtColor(np.ascontiguousarray(pixels[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)
        if pixels.shape[2] > 3 and page.extrasamples[:1] == (EXTRASAMPLE.UNASSALPHA,):
            return on_white(np.ascontiguousarray(pixels[..., :4]))
        if pixels.shape[2] > 3 and page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
            return cv2.add(np.ascontiguousarray(pixels[..., :3]), cv2.merge([255 - pixels[..., 3]] * 3))
        return pixels[..., :3]

    def _spread_samples(self, count: int) -> list[np.ndarray]:
        scanned = np.flatnonzero(self._pages[0].databytecounts[: self._count])
        chosen = np.random.default_rng(0).choice(scanned, min(count, len(scanned)), replace=False)
        return [samples for segment in chosen.tolist() if (samples := self._samples(segment)) is not None]

    @cached_property
    def _bits(self) -> int:
        depth = self.page.bitspersample
        stated = self._significant_bits or (depth if depth % 8 else None)
        return bits_in_use(self._spread_samples(_SAMPLED_SEGMENTS), stated if stated and stated < 16 else None)

    @cached_property
    def is_ycbcr(self) -> bool:
        """Whether the decoder leaves luma and chroma. libvips and Aperio put them in JPEG 2000 under an RGB tag."""
        page = self.page
        if page.compression not in _JPEG_2000 or self._planes * len(self._pages) > 1:
            converts = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG) and self._planes == 1
            return bool(page.photometric == PHOTOMETRIC.YCBCR and not converts)
        if page.compression not in _MAYBE_YCBCR and page.photometric != PHOTOMETRIC.YCBCR:
            return False
        # No header tells. The brightest pixels are nearly grey: all alike in RGB, and of middle chroma in YCbCr.
        parts = [as_bytes(part, self._bits)[::2, ::2, :3].reshape(-1, 3) for part in self._spread_samples(8)]
        colours = np.concatenate(parts).astype(int)
        bright = colours[colours[:, 0] >= np.percentile(colours[:, 0], 90)]
        return bool(np.abs(bright[:, 1:] - 128).mean() < min(np.abs(bright[:, 1:] - bright[:, :1]).mean(), 32))


def _stored(page: Any, index: int) -> bytes:
    """The file is opened for each read, so that neither threads nor forked workers share a position in it."""
    if not (page.databytecounts[index] and page.dataoffsets[index]):
        return b""
    with Path(page.parent.filehandle.path).open("rb", buffering=0) as file:
        file.seek(page.dataoffsets[index])
        return file.read(page.databytecounts[index])
