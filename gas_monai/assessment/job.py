"""`gas assess`: a slide's quality scores as a table, a summary, a verdict, maps of its faults and GeoJSON."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gas_monai.assessment.labels import OVERALL
from gas_monai.assessment.pictures import explanation, fault_picture
from gas_monai.assessment.scorer import QualityScorer
from gas_monai.assessment.slide_scores import score_slide
from gas_monai.data.sampling import spread_over_slide
from gas_monai.jobs.records import companion_records, once, recipe
from gas_monai.ownership import SharedFiles
from gas_monai.slides.maps import OverviewPicture, save_picture_of, write_geojson
from gas_monai.tables.manifest import Entry, stem
from gas_monai.tables.table import read_table, write_table

QUICK_TILES = 256
_RECORD = ".quality.json"


class AssessJob:
    def __init__(self, scorer: QualityScorer, output: str | Path, quick: bool = False, explain: bool = False) -> None:
        self.scorer, self.folder, self.quick, self.explain = scorer, Path(output).absolute(), quick, explain
        self._tables = SharedFiles("assess", [self.folder / "scores.csv", self.folder / "summary.csv"])

    def outputs(self, entry: Entry) -> list[Path]:
        maps = ["." + re.sub(r"\W", "_", column) + ".png" for column in self.scorer.columns]
        ends = [_RECORD, ".scores.csv", ".quality.geojson", ".faults.geojson", *maps, *[".explain.png"] * self.explain]
        return [self.folder / (stem(entry.file) + end) for end in ends]

    def __call__(self, entry: Entry) -> dict[str, Any]:
        record, table, tiles, faults, *pictures = self.outputs(entry)

        def work() -> dict[str, Any]:
            with self.scorer.tiler.open(entry.file, entry.mpp) as slide:
                tiling = self.scorer.tiler(slide)
                regions = spread_over_slide(tiling.regions, QUICK_TILES) if self.quick else tiling.regions
                scores = score_slide(self.scorer, tiling, regions)
                overview = OverviewPicture(tiling.tissue, tiling.grid, slide)
                if self.explain:
                    save_picture_of(entry.file, pictures[-1], explanation(scores))
            scores.write_table(table)
            write_geojson(tiles, tiling.grid, scores.annotations())
            write_geojson(faults, tiling.grid, scores.outlines())
            for column, picture in zip(self.scorer.columns, pictures, strict=False):
                save_picture_of(entry.file, picture, fault_picture(scores, overview, column))
            return scores.summary()

        made_from = recipe(
            entry, self.scorer.tiler, self.scorer.edits, quick=self.quick, precision=self.scorer.runner.precision
        )
        made_from |= {"weights_sha256": self.scorer.weights_sha256, "rules": asdict(self.scorer.rules)}
        return once(entry.file, record, made_from, [table, tiles, faults, *pictures], work)

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        means = ", ".join(f"{column} {value:.2f}" for column, value in record["mean"].items() if value is not None)
        extent = f"quick mode: a sample of {record['tiles_scored']} of " if self.quick else ""
        return (
            f"{entry.file.name}: {record['verdict'].upper()}. {record['reason']} "
            f"Mean scores: {means} ({extent}{record['tissue_tiles']} tiles). Research use only."
        )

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
            areas = [f"{name}_mm2" for name in self.scorer.criteria]
            write_table(
                self.folder / "summary.csv",
                [*counts, *columns, "poor_share", "verdict", "reason", *areas],
                (
                    [
                        *(r[key] for key in counts),
                        *r["mean"].values(),
                        r["poor_share"][OVERALL],
                        *(r.get(key) for key in ("verdict", "reason")),  # a record from 0.1.0 has neither
                        *(r.get("fault_mm2", {}).get(name) for name in self.scorer.criteria),
                    ]
                    for r in records.values()
                ),
            )
