"""The mark inside every generated image file: that it is synthetic, and which weights made it."""

import re
from contextlib import suppress
from pathlib import Path

import tifffile

from gas_monai import SYNTHETIC_NOTICE

_HEADER_BYTES = 4096


def generator_name(weights_sha256: str, edits: str | None) -> str:
    """The hash of its weights, and after a plus that of its pipeline, if that was edited."""
    return f"{weights_sha256}+{edits}" if edits else weights_sha256


def notice_for(generator: str) -> str:
    return f"{SYNTHETIC_NOTICE} Weights {generator}." if generator else SYNTHETIC_NOTICE


def is_synthetic(path: Path, notice: str = SYNTHETIC_NOTICE) -> bool:
    return notice in _description(path)


def generator_of(path: Path) -> str:
    """The name of the generator that made the image, or `unknown`. Empty for a scan."""
    found = re.search(rf"{re.escape(SYNTHETIC_NOTICE)}(?: Weights ([0-9a-f+]{{64,}}))?", _description(path))
    return (found[1] or "unknown") if found else ""


def _description(path: Path) -> str:
    """PNG, JPEG and DICOM have it near their start; a TIFF may have it anywhere."""
    text = ""
    with suppress(Exception):  # the reader will say what is wrong with the file
        with path.open("rb") as file:
            text = file.read(_HEADER_BYTES).decode("latin-1")
        if text.startswith("II"):
            with tifffile.TiffFile(path) as tiff:
                text += tiff.pages.first.description
    return text
