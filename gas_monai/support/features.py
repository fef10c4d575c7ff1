"""Slide → kept tiles → optionally the generator, in memory → a bag of features."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gas_monai.data.sampling import tile_view
from gas_monai.errors import GasError
from gas_monai.generation.conversion import Conversion, Converter
from gas_monai.geometry import Region, in_reading_order
from gas_monai.networks.encoders import TileEncoder, encoder_identity
from gas_monai.progress import progress_bar
from gas_monai.runtime.devices import network_map
from gas_monai.runtime.encoding import BatchRunner
from gas_monai.slides.filters import Verdict
from gas_monai.slides.marks import generator_of
from gas_monai.slides.tiling import Tile, Tiler, Tiling
from gas_monai.slides.writer import BLOCK_PX
from gas_monai.support.bags import Bag, bag_of
from gas_monai.tables.manifest import Entry


class FeatureExtractor:
    """With a `converter`, the features are those of generated tiles."""

    def __init__(
        self,
        encoder: str,
        tiler: Tiler,
        converter: Converter | None = None,
        device: torch.device | str = "auto",
        precision: str = "auto",
    ) -> None:
        self.tiler, self.converter = tiler, converter
        self.runner = BatchRunner(TileEncoder(str(encoder)), device, precision)
        self._identity = encoder_identity(str(encoder))

    def origin(self, converted: bool, source: Path = Path()) -> dict[str, Any]:
        generator = self.converter.weights_sha256 if converted and self.converter else generator_of(source)
        return {"encoder": self._identity, "generator": generator, "mpp": self.tiler.mpp, "tile_px": self.tiler.tile_px}

    def converts(self, entry: Entry) -> bool:
        """Only frozen slides are converted."""
        return self.converter is not None and entry.domain in ("", "frozen") and not generator_of(entry.file)

    def encode(self, tiles: Iterable[Tile], converted: bool) -> dict[Region, np.ndarray]:
        """The features of those tiles that the filters keep."""
        kept = [tile for tile in tiles if tile.verdict is Verdict.KEPT]
        images = (tile.converted if converted and tile.converted is not None else tile.pixels for tile in kept)
        views = [tile_view(image, self.tiler.tile_px, self.runner.network.input_px) for image in images]
        return dict(zip((tile.region for tile in kept), self.runner(views), strict=True)) if kept else {}

    def collect(self, tiling: Tiling, features: dict[Region, np.ndarray], converted: bool) -> tuple[list[Region], Bag]:
        if not (regions := [region for region in tiling.regions if region in features]):
            raise GasError(
                f"{tiling.slide.path}: every tile is background or blurred, so there is nothing to classify."
            )
        return regions, bag_of(
            tiling.grid,
            regions,
            np.stack([features[region] for region in regions]),
            self.origin(converted, tiling.slide.path),
        )

    def __call__(self, tiling: Tiling, converted: bool) -> tuple[list[Region], Bag]:
        conversion = Conversion(self.converter, tiling) if converted and self.converter else None

        def process(block: Region) -> tuple[int, dict[Region, np.ndarray]]:
            if conversion:
                tiles = tiling.cut(block, *conversion.pair(block))
            else:
                tiles = [tiling.read(r) for r in block.split(tiling.grid.tile_px) if tiling.tissue_share(r) > 0]
            return len(tiles), self.encode(tiles, converted)

        blocks = {region.aligned(BLOCK_PX).clipped(tiling.grid.bounds) for region in tiling.regions}
        features: dict[Region, np.ndarray] = {}
        with progress_bar(tiling.slide.path.name, len(tiling.regions)) as advance:
            for count, part in network_map(process, in_reading_order(blocks)):
                features |= part
                advance(count)
        return self.collect(tiling, features, converted)
