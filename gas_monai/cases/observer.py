"""Scores, features and pictures taken from each block while the conversion has it in memory."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from gas_monai.assessment.scorer import Judged, QualityScorer
from gas_monai.data.sampling import spread_over_slide
from gas_monai.generation.conversion import Conversion
from gas_monai.generation.job import TileReport
from gas_monai.geometry import Region, in_reading_order
from gas_monai.runtime.encoding import batches
from gas_monai.slides.resample import shrink
from gas_monai.slides.tiling import Tile, Tiling
from gas_monai.slides.writer import BLOCK_PX
from gas_monai.support.features import FeatureExtractor, SlideConverter

_OVERVIEW_PX = 1600
_SHOWN_TILES = 3
_COMPARED_TILES = 64
_FIELDS = 24  # of which the report picks two
Pairs = list[tuple[Region, np.ndarray, np.ndarray]]  # tiles, frozen and generated
Results = dict[Region, Any]


class _Follower:
    """Another bundle's work on its own tiles, done while the conversion has their block in memory.

    Tiles that no block holds, as when that bundle has a grid, a reader or a generator of its `own`, are converted
    again afterwards.
    """

    def __init__(
        self,
        conversion: Conversion,
        tiling: Tiling,
        work: Callable[[Pairs], Results],
        own: SlideConverter | None = None,
    ) -> None:
        is_another = own is not None and own.name != conversion.name
        self._conversion = own.open(conversion.tiling) if own and is_another else conversion
        self.tiling, self._work, self._placement = tiling, work, conversion.placement
        self.results: Results = {}
        self._blocks: defaultdict[Region | None, list[Region]] = defaultdict(list)
        shares_pixels = (tiling.slide, tiling.grid.mpp) == (conversion.tiling.slide, conversion.tiling.grid.mpp)
        for region in tiling.regions:
            block = region.aligned(BLOCK_PX)
            is_held = shares_pixels and not is_another and block.area == BLOCK_PX**2
            self._blocks[block.clipped(conversion.bounds) if is_held else None].append(region)

    def see(self, block: Region, frozen: np.ndarray, generated: np.ndarray) -> None:
        if regions := self._blocks.get(block):
            self.results.update(self._work([(r, frozen[r.within(block)], generated[r.within(block)]) for r in regions]))

    def finish(self) -> Results:
        def convert(regions: list[Region]) -> Results:
            return self._work([(region, *self._conversion.pair_on(self.tiling, region)) for region in regions])

        for results in self._placement.map(convert, batches(in_reading_order(self._blocks[None]), 4)):
            self.results.update(results)
        return self.results


class Observer:
    """Takes what the report needs from each block while its pixels are in memory. Blocks come from several threads."""

    def __init__(self, conversion: Conversion, scorer: QualityScorer, extractor: FeatureExtractor | None) -> None:
        bounds = conversion.bounds
        self.factor = min(1 << (max(bounds.width, bounds.height) // _OVERVIEW_PX).bit_length(), BLOCK_PX)
        self.overviews = np.zeros((2, -(-bounds.height // self.factor), -(-bounds.width // self.factor), 3), np.uint8)
        self.flagged: list[tuple[float, Region, np.ndarray, np.ndarray]] = []
        self._ranking = threading.Lock()

        scored = scorer.tiler(conversion.tiling)
        # Generated tiles decide nothing, so a sample of them is enough.
        compared = set(spread_over_slide(scored.regions, _COMPARED_TILES))

        fullest = max(map(scored.tissue_share, scored.regions))
        shown = set(spread_over_slide([r for r in scored.regions if scored.tissue_share(r) > 0.9 * fullest], _FIELDS))
        self.fields: dict[Region, tuple[np.ndarray, np.ndarray]] = {}

        def score(pairs: Pairs) -> dict[Region, list[Judged]]:
            self.fields |= {region: (frozen.copy(), made.copy()) for region, frozen, made in pairs if region in shown}
            images = [(r, frozen) for r, frozen, _ in pairs] + [(r, made) for r, _, made in pairs if r in compared]
            judged, sides = scorer.judge((image for _, image in images), max(scored.slide.mpp)), defaultdict(list)
            for (region, _), tile in zip(images, map(Judged, *judged), strict=True):
                sides[region].append(tile)
            return sides

        self.scoring, self.encoding = _Follower(conversion, scored, score), None
        if extractor:
            tiling = extractor.tile(conversion.tiling)

            def encode(pairs: Pairs) -> Results:
                return extractor.encode(tiling, pairs if extractor.converter else [(r, f, f) for r, f, _ in pairs])

            self.encoding = _Follower(conversion, tiling, encode, extractor.converter)

    def __call__(
        self, block: Region, frozen: np.ndarray, generated: np.ndarray, tiles: list[tuple[Tile, TileReport]]
    ) -> None:
        x, y = block.x // self.factor, block.y // self.factor
        for overview, pixels in zip(self.overviews, (frozen, generated), strict=True):
            small = shrink(pixels, self.factor)
            overview[y : y + small.shape[0], x : x + small.shape[1]] = small
        for follower in filter(None, (self.scoring, self.encoding)):
            follower.see(block, frozen, generated)
        candidates = [
            (report.change.score, tile.region, tile.pixels, generated[tile.region.within(block)])
            for tile, report in tiles
            if report.change.flagged
        ]
        with self._ranking:
            self.flagged = sorted(self.flagged + candidates, key=lambda item: (-item[0], item[1].y, item[1].x))[
                :_SHOWN_TILES
            ]
