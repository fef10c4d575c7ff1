"""The labelled tiles that a quality model trains on or is judged by."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from monai.transforms import Compose, Randomizable

from gas_monai.assessment.labels import (
    FAULTS,
    GOOD,
    POOR,
    UNKNOWN,
    grades,
)
from gas_monai.assessment.simulator import CELLS
from gas_monai.data.freezing import stain_of
from gas_monai.data.sampling import random_crop, sample_tiles, spread
from gas_monai.geometry import Region
from gas_monai.parallel import thread_map
from gas_monai.runtime.encoding import Transform
from gas_monai.slides.resample import resized
from gas_monai.tables.manifest import Entry

if TYPE_CHECKING:
    from gas_monai.assessment.dataset import QualityData

_STAIN_DONORS = 64


@dataclass(frozen=True)
class _Place:
    entry: Entry
    region: Region
    is_simulated: bool


class QualityTiles:
    """Reads a tile when asked for it, so memory does not grow with the data. A slide's label covers its tiles.

    Images give `draws` tiles with simulated faults on average, and with `as_graded` also their own tiles.
    """

    def __init__(
        self, data: "QualityData", entries: Sequence[Entry], stream: int, draws: int = 0, as_graded: bool = True
    ) -> None:
        self._data, self._stream = data, stream
        self._places: list[_Place] = []
        self.in_sample = 0  # rows left out of a test set
        images = Counter(entry.case_id for entry in entries)
        for entry in entries:
            if as_graded and max(grades(entry, data.criteria)) != UNKNOWN:
                self._places += [_Place(entry, region, False) for region in self._graded_regions(entry)]
            if draws:  # fewer from a patient with many images, so that a few slides do not set what is normal
                share = len(entries) / sum(count**0.5 for count in images.values()) / images[entry.case_id] ** 0.5
                self._places += [
                    _Place(entry, r, True) for r in self._sound_regions(entry, max(round(draws * share), 1))
                ]
        self.patients = np.array([place.entry.case_id for place in self._places])
        self._known = np.array([self._grades(place) for place in self._places], np.int64).reshape(
            -1, len(data.criteria)
        )
        self._strikes = np.zeros(self._known.shape, bool)
        if simulated := [index for index, place in enumerate(self._places) if place.is_simulated]:
            self._strikes[simulated] = data.simulator.draw_faults(
                len(simulated), np.random.default_rng([data.seed, stream])
            )
        self.labels = np.where(self._strikes, POOR, self._known)
        self._frozen = [entry for entry in entries if entry.domain == "frozen"]

    def _grades(self, place: _Place) -> list[int]:
        """Faults are drawn on tiles taken to be good, unless a column says otherwise. No frozen one is free of ice."""
        given = grades(place.entry, self._data.criteria)
        if place.is_simulated:
            given = [g if name in place.entry.cells else GOOD for name, g in zip(FAULTS, given, strict=True)]
            if place.entry.domain == "frozen" and given[0] == GOOD:
                given[0] = UNKNOWN
        return given

    def _sound_regions(self, entry: Entry, count: int) -> list[Region]:
        data = self._data
        with data.tiler.open(entry.file, entry.mpp, data.tile_mpp) as slide:
            if slide.is_tile:
                return [slide.grid(data.tiler.mpp).bounds] * count
            sound = sample_tiles(data.tiler(slide), data.tiles_per_slide, np.random.default_rng(data.seed))
            return [sound[index % len(sound)].region for index in range(count)]

    def _graded_regions(self, entry: Entry) -> list[Region]:
        data = self._data
        with data.tiler.open(entry.file, entry.mpp, data.tile_mpp) as slide:
            if slide.is_tile:
                pieces = list(slide.grid(data.tiler.mpp).bounds.split(data.tiler.tile_px))
                return [piece for piece in pieces if piece.area >= pieces[0].area / 4]
            tiling = data.tiler(slide)
            return spread(
                [r for r in tiling.regions if tiling.tissue_share(r) > 0.5] or tiling.regions, data.tiles_per_slide
            )

    def __len__(self) -> int:
        return len(self._places)

    def _read(self, entry: Entry, region: Region) -> tuple[np.ndarray, float]:
        with self._data.tiler.open(entry.file, entry.mpp, self._data.tile_mpp) as slide:
            return slide.read(region, self._data.tiler.mpp), max(slide.mpp)

    @cached_property
    def _frozen_stains(self) -> list[np.ndarray]:
        entries = spread(self._frozen, _STAIN_DONORS)
        return [stain_of(self._read(entry, self._sound_regions(entry, 1)[0])[0]) for entry in entries]

    def __getitem__(self, index: int) -> dict[str, Any]:
        """`image`, its scan's `source_mpp`, a `label` for each criterion, and those of its `cells`."""
        place, data, label = self._places[index], self._data, self.labels[index]
        pixels, source_mpp = self._read(place.entry, place.region)
        # A good tile is good all over. Where a poor one's fault lies, only the simulator knows.
        cells = np.tile(np.where(label == GOOD, GOOD, UNKNOWN)[:, None, None], (CELLS, CELLS))
        if place.is_simulated:
            rng = np.random.default_rng([data.seed, self._stream, index])
            side = data.tiler.tile_px // (2 if rng.random() < data.simulator.small_chance else 1)
            crop = random_crop(pixels, round(side * rng.uniform(*data.simulator.zoom)), rng)
            stain = self._frozen_stains[rng.integers(len(self._frozen_stains))] if self._frozen else None
            tile, is_frozen = resized(crop, side), place.entry.domain == "frozen"
            pixels, cells = data.simulator(tile, is_frozen, self._known[index], self._strikes[index], stain, rng)
            if side < data.tiler.tile_px:  # mirrored to size, as the image will be
                cells = np.pad(cells[:, ::2, ::2], ((0, 0), (0, CELLS // 2), (0, CELLS // 2)), "symmetric")
        return {
            "image": pixels,
            "source_mpp": source_mpp,
            "label": label,
            "cells": cells,
            "is_simulated": place.is_simulated,
        }


class PreparedTiles:
    """The tiles as a dataset, after `transform`."""

    def __init__(self, tiles: QualityTiles, transform: Transform) -> None:
        self.tiles, self._transform = tiles, transform
        parts = transform.flatten().transforms if isinstance(transform, Compose) else [transform]
        self.is_random = any(isinstance(part, Randomizable) for part in parts)

    def __len__(self) -> int:
        return len(self.tiles)

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Mapping[str, Any]]:
        if self.is_random and isinstance(self._transform, Randomizable):
            # A run seeds torch anew in each epoch, so a resumed run draws what an unbroken one would.
            self._transform.set_random_state(int(torch.randint(2**31, ())))
        return [self._transform(item) for item in thread_map(self.tiles.__getitem__, indices)]
