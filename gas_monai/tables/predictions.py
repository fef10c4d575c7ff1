"""`predictions.csv`: `slide_id,case_id,fold,label,p_<label>…`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gas_monai.errors import GasError
from gas_monai.tables.table import TableRow, column_key, read_table, usual_spellings, write_table


@dataclass(frozen=True)
class Prediction:
    slide_id: str
    case_id: str
    fold: str
    label: str
    probabilities: Sequence[float]


def write_predictions(path: Path, classes: Sequence[str], predictions: Iterable[Prediction]) -> None:
    rows = (
        [p.slide_id, p.case_id, p.fold, p.label, *(float(f"{v:.8g}") for v in p.probabilities)] for p in predictions
    )
    write_table(path, ["slide_id", "case_id", "fold", "label", *(f"p_{name}" for name in classes)], rows)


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
        if (label := classes.get(f"p_{column_key(row['label'])}")) is None:
            raise row.error(f"the label {row['label']!r} is not one of {', '.join(classes.values())}.")
        fold = row["fold"].casefold().removesuffix(".0")
        predictions.append(
            Prediction(row["slide_id"], spelling[patient], fold, label, _probabilities(row, list(classes)))
        )
    if repeated := [name for name, count in Counter(p.slide_id for p in predictions).items() if count > 1]:
        raise GasError(f"{path}: the slide {repeated[0]} appears more than once. Keep one row for each slide.")
    return list(classes.values()), predictions


def _probabilities(row: TableRow, columns: Sequence[str]) -> list[float]:
    values = [value for column in columns if (value := row.number(column)) is not None and 0 <= value <= 1]
    if len(values) < len(columns) or abs(sum(values) - 1) > 0.01 * len(values):
        raise row.error(
            f"{', '.join(row[column] or 'empty' for column in columns)} are not probabilities that add up to 1."
        )
    return values
