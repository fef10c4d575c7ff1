"""The labelled tiles that a quality model trains on or is judged by."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, Randomizable

from gas_monai.assessment.faults import FAULTS, FaultSimulator
from gas_monai.assessment.labels import find_criteria, grades, read_graded
from gas_monai.data.sampling import random_crop, sample_tiles, spread
from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.parallel import thread_map
from gas_monai.runtime.encoding import Transform
from gas_monai.slides.resample import resized
from gas_monai.slides.tiling import Tiler
from gas_monai.tables.inputs import split_for_training
from gas_monai.tables.manifest import Entry

log = logging.getLogger(__name__)


class QualityTiles:
    """Reads a tile when asked for it, so memory does not grow with the data. A slide's label covers its tiles."""

    def __init__(self, data: "QualityData", entries: Sequence[Entry], stream: int) -> None:
        self._data, self._stream = data, stream
        self._places: list[tuple[Entry, Region]] = []
        for entry in entries:
            if data.simulated_faults or max(grades(entry, data.criteria)) >= 0:
                self._places += [(entry, region) for region in self._regions(entry)]
        self.patients = np.array([entry.case_id for entry, _ in self._places])
        if data.simulated_faults:
            self.labels = (
                np.random.default_rng([data.seed, stream]).random((len(self), len(FAULTS)))
                > data.simulator.fault_chance
            ).astype(np.int64)
        else:
            self.labels = np.array([grades(entry, data.criteria) for entry, _ in self._places], np.int64).reshape(
                len(self), len(data.criteria)
            )

    def _regions(self, entry: Entry) -> list[Region]:
        data = self._data
        with data.tiler.open(entry.file, entry.mpp, data.tile_mpp) as slide:
            if data.simulated_faults:
                sound = sample_tiles(data.tiler(slide), data.tiles_per_slide, np.random.default_rng(data.seed))
                return [sound[index % len(sound)].region for index in range(data.simulated_faults)]
            if slide.is_tile:
                pieces = list(slide.grid(data.tiler.mpp).bounds.split(data.tiler.tile_px))
                return [piece for piece in pieces if piece.area >= pieces[0].area / 4]
            tiling = data.tiler(slide)
            return spread(
                [r for r in tiling.regions if tiling.tissue_share(r) > 0.5] or tiling.regions, data.tiles_per_slide
            )

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> np.ndarray:
        (entry, region), data = self._places[index], self._data
        with data.tiler.open(entry.file, entry.mpp, data.tile_mpp) as slide:
            pixels = slide.read(region, data.tiler.mpp)
        if data.simulated_faults:
            rng = np.random.default_rng([data.seed, self._stream, index])
            crop = random_crop(pixels, round(data.tiler.tile_px * rng.uniform(*data.simulator.zoom)), rng)
            pixels = data.simulator(resized(crop, data.tiler.tile_px), self.labels[index] == 0, rng)
        return pixels


class PreparedTiles:
    """The tiles as a dataset: each one's `image` after `transform`, and its `label` for every criterion."""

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
        images = thread_map(self.tiles.__getitem__, indices)
        labels = self.tiles.labels[list(indices)]
        return [self._transform({"image": image, "label": label}) for image, label in zip(images, labels, strict=True)]


class QualityData:
    """With `simulated_faults` above 0, each image gives that many tiles with simulated faults and labels.

    Without a `dataset_dir` it is empty, so that MONAI can inspect the bundle.
    """

    def __init__(
        self,
        dataset_dir: str | None,
        tiler: Tiler,
        criteria: Sequence[str] | None = None,
        simulated_faults: int = 0,
        simulator: FaultSimulator | None = None,
        mpp: float | None = None,
        tile_mpp: float = 0.5,
        tiles_per_slide: int = 64,
        validation_share: float = 0.2,
        seed: int = 0,
    ) -> None:
        self.tiler, self.simulated_faults, self.seed = tiler, simulated_faults, seed
        self.simulator = simulator or FaultSimulator()
        self.tile_mpp, self.tiles_per_slide, self._validation_share = tile_mpp, tiles_per_slide, validation_share
        self._entries = [] if dataset_dir is None else read_graded(dataset_dir, mpp)
        is_given = not simulated_faults and dataset_dir is not None
        self.criteria = list(criteria or find_criteria(self._entries)) if is_given else list(FAULTS)
        self.labels = "simulated" if simulated_faults else "given"

    @cached_property
    def _training_and_validation(self) -> list[QualityTiles]:
        entries = (
            self._entries
            if self.simulated_faults
            else [replace(e, label=str(grades(e, self.criteria))) for e in self._entries]
        )
        parts = split_for_training(entries, self._validation_share, self.seed)
        sets = [QualityTiles(self, part, stream) for stream, part in enumerate(parts)]
        for name, tiles in zip(("training", "validation"), sets, strict=True):
            for criterion, labels in zip(self.criteria, tiles.labels.T, strict=True):
                if self._entries and not {0, 1} <= set(labels):
                    raise GasError(f"The {name} split lacks good or poor examples of {criterion}. It needs both.")
        log.info("Criteria: %s. Tiles: %d to train on, %d to validate on.", ", ".join(self.criteria), *map(len, sets))
        return sets

    @property
    def training(self) -> QualityTiles:
        return self._training_and_validation[0]

    @property
    def validation(self) -> QualityTiles:
        return self._training_and_validation[1]

    @property
    def test(self) -> QualityTiles:
        """The test split; or everything, where the data names no splits."""
        has_splits = any(entry.split for entry in self._entries)
        tiles = QualityTiles(self, [entry for entry in self._entries if entry.split == "test" or not has_splits], 2)
        if not len(tiles):
            raise GasError(
                f"There are no test images with labels for {', '.join(self.criteria)}. Check the `split` column."
            )
        return tiles

    @property
    def class_weights(self) -> list[list[float]]:
        """Weights under which poor and good count equally for each criterion."""
        counts = np.stack([(self.training.labels == grade).sum(0) for grade in (0, 1)], 1)
        return (counts.mean(1, keepdims=True) / np.maximum(counts, 1)).tolist()  # type: ignore[no-any-return]
