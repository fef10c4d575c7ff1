"""`gas features`: a bag for each slide, and `bags.csv`, which lists them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gas_monai.data.bags import write_bag
from gas_monai.jobs.records import once, recipe
from gas_monai.ownership import SharedFiles
from gas_monai.slides.marks import is_synthetic
from gas_monai.support.bag_list import BAG_LIST, GENERATED, RECORD, BagList
from gas_monai.support.features import FeatureExtractor
from gas_monai.support.generators import keep_patients
from gas_monai.tables.manifest import Entry


class FeaturesJob:
    """Bags of generated tiles go into `generated/`, so one folder and its `bags.csv` can hold every domain."""

    def __init__(self, extractor: FeatureExtractor, output: str | Path) -> None:
        self.extractor, self.folder = extractor, Path(output).absolute()
        self._list = SharedFiles("features", [self.folder / BAG_LIST], editable=True)

    def outputs(self, entry: Entry) -> list[Path]:
        is_generated = self.extractor.converts(entry) or is_synthetic(entry.file)
        folder = self.folder / GENERATED if is_generated else self.folder
        return [folder / (entry.stem + end) for end in (RECORD, ".h5")]

    def __call__(self, entry: Entry) -> dict[str, Any]:
        extractor, (record, path) = self.extractor, self.outputs(entry)
        converted = extractor.converts(entry)

        def work() -> dict[str, Any]:
            if entry.tiles:
                bag = extractor.pooled(entry, converted)
            else:
                with extractor.tiler.open(entry.file, entry.mpp) as slide:
                    bag = extractor(extractor.tile(slide), converted)[1]
            write_bag(path, bag)
            return {"tiles": len(bag.features), "feature_width": bag.features.shape[1]}

        made_from = recipe(entry, extractor.tiler, extractor.edits, precision=extractor.runner.precision)
        made_from |= extractor.origin(converted, entry.file)
        return once(entry.tiles or entry.file, record, made_from, [path], work)

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        size = f"{record['tiles']} tiles × {record['feature_width']} features"
        return f"{self.outputs(entry)[1]}: {'skipped, already current' if record['skipped'] else size}."

    def finish(self, done: Sequence[tuple[Entry, dict[str, Any]]]) -> None:
        with self._list.replacing():
            bags = BagList(self.folder)
            for entry, record in done:
                bags.add(entry, self.outputs(entry)[1], record)
            bags.write()
        if (converter := self.extractor.converter) and (self.folder / GENERATED).is_dir():
            keep_patients(self.folder / GENERATED, converter.name, converter.patients)
