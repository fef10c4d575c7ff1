"""Batches of unpaired frozen and FFPE crops, from tile images or straight from whole slides."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from gas_monai.data.sampling import open_entry, random_crop, read_nuclei, sample_tiles
from gas_monai.generation.domains import TrainingDomains
from gas_monai.parallel import thread_map
from gas_monai.slides.tiling import Tiler
from gas_monai.slides.tissue import CLEAR_GLASS
from gas_monai.stats.change import haematoxylin
from gas_monai.tables.manifest import Entry

_POOL_SLOTS = 64
_TILES_A_VISIT = 8


class _VisitPool:
    """A few tiles from each of 64 slides. One slot is renewed at a time, after its pixels have been used up.

    A slot's content follows from the step alone, so a resumed run sees the same data.
    """

    def __init__(
        self, entries: Sequence[Entry], tiler: Tiler, tile_mpp: float, lifetime: int, seed: Sequence[int]
    ) -> None:
        self._entries = [entries[index] for index in np.random.default_rng(seed).permutation(len(entries))]
        self._tiler, self._tile_mpp, self._lifetime, self._seed = tiler, tile_mpp, lifetime, seed
        self.slots = min(_POOL_SLOTS, len(entries))
        self._visits: dict[int, tuple[int, list[np.ndarray]]] = {}

    def tiles(self, slot: int, step: int) -> list[np.ndarray]:
        """RGB, and a fourth channel that is 1 on drawn nuclei."""
        visit = (step + slot * self._lifetime) // (self.slots * self._lifetime) * self.slots + slot
        if self._visits.get(slot, (None,))[0] != visit:
            entry = self._entries[visit % len(self._entries)]
            with open_entry(entry, self._tile_mpp) as slide:
                tiling = self._tiler(slide)
                tiles = sample_tiles(tiling, _TILES_A_VISIT, np.random.default_rng([*self._seed, visit]))
            gain, nuclei = (*tiling.tissue.white_balance.tolist(), 0), read_nuclei(entry, tiling)
            layers = [
                np.dstack([cv2.multiply(tile.pixels, gain), np.zeros_like(tile.pixels[..., 0])]) for tile in tiles
            ]
            for tile, layered in zip(tiles, layers, strict=True) if nuclei is not None else ():
                layered[..., 3] = nuclei[tile.region.within(tiling.grid.bounds)]  # type: ignore[index]
            self._visits[slot] = visit, layers
        return self._visits[slot][1]


class UnpairedCrops:
    """An epoch of batches. Each holds `crops_per_slide` crops from each of `slides_per_batch` slides a domain."""

    def __init__(
        self,
        domains: TrainingDomains,
        tiler: Tiler,
        steps: int,
        crop_px: int = 96,
        slides_per_batch: int = 2,
        crops_per_slide: int = 2,
        stain_jitter: float = 0.0,
        fragment_share: float = 0.0,
        faint_share: float = 0.0,
        tile_mpp: float = 0.5,
        seed: int = 0,
        rank: int = 0,
    ) -> None:
        self.steps, self.crop_px, self.stain_jitter = steps, crop_px, stain_jitter
        self.slides_per_batch, self.crops_per_slide = slides_per_batch, crops_per_slide
        self.fragment_share, self.faint_share = fragment_share, faint_share
        self._seed, self._first_step = (seed, rank), 0
        for entry in (*domains.frozen, *domains.ffpe):
            with open_entry(entry, tile_mpp) as slide:  # a bad file should stop the run now, not hours in
                slide.grid()
        batch_pixels = slides_per_batch * crops_per_slide * crop_px**2
        lifetime = max(_TILES_A_VISIT * tiler.tile_px**2 // batch_pixels, 1)
        self._pools = {
            name: _VisitPool(entries, tiler, tile_mpp, lifetime, (seed, rank, number))
            for number, (name, entries) in enumerate((("frozen", domains.frozen), ("ffpe", domains.ffpe)))
        }

    def set_epoch(self, epoch: int) -> None:
        self._first_step = (epoch - 1) * self.steps

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        yield from thread_map(self.__getitem__, range(self._first_step, self._first_step + self.steps), workers=1)

    def __getitem__(self, step: int) -> dict[str, np.ndarray]:
        """RGB bytes (crops, height, width, 3) for each domain, and the frozen crops' nucleus masks."""
        rng = np.random.default_rng([*self._seed, step])
        frozen, ffpe, nuclei = [], [], []
        for _ in range(self.slides_per_batch):
            stain, is_faint = _stain_table(rng, self.stain_jitter), rng.random() < self.faint_share
            washed_out, blur = (rng.uniform(0.2, 0.65), max(rng.uniform(-0.8, 1.7), 0)) if is_faint else (0, 0)
            for crop in self._crops("frozen", step, self.crops_per_slide, rng):
                frozen.append(_softened(_weak_haematoxylin(cv2.LUT(crop[..., :3], stain), washed_out), blur))
                nuclei.append(crop[..., 3])
                # As soft as the frozen crop, or the generator would learn to invent the missing detail.
                ffpe.append(_softened(self._crops("ffpe", step, 1, rng)[0][..., :3], blur))
        return {"frozen": np.stack(frozen), "ffpe": np.stack(ffpe), "nuclei": np.stack(nuclei)}

    def _crops(self, domain: str, step: int, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        pool = self._pools[domain]
        tiles = pool.tiles(int(rng.integers(pool.slots)), step)
        crops = [random_crop(tiles[rng.integers(len(tiles))], self.crop_px, rng) for _ in range(count)]
        return [_fragments(crop, rng) for crop in crops] if rng.random() < self.fragment_share else crops


def _fragments(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few nuclei alone on glass, as at the edge of a section. Training tiles have hardly any."""
    crop = np.ascontiguousarray(crop[..., :3])
    stain, kept = cv2.blur(haematoxylin(crop), (7, 7)), np.zeros(crop.shape[:2], np.float32)
    for y, x in rng.choice(np.argwhere(stain >= np.quantile(stain, 0.97)), rng.integers(1, 5)).tolist():
        cv2.circle(kept, (x, y), int(rng.integers(5, 12)), 1.0, -1)
    kept = cv2.GaussianBlur(kept, (3, 3), 0.7)
    inside = cv2.GaussianBlur(crop, (0, 0), rng.uniform(0.3, 3))
    alone = cv2.blendLinear(inside, np.full_like(crop, rng.integers(238, 252)), kept, 1 - kept)
    return np.dstack([alone, np.zeros_like(alone[..., 0])])


def _softened(crop: np.ndarray, sigma: float) -> np.ndarray:
    """As a coarse scan looks once enlarged."""
    return cv2.GaussianBlur(crop, (0, 0), sigma) if sigma else crop


def _weak_haematoxylin(crop: np.ndarray, share: float) -> np.ndarray:
    """Nuclei that are dark pink rather than blue. Only haematoxylin absorbs red, so red's density is what falls."""
    return cv2.LUT(crop, _density_table(np.array([1 - share, 1, 1]))) if share else crop


def _stain_table(rng: np.random.Generator, jitter: float) -> np.ndarray:
    """Scales optical density, overall and by channel, as another lab's staining would. Glass stays as it is."""
    return _density_table(np.exp(jitter * (1.5 * rng.standard_normal() + rng.standard_normal(3))))


def _density_table(strength: np.ndarray) -> np.ndarray:
    levels = np.arange(256.0)[:, None]
    table = np.where(levels < CLEAR_GLASS, CLEAR_GLASS * (levels / CLEAR_GLASS) ** strength, levels)
    return np.round(table).astype(np.uint8)[:, None]
