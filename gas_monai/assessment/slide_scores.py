"""What the scores of a slide's tiles add up to: shares of tissue, a verdict, outlines and a table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.assessment.fault_map import CellGrid
from gas_monai.assessment.labels import FOCUS, FOLDS, ICE, OVERALL, STAINING
from gas_monai.assessment.scorer import POOR_BELOW, Judged, QualityScorer
from gas_monai.assessment.verdict import TOGETHER, SlideVerdict, fault_name
from gas_monai.geometry import Region, in_reading_order
from gas_monai.progress import progress_bar
from gas_monai.slides.maps import BLACK, CYAN, GREY, ORANGE, YELLOW, Annotation, Colour, Outline
from gas_monai.slides.tiling import Tiling
from gas_monai.tables.table import write_table

POOR_QUALITY = fault_name(OVERALL)
_LEAST_OUTLINED_CELLS = 30
_COLOURS = {ICE: CYAN, FOLDS: YELLOW, STAINING: ORANGE, FOCUS: BLACK, OVERALL: (0, 128, 128)}
_OTHER_COLOURS = ((128, 128, 0), (0, 70, 255), (150, 90, 30), (170, 255, 195))


@dataclass(frozen=True)
class SlideScores:
    scorer: QualityScorer
    tiling: Tiling
    regions: Sequence[Region]
    scores: np.ndarray  # (regions, scorer.columns)
    maps: np.ndarray  # (regions, scorer.criteria, patches, patches)

    @classmethod
    def of(cls, scorer: QualityScorer, tiling: Tiling, tiles: Mapping[Region, Judged]) -> "SlideScores":
        regions = sorted(tiles, key=tiling.grid.index)
        least = tiling.tiler.min_coverage
        judged = (tiles[r] if tiling.tissue_share(r) >= least else scorer.as_background(tiles[r]) for r in regions)
        return cls(scorer, tiling, regions, *map(np.stack, zip(*judged, strict=True)))

    @cached_property
    def _cells(self) -> CellGrid:
        return CellGrid(self.tiling.grid, self.tiling.tissue, self.maps.shape[-1])

    @cached_property
    def _tissue(self) -> np.ndarray:
        return np.stack([self._cells.tissue[self._cells.cells(region)] for region in self.regions])

    @cached_property
    def poor_cells(self) -> np.ndarray:
        """(regions, criteria): how many cells' worth of tissue has each fault."""
        return ((self.maps > 127) * self._tissue[:, None]).sum((2, 3))

    def _area_mm2(self, maps: np.ndarray) -> float:
        """What is outlined, and so no speck. A sample's tiles cut every outline short, so their cells are counted."""
        if self.is_sample or self._tissue.sum() < _LEAST_OUTLINED_CELLS:
            return float(((maps > 127) * self._tissue).sum(dtype=float)) * self._cells.cell_mm2
        return sum(map(self._cells.area_mm2, self._cells.polygons(self.regions, maps)))

    @cached_property
    def shares(self) -> dict[str, float | None]:
        """Of the scored tissue, the share with each fault; None for what cannot be judged."""
        maps = dict(zip(self.scorer.criteria, self.maps.swapaxes(0, 1), strict=True))
        maps[TOGETHER] = self.maps[:, [name in self.scorer.rules.recut for name in maps]].max(1, initial=0)
        whole = max(self._area_mm2(np.full_like(maps[TOGETHER], 255)), 1e-12)
        blind = self.scorer.unassessable(max(self.tiling.slide.mpp))
        return {name: None if name in blind else round(min(self._area_mm2(maps[name]) / whole, 1), 4) for name in maps}

    @property
    def verdict(self) -> SlideVerdict:
        return self.scorer.rules(self.shares)

    @property
    def is_sample(self) -> bool:
        return len(self.regions) < len(self.tiling.regions)

    def summary(self) -> dict[str, Any]:
        """Tiles count by their tissue, so that a sliver at the edge does not weigh as much as a full tile."""
        weights = [self.tiling.tissue_share(region) for region in self.regions]
        shares, tissue_mm2 = {name: self.shares[name] for name in self.scorer.criteria}, self.tiling.tissue.area_mm2

        def average(values: np.ndarray) -> dict[str, float | None]:
            means = np.average(np.where(np.isnan(self.scores), np.nan, values), 0, weights)
            return dict(zip(self.scorer.columns, _or_none(means.round(4).tolist()), strict=True))

        return {
            **asdict(self.verdict),
            "labels": self.scorer.labels,
            "tissue_tiles": len(self.tiling.regions),
            "tiles_scored": len(self.regions),
            "sampled": self.is_sample,
            "mean": average(self.scores.astype(float)),
            "poor_share": average((self.scores < POOR_BELOW).astype(float)),
            "fault_share": shares,
            "fault_mm2": {name: share and round(share * tissue_mm2, 4) for name, share in shares.items()},
        }

    def colour(self, criterion: str) -> Colour:
        others = [name for name in self.scorer.criteria if name not in _COLOURS]
        return _COLOURS.get(criterion) or _OTHER_COLOURS[others.index(criterion) % len(_OTHER_COLOURS)]

    @cached_property
    def _outlines(self) -> dict[str, list[Outline]]:
        return {
            name: [
                Outline(rings, fault_name(name), self.colour(name), {"area_mm2": self._cells.area_mm2(rings)})
                for rings in self._cells.polygons(self.regions, self.maps[:, index])
            ]
            for index, name in enumerate(self.scorer.criteria)
        }

    def outlines(self, criterion: str | None = None) -> list[Outline]:
        """Of one fault, or of all."""
        return self._outlines[criterion] if criterion else [o for found in self._outlines.values() for o in found]

    def annotations(self) -> list[Annotation]:
        """Each tile with its scores."""
        rows = [dict(zip(self.scorer.columns, row, strict=True)) for row in self.scores.tolist()]
        poor, good = (POOR_QUALITY, _COLOURS[OVERALL]), ("Good quality", GREY)
        return [
            Annotation(region, *(poor if row[OVERALL] < POOR_BELOW else good), row)
            for region, row in zip(self.regions, rows, strict=True)
        ]

    def write_table(self, path: Path) -> None:
        boxes = map(self.tiling.grid.level0, self.regions)
        rows = (
            [self.tiling.slide.path.name, box.x, box.y, *_or_none(row)]
            for box, row in zip(boxes, self.scores.astype(float).round(6).tolist(), strict=True)
        )
        write_table(path, ["source", "x", "y", *self.scorer.columns], rows)


def _or_none(values: Iterable[float]) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values]


def judge_tiles(scorer: QualityScorer, tiling: Tiling, regions: Sequence[Region]) -> dict[Region, Judged]:
    ordered, tiles = in_reading_order(regions), list[Judged]()
    with progress_bar(tiling.slide.path.name, len(regions)) as advance:
        for batch in scorer.judge_regions(tiling, ordered):
            tiles += map(Judged, *batch)
            advance(len(batch.scores))
    return dict(zip(ordered, tiles, strict=True))


def score_slide(scorer: QualityScorer, tiling: Tiling, regions: Sequence[Region]) -> SlideScores:
    return SlideScores.of(scorer, tiling, judge_tiles(scorer, tiling, regions))
