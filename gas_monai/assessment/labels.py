"""Images labelled good or poor: from a manifest's label columns, or from good/ and poor/ folders."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gas_monai.errors import GasError
from gas_monai.tables.inputs import IMAGE_SUFFIXES, entry_for, find_manifest
from gas_monai.tables.manifest import COLUMNS, SPLITS, Entry, read_manifest, settled
from gas_monai.tables.table import column_key, folded, is_missing

OVERALL = "quality"
FAULTS = ICE, FOLDS, STAINING, FOCUS = ("ice_crystals", "folds", "staining", "focus")
POOR, GOOD, UNKNOWN = 0, 1, -1
_WORDS = {"poor": POOR, "bad": POOR, "good": GOOD}
_GRADES = _WORDS | {"0": POOR, "0.0": POOR, "0,0": POOR, "1": GOOD, "1.0": GOOD, "1,0": GOOD}
_NOT_CRITERIA = COLUMNS | {"", "source", "x", "y"}


def read_graded(dataset: Path | str, mpp: float | None = None) -> list[Entry]:
    dataset = Path(dataset)
    entries = read_manifest(manifest) if (manifest := find_manifest(dataset)) else settled(_from_folders(dataset))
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
    """Columns that mostly say good or poor. Reading them then refuses any other value, so a typo hides no column.

    Ones and zeros could mean anything, such as `smoker`, so a column of them counts only when it is named.
    """
    criteria = []
    for column in dict.fromkeys(key for entry in entries for key in entry.cells if key not in _NOT_CRITERIA):
        values = [value for entry in entries if (value := _cell(entry, column))]
        if any(value in _WORDS for value in values) and sum(value in _GRADES for value in values) >= len(values) / 2:
            criteria.append(column)
    if not criteria:
        raise GasError(
            "No column says good or poor. Give each criterion such a column, or name columns of 1 (good) and 0 (poor) "
            "with --criteria."
        )
    return criteria


def _cell(entry: Entry, column: str) -> str:
    return "" if is_missing(value := entry.cells.get(column, "")) else folded(value)


def named_criteria(names: str | Sequence[str]) -> list[str]:
    """As a command line gives them: one name, several with commas, or a list."""
    return [column_key(name) for name in (names.split(",") if isinstance(names, str) else names)]


def grades(entry: Entry, criteria: Sequence[str]) -> list[int]:
    """0 for poor, 1 for good, and -1 for an empty label."""
    values = [_cell(entry, column_key(criterion)) for criterion in criteria]
    for criterion, value in zip(criteria, values, strict=True):
        if value and value not in _GRADES:
            raise GasError(
                f"{entry.slide_id}: {criterion} is {value!r}. Write good or poor, 1 or 0, or leave it empty."
            )
    return [_GRADES.get(value, UNKNOWN) for value in values]
