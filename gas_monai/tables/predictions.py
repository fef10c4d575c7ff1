"""`predictions.csv`: `slide_id,case_id,fold,label,p_<label>…`, and then whichever further columns have a value."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError
from gas_monai.tables.manifest import DOMAINS, fold_of
from gas_monai.tables.table import TableRow, folded, is_missing, label_key, read_table, usual_spellings, write_table

FLAGS = ("in_sample", "generator_saw", "outside_experience")


@dataclass(frozen=True)
class Prediction:
    slide_id: str
    case_id: str
    fold: str
    label: str
    probabilities: Sequence[float]
    cohort: str = ""
    domain: str = ""
    in_sample: bool = False  # the classifier learned from this patient, so the row counts in no statistic
    generator_saw: bool = False  # the generator that made the image learned from this patient
    outside_experience: bool = False


def table_paths(folder: Path) -> list[Path]:
    """`predictions.csv`, and the table that each domain gets where there are several."""
    return [folder / f"predictions{end}.csv" for end in ("", *(f"-{domain}" for domain in DOMAINS))]


def write_tables(
    folder: Path, classes: Sequence[str], main: Sequence[Prediction], every: Sequence[Prediction] | None = None
) -> None:
    """`main` goes into predictions.csv. Call it while replacing the `table_paths`, since it removes stale ones."""
    every = main if every is None else every
    first, *others = table_paths(folder)
    write_predictions(first, classes, main)
    domains = {row.domain for row in every}
    for domain, path in zip(DOMAINS, others, strict=True):
        if domain in domains and len(domains) > 1:
            write_predictions(path, classes, [row for row in every if row.domain == domain])
        else:
            path.unlink(missing_ok=True)


def write_predictions(path: Path, classes: Sequence[str], predictions: Iterable[Prediction]) -> None:
    rows = list(predictions)
    further = ["domain"] * (len({row.domain for row in rows}) > 1)
    further += [column for column in ("cohort", *FLAGS) if any(getattr(row, column) for row in rows)]
    cells = (
        [
            *(row.slide_id, row.case_id, row.fold, row.label),
            *(float(f"{value:.8g}") for value in row.probabilities),
            *(["no", "yes"][getattr(row, key)] if key in FLAGS else getattr(row, key) for key in further),
        ]
        for row in rows
    )
    write_table(path, ["slide_id", "case_id", "fold", "label", *(f"p_{name}" for name in classes), *further], cells)


def read_predictions(path: Path) -> tuple[list[str], list[Prediction]]:
    """The classes and the rows, each of which must have a label among them."""
    table = read_table(path, ["slide_id"])
    classes = {key: heading[2:].strip() for key, heading in table.columns.items() if key.startswith("p_")}
    if len(classes) < 2 or "label" not in table.columns:
        raise GasError(
            f"{path}: needs a `label` column and a `p_<label>` column for each class, as `gas crossval` writes."
        )
    patients = [row["case_id"] or row["patient_id"] or row["slide_id"] for row in table.rows]
    spelling, predictions = usual_spellings(patients), []
    for row, patient in zip(table.rows, patients, strict=True):
        if (label := classes.get(f"p_{label_key(row['label'])}")) is None:
            if is_missing(row["label"]):
                raise row.error("the label is missing. Fill it in or remove the row.")
            raise row.error(f"the label {row['label']!r} is not one of {', '.join(classes.values())}.")
        identity = row["slide_id"], spelling[patient], fold_of(row), label
        flags: dict[str, Any] = {flag: _is_yes(row, flag) for flag in FLAGS}
        predictions.append(
            Prediction(*identity, _probabilities(row, list(classes)), row["cohort"], folded(row["domain"]), **flags)
        )
    if repeated := [name for name, count in Counter(p.slide_id for p in predictions).items() if count > 1]:
        remedy = "Name the table of one domain" if "domain" in table.columns else "Keep one row for each slide"
        raise GasError(f"{path}: the slide {repeated[0]} appears more than once. {remedy}.")
    return list(classes.values()), predictions


def _is_yes(row: TableRow, column: str) -> bool:
    if (value := folded(row[column])) not in ("yes", "true", "1", "no", "false", "0", ""):
        raise row.error(f"{column} is {row[column]!r}. Write yes or no.")
    return value in ("yes", "true", "1")


def _probabilities(row: TableRow, columns: Sequence[str]) -> list[float]:
    values = [value for column in columns if (value := row.number(column)) is not None and 0 <= value <= 1]
    if len(values) < len(columns) or abs(sum(values) - 1) > 0.01 * len(values):
        raise row.error(
            f"{', '.join(row[column] or 'empty' for column in columns)} are not probabilities that add up to 1."
        )
    return values
