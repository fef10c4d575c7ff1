"""Images labelled good or poor: from a manifest's label columns, or from good/ and poor/ folders."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gas_monai.errors import GasError
from gas_monai.tables.inputs import IMAGE_SUFFIXES, entry_for, find_manifest
from gas_monai.tables.manifest import COLUMNS, SPLITS, Entry, read_manifest
from gas_monai.tables.table import column_key, folded

OVERALL = "quality"
_GRADES = {"poor": 0, "bad": 0, "0": 0, "0.0": 0, "0,0": 0, "good": 1, "1": 1, "1.0": 1, "1,0": 1}
_NOT_CRITERIA = COLUMNS | {"", "source", "x", "y"}


def read_graded(dataset: Path | str, mpp: float | None = None) -> list[Entry]:
    dataset = Path(dataset)
    entries = read_manifest(manifest) if (manifest := find_manifest(dataset)) else _from_folders(dataset)
    # A plain `label` column of grades is the overall quality.
    return [
        replace(e, mpp=e.mpp or mpp, cells={OVERALL: e.cells["label"], **e.cells} if "label" in e.cells else e.cells)
        for e in entries
    ]


def _from_folders(dataset: Path) -> list[Entry]:
    """`good/` and `poor/`, optionally inside a folder for the criterion and one for the split, in either order."""
    entries = []
    for file in sorted(dataset.rglob("[!.]*")):
        folders = [column_key(part) for part in file.relative_to(dataset).parent.parts]
        depth = next((index for index, name in enumerate(folders) if name in ("good", "poor")), None)
        if depth is None or file.suffix.lower() not in IMAGE_SUFFIXES:
            continue
        split = next((SPLITS[name] for name in folders[:depth] if name in SPLITS), "")
        criterion = next((name for name in folders[:depth] if name not in SPLITS), OVERALL)
        entry = entry_for(file)
        patient = folders[depth + 1] if len(folders) > depth + 1 else f"{split}/{entry.slide_id}"
        entries.append(replace(entry, case_id=patient, split=split, cells={criterion: folders[depth]}))
    if not entries:
        raise GasError(f"{dataset}: has neither a manifest nor images in good/ and poor/ folders.")
    return entries


def find_criteria(entries: Sequence[Entry]) -> list[str]:
    """Columns that hold mostly grades. Reading them then refuses any other value, so a typo hides no column."""
    criteria = []
    for column in dict.fromkeys(key for entry in entries for key in entry.cells if key not in _NOT_CRITERIA):
        values = [folded(value) for entry in entries if (value := entry.cells.get(column))]
        if values and sum(value in _GRADES for value in values) > len(values) / 2:
            criteria.append(column)
    if not criteria:
        raise GasError(
            "No column holds quality labels. Give each criterion a column of good/poor, or 1 (good) and 0 (poor)."
        )
    return criteria


def grades(entry: Entry, criteria: Sequence[str]) -> list[int]:
    """0 for poor, 1 for good, and -1 for an empty label."""
    values = [folded(entry.cells.get(column_key(criterion), "")) for criterion in criteria]
    for criterion, value in zip(criteria, values, strict=True):
        if value and value not in _GRADES:
            raise GasError(
                f"{entry.slide_id}: {criterion} is {value!r}. Write good or poor, 1 or 0, or leave it empty."
            )
    return [_GRADES.get(value, -1) for value in values]
