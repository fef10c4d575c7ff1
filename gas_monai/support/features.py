"""Slide → kept tiles → optionally the generator, in memory → a bag of features."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gas_monai.data.bags import Bag, bag_of
from gas_monai.errors import GasError
from gas_monai.geometry import Region, bounding, in_reading_order
from gas_monai.networks.backbones import encoder_identity
from gas_monai.progress import progress_bar
from gas_monai.runtime.encoding import BatchRunner, Steps, Transform
from gas_monai.slides.filters import Verdict
from gas_monai.slides.marks import generator_of
from gas_monai.slides.reader import Slide
from gas_monai.slides.tiling import Tiler, Tiling
from gas_monai.slides.writer import BLOCK_PX
from gas_monai.tables.manifest import Entry
from gas_monai.tables.patients import Patients


class SlideConversion(Protocol):
    def pair_on(self, tiling: Tiling, region: Region) -> tuple[np.ndarray, np.ndarray]:
        """Scanned and generated pixels of a region of this tiling."""


class SlideConverter(Protocol):
    """What Support needs of Generation, which its config passes in."""

    name: str
    patients: Patients

    def open(self, source: Slide | Tiling) -> SlideConversion: ...


class TileCritic(Protocol):
    """What Support needs of Assessment."""

    tiler: Tiler
    weights_sha256: str
    edits: str

    def is_poor(self, tiles: Iterable[np.ndarray], source_mpp: float) -> list[bool]: ...


def _in_blocks(regions: Iterable[Region]) -> list[list[Region]]:
    blocks: defaultdict[Region, list[Region]] = defaultdict(list)
    for region in regions:
        blocks[Region(region.x, region.y, 1, 1).aligned(BLOCK_PX)].append(region)
    return [blocks[block] for block in in_reading_order(blocks)]


class FeatureExtractor:
    """Takes a slide through the steps of features.json. With a `converter`, the features are of generated tiles.

    With a `critic`, tiles that it calls poor as scanned are left out.
    """

    def __init__(
        self,
        encoder: str,
        network: nn.Module,
        tiler: Tiler,
        slide_preprocessing: Transform,
        tile_filters: Transform,
        preprocessing: Transform,
        inferer: Callable[..., Tensor],
        postprocessing: Transform,
        converter: SlideConverter | None = None,
        device: torch.device | str = "auto",
        precision: str = "auto",
        edits: str = "",
        critic: TileCritic | None = None,
    ) -> None:
        if critic and (critic.tiler.mpp, critic.tiler.tile_px) != (tiler.mpp, tiler.tile_px):
            raise GasError("--skip-poor needs Assessment's tiler and that of features.json to have the same tiles.")
        self._critic = critic
        self.tiler, self.converter, self.edits = tiler, converter, edits
        self._slide_preprocessing, self._tile_filters = slide_preprocessing, tile_filters
        self.runner = BatchRunner(network, device, precision, Steps(preprocessing, inferer, postprocessing))
        self._identity, self._digest = encoder_identity(str(encoder)), getattr(network, "digest", None)

    def origin(self, converted: bool, source: Path = Path()) -> dict[str, Any]:
        generator = self.converter.name if converted and self.converter else generator_of(source)
        unusual = {
            "encoder_weights": self._digest,
            "edits": self.edits,
            "roi": self.tiler.roi and self.tiler.roi.digest,
        }
        if self._critic:
            unusual["skip_poor"] = self._critic.weights_sha256 + self._critic.edits
        return {
            "encoder": self._identity,
            "generator": generator,
            "mpp": self.tiler.mpp,
            "tile_px": self.tiler.tile_px,
            **{key: value for key, value in unusual.items() if value},
        }

    def converts(self, entry: Entry) -> bool:
        """Only frozen slides are converted."""
        return self.converter is not None and entry.domain in ("", "frozen") and not generator_of(entry.file)

    def tile(self, source: Slide | Tiling) -> Tiling:
        """The tiles that have enough tissue to be worth reading."""
        item = self._slide_preprocessing({"image": source})
        tiling: Tiling = item["tiling"]
        tiling.regions = [r for r in item["regions"] if tiling.tissue_share(r) >= tiling.tiler.min_coverage]
        return tiling

    def encode(
        self, tiling: Tiling, tiles: Iterable[tuple[Region, np.ndarray, np.ndarray]]
    ) -> dict[Region, np.ndarray]:
        """The features of those tiles that the filters keep. Each comes as scanned, to judge, and as to be encoded."""
        scales = {"source_mpp": max(tiling.slide.mpp), "mpp": tiling.grid.mpp}
        kept = {
            region: (scanned, shown)
            for region, scanned, shown in tiles
            if self._tile_filters({"image": scanned, **scales}).get("verdict", Verdict.KEPT) == Verdict.KEPT
        }
        if kept and self._critic:
            is_poor = self._critic.is_poor((scanned for scanned, _ in kept.values()), scales["source_mpp"])
            kept = {region: pair for (region, pair), poor in zip(kept.items(), is_poor, strict=True) if not poor}
        return dict(zip(kept, self.runner(shown for _, shown in kept.values()), strict=True)) if kept else {}

    def collect(self, tiling: Tiling, features: dict[Region, np.ndarray], converted: bool) -> tuple[list[Region], Bag]:
        regions = [region for region in tiling.regions if region in features]
        values = self._stacked([features[region] for region in regions], tiling.slide.path)
        return regions, bag_of(tiling.grid, regions, values, self.origin(converted, tiling.slide.path))

    def _stacked(self, vectors: list[np.ndarray], name: object) -> np.ndarray:
        if not vectors:
            faulty = "of poor quality" if self._critic else "blurred"
            raise GasError(f"{name}: every tile is background or {faulty}, so there is nothing to classify.")
        if vectors[0].ndim != 1:
            raise GasError(f"The steps of features.json must give a vector for each tile, not {vectors[0].shape}.")
        return np.stack(vectors)

    def _encode_block(
        self, tiling: Tiling, conversion: SlideConversion | None, regions: list[Region]
    ) -> dict[Region, np.ndarray]:
        if conversion:
            whole = bounding(regions)
            scanned, shown = conversion.pair_on(tiling, whole)
            return self.encode(tiling, [(r, scanned[r.within(whole)], shown[r.within(whole)]) for r in regions])
        return self.encode(tiling, [(r, pixels := tiling.slide.read(r, tiling.grid.mpp), pixels) for r in regions])

    def pooled(self, entry: Entry, converted: bool) -> Bag:
        """One bag from a slide's tile images, each taken as a small slide. They have no coordinates."""
        if self.tiler.roi:
            raise GasError(f"{entry.slide_id}: is given as tile images, which have no place for --roi to choose by.")
        if len({generator_of(file) for file in entry.tiles}) > 1:
            raise GasError(f"{entry.slide_id}: its tiles mix scans and generated images. Give them their own `domain`.")

        def process(file: Path) -> list[np.ndarray]:
            with self.tiler.open(file, entry.mpp) as slide:
                tiling = self.tile(slide)
                conversion = self.converter.open(tiling) if converted and self.converter and tiling.regions else None
                parts = (self._encode_block(tiling, conversion, regions) for regions in _in_blocks(tiling.regions))
                return [vector for part in parts for vector in part.values()]

        vectors: list[np.ndarray] = []
        with progress_bar(entry.slide_id, len(entry.tiles)) as advance:
            for part in self.runner.placement.map(process, entry.tiles):
                vectors += part
                advance(1)
        return Bag(self._stacked(vectors, entry.slide_id), origin=self.origin(converted, entry.file))

    def __call__(self, tiling: Tiling, converted: bool) -> tuple[list[Region], Bag]:
        conversion = self.converter.open(tiling) if converted and self.converter else None

        def process(regions: list[Region]) -> tuple[int, dict[Region, np.ndarray]]:
            return len(regions), self._encode_block(tiling, conversion, regions)

        features: dict[Region, np.ndarray] = {}
        with progress_bar(tiling.slide.path.name, len(tiling.regions)) as advance:
            for count, part in self.runner.placement.map(process, _in_blocks(tiling.regions)):
                features |= part
                advance(count)
        return self.collect(tiling, features, converted)
