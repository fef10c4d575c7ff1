"""Samples of the tiles that preprocessing keeps."""

from collections.abc import Sequence
from itertools import islice

import cv2
import numpy as np
from PIL import Image

from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.colours import TISSUE_BELOW
from gas_monai.slides.filters import Verdict
from gas_monai.slides.reader import Slide, open_slide
from gas_monai.slides.resample import padded_to, resized
from gas_monai.slides.tiling import Tile, Tiling
from gas_monai.tables.manifest import Entry

_TRIES_FOR_TISSUE = 4


def open_entry(entry: Entry, tile_mpp: float | None = None) -> Slide:
    return open_slide(entry.file, entry.mpp, tile_mpp)


def read_nuclei(entry: Entry, tiling: Tiling) -> np.ndarray | None:
    """The entry's mask of drawn nuclei, if it has one, at the grid's scale: 0 outside them, and else its values."""
    if entry.nuclei_mask is None:
        return None
    with Image.open(entry.nuclei_mask) as image:
        if image.size != (tiling.slide.width, tiling.slide.height):
            raise GasError(f"{entry.nuclei_mask}: is not the size of {entry.file.name}. A mask must match its image.")
        mask = np.asarray(image.convert("L") if len(image.getbands()) > 1 else image).astype(np.int32)
    bounds = tiling.grid.bounds
    return cv2.resize(mask, (bounds.width, bounds.height), interpolation=cv2.INTER_NEAREST_EXACT)


def spread[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[int((index + 0.5) * len(items) / count)] for index in range(count)]


def along_z_curve(regions: Sequence[Region]) -> list[Region]:
    """An order in which every so-manyth tile is spread evenly over the slide; in rows, those could form stripes."""
    return sorted(regions, key=lambda region: int(f"{region.x:b}", 4) + 2 * int(f"{region.y:b}", 4))


def spread_over_slide(regions: Sequence[Region], count: int) -> list[Region]:
    """At most `count` evenly spread tiles, row by row."""
    return sorted(spread(along_z_curve(regions), count), key=lambda region: (region.y, region.x))


def tile_view(pixels: np.ndarray, tile_px: int, input_px: int) -> np.ndarray:
    """A tile as an encoder sees it. A short one is mirrored to size, since stretching would change its scale."""
    border = cv2.BORDER_REFLECT if min(pixels.shape[:2]) >= tile_px // 16 else cv2.BORDER_CONSTANT
    return resized(padded_to(pixels, tile_px, border), input_px)


def sample_tiles(tiling: Tiling, count: int, rng: np.random.Generator) -> list[Tile]:
    """Up to `count` random kept tiles. A tile image was chosen by its owner, so it is taken whole and unfiltered."""
    if tiling.slide.is_tile:
        return [Tile(tiling.grid.bounds, tiling.slide.read(tiling.grid.bounds, tiling.grid.mpp), Verdict.KEPT)]
    shuffled: list[Region] = [tiling.regions[index] for index in rng.permutation(len(tiling.regions))]
    shuffled.sort(key=lambda region: tiling.tissue_share(region) < 0.5)  # the edge of the section comes last
    tiles = list(islice((tile for tile in map(tiling.read, shuffled) if tile.verdict is Verdict.KEPT), count))
    if not tiles:
        raise GasError(f"{tiling.slide.path}: every tile is background or blurred. Rescan it or leave it out.")
    return tiles


def random_crop(tile: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """A square, mostly on tissue, in one of its eight orientations. A tile too small is mirrored to size."""
    tile = padded_to(tile, side, cv2.BORDER_REFLECT)
    for _ in range(_TRIES_FOR_TISSUE):
        y, x = (rng.integers(length - side + 1) for length in tile.shape[:2])
        crop = tile[y : y + side, x : x + side]
        if (crop[::4, ::4, 1] < TISSUE_BELOW).mean() > 0.4:
            break
    return np.ascontiguousarray(np.rot90(crop[:, ::-1] if rng.random() < 0.5 else crop, int(rng.integers(4))))
