"""`gas demo`: the product on a drawn slide, with no network."""

import logging
import shlex
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np

from gas_monai.api import convert
from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.ownership import SharedFiles
from gas_monai.slides.maps import draw_text, mark_synthetic
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.phantom import PHANTOM_NOTICE, draw_phantom
from gas_monai.slides.reader import open_slide
from gas_monai.slides.writer import save_png

log = logging.getLogger(__name__)


def demo(folder: Path, bundles: Path | None = None) -> None:
    frozen, converted, picture = (
        folder / "frozen.tiff",
        folder / "results/ffpe-like.tiff",
        folder / "results/before-after.png",
    )
    if frozen.exists() and not is_synthetic(frozen, PHANTOM_NOTICE):
        raise GasError(f"{frozen}: exists and is not the demo's. Name another folder.")
    own_picture = SharedFiles("demo", [picture])
    draw_phantom().save(frozen)
    log.info("%s: a drawn frozen section, with ice-crystal gaps, a blurred patch and a pen mark.", frozen)
    convert(frozen, converted, bundles=bundles)
    before, after = _panel(frozen, "Frozen (drawn)"), _panel(converted, "FFPE-like (generated)", is_generated=True)
    with own_picture.replacing():
        save_png(picture, np.hstack([before, np.full_like(before[:, :12], 255), after]), synthetic=True)
    log.info("%s: before and after.", picture)
    program = "gas" if shutil.which("gas") else shlex.join([sys.executable, "-m", "gas_monai"])
    arguments = [folder, *(["--bundles", bundles] if bundles else [])]
    log.info("Open the slide in the viewer with:\n\n    %s serve %s", program, shlex.join(map(str, arguments)))


def _panel(path: Path, title: str, is_generated: bool = False) -> np.ndarray:
    """A title, the whole slide, and a field at full resolution."""
    field = Region(700, 520, 640, 400)
    with open_slide(path) as slide:
        whole, mpp = slide.thumbnail(field.width)
        detail = slide.read(field)
    corners = [
        [round(edge * 0.5 / mpp) for edge in corner] for corner in ((field.x, field.y), (field.right, field.bottom))
    ]
    cv2.rectangle(whole, *corners, (30, 30, 30), 1)
    heading = np.full((30, field.width, 3), 255, np.uint8)
    draw_text(heading, title, 4, 20)
    return np.vstack([heading, *(mark_synthetic(part) if is_generated else part for part in (whole, detail))])
