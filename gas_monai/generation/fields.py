"""Fields of view on which a generator is measured, in validation and in `gas evaluate` alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import cv2
import numpy as np
import torch

from gas_monai.data.sampling import open_entry, read_nuclei, sample_tiles, spread
from gas_monai.errors import GasError
from gas_monai.generation.conversion import Converter
from gas_monai.geometry import Region
from gas_monai.networks.encoders import TileEncoder
from gas_monai.runtime.encoding import BatchRunner
from gas_monai.slides.colours import TISSUE_BELOW
from gas_monai.slides.reader import Slide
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


@dataclass(frozen=True)
class Crop:
    field: int  # its index
    entry: Entry
    place: tuple[slice, slice]


@dataclass(frozen=True)
class FieldSampler:
    """Tile images whole, and a seeded sample of each slide's kept tiles; `max_fields` bounds time and memory."""

    tiler: Tiler
    tile_mpp: float = 0.5
    tiles_per_slide: int = 16
    max_fields: int = 300

    def open(self, entry: Entry) -> Slide:
        return open_entry(entry, self.tile_mpp)

    def __call__(self, entries: Sequence[Entry]) -> Iterator[Field]:
        entries = spread(entries, self.max_fields)
        for entry in entries:
            with self.open(entry) as slide:
                tiling = self.tiler(slide)
                nuclei = read_nuclei(entry, tiling)
                count = min(self.tiles_per_slide, self.max_fields // len(entries))
                for tile in sample_tiles(tiling, count, np.random.default_rng(0)):
                    mask = None if nuclei is None else nuclei[tile.region.within(tiling.grid.bounds)]
                    yield Field(entry, tile.region, tile.pixels, mask)

    def convert(self, fields: Sequence[Field], converter: Converter) -> Iterator[np.ndarray]:
        """Each field as it is in its converted slide."""
        for entry, own in by_entry(fields):
            with self.open(entry) as slide:
                conversion = converter.open(slide)
                yield from (conversion.read(field.region) for field in own)


def by_entry(fields: Sequence[Field]) -> Iterator[tuple[Entry, list[Field]]]:
    return ((entry, list(own)) for entry, own in groupby(fields, lambda field: field.entry))


class CropEncoder:
    """Features for FID and KID, of square crops; at most `max_crops` a set, shared evenly among the fields."""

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

    def crops(self, fields: Sequence[Field], bounded: bool = True) -> list[Crop]:
        """A grid of crops on each field, without those that are mostly glass."""
        crops = []
        for index, field in enumerate(fields):
            bounds = Region(0, 0, field.pixels.shape[1], field.pixels.shape[0])
            squares = [square for square in bounds.split(self.crop_px) if square.area == self.crop_px**2] or [bounds]
            places = [square.within(bounds) for square in squares]
            stained = [place for place in places if (field.pixels[place][..., 1] < TISSUE_BELOW).mean() > 0.3]
            places = stained or places[:1]
            count = min(max(self.max_crops // len(fields), 1), 16) if bounded else len(places)
            crops += [Crop(index, field.entry, place) for place in spread(places, count)]
        if len(crops) < 2:
            raise GasError("FID and KID need at least two crops in each set. Supply more or larger images.")
        return crops

    def __call__(self, images: Sequence[np.ndarray], crops: Sequence[Crop], texture_only: bool = False) -> FeatureSet:
        """`images` are renderings of the fields that `crops` lie on."""
        views = (images[crop.field][crop.place] for crop in crops)
        features = self._run(resized(_texture(view) if texture_only else view, self._input_px) for view in views)
        return FeatureSet(features, *np.array([(crop.entry.case_id, crop.entry.cohort) for crop in crops]).T)


def _texture(pixels: np.ndarray) -> np.ndarray:
    """Grey of one mean and spread, so that no change of stain counts."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    standard = np.clip(128 + 45 * (grey - grey.mean()) / max(grey.std(), 5), 0, 255)
    return cv2.cvtColor(standard.astype(np.uint8), cv2.COLOR_GRAY2RGB)
