"""Which library reads which file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import openslide
import tifffile

from gas_monai.errors import GasError
from gas_monai.slides.backends.base import Backend
from gas_monai.slides.backends.cucim import CuCimBackend, cucim_reads
from gas_monai.slides.backends.jpeg_tiles import is_mistagged, start_of_a_tile
from gas_monai.slides.backends.openslide import OpenSlideBackend, scanned_corner
from gas_monai.slides.backends.plain import open_plain
from gas_monai.slides.backends.tiff import TiffBackend, open_tiff

_TIFF_STARTS = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
_J2K_YCBCR = 33003
_APERIO_CODECS = (5, 7, 8, 33005)  # the others: LZW, JPEG, deflate, and JPEG 2000 in RGB


def is_plain_image(path: Path) -> bool:
    """Whether it has no tiles, and so is held whole."""
    if _is_isyntax(path) or openslide.OpenSlide.detect_format(path):
        return False
    with suppress(Exception), tifffile.TiffFile(path) as tiff:  # the reader will say what is wrong with it
        return not any(page.keyframe.is_tiled for page in tiff.pages[:8])
    return True


def open_backend(path: Path, use_cucim: bool) -> Backend:
    try:
        return _open(path, use_cucim)
    except GasError:
        raise
    except Exception as error:  # each library has exceptions of its own
        raise GasError(f"{path}: cannot be opened ({error}). Check that it is a whole slide or image file.") from error


def _open(path: Path, use_cucim: bool) -> Backend:
    if _is_isyntax(path):
        from gas_monai.slides.backends.isyntax import ISyntaxBackend

        return ISyntaxBackend(path)
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor == "aperio":
        backend = _open_aperio(path)
    elif vendor not in (None, "generic-tiff"):
        return OpenSlideBackend(path)
    elif _is_tiff(path):
        backend = open_tiff(path)
        if vendor and isinstance(backend, TiffBackend) and _is_cropped_in_qupath(backend):
            backend.qupath_origin = scanned_corner(path)
    else:
        return open_plain(path)
    if use_cucim and vendor and cucim_reads(path, backend):
        with suppress(RuntimeError, ValueError):  # it is only the quicker way to the same pixels
            return CuCimBackend(path, backend)
    return backend


def _open_aperio(path: Path) -> Backend:
    """Converters give this name to files that no Aperio scanner writes, and that OpenSlide misreads or refuses."""
    with tifffile.TiffFile(path) as tiff:
        is_genuine = _is_as_aperio_writes(tiff.pages.first)
    if is_genuine:
        with suppress(openslide.OpenSlideError):
            return OpenSlideBackend(path)
    return open_tiff(path)


def _is_as_aperio_writes(page: Any) -> bool:
    if (page.samplesperpixel, page.bitspersample, page.planarconfig) != (3, 8, 1):
        return False
    if page.compression != _J2K_YCBCR:
        return page.compression in _APERIO_CODECS and not is_mistagged(page)
    start = start_of_a_tile(page)  # a bare codestream, with no colour transform of its own
    return start.startswith(b"\xff\x4f") and start.partition(b"\xff\x52")[2][6:7] == b"\0"


def _is_cropped_in_qupath(backend: TiffBackend) -> bool:
    """OpenSlide bounds a TIFF that lacks tiles. QuPath opens OME-TIFF with Bio-Formats, which does not."""
    page = backend.levels[0].page
    return not page.parent.is_ome and not min(page.databytecounts)


def _is_isyntax(path: Path) -> bool:
    return path.suffix.lower() == ".isyntax"


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _TIFF_STARTS
