"""Cross-validation folds that keep each patient whole."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace

from gas_monai.errors import GasError
from gas_monai.tables.manifest import Entry
from gas_monai.tables.predictions import Prediction


def require_whole_folds(entries: Sequence[Entry]) -> None:
    if 0 < len(unassigned := [entry for entry in entries if not entry.fold]) < len(entries):
        raise GasError(f"{unassigned[0].slide_id} has no fold. Fill in `fold` for every patient, or for none.")


def with_folds(entries: Sequence[Entry], count: int = 5, seed: int = 0) -> list[Entry]:
    """The manifest's folds if it has any; otherwise `count` of them, grouped by patient and stratified by label."""
    require_whole_folds(entries)
    if any(entry.fold for entry in entries):
        return list(entries)
    labels: dict[str, set[str]] = {}
    for entry in entries:
        labels.setdefault(entry.case_id, set()).add(entry.label)
    if not 2 <= count <= len(labels):
        raise GasError(f"{count} folds cannot be made from {len(labels)} patients. Choose from 2 to that many.")
    patients = sorted(labels)
    random.Random(seed).shuffle(patients)
    patients.sort(key=lambda patient: sorted(labels[patient]))
    folds = {patient: str(index % count) for index, patient in enumerate(patients)}
    return [replace(entry, fold=folds[entry.case_id]) for entry in entries]


def fold_names(entries: Sequence[Entry | Prediction]) -> list[str]:
    """In natural order: 2 before 10."""
    return sorted({entry.fold for entry in entries}, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(9), name))
