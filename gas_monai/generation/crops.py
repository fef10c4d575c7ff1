"""Batches of real frozen crops, FFPE crops and their simulated frozen twins, from tile images or whole slides."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from monai.transforms import Compose

from gas_monai.data.sampling import open_entry, random_crop
from gas_monai.errors import GasError
from gas_monai.generation.domains import TrainingDomains
from gas_monai.generation.pool import TILES_A_VISIT, PatientPool, PooledTile, TileSource
from gas_monai.networks.stain import GOOD_STAIN, curve_between, mean_stain
from gas_monai.parallel import core_count, thread_map

_CANDIDATES = 12


class TrainingCrops:
    """An epoch of batches, each with `crops_per_slide` frozen crops of `slides_per_batch` patients.

    Each frozen crop passes through `preprocessing` and gets an FFPE crop, which in `matched_share` of cases is as
    crowded with nuclei. `simulator` damages that one's `image`, and leaves its `target`. The batches are the same
    however many `threads` make them.
    """

    def __init__(
        self,
        domains: TrainingDomains,
        source: TileSource,
        steps: int,
        preprocessing: Compose,
        simulator: Compose | None = None,
        crop_px: int = 96,
        slides_per_batch: int = 2,
        crops_per_slide: int = 2,
        matched_share: float = 0.0,
        seed: int = 0,
        rank: int = 0,
        threads: int = 1,
    ) -> None:
        if crop_px % (step := source.restain.detector.stride if source.restain else 4):
            raise GasError(f"crop_px must be a multiple of {step}, and {crop_px} is not.")
        self.steps, self.crop_px, self.matched_share = steps, crop_px, matched_share
        self.slides_per_batch, self.crops_per_slide = slides_per_batch, crops_per_slide
        self.preprocessing, self.simulator, self.restain = preprocessing, simulator, source.restain
        self._seed, self._first_step, self._threads = (seed, rank), 0, min(threads, core_count())
        for entry in (*domains.frozen, *domains.ffpe):
            with open_entry(entry, source.tile_mpp) as slide:  # a bad file should stop the run now, not hours in
                slide.grid()
        batch_pixels = slides_per_batch * crops_per_slide * crop_px**2
        lifetime = max(TILES_A_VISIT * source.tiler.tile_px**2 // batch_pixels, 1)
        self._frozen, self._ffpe = (
            PatientPool(entries, source, lifetime, (seed, rank, number))
            for number, entries in enumerate((domains.frozen, domains.ffpe))
        )

    def set_epoch(self, epoch: int) -> None:
        self._first_step = (epoch - 1) * self.steps

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        yield from thread_map(self._batch, range(self._first_step, self._first_step + self.steps), self._threads)

    def _batch(self, step: int) -> dict[str, np.ndarray]:
        if self._threads == 1:
            return self[step]
        own = copy.copy(self)  # a transform holds its random state, so threads cannot share one
        own.preprocessing, own.simulator = copy.deepcopy((self.preprocessing, self.simulator))
        return own[step]

    def __getitem__(self, step: int) -> dict[str, np.ndarray]:
        """RGB bytes (crops, height, width, 3) as `frozen`, `ffpe` and `simulated`.

        `nuclei` are those of the frozen crops. A `_curve` takes a crop to the stain that the FFPE already has.
        """
        rng = np.random.default_rng([*self._seed, step])
        for transform in (self.preprocessing, self.simulator):
            if transform is not None:
                transform.set_random_state(int(rng.integers(2**31)))
        items = []
        for _ in range(self.slides_per_batch):
            tiles = self._frozen.draw(step, rng)
            for _ in range(self.crops_per_slide):
                tile, crop = self._crop(tiles, rng)
                frozen = self.preprocessing(crop)
                own = {"frozen": frozen["image"], "nuclei": frozen["nuclei"], "frozen_curve": tile.curve}
                items.append(own | self._partner(crop["nuclei"].mean(), tile.stain, step, rng))
        return {key: np.stack([item[key] for item in items]) for key in items[0]}

    def _crop(self, tiles: list[PooledTile], rng: np.random.Generator) -> tuple[PooledTile, dict[str, Any]]:
        tile = tiles[rng.integers(len(tiles))]
        layers = random_crop(tile.layers, self.crop_px, rng)
        return tile, {"image": np.ascontiguousarray(layers[..., :3]), "nuclei": layers[..., 3] > 0}

    def _partner(
        self, crowding: float, stain: np.ndarray, step: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        count = _CANDIDATES if rng.random() < self.matched_share else 1
        candidates = [self._crop(self._ffpe.draw(step, rng), rng) for _ in range(count)]
        tile, crop = min(candidates, key=lambda candidate: abs(candidate[1]["nuclei"].mean() - crowding))
        ffpe = crop["image"] if self.restain is None else self.restain.applied(crop["image"], tile.curve)
        if self.simulator is None:
            return {"ffpe": ffpe}
        pair = self.simulator({**crop, "image": ffpe, "target": ffpe, "frozen_stain": stain})
        stains = (mean_stain(pair[key], crop["nuclei"], np.array(GOOD_STAIN)) for key in ("image", "target"))
        return {"ffpe": pair["target"], "simulated": pair["image"], "simulated_curve": curve_between(*stains)}
