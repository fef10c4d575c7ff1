"""`gas features`: a bag for each slide, and `bags.csv`, which lists them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gas_monai.data.bags import refuse_to_replace, write_bag
from gas_monai.files import exclusive
from gas_monai.jobs.records import once, recipe, refuse_others_tables
from gas_monai.slides.marks import is_synthetic
from gas_monai.support.features import FeatureExtractor
from gas_monai.tables.manifest import Entry, stem
from gas_monai.tables.table import Table, read_table, write_table

_RECORD = ".features.json"
_COLUMNS = ("slide_id", "case_id", "domain", "label", "split", "fold", "features")


class FeaturesJob:
    """Bags of generated tiles go into `generated/`, so one folder and its `bags.csv` can hold every domain."""

    def __init__(self, extractor: FeatureExtractor, output: str | Path) -> None:
        self.extractor, self.folder = extractor, Path(output).absolute()
        refuse_others_tables(self.folder, _RECORD, "bags.csv")

    def outputs(self, entry: Entry) -> list[Path]:
        is_generated = self.extractor.converts(entry) or is_synthetic(entry.file)
        folder = self.folder / "generated" if is_generated else self.folder
        return [folder / (stem(entry.file) + end) for end in (_RECORD, ".h5")]

    def __call__(self, entry: Entry) -> dict[str, Any]:
        extractor, (record, path) = self.extractor, self.outputs(entry)
        converted = extractor.converts(entry)

        def work() -> dict[str, Any]:
            refuse_to_replace(path, with_features=True)
            with extractor.tiler.open(entry.file, entry.mpp) as slide:
                regions, bag = extractor(extractor.tile(slide), converted)
            write_bag(path, bag)
            return {"tiles": len(regions), "feature_width": bag.features.shape[1]}

        made_from = recipe(entry, extractor.tiler, extractor.edits, precision=extractor.runner.precision)
        return once(entry.file, record, made_from | extractor.origin(converted, entry.file), [path], work)

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        size = f"{record['tiles']} tiles × {record['feature_width']} features"
        return f"{self.outputs(entry)[1]}: {'skipped, already current' if record['skipped'] else size}."

    def finish(self, done: Iterable[tuple[Entry, object]]) -> None:
        """Users fill in `bags.csv`, so it keeps every cell that this run's manifest has no column for."""
        path = self.folder / "bags.csv"
        with exclusive(path):
            table = read_table(path, ["features"]) if path.exists() else Table({}, [])
            rows = {row["features"] or row.line: _with_case_id(row.cells) for row in table.rows}
            for entry, _ in done:
                bag = self.outputs(entry)[1]
                name, row = bag.relative_to(self.folder).as_posix(), {key: getattr(entry, key) for key in _COLUMNS}
                stated = {key: row[key] for key in _COLUMNS if key in _with_case_id(entry.cells)}
                # A new generated bag takes its patient, label and split from the frozen one's row.
                rows[name] = row | rows.get(name, rows.get(bag.name, {})) | stated | {"features": name}
                if bag.parent != self.folder:
                    rows[name]["domain"] = "generated"
                    if bag.name in rows and not rows[bag.name].get("domain"):
                        rows[bag.name]["domain"] = "frozen"  # so that --train-on can name it
            columns = {key: key for key in _COLUMNS} | dict(table.columns)
            write_table(path, list(columns.values()), ([row.get(key, "") for key in columns] for row in rows.values()))


def _with_case_id(cells: Mapping[str, str]) -> dict[str, str]:
    """`patient_id` is its other name."""
    return ({"case_id": cells["patient_id"]} if "patient_id" in cells else {}) | dict(cells)
