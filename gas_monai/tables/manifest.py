"""The manifest that every bundle reads: a row for each slide, image or feature bag."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gas_monai.errors import GasError
from gas_monai.geometry import given_scale
from gas_monai.tables.table import TableRow, folded, is_missing, label_key, read_table, usual_spellings

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
COLUMNS = frozenset(
    "path features nuclei_mask slide_id case_id patient_id mpp force_mpp domain label split fold cohort scan".split()  # noqa: SIM905
)
NAMING_COLUMNS = ("path", "features", "slide_id")
DOMAINS = ("frozen", "ffpe", "generated")
_SPLIT_ORDER = ("", "train", "val", "test")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """One input. Text that the manifest does not give is empty."""

    slide_id: str
    case_id: str
    path: Path | None = None
    features: Path | None = None
    nuclei_mask: Path | None = None
    mpp: float | None = None
    domain: str = ""
    label: str = ""
    split: str = ""
    fold: str = ""
    cohort: str = ""
    tiles: tuple[Path, ...] = ()  # where a slide is given as tile images; `path` is then the first of them
    name: str = ""  # for its outputs, where that is not its file's stem
    cells: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # every column, by key

    @property
    def file(self) -> Path:
        """The slide or image."""
        if self.path is None:
            raise GasError(f"{self.slide_id}: the manifest gives no image file. Fill in its `path` column.")
        return self.path

    @property
    def stem(self) -> str:
        return self.name or stem(self.file)

    def stated(self, *columns: str) -> dict[str, str]:
        """Its values for those of `columns` that its manifest has, even where the cell is empty."""
        given = {"case_id" if key == "patient_id" else key for key in self.cells}
        return {column: getattr(self, column) for column in columns if column in given}


def stem(path: Path) -> str:
    """The name without its suffix, where `.ome.tif` counts as one."""
    return path.stem[:-4] if path.stem.lower().endswith(".ome") else path.stem


def read_manifest(path: Path | str) -> list[Entry]:
    """Entries in the file's order. A split or a fold is the patient's: one row gives it to all, and two refuse."""
    table = read_table(Path(path), NAMING_COLUMNS)
    patient_column = next((key for key in ("case_id", "patient_id") if key in table.columns), "")
    spelling = {key: usual_spellings(row[key] for row in table.rows) for key in (patient_column, "cohort")}
    labels = usual_spellings((row["label"] for row in table.rows), label_key)
    entries = []
    for row in table.rows:
        image, features = _file(row, "path"), _file(row, "features")
        named = image or features
        slide_id = row["slide_id"] or (stem(named) if named else "")
        if not slide_id:
            raise row.error("the row has no path, features or slide_id. Fill one in or remove the row.")
        if patient_column and not row[patient_column]:
            raise row.error(f"{patient_column} is empty, so the patient could leak between splits. Fill it in.")
        mpp, forced = (_scale(row, column) for column in ("mpp", "force_mpp"))
        entries.append(
            Entry(
                slide_id=slide_id,
                case_id=spelling[patient_column][row[patient_column]] if patient_column else slide_id,
                path=image,
                features=features,
                nuclei_mask=_file(row, "nuclei_mask"),
                mpp=given_scale(mpp, forced),
                domain=_choice(row, "domain", {name: name for name in DOMAINS}),
                label="" if is_missing(row["label"]) else labels[row["label"]],
                split=_choice(row, "split", SPLITS),
                fold=fold_of(row),
                cohort=spelling["cohort"][row["cohort"]],
                cells=row.cells,
            )
        )
    _refuse_leaks(entries, table.rows)
    refuse_contradictions(entries, path)
    return settled(entries)


def fold_of(row: TableRow) -> str:
    return "" if is_missing(row["fold"]) else row["fold"].casefold().removesuffix(".0")


def settled(entries: Sequence[Entry]) -> list[Entry]:
    """Gives every row its patient's split and fold. Where folders put a patient in two splits, the later one holds."""
    splits, folds = dict[str, str](), dict[str, str]()
    for entry in entries:
        patient = folded(entry.case_id)
        splits[patient] = max(splits.get(patient, ""), entry.split, key=_SPLIT_ORDER.index)
        folds[patient] = folds.get(patient) or entry.fold
    if moved := sorted({entry.case_id for entry in entries if entry.split not in ("", splits[folded(entry.case_id)])}):
        log.warning("%d patients, such as %s, are in two splits, and count only in the later.", len(moved), moved[0])
    return [replace(e, split=splits[folded(e.case_id)], fold=e.fold or folds[folded(e.case_id)]) for e in entries]


def refuse_contradictions(entries: Sequence[Entry], source: object) -> None:
    """One file has one label, patient, domain and cohort."""
    first: dict[str, Entry] = {}
    for entry in entries:
        file = entry.features or entry.path
        other = first.setdefault(os.path.normpath(file), entry) if file else entry
        for column in other.stated(*entry.stated("label", "case_id", "domain", "cohort")) if other is not entry else ():
            if (one := getattr(other, column)) != (two := getattr(entry, column)):
                raise GasError(f"{source}: lists {file} twice, with the {column} {one!r} and {two!r}. Keep one row.")


def _file(row: TableRow, column: str) -> Path | None:
    return row.table.absolute().parent / Path(row[column].replace("\\", "/")).expanduser() if row[column] else None


def _scale(row: TableRow, column: str) -> float | None:
    if (mpp := row.number(column)) is not None and mpp <= 0:
        raise row.error(f"{column} is {row[column]}, but a scale must be above 0.")
    return mpp


def _choice(row: TableRow, column: str, meanings: Mapping[str, str]) -> str:
    value = "" if is_missing(row[column]) else folded(row[column])
    if value and value not in meanings:
        raise row.error(f"{column} is {row[column]!r}. Use one of {', '.join(dict.fromkeys(meanings.values()))}.")
    return meanings.get(value, "")


def _refuse_leaks(entries: Sequence[Entry], rows: Sequence[TableRow]) -> None:
    seen: dict[tuple[str, str], str] = {}
    for entry, row in zip(entries, rows, strict=True):
        owners = [f"patient {entry.case_id}", *(f"file {file}" for file in (entry.path, entry.features) if file)]
        for column, value in (("split", entry.split), ("fold", entry.fold)):
            for owner in owners if value else ():
                if (first := seen.setdefault((column, owner), value)) != value:
                    raise row.error(f"{owner} is in {column} {first} and in {column} {value}. Keep it in one.")
