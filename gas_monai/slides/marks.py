"""The mark inside every generated image file: that it is synthetic, and which weights made it."""

import re
import struct
from pathlib import Path

import tifffile

from gas_monai import SYNTHETIC_NOTICE

_HEADER_BYTES = 4096


def notice_for(weights_sha256: str) -> str:
    return f"{SYNTHETIC_NOTICE} Weights {weights_sha256}." if weights_sha256 else SYNTHETIC_NOTICE


def is_synthetic(path: Path, notice: str = SYNTHETIC_NOTICE) -> bool:
    return notice in _description(path)


def generator_of(path: Path) -> str:
    """The hash of the weights that generated the image, or `unknown`. Empty for a scan."""
    found = re.search(rf"{re.escape(SYNTHETIC_NOTICE)}(?: Weights ([0-9a-f]{{64}}))?", _description(path))
    return (found[1] or "unknown") if found else ""


def _description(path: Path) -> str:
    """PNG, JPEG and DICOM have it near their start; a TIFF may have it anywhere."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES).decode("latin-1")
    if not start.startswith("II"):
        return start
    try:
        with tifffile.TiffFile(path) as tiff:
            return start + tiff.pages.first.description
    except (tifffile.TiffFileError, IndexError, struct.error):
        return start
