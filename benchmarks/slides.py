"""Inputs for benchmarks. The large Aperio-style slides are repeated from a patch of real frozen tissue."""

from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from gas_monai.bundle import SUPPORT
from gas_monai.engines.weights import save_weights
from gas_monai.geometry import Region
from gas_monai.networks.clam import Clam
from gas_monai.networks.encoders import DINOV2_S
from gas_monai.slides.reader import open_slide
from gas_monai.slides.resample import shrink

_TILE_PX = 256
_APERIO_J2K_RGB = 33005


def _texture(data: Path, mpp: float) -> np.ndarray:
    """1,024 µm a side, mirrored so that it repeats without an edge."""
    with open_slide(data / "slides/TCGA-CR-7395-01A-01-TS1.svs", mpp=0.5) as slide:
        quarter = slide.read(Region(800, 1300, 1024, 1024))
    whole = np.pad(quarter, ((0, 1024), (0, 1024), (0, 0)), "symmetric")
    return cv2.resize(whole, None, fx=0.5 / mpp, fy=0.5 / mpp, interpolation=cv2.INTER_CUBIC)


def build_slide(data: Path, folder: Path, tiles: int, mpp: float = 0.5, codec: str = "jpeg", side_px: int = 0) -> Path:
    """A square section of about `tiles` tiles inside a margin of glass, at levels 1, 4 and 16."""
    path = folder / f"{tiles}-tiles-{mpp}-{codec}-{side_px}.svs"
    if path.exists():
        return path
    tile_px, across = 256 / mpp, int(np.ceil(tiles**0.5))
    # The section starts inside a tile, as real ones do.
    tissue = Region(
        *[round(1.1 * tile_px)] * 2, round((across - 0.2) * tile_px), round((-(-tiles // across) - 0.2) * tile_px)
    )
    size = [side_px or round(edge + 1.1 * tile_px) for edge in (tissue.right, tissue.bottom)]
    texture = _texture(data, mpp)
    with tifffile.TiffWriter(path.with_suffix(".partial"), bigtiff=True) as tiff:
        for factor in (1, 4, 16):
            bounds = Region(0, 0, size[0] // factor, size[1] // factor)
            tiff.write(
                iter(_encoded_tiles(shrink(texture, factor), tissue.scaled(1 / factor, 1 / factor), bounds, codec)),
                shape=(bounds.height, bounds.width, 3),
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="jpeg" if codec == "jpeg" else _APERIO_J2K_RGB,
                photometric="ycbcr" if codec == "jpeg" else "rgb",
                description=f"Aperio Image Library\n{size[0]}x{size[1]} (256x256)|MPP = {mpp}",
                metadata=None,
            )
    return path.with_suffix(".partial").rename(path)


def untrained_classifier(folder: Path) -> Path:
    """As costly to run as a trained one, on converted tiles and the default encoder."""
    origin = {"encoder": DINOV2_S, "domain": "ffpe"}
    save_weights(Clam(384, ["negative", "positive"]), folder / "classifier", SUPPORT, origin=origin)
    return folder / "classifier"


def _encoded_tiles(texture: np.ndarray, tissue: Region, bounds: Region, codec: str) -> list[bytes]:
    @cache
    def encode(x: int, y: int, stained: Region) -> bytes:
        tile, pixels = Region(0, 0, _TILE_PX, _TILE_PX), np.full((_TILE_PX, _TILE_PX, 3), 242, np.uint8)
        content = texture.take(range(y, y + _TILE_PX), 0, mode="wrap").take(range(x, x + _TILE_PX), 1, mode="wrap")
        pixels[stained.within(tile)] = content[stained.within(tile)]
        if codec == "jpeg":
            return bytes(imagecodecs.jpeg8_encode(pixels, level=80, subsampling=(2, 2)))
        return bytes(imagecodecs.jpeg2k_encode(pixels, level=36, codecformat="j2k", reversible=False))

    tiles = []
    for tile in bounds.split(_TILE_PX):
        part = tissue.clipped(Region(tile.x, tile.y, _TILE_PX, _TILE_PX))
        own = Region(part.x - tile.x, part.y - tile.y, part.width, part.height)
        tiles.append(
            encode(tile.x % len(texture), tile.y % len(texture), own) if part.area else encode(0, 0, Region(0, 0, 0, 0))
        )
    return tiles
