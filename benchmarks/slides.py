"""Inputs for benchmarks, made of the frozen test images, on which nothing was tuned."""

from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from gas_monai.bundle import SUPPORT
from gas_monai.generation.crops import random_crop
from gas_monai.geometry import Region
from gas_monai.networks.clam import Clam
from gas_monai.networks.encoders import DINOV2_S
from gas_monai.runtime.weights import save_weights
from gas_monai.slides.writer import encode_png
from gas_monai.tables.manifest import read_manifest
from tests.aperio import write_aperio

SECTION_TILES = 3400
# Real scanners are never at exactly 0.5 or 0.25 µm/px, which costs a resampling.
FORMATS = {
    "20× JPEG": (0.499, "jpeg"),
    "40× JPEG": (0.2527, "jpeg"),
    "20× JPEG 2000": (0.499, "j2k"),
    "40× JPEG 2000": (0.2527, "j2k"),
}


def _texture(data: Path) -> np.ndarray:
    """A mosaic of 8 × 8 crops at about 0.5 µm/px."""
    entries = [e for e in read_manifest(data / "tiles/tiles.csv") if (e.domain, e.split) == ("frozen", "test")]
    images, rng = cycle([np.array(Image.open(entry.file)) for entry in entries]), np.random.default_rng(0)
    return np.vstack([np.hstack([random_crop(next(images), 256, rng) for _ in range(8)]) for _ in range(8)])


def build_tile(data: Path, folder: Path) -> Path:
    (folder / "tile.png").write_bytes(encode_png(_texture(data)[:512, :512], mpp=0.5))
    return folder / "tile.png"


def build_slide(
    data: Path, folder: Path, tiles: int, mpp: float = 0.499, codec: str = "jpeg", side_px: int = 0
) -> Path:
    """A square section of about `tiles` tiles inside a margin of glass."""
    path = folder / f"{tiles}-tiles-{mpp}-{codec}-{side_px}.svs"
    if path.exists():
        return path
    tile_px, across, zoom = 256 / mpp, int(np.ceil(tiles**0.5)), round(0.5 / mpp)
    # The section starts inside a tile, as real ones do.
    tissue = Region(
        *[round(1.1 * tile_px)] * 2, round((across - 0.2) * tile_px), round((-(-tiles // across) - 0.2) * tile_px)
    )
    size = [side_px or round(edge + 1.1 * tile_px) for edge in (tissue.right, tissue.bottom)]
    texture = cv2.resize(_texture(data), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    return write_aperio(path.with_suffix(".partial"), texture, tissue, size, mpp, codec).rename(path)


def untrained_classifier(folder: Path) -> Path:
    """As costly to run as a trained one, on converted tiles and the default encoder."""
    origin = {"encoder": DINOV2_S, "domain": "generated"}
    save_weights(Clam(384, ["negative", "positive"]), folder / "models" / SUPPORT, SUPPORT, origin=origin)
    return folder / "models" / SUPPORT
