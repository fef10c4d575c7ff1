"""`gas classify`: probabilities for each slide or bag, with its attention as a map, GeoJSON and the top tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.data.bags import Bag, read_bag
from gas_monai.errors import GasError
from gas_monai.geometry import Region, TileGrid
from gas_monai.jobs.records import companion_records, once, recipe
from gas_monai.ownership import SharedFiles
from gas_monai.slides.maps import GREEN, GREY, Annotation, captioned, heat_map, save_picture_of, write_geojson
from gas_monai.slides.reader import Slide
from gas_monai.slides.resample import resized
from gas_monai.slides.tiling import Tiler, Tiling
from gas_monai.slides.tissue import Tissue
from gas_monai.support.classifier import Classifier, SlidePrediction
from gas_monai.support.features import FeatureExtractor
from gas_monai.tables.inputs import BAG_SUFFIXES
from gas_monai.tables.manifest import Entry, stem
from gas_monai.tables.predictions import Prediction, write_predictions

HIGH_ATTENTION = "High attention"
_HIGH_SHARE = 0.5  # of the slide's highest
_TOP_TILES = 8
_RECORD = ".prediction.json"


@dataclass(frozen=True)
class AttendedSlide:
    prediction: SlidePrediction
    regions: Sequence[Region]
    grid: TileGrid
    tissue: Tissue

    def heat_map(self) -> np.ndarray:
        title = f"Attention for {self.prediction.predicted}, relative to the highest (research use only)"
        return heat_map(
            self.tissue, self.grid, dict(zip(self.regions, self.prediction.relative_attention, strict=True)), title
        )

    def annotations(self) -> list[Annotation]:
        values = zip(self.regions, self.prediction.relative_attention.tolist(), strict=True)
        return [
            Annotation(
                region,
                *((HIGH_ATTENTION, GREEN) if value >= _HIGH_SHARE else ("Low attention", GREY)),
                {"attention": value},
            )
            for region, value in values
        ]

    def top_tiles(self, slide: Slide) -> np.ndarray:
        """From the slide as scanned, even where the classifier saw it converted."""
        panels = [captioned(np.empty((0, 0, 3), np.uint8), "", 320)] * _TOP_TILES
        for rank, index in enumerate(np.argsort(-self.prediction.attention)[:_TOP_TILES]):
            box, full = self.grid.level0(self.regions[index]), self.grid.tile(*self.grid.index(self.regions[index]))
            caption = f"{rank + 1}. x {box.x}, y {box.y}: {self.prediction.attention[index]:.1%}"
            panels[rank] = captioned(resized(slide.read(full, self.grid.mpp), 320), caption, 320)
        return np.vstack([np.hstack(panels[:4]), np.hstack(panels[4:])])


def describe_prediction(prediction: SlidePrediction, classifier: Classifier, bag: Bag) -> dict[str, Any]:
    return {
        "predicted": prediction.predicted,
        "probabilities": dict(zip(prediction.classes, prediction.probabilities.tolist(), strict=True)),
        "tiles": len(bag.features),
        "domain": "generated" if bag.origin.get("generator") else "unconverted",
        "models": len(classifier.networks),
    }


class SlideClassifier:
    """A classifier with the extractor that makes its features from a slide."""

    def __init__(self, classifier: Classifier, extractor: FeatureExtractor) -> None:
        self.classifier, self.extractor = classifier, extractor
        classifier.require_origin(extractor.origin(converted=True), "The slide")

    def __call__(self, source: Slide | Tiling, converted: bool) -> tuple[AttendedSlide, Bag]:
        tiling = self.extractor.tile(source)
        regions, bag = self.extractor(tiling, converted)
        return AttendedSlide(self.classifier(bag, tiling.slide.path), regions, tiling.grid, tiling.tissue), bag


def encoder_for(classifier: Classifier, named: str | None) -> str:
    recorded = str(classifier.origin.get("encoder", ""))
    if named or (recorded and "#" not in recorded):
        return str(named or recorded)
    cause = f"came from a local file of {recorded.partition('#')[0]}" if recorded else "did not record their encoder"
    raise GasError(f"The classifier's training features {cause}. Name the encoder with --encoder, or classify bags.")


def _bag_path(entry: Entry) -> Path | None:
    return entry.features or (entry.path if entry.path and entry.path.suffix.lower() in BAG_SUFFIXES else None)


def _row(record: Mapping[str, Any]) -> dict[str, str]:
    name = record["row"].get("slide_id") or stem(Path(record["source"]))
    return {"case_id": name, "fold": "", "label": "", **record["row"], "slide_id": name}


def has_slides(entries: Sequence[Entry]) -> bool:
    return not all(map(_bag_path, entries))


class ClassifyJob:
    """`slides` may be None where every input is a bag, so that no encoder is loaded."""

    def __init__(
        self, classifier: Classifier, slides: SlideClassifier | None, output: str | Path, roi: object = None
    ) -> None:
        self.classifier, self.slides, self.folder = classifier, slides, Path(output).absolute()
        self._has_roi = roi is not None
        self._model = {"weights_sha256": classifier.weights_sha256, "classifier_edits": classifier.edits or None}
        self._table = SharedFiles("classify", [self.folder / "predictions.csv"])

    def outputs(self, entry: Entry) -> list[Path]:
        ends = (_RECORD, ".attention.png", ".attention.geojson", ".top-tiles.png")
        return [self.folder / (stem(_bag_path(entry) or entry.file) + end) for end in ends]

    def __call__(self, entry: Entry) -> dict[str, Any]:
        record, *maps = self.outputs(entry)
        bag_path = _bag_path(entry)
        if bag_path:
            if self._has_roi:
                raise GasError(f"{bag_path}: is a bag, and --roi limits slides. Give it to `gas features` instead.")
            made_from = recipe(Entry("", "", bag_path), Tiler(), "")
        else:
            assert self.slides
            extractor = self.slides.extractor
            origin = extractor.origin(extractor.converts(entry), entry.file)
            made_from = recipe(entry, extractor.tiler, extractor.edits, precision=extractor.runner.precision) | origin

        def work() -> Mapping[str, Any]:
            return self._classify_bag(bag_path, *maps[:2]) if bag_path else self._classify_slide(entry, *maps)

        row = entry.stated("slide_id", "case_id", "fold", "label")
        return once(bag_path or entry.file, record, made_from | self._model, maps, work, row=row)

    def _classify_slide(self, entry: Entry, picture: Path, geojson: Path, top_tiles: Path) -> dict[str, Any]:
        assert self.slides
        with self.slides.extractor.tiler.open(entry.file, entry.mpp) as slide:
            attended, bag = self.slides(slide, self.slides.extractor.converts(entry))
            save_picture_of(entry.file, top_tiles, attended.top_tiles(slide))
        return self._write_maps(entry.file, attended, bag, picture, geojson)

    def _classify_bag(self, path: Path, picture: Path, geojson: Path) -> dict[str, Any]:
        bag = read_bag(path)
        prediction = self.classifier(bag, path)
        if bag.coords is None or not bag.tile_px_level0:
            return describe_prediction(prediction, self.classifier, bag)
        # Without the slide, the map is drawn on a blank overview, in level-0 pixels.
        side = bag.tile_px_level0
        regions = [Region(x, y, side, side) for x, y in bag.coords.tolist()]
        width, height = (bag.coords.max(0) + side).tolist()
        scale = max(width, height) / 1024
        blank = np.full((round(height / scale) + 1, round(width / scale) + 1, 3), 255, np.uint8)
        tissue = Tissue(blank, blank[..., 0] == 0, scale, (255, 255, 255))
        grid = TileGrid(Region(0, 0, width, height), 1, (1, 1), side)
        return self._write_maps(path, AttendedSlide(prediction, regions, grid, tissue), bag, picture, geojson)

    def _write_maps(
        self, source: Path, attended: AttendedSlide, bag: Bag, picture: Path, geojson: Path
    ) -> dict[str, Any]:
        save_picture_of(source, picture, attended.heat_map())
        write_geojson(geojson, attended.grid, attended.annotations())
        return describe_prediction(attended.prediction, self.classifier, bag)

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        chances = ", ".join(f"{name} {value:.3f}" for name, value in record["probabilities"].items())
        tiles = f"{record['tiles']} {record['domain']} tiles"
        return f"{entry.slide_id}: {record['predicted']} ({chances}), from {tiles}. Research use only."

    def finish(self, done: object) -> None:
        with self._table.replacing():
            records = companion_records(self.folder, _RECORD, **self._model).values()
            rows = (
                Prediction(**_row(record), probabilities=list(record["probabilities"].values())) for record in records
            )
            write_predictions(self.folder / "predictions.csv", self.classifier.classes, rows)
