"""`gas classify`: probabilities for each slide or bag, with its attention as a map, GeoJSON and the top tiles."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.data.bags import Bag, read_bag
from gas_monai.errors import GasError
from gas_monai.geometry import Region, TileGrid
from gas_monai.jobs.pooling import pool_tiles
from gas_monai.jobs.records import Source, companion_records, noted, once, recipe
from gas_monai.ownership import SharedFiles
from gas_monai.slides.maps import GREEN, GREY, Annotation, captioned, heat_map, save_picture_of, write_geojson
from gas_monai.slides.reader import Slide
from gas_monai.slides.resample import resized
from gas_monai.slides.tiling import Tiler, Tiling
from gas_monai.slides.tissue import Tissue
from gas_monai.support.classifier import Classifier, SlidePrediction
from gas_monai.support.features import FeatureExtractor
from gas_monai.support.generators import generators_patients
from gas_monai.tables.inputs import BAG_SUFFIXES
from gas_monai.tables.manifest import Entry, stem
from gas_monai.tables.patients import Patients, marks_of
from gas_monai.tables.predictions import Prediction, table_paths, write_tables

HIGH_ATTENTION = "High attention"
_HIGH_SHARE = 0.5  # of the slide's highest
_TOP_TILES = 8
_RECORD = ".prediction.json"
_ROW = ("slide_id", "case_id", "fold", "label", "cohort", "domain")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AttendedSlide:
    prediction: SlidePrediction
    regions: Sequence[Region]
    grid: TileGrid
    tissue: Tissue

    def heat_map(self) -> np.ndarray:
        title = f"Attention for {self.prediction.likeliest}, relative to the highest (research use only)"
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


def describe_prediction(prediction: SlidePrediction, bag: Bag) -> dict[str, Any]:
    return {
        "predicted": prediction.predicted,
        "probabilities": dict(zip(prediction.classes, prediction.probabilities.tolist(), strict=True)),
        "tiles": len(bag.features),
        "domain": "generated" if bag.origin.get("generator") else "unconverted",
        "models": prediction.models,
        "in_sample": prediction.in_sample,
        "outside": prediction.outside,
    }


class SlideClassifier:
    """A classifier with the extractor that makes its features from a slide."""

    def __init__(self, classifier: Classifier, extractor: FeatureExtractor) -> None:
        self.classifier, self.extractor = classifier, extractor
        classifier.require_origin(extractor.origin(converted=True), "The slide")

    def __call__(
        self, source: Slide | Tiling, converted: bool, entry: Entry | None = None
    ) -> tuple[AttendedSlide, Bag]:
        tiling = self.extractor.tile(source)
        regions, bag = self.extractor(tiling, converted)
        return AttendedSlide(self.classifier(bag, tiling.slide.path, entry), regions, tiling.grid, tiling.tissue), bag


def _bag_path(entry: Entry) -> Path | None:
    return entry.features or (entry.path if entry.path and entry.path.suffix.lower() in BAG_SUFFIXES else None)


def _row(record: Mapping[str, Any]) -> Prediction:
    name = record["row"].get("slide_id") or stem(Path(record["source"]))
    row = {"case_id": name, "fold": "", "label": "", **record["row"], "slide_id": name}
    if record["domain"] == "generated":
        row["domain"] = "generated"
    flags = {
        "in_sample": record.get("in_sample", False),
        "generator_saw": record.get("generator_saw", False),
        "outside_experience": record.get("outside", False),
    }
    return Prediction(**row, probabilities=list(record["probabilities"].values()), **flags)


def rows_to_classify(entries: Sequence[Entry], classifier: Classifier) -> list[Entry]:
    """Pools tile images, and of a list of bags in several domains keeps those that the classifier takes."""
    entries = pool_tiles(entries)
    if len({entry.domain for entry in entries if entry.features}) < 2:
        return entries
    kept = [entry for entry in entries if not entry.features or classifier.takes(entry.domain)] or entries
    if left_out := len(entries) - len(kept):
        log.info("It learned from %s slides, so %d other bags are left out.", classifier.origin["domain"], left_out)
    stems = Counter(stem(entry.features) for entry in kept if entry.features)
    return [
        replace(entry, name=f"{stem(entry.features)}.generated")
        if entry.features and entry.domain == "generated" and stems[stem(entry.features)] > 1
        else entry
        for entry in kept
    ]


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
        self._table = SharedFiles("classify", table_paths(self.folder))

    def outputs(self, entry: Entry) -> list[Path]:
        ends = (_RECORD, ".attention.png", ".attention.geojson", ".top-tiles.png")
        return [self.folder / ((entry.name or stem(_bag_path(entry) or entry.file)) + end) for end in ends]

    def __call__(self, entry: Entry) -> dict[str, Any]:
        record, *maps = self.outputs(entry)
        bag_path = _bag_path(entry)
        source: Source = bag_path or entry.tiles or entry.file
        row = {**noted(source, record, "row"), **entry.stated(*_ROW)}
        entry = replace(entry, cells=row | dict(entry.cells), **row)
        if bag_path:
            if self._has_roi:
                raise GasError(f"{bag_path}: is a bag, and --roi limits slides. Give it to `gas features` instead.")
            made_from = recipe(Entry("", "", bag_path), Tiler(), "")
        else:
            assert self.slides
            extractor = self.slides.extractor
            made_from = recipe(entry, extractor.tiler, extractor.edits, precision=extractor.runner.precision)
            made_from |= extractor.origin(extractor.converts(entry), entry.file)

        def work() -> Mapping[str, Any]:
            if bag_path:
                return self._classify_bag(entry, bag_path, read_bag(bag_path), *maps[:2])
            return self._classify_slide(entry, *maps)

        # A corrected patient changes which models may predict, and whether the generator saw them.
        made_from |= {**self._model, "members": self.classifier.members_for(entry), "patient": row.get("case_id")}
        return once(source, record, made_from, maps, work, row=row)

    def _classify_slide(self, entry: Entry, picture: Path, geojson: Path, top_tiles: Path) -> dict[str, Any]:
        assert self.slides
        extractor = self.slides.extractor
        if entry.tiles:
            return self._classify_bag(
                entry, entry.file, extractor.pooled(entry, extractor.converts(entry)), picture, geojson
            )
        with extractor.tiler.open(entry.file, entry.mpp) as slide:
            attended, bag = self.slides(slide, extractor.converts(entry), entry)
            save_picture_of(entry.file, top_tiles, attended.top_tiles(slide))
        _write_maps(entry.file, attended, picture, geojson)
        return self._described(entry, entry.file, attended.prediction, bag)

    def _described(self, entry: Entry, source: Path, prediction: SlidePrediction, bag: Bag) -> dict[str, Any]:
        generator, converter = bag.origin.get("generator", ""), self.slides and self.slides.extractor.converter
        seen: Patients = (
            converter.patients
            if converter and converter.name == generator
            else generators_patients(source.parent, generator)
        )
        return describe_prediction(prediction, bag) | {"generator_saw": seen.include(marks_of(entry))}

    def _classify_bag(self, entry: Entry, path: Path, bag: Bag, picture: Path, geojson: Path) -> dict[str, Any]:
        prediction = self.classifier(bag, path, entry)
        if bag.coords is None or not bag.tile_px_level0:
            return self._described(entry, path, prediction, bag)
        # Without the slide, the map is drawn on a blank overview, in level-0 pixels.
        side = bag.tile_px_level0
        regions = [Region(x, y, side, side) for x, y in bag.coords.tolist()]
        width, height = (bag.coords.max(0) + side).tolist()
        scale = max(width, height) / 1024
        blank = np.full((round(height / scale) + 1, round(width / scale) + 1, 3), 255, np.uint8)
        tissue = Tissue(blank, blank[..., 0] == 0, scale, (255, 255, 255))
        grid = TileGrid(Region(0, 0, width, height), 1, (1, 1), side, bag.qupath_origin)
        _write_maps(path, AttendedSlide(prediction, regions, grid, tissue), picture, geojson)
        return self._described(entry, path, prediction, bag)

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        chances = ", ".join(f"{name} {value:.3f}" for name, value in record["probabilities"].items())
        verdict = record["predicted"] if record["outside"] else f"{record['predicted']} ({chances})"
        cautions = {
            " In-sample: the classifier learned from this patient.": record["in_sample"],
            " Only the fold that held this patient out was used.": record["models"] < len(self.classifier.networks),
            " The generator learned from this patient.": record["generator_saw"],
        }
        said = "".join(text for text, applies in cautions.items() if applies)
        return f"{entry.slide_id}: {verdict}, from {record['tiles']} {record['domain']} tiles.{said} Research use only."

    def finish(self, done: object) -> None:
        with self._table.replacing():
            rows = [_row(record) for record in companion_records(self.folder, _RECORD, **self._model).values()]
            write_tables(self.folder, self.classifier.classes, rows)
        if in_sample := sum(row.in_sample for row in rows):
            log.warning("%d of the %d rows in predictions.csv are marked in_sample.", in_sample, len(rows))


def _write_maps(source: Path, attended: AttendedSlide, picture: Path, geojson: Path) -> None:
    save_picture_of(source, picture, attended.heat_map())
    write_geojson(geojson, attended.grid, attended.annotations())
