"""Who trains, who tests, and in which fold: decided once for every classifier of an experiment."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gas_monai.errors import GasError
from gas_monai.slides.marks import is_synthetic
from gas_monai.tables.folds import with_folds
from gas_monai.tables.manifest import DOMAINS, Entry
from gas_monai.tables.table import folded, write_table

_COLUMNS = ("slide_id", "case_id", "cohort", "domain", "label", "split", "fold")

log = logging.getLogger(__name__)


def with_domains(entries: Sequence[Entry]) -> list[Entry]:
    """An image without a domain is frozen, unless it is marked as generated. A bag's cannot be told."""
    named = [
        replace(e, domain="generated" if is_synthetic(e.path) else "frozen") if e.path and not e.domain else e
        for e in entries
    ]
    if count := sum(new.domain == "frozen" and not old.domain for old, new in zip(entries, named, strict=True)):
        log.warning("%d slides have no `domain`, and are taken to be frozen.", count)
    if 0 < len(unnamed := [entry for entry in named if not entry.domain]) < len(named):
        raise GasError(f"{unnamed[0].slide_id} has no domain. Fill in `domain` with frozen, generated or ffpe.")
    return named


def with_parts(
    entries: Sequence[Entry], hold_out: Sequence[str], fold_by_cohort: bool, folds: int, seed: int
) -> list[Entry]:
    """Each row is either of the test split, or in a fold. A patient with any slide at a held-out centre is tested."""
    cohorts = {folded(entry.cohort): entry.cohort for entry in entries if entry.cohort}
    if unknown := [name for name in hold_out if folded(name) not in cohorts]:
        known = f"Use one of {', '.join(sorted(cohorts.values()))}" if cohorts else "Add a `cohort` column"
        raise GasError(f"There is no cohort {unknown[0]!r} to hold out. {known}.")
    held = set(map(folded, hold_out))
    tested = {entry.case_id for entry in entries if entry.split == "test" or folded(entry.cohort) in held}
    if not (rest := [replace(entry, split="") for entry in entries if entry.case_id not in tested]):
        raise GasError("Every patient is tested on, which leaves none to train on. Hold out fewer.")
    rest = with_folds(_folded_by_cohort(rest) if fold_by_cohort else rest, folds, seed)
    return [*rest, *(replace(entry, split="test", fold="") for entry in entries if entry.case_id in tested)]


def _folded_by_cohort(entries: Sequence[Entry]) -> list[Entry]:
    cohorts, homes = sorted({entry.cohort for entry in entries}), dict[str, str]()
    if len(cohorts) < 2 or "" in cohorts:
        raise GasError("--fold-by-cohort needs a `cohort` on every row, and two or more that are not held out.")
    for entry in entries:
        if (home := homes.setdefault(entry.case_id, entry.cohort)) != entry.cohort:
            raise GasError(f"The patient {entry.case_id} is in {home} and {entry.cohort}, so no one fold holds them.")
    return [replace(entry, fold=str(cohorts.index(entry.cohort))) for entry in entries]


def classifier_domains(
    entries: Sequence[Entry], train_on: str | None, allowed: Sequence[str] | None
) -> dict[str, list[str]]:
    """The domain that each classifier trains on, with those that it is tested on. `allowed` is the task's choice."""
    if train_on not in (None, "ffpe", "own"):
        raise GasError(f"train_on is {train_on!r}. Use ffpe for one classifier, or own for one in each domain.")
    present = [domain for domain in ("", *DOMAINS) if any(entry.domain == domain for entry in entries)]
    trainable = [domain for domain in present if any(e.domain == domain and e.split != "test" for e in entries)]
    wanted = ["ffpe"] if train_on == "ffpe" else None if train_on else allowed
    if not (chosen := [domain for domain in trainable if not wanted or domain in wanted]):
        raise GasError(f"This trains on {' or '.join(wanted or ())} slides, but none lies outside the test split.")
    if "ffpe" in chosen and train_on != "own":
        return {"ffpe": present}
    if untested := [domain for domain in present if domain not in chosen]:
        log.warning("No classifier trains on %s slides, so they are not tested.", " or ".join(untested))
    return {domain: [domain] for domain in chosen}


def write_design(path: Path, entries: Sequence[Entry]) -> None:
    """A manifest of bags, which `gas crossval` and `gas classify` take too."""
    rows = (
        [*(getattr(entry, column) for column in _COLUMNS), os.path.relpath(entry.features, path.parent.resolve())]
        for entry in entries
        if entry.features
    )
    write_table(path, [*_COLUMNS, "features"], rows)
