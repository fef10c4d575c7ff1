"""Fields of view on which a generator is measured, in validation and in `gas evaluate` alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gas_monai.data.sampling import open_entry, read_nuclei, sample_tiles, spread
from gas_monai.errors import GasError
from gas_monai.generation.conversion import Conversion, Converter
from gas_monai.geometry import Region
from gas_monai.networks.encoders import TileEncoder
from gas_monai.runtime.encoding import BatchRunner
from gas_monai.slides.resample import resized
from gas_monai.slides.tiling import Tiler
from gas_monai.stats.realism import FeatureSet
from gas_monai.tables.manifest import Entry


@dataclass(frozen=True)
class Field:
    entry: Entry
    region: Region
    pixels: np.ndarray
    nuclei: np.ndarray | None
    generated: np.ndarray | None


@dataclass(frozen=True)
class FieldSampler:
    """Tile images whole, and a seeded sample of each slide's kept tiles; `max_fields` bounds time and memory."""

    tiler: Tiler
    tile_mpp: float = 0.5
    tiles_per_slide: int = 16
    max_fields: int = 300

    def __call__(self, entries: Sequence[Entry], converter: Converter | None = None) -> Iterator[Field]:
        entries = spread(entries, self.max_fields)
        for entry in entries:
            with open_entry(entry, self.tile_mpp) as slide:
                tiling = self.tiler(slide)
                conversion = Conversion(converter, tiling) if converter else None
                nuclei = read_nuclei(entry, tiling)
                count = min(self.tiles_per_slide, self.max_fields // len(entries))
                for tile in sample_tiles(tiling, count, np.random.default_rng(0)):
                    mask = None if nuclei is None else nuclei[tile.region.within(tiling.grid.bounds)]
                    yield Field(
                        entry, tile.region, tile.pixels, mask, conversion.read(tile.region) if conversion else None
                    )


class CropEncoder:
    """Features for FID and KID, from a grid of crops; at most `max_crops` a set, shared evenly among the fields."""

    def __init__(
        self,
        encoder: str = "inception_v3.tv_in1k",
        crop_px: int = 120,
        max_crops: int = 2048,
        device: torch.device | str = "auto",
        precision: str = "auto",
    ) -> None:
        self.name, self.crop_px, self.max_crops = encoder, crop_px, max_crops
        self._input_px = 299 if encoder.startswith("inception") else 224
        self._run = BatchRunner(TileEncoder(encoder, self._input_px), device, precision)

    def __call__(self, images: Sequence[np.ndarray], fields: Sequence[Field]) -> FeatureSet:
        """`images` are renderings of `fields`."""
        crops, owners = [], []
        for pixels, field in zip(images, fields, strict=True):
            bounds = Region(0, 0, pixels.shape[1], pixels.shape[0])
            squares = [square for square in bounds.split(self.crop_px) if square.area == self.crop_px**2] or [bounds]
            for square in spread(squares, min(max(self.max_crops // len(images), 1), 16)):
                crops.append(pixels[square.within(bounds)])
                owners.append((field.entry.case_id, field.entry.cohort))
        if len(crops) < 2:
            raise GasError("FID and KID need at least two crops in each set. Supply more or larger images.")
        return FeatureSet(self._run(resized(crop, self._input_px) for crop in crops), *np.array(owners).T)
