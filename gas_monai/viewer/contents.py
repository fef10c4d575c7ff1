"""What a slide is, whatever its file is called: a key made from its bytes, and a look that conversion keeps."""

import hashlib
import os
import re
from pathlib import Path

import cv2
import numpy as np

from gas_monai.errors import MissingScaleError
from gas_monai.slides.reader import Slide, open_slide
from gas_monai.tables.inputs import dicom_series

# Keys and looks are stored with the reads, so none of these may change.
_SAMPLES = 16
_SAMPLE_BYTES = 16_384
_LOOK_PX = 64
_ALIKE_ABOVE = 0.7


def content_key(path: Path) -> str:
    """Quick for a file of any size. Every file of a DICOM series has the key of the series."""
    if series := dicom_series(path):
        return hashlib.sha256(series.encode()).hexdigest()[:32]
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for index in range(_SAMPLES):
            file.seek(max(size - _SAMPLE_BYTES, 0) * index // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]


def snapshot_source(path: Path) -> str | None:
    """The key that the viewer writes into a snapshot of generated pixels, which looks like no whole slide."""
    with path.open("rb") as file:
        found = re.search(rb"Snapshot of slide ([0-9a-f]{32})", file.read(_SAMPLE_BYTES))
    return found[1].decode() if found else None


def open_at_any_scale(path: Path) -> Slide:
    try:
        return open_slide(path)
    except MissingScaleError:
        return open_slide(path, mpp=0.1)


def preview(path: Path, side: int) -> np.ndarray:
    """A thumbnail, which is the same at any scale, so none need be known."""
    with open_at_any_scale(path) as slide:
        return slide.thumbnail(side)[0]


def look_of(path: Path) -> tuple[float, bytes]:
    """Its width over its height, and a grey picture too small to show anything but the section's layout."""
    grey = cv2.cvtColor(preview(path, 400), cv2.COLOR_RGB2GRAY)
    return grey.shape[1] / grey.shape[0], cv2.resize(grey, (_LOOK_PX, _LOOK_PX), interpolation=cv2.INTER_AREA).tobytes()


def likeness(first: bytes, second: bytes) -> float:
    """The correlation of two looks' detail. A change of stain leaves it high, and another section does not."""
    pictures = (np.frombuffer(look, np.uint8).reshape(_LOOK_PX, -1).astype(np.float32) for look in (first, second))
    a, b = ((picture - cv2.GaussianBlur(picture, (0, 0), 1)).ravel() for picture in pictures)
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-9))


def are_alike(first: bytes, second: bytes) -> bool:
    return likeness(first, second) > _ALIKE_ABOVE
