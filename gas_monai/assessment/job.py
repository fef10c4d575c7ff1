"""`gas assess`: a slide's quality scores as a table, a summary, heat maps and GeoJSON."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.assessment.labels import OVERALL
from gas_monai.assessment.scorer import POOR_BELOW, QualityScorer, overlay
from gas_monai.data.sampling import spread_over_slide
from gas_monai.geometry import Region, in_reading_order
from gas_monai.jobs.records import companion_records, once, recipe
from gas_monai.ownership import SharedFiles
from gas_monai.progress import progress_bar
from gas_monai.slides.maps import GREEN, RED, Annotation, captioned, heat_map, save_picture_of, write_geojson
from gas_monai.slides.tiling import Tiling
from gas_monai.tables.manifest import Entry, stem
from gas_monai.tables.table import read_table, write_table

QUICK_TILES = 256
POOR_QUALITY = "Poor quality"
_EXPLAINED_TILES = 6
_RECORD = ".quality.json"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlideScores:
    scorer: QualityScorer
    tiling: Tiling
    regions: Sequence[Region]
    scores: np.ndarray  # (regions, scorer.columns)

    def summary(self) -> dict[str, Any]:
        """Tiles count by their tissue, so that a sliver at the edge does not weigh as much as a full tile."""
        weights = [self.tiling.tissue_share(region) for region in self.regions]

        def average(values: np.ndarray) -> dict[str, float]:
            return dict(zip(self.scorer.columns, np.average(values, 0, weights).round(4).tolist(), strict=True))

        return {
            "labels": self.scorer.labels,
            "tissue_tiles": len(self.tiling.regions),
            "tiles_scored": len(self.regions),
            "sampled": len(self.regions) < len(self.tiling.regions),
            "mean": average(self.scores.astype(float)),
            "poor_share": average(self.scores < POOR_BELOW),
        }

    def heat_map(self, column: str = OVERALL) -> np.ndarray:
        values = dict(zip(self.regions, self.scores[:, self.scorer.columns.index(column)], strict=True))
        sample = f", a sample of {len(self.regions)} tiles" if len(self.regions) < len(self.tiling.regions) else ""
        return heat_map(
            self.tiling.tissue, self.tiling.grid, values, f"{column}: 0 is poor, 1 is good{sample} (research use only)"
        )

    def annotations(self) -> list[Annotation]:
        rows = [dict(zip(self.scorer.columns, row, strict=True)) for row in self.scores.tolist()]
        return [
            Annotation(region, *((POOR_QUALITY, RED) if row[OVERALL] < POOR_BELOW else ("Good quality", GREEN)), row)
            for region, row in zip(self.regions, rows, strict=True)
        ]

    def write_table(self, path: Path) -> None:
        boxes = map(self.tiling.grid.level0, self.regions)
        rows = (
            [self.tiling.slide.path.name, box.x, box.y, *row]
            for box, row in zip(boxes, self.scores.astype(float).round(6).tolist(), strict=True)
        )
        write_table(path, ["source", "x", "y", *self.scorer.columns], rows)

    def explanation(self) -> np.ndarray:
        """The worst tiles, of those with enough tissue to judge, above their Grad-CAM overlays."""
        overall = self.scores[:, self.scorer.columns.index(OVERALL)]
        order = sorted(
            range(len(overall)), key=lambda i: (self.tiling.tissue_share(self.regions[i]) < 0.25, overall[i])
        )
        panels = []
        for index in order[:_EXPLAINED_TILES]:
            pixels, box = self.tiling.read(self.regions[index]).pixels, self.tiling.grid.level0(self.regions[index])
            heat, criterion = self.scorer.grad_cam(pixels)
            score = self.scores[index, self.scorer.columns.index(criterion)]
            pair = (
                (pixels, f"x {box.x}, y {box.y}"),
                (overlay(pixels, heat), f"{criterion} {score:.2f}: bright is poor"),
            )
            panels.append(np.vstack([captioned(picture, text, self.tiling.grid.tile_px) for picture, text in pair]))
        return np.hstack(panels)


def score_slide(scorer: QualityScorer, tiling: Tiling, regions: Sequence[Region]) -> SlideScores:
    if (mpp := max(tiling.slide.mpp)) > 1.5 * tiling.grid.mpp:
        log.warning(
            "%s: a scan at %.2g µm/px lacks fine detail, which scores as poor focus.", tiling.slide.path.name, mpp
        )
    ordered, parts = in_reading_order(regions), []
    with progress_bar(tiling.slide.path.name, len(regions)) as advance:
        for rows in scorer.score_regions(tiling, ordered):
            parts.append(rows)
            advance(len(rows))
    scores = dict(zip(ordered, np.concatenate(parts), strict=True))
    return SlideScores(scorer, tiling, regions, np.stack([scores[region] for region in regions]))


class AssessJob:
    def __init__(self, scorer: QualityScorer, output: str | Path, quick: bool = False, explain: bool = False) -> None:
        self.scorer, self.folder, self.quick, self.explain = scorer, Path(output).absolute(), quick, explain
        self._tables = SharedFiles("assess", [self.folder / "scores.csv", self.folder / "summary.csv"])

    def outputs(self, entry: Entry) -> list[Path]:
        maps = ["." + re.sub(r"\W", "_", column) + ".png" for column in self.scorer.columns]
        ends = [_RECORD, ".scores.csv", ".quality.geojson", *maps, *[".explain.png"] * self.explain]
        return [self.folder / (stem(entry.file) + end) for end in ends]

    def __call__(self, entry: Entry) -> dict[str, Any]:
        record, table, geojson, *pictures = self.outputs(entry)

        def work() -> dict[str, Any]:
            with self.scorer.tiler.open(entry.file, entry.mpp) as slide:
                tiling = self.scorer.tiler(slide)
                regions = spread_over_slide(tiling.regions, QUICK_TILES) if self.quick else tiling.regions
                scores = score_slide(self.scorer, tiling, regions)
                if self.explain:
                    save_picture_of(entry.file, pictures[-1], scores.explanation())
            scores.write_table(table)
            write_geojson(geojson, scores.tiling.grid, scores.annotations())
            for column, picture in zip(self.scorer.columns, pictures, strict=False):
                save_picture_of(entry.file, picture, scores.heat_map(column))
            return scores.summary()

        made_from = recipe(
            entry, self.scorer.tiler, self.scorer.edits, quick=self.quick, precision=self.scorer.runner.precision
        )
        made_from["weights_sha256"] = self.scorer.weights_sha256
        return once(entry.file, record, made_from, [table, geojson, *pictures], work)

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        means = ", ".join(f"{column} {value:.2f}" for column, value in record["mean"].items())
        extent = f"quick mode: a sample of {record['tiles_scored']} of " if self.quick else ""
        poor = record["poor_share"][OVERALL]
        return f"{entry.file.name}: {means}; {poor:.0%} of the tissue is poor ({extent}{record['tissue_tiles']} tiles)."

    def finish(self, done: object) -> None:
        """The two tables cover every slide in the folder that this model scored, in this run or an earlier one."""
        columns = self.scorer.columns
        with self._tables.replacing():
            alike = {"weights_sha256": self.scorer.weights_sha256, "edits": self.scorer.edits or None}
            records = companion_records(self.folder, _RECORD, **alike)
            tables = (
                read_table(path.with_name(path.name.removesuffix(_RECORD) + ".scores.csv"), ["source"])
                for path in records
            )
            rows = (list(row.cells.values()) for table in tables for row in table.rows)
            write_table(self.folder / "scores.csv", ["source", "x", "y", *columns], rows)
            counts = ["source", "tissue_tiles", "tiles_scored", "sampled"]
            write_table(
                self.folder / "summary.csv",
                [*counts, *columns, "poor_share"],
                (
                    [*(r[key] for key in counts), *r["mean"].values(), r["poor_share"][OVERALL]]
                    for r in records.values()
                ),
            )
