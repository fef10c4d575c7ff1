"""The tiles that training crops are cut from: a few of each patient at a time, with their nuclei and their stain."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from gas_monai.data.sampling import open_entry, read_nuclei, sample_tiles
from gas_monai.networks.stain import Restain, curve_between
from gas_monai.slides.tiling import Tiler
from gas_monai.tables.manifest import Entry

TILES_A_VISIT = 8
_SLOTS = 96


@dataclass(frozen=True)
class PooledTile:
    layers: np.ndarray  # RGB with clear glass, and a fourth channel that is 1 on nuclei
    stain: np.ndarray = field(default_factory=lambda: np.zeros((2, 3)))
    curve: np.ndarray = field(default_factory=lambda: np.zeros((4, 3), np.float32))


@dataclass(frozen=True)
class TileSource:
    """Reads tiles. `restain` measures each slide's stain, and finds the nuclei that nobody drew."""

    tiler: Tiler
    tile_mpp: float = 0.5
    restain: Restain | None = None

    def __call__(self, entry: Entry, count: int, rng: np.random.Generator) -> Iterator[PooledTile]:
        with open_entry(entry, self.tile_mpp) as slide:
            tiling = self.tiler(slide)
            tiles = sample_tiles(tiling, count, rng)
        gain, drawn = (*tiling.tissue.white_balance.tolist(), 0), read_nuclei(entry, tiling)
        images = [cv2.multiply(tile.pixels, gain) for tile in tiles]
        if drawn is not None:
            masks = [drawn[tile.region.within(tiling.grid.bounds)] > 0 for tile in tiles]
        elif self.restain is not None:
            masks = [self.restain.detector.probabilities(image)[0] > 0.5 for image in images]
        else:
            masks = [np.zeros(image.shape[:2], bool) for image in images]
        colours: tuple[np.ndarray, ...] = ()
        if self.restain is not None:
            stain, goal = self.restain.stains(images, masks)
            colours = stain, curve_between(stain, goal)
        return (PooledTile(np.dstack([image, mask]), *colours) for image, mask in zip(images, masks, strict=True))


class PatientPool:
    """A few tiles from each of 96 patients. One slot is renewed at a time, after its pixels have been used up.

    A slot's content follows from the step alone, so a resumed run sees the same data.
    """

    def __init__(self, entries: Sequence[Entry], source: TileSource, lifetime: int, seed: Sequence[int]) -> None:
        by_patient: dict[str, list[Entry]] = {}
        for entry in entries:
            by_patient.setdefault(entry.case_id, []).append(entry)
        patients = list(by_patient.values())
        self._patients = [patients[index] for index in np.random.default_rng(seed).permutation(len(patients))]
        self._source, self._lifetime, self._seed = source, lifetime, seed
        self._slots = min(_SLOTS, len(patients))
        self._visits: dict[int, tuple[int, list[PooledTile]]] = {}
        self._renewing = [threading.Lock() for _ in range(self._slots)]

    def draw(self, step: int, rng: np.random.Generator) -> list[PooledTile]:
        """The tiles of one patient, each of whom is as likely as another however many images they have."""
        slot = int(rng.integers(self._slots))
        visit = (step + slot * self._lifetime) // (self._slots * self._lifetime) * self._slots + slot
        with self._renewing[slot]:
            if self._visits.get(slot, (None,))[0] != visit:
                self._visits[slot] = visit, self._read(visit)
            return self._visits[slot][1]

    def _read(self, visit: int) -> list[PooledTile]:
        rng, entries = np.random.default_rng([*self._seed, visit]), self._patients[visit % len(self._patients)]
        chosen = [entries[index] for index in rng.permutation(len(entries))[:TILES_A_VISIT]]
        return [tile for entry in chosen for tile in self._source(entry, TILES_A_VISIT // len(chosen), rng)]
