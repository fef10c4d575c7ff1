"""`gas case`: all three modules on one slide, from a single pass over its tiles."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.assessment.job import SlideScores
from gas_monai.assessment.scorer import QualityScorer
from gas_monai.data.sampling import open_entry
from gas_monai.generation.conversion import Conversion, Converter
from gas_monai.generation.job import ConvertJob, TileReport, change_picture, companions, write_conversion
from gas_monai.geometry import Region
from gas_monai.jobs.records import once
from gas_monai.report.page import write_page
from gas_monai.slides.maps import mark_synthetic, write_geojson
from gas_monai.slides.resample import shrink
from gas_monai.slides.tiling import Tile
from gas_monai.slides.writer import BLOCK_PX
from gas_monai.support.classify_job import AttendedSlide, SlideClassifier, describe_prediction
from gas_monai.tables.manifest import Entry, stem

_OVERVIEW_PX = 1600
_SHOWN_TILES = 2


class _Observer:
    """Takes what the report needs from each block while its pixels are in memory. Blocks come from several threads."""

    def __init__(self, conversion: Conversion, scorer: QualityScorer, classifier: SlideClassifier | None) -> None:
        self._scorer, self._classifier, bounds = scorer, classifier, conversion.bounds
        self._factor = min(1 << (max(bounds.width, bounds.height) // _OVERVIEW_PX).bit_length(), BLOCK_PX)
        self.overviews = np.zeros((2, -(-bounds.height // self._factor), -(-bounds.width // self._factor), 3), np.uint8)
        self.scores: dict[Region, np.ndarray] = {}
        self.features: dict[Region, np.ndarray] = {}
        self.most_changed: list[tuple[float, Region, np.ndarray, np.ndarray]] = []
        self._ranking = threading.Lock()
        self.sees_converted = bool(classifier and classifier.extractor.converter)

    def __call__(
        self, block: Region, frozen: np.ndarray, generated: np.ndarray, tiles: list[tuple[Tile, TileReport]]
    ) -> None:
        x, y = block.x // self._factor, block.y // self._factor
        for overview, pixels in zip(self.overviews, (frozen, generated), strict=True):
            small = shrink(pixels, self._factor)
            overview[y : y + small.shape[0], x : x + small.shape[1]] = small
        if not tiles:
            return
        pairs = [(tile.pixels, generated[tile.region.within(block)]) for tile, _ in tiles]
        scores = self._scorer.score(image for pair in pairs for image in pair).reshape(len(tiles), 2, -1)
        self.scores.update(zip((tile.region for tile, _ in tiles), scores, strict=True))
        if self._classifier:
            self.features.update(self._classifier.extractor.encode((tile for tile, _ in tiles), self.sees_converted))
        with self._ranking:
            candidates = [
                (report.change.score, tile.region, *pair) for (tile, report), pair in zip(tiles, pairs, strict=True)
            ]
            self.most_changed = sorted(
                self.most_changed + candidates, key=lambda item: (-item[0], item[1].y, item[1].x)
            )[:_SHOWN_TILES]


class CaseJob:
    def __init__(
        self,
        converter: Converter,
        scorer: QualityScorer,
        classifier: SlideClassifier | None,
        output: str | Path,
        lossless: bool = False,
    ) -> None:
        self.scorer, self.classifier, self.folder = scorer, classifier, Path(output).absolute()
        self.converting = ConvertJob(converter, self.folder, lossless)
        self.weights = {"Generator": converter.weights_sha256, "Quality": scorer.weights_sha256}
        if classifier:
            self.weights["Classifier"] = classifier.classifier.weights_sha256

    def _paths(self, entry: Entry) -> dict[str, Path]:
        ends = {
            "record": ".case.json",
            "image": ".tiff",
            "report": ".html",
            "frozen": ".scores-frozen.csv",
            "generated": ".scores-generated.csv",
            "poor": ".quality.geojson",
        }
        if self.classifier:
            ends["attention"] = ".attention.geojson"
        return {name: self.folder / (stem(entry.file) + end) for name, end in ends.items()}

    def outputs(self, entry: Entry) -> list[Path]:
        paths = self._paths(entry)
        return [*paths.values(), *companions(paths["image"])[1:]]

    def __call__(self, entry: Entry) -> dict[str, Any]:
        record, *outputs = self.outputs(entry)
        made_from = self.converting.made_from(entry) | {"weights": self.weights}
        done = once(entry.file, record, made_from, outputs, lambda: self._work(entry))
        return done | {"output": str(self._paths(entry)["image"])}

    def _work(self, entry: Entry) -> dict[str, Any]:
        paths = self._paths(entry)
        with open_entry(entry) as slide:
            conversion = self.converting.converter.open(slide)
            tiling, seen = conversion.tiling, _Observer(conversion, self.scorer, self.classifier)
            summary, reports = write_conversion(conversion, paths["image"], self.converting.lossless, seen)
            results: dict[str, Any] = {"conversion": summary, "quality": {}, "prediction": None}
            pictures = {
                "frozen": seen.overviews[0],
                "generated": mark_synthetic(seen.overviews[1]),
                "change": change_picture(tiling, reports),
            }
            for index, side in enumerate(("frozen", "generated")):
                scores = SlideScores(
                    self.scorer, tiling, tiling.regions, np.stack([seen.scores[r][index] for r in tiling.regions])
                )
                scores.write_table(paths[side])
                results["quality"][side], pictures[f"quality_{side}"] = scores.summary(), scores.heat_map()
                if side == "frozen":
                    write_geojson(paths["poor"], tiling.grid, scores.annotations())
            if self.classifier:
                regions, bag = self.classifier.extractor.collect(tiling, seen.features, seen.sees_converted)
                attended = AttendedSlide(
                    self.classifier.classifier(bag, slide.path), regions, tiling.grid, tiling.tissue
                )
                write_geojson(paths["attention"], tiling.grid, attended.annotations())
                results["prediction"] = describe_prediction(attended.prediction, self.classifier.classifier, bag)
                pictures |= {"attention": attended.heat_map(), "top_tiles": attended.top_tiles(tiling)}
        most_changed = [
            {
                "score": score,
                "frozen": frozen,
                "generated": mark_synthetic(generated),
                **vars(tiling.grid.level0(region)),
            }
            for score, region, frozen, generated in seen.most_changed
        ]
        write_page(
            paths["report"],
            "case.html",
            title=entry.file.name,
            pictures=pictures,
            most_changed=most_changed,
            weights=self.weights,
            **results,
        )
        return results

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        before, after = (record["quality"][side]["mean"]["quality"] for side in ("frozen", "generated"))
        predicted = f"; prediction {record['prediction']['predicted']}" if record["prediction"] else ""
        return (
            f"{self._paths(entry)['report']}: {record['conversion']['tiles_converted']} tiles converted (synthetic), "
            f"{record['conversion']['tiles_flagged']} flagged; quality {before:.2f} -> {after:.2f}{predicted}. "
            "Research use only."
        )

    def finish(self, done: object) -> None:
        """Each slide stands alone."""
