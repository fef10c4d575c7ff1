"""`gas case`: all three modules on one slide, from a single pass over its tiles."""

import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.assessment.job import SlideScores
from gas_monai.assessment.scorer import QualityScorer
from gas_monai.generation.conversion import Conversion, Converter
from gas_monai.generation.job import ConvertJob, TileReport, change_picture, companions, write_conversion
from gas_monai.geometry import Region, in_reading_order
from gas_monai.jobs.records import once
from gas_monai.report.page import write_page
from gas_monai.runtime.devices import network_map
from gas_monai.runtime.encoding import batches
from gas_monai.slides.maps import mark_synthetic, write_geojson
from gas_monai.slides.resample import shrink
from gas_monai.slides.tiling import Tile, Tiling
from gas_monai.slides.writer import BLOCK_PX
from gas_monai.support.classify_job import AttendedSlide, SlideClassifier, describe_prediction
from gas_monai.support.features import FeatureExtractor, SlideConverter
from gas_monai.tables.manifest import Entry, stem

_OVERVIEW_PX = 1600
_SHOWN_TILES = 2
Pairs = list[tuple[Region, np.ndarray, np.ndarray]]  # tiles, frozen and generated
Results = dict[Region, np.ndarray]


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
        self.tiling, self._work = tiling, work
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

        for results in network_map(convert, batches(in_reading_order(self._blocks[None]), 4)):
            self.results.update(results)
        return self.results


class _Observer:
    """Takes what the report needs from each block while its pixels are in memory. Blocks come from several threads."""

    def __init__(self, conversion: Conversion, scorer: QualityScorer, extractor: FeatureExtractor | None) -> None:
        bounds = conversion.bounds
        self._factor = min(1 << (max(bounds.width, bounds.height) // _OVERVIEW_PX).bit_length(), BLOCK_PX)
        self.overviews = np.zeros((2, -(-bounds.height // self._factor), -(-bounds.width // self._factor), 3), np.uint8)
        self.most_changed: list[tuple[float, Region, np.ndarray, np.ndarray]] = []
        self._ranking = threading.Lock()

        def score(pairs: Pairs) -> Results:
            scores = scorer.score_tiles(image for _, *pair in pairs for image in pair).reshape(len(pairs), 2, -1)
            return {region: both for (region, *_), both in zip(pairs, scores, strict=True)}

        self.scoring, self.encoding = _Follower(conversion, scorer.tiler(conversion.tiling), score), None
        if extractor:
            tiling = extractor.tile(conversion.tiling)

            def encode(pairs: Pairs) -> Results:
                return extractor.encode(tiling, pairs if extractor.converter else [(r, f, f) for r, f, _ in pairs])

            self.encoding = _Follower(conversion, tiling, encode, extractor.converter)

    def __call__(
        self, block: Region, frozen: np.ndarray, generated: np.ndarray, tiles: list[tuple[Tile, TileReport]]
    ) -> None:
        x, y = block.x // self._factor, block.y // self._factor
        for overview, pixels in zip(self.overviews, (frozen, generated), strict=True):
            small = shrink(pixels, self._factor)
            overview[y : y + small.shape[0], x : x + small.shape[1]] = small
        for follower in filter(None, (self.scoring, self.encoding)):
            follower.see(block, frozen, generated)
        candidates = [
            (report.change.score, tile.region, tile.pixels, generated[tile.region.within(block)])
            for tile, report in tiles
        ]
        with self._ranking:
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
        edits = {"Quality": scorer.edits}
        if classifier:
            if (other := classifier.extractor.converter) and other.name != converter.name:
                self.weights["Classifier's generator"] = other.name
            self.weights["Classifier"] = classifier.classifier.weights_sha256
            edits |= {"Features": classifier.extractor.edits, "Classifier": classifier.classifier.edits}
        self._other_edits = {name: digest for name, digest in edits.items() if digest} or None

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
        made_from = self.converting.made_from(entry) | {"weights": self.weights, "other_edits": self._other_edits}
        done = once(entry.file, record, made_from, outputs, lambda: self._work(entry))
        return done | {"output": str(self._paths(entry)["image"])}

    def _work(self, entry: Entry) -> dict[str, Any]:
        paths = self._paths(entry)
        converter, extractor = self.converting.converter, self.classifier.extractor if self.classifier else None
        with converter.tiler.open(entry.file, entry.mpp) as slide:
            conversion = converter.open(slide)
            tiling, seen = conversion.tiling, _Observer(conversion, self.scorer, extractor)
            summary, reports = write_conversion(conversion, paths["image"], self.converting.lossless, seen)
            results: dict[str, Any] = {"conversion": summary, "quality": {}, "prediction": None}
            pictures = {
                "frozen": seen.overviews[0],
                "generated": mark_synthetic(seen.overviews[1]),
                "change": change_picture(tiling, reports),
            }
            scored, both = seen.scoring.tiling, seen.scoring.finish()
            for index, side in enumerate(("frozen", "generated")):
                scores = SlideScores(
                    self.scorer, scored, scored.regions, np.stack([both[r][index] for r in scored.regions])
                )
                scores.write_table(paths[side])
                results["quality"][side], pictures[f"quality_{side}"] = scores.summary(), scores.heat_map()
                if side == "frozen":
                    write_geojson(paths["poor"], scored.grid, scores.annotations())
            if self.classifier and extractor and seen.encoding:
                encoded = seen.encoding.tiling
                regions, bag = extractor.collect(encoded, seen.encoding.finish(), bool(extractor.converter))
                prediction = self.classifier.classifier(bag, slide.path)
                attended = AttendedSlide(prediction, regions, encoded.grid, encoded.tissue)
                write_geojson(paths["attention"], encoded.grid, attended.annotations())
                results["prediction"] = describe_prediction(attended.prediction, self.classifier.classifier, bag)
                pictures |= {"attention": attended.heat_map(), "top_tiles": attended.top_tiles(slide)}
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
