"""Whom a model learned from, kept in its card as salted hashes, and whether a row is one of them."""

import hashlib
import json
import logging
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError
from gas_monai.ownership import content_of, records_listing
from gas_monai.tables.manifest import Entry, stem
from gas_monai.tables.table import folded

SCAN_DIGITS = 12
_HASH_DIGITS = 16

log = logging.getLogger(__name__)


def marks_of(entry: Entry) -> set[str]:
    """What a row is known by: its patient's id, where one was given, and the content of its files."""
    marks = {f"file {content[:SCAN_DIGITS]}" for content in (*_contents(entry), _scan(entry)) if content}
    if entry.stated("case_id", "slide_id") or entry.case_id.rpartition("/")[2] != entry.slide_id:
        return marks | {patient_mark(entry.case_id)}
    return marks | {slide_mark(entry.slide_id)}


def patient_mark(case_id: str) -> str:
    return f"patient {folded(case_id)}"


def slide_mark(slide_id: str) -> str:
    return f"slide {folded(slide_id)}"


def describe_patients(training: Iterable[Entry], validation: Iterable[Entry]) -> dict[str, Any]:
    """One item of a card's `patients`. Each has a salt of its own, so that two models cannot be linked."""
    return describe_marks(*({mark for entry in part for mark in _learned(entry)} for part in (training, validation)))


def describe_marks(training: Collection[str], validation: Collection[str] = ()) -> dict[str, Any]:
    salt = secrets.token_hex(16)
    parts = {"training": training, "validation": set(validation) - set(training)}
    return {"salt": salt, **{name: sorted(_hashed(salt, mark) for mark in marks) for name, marks in parts.items()}}


def data_digest(*parts: Iterable[Entry]) -> str:
    """Changes with any file, label or patient of these rows, and with neither their order nor where the files lie."""
    rows = [
        sorted(json.dumps([e.case_id, e.label, e.domain, e.mpp, _contents(e), _content(e.nuclei_mask)]) for e in part)
        for part in parts
    ]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:32]


class Patients:
    """Those of a model's card: of its own training, and of the weights that it was fine-tuned from."""

    def __init__(self, card: Mapping[str, Any]) -> None:
        self.records: list[dict[str, Any]] = card.get("patients", [])
        self._hashes = [(record["salt"], {*record["training"], *record["validation"]}) for record in self.records]

    def include(self, marks: Collection[str]) -> bool:
        return any(_hashed(salt, mark) in hashes for salt, hashes in self._hashes for mark in marks)

    def among(self, entries: Iterable[Entry]) -> set[str]:
        """The `case_id` of each patient of whom any row is known."""
        return {entry.case_id for entry in entries if self.include(marks_of(entry))} if self.records else set()

    def without_known(self, entries: Sequence[Entry], model: object) -> tuple[list[Entry], int]:
        """The rows that can test the model, and how many others there were."""
        known = self.among(entries)
        unseen = [entry for entry in entries if entry.case_id not in known]
        report_in_sample(len(entries) - len(unseen), len(entries), model, bool(self.records))
        return unseen, len(entries) - len(unseen)


def report_in_sample(count: int, total: int, model: object, is_recorded: bool = True) -> None:
    if not is_recorded:
        log.warning("%s: does not record whom it learned from. Make sure that none of them is tested on.", model)
    elif count and count == total:
        raise GasError(
            f"{model}: learned from the patients of all {total} rows, so they cannot test it. Name other patients, or "
            "give them other ids if they are other people."
        )
    elif count:
        log.warning("%d of %d rows are of patients whom %s learned from, and count in no figure.", count, total, model)


def _learned(entry: Entry) -> set[str]:
    """A file name may well recur, so it stands for a slide only where its bag is all that is known of that."""
    name = slide_mark(entry.slide_id)
    return marks_of(entry) | {name} if entry.features and not _scan(entry) else marks_of(entry) - {name}


def _hashed(salt: str, mark: str) -> str:
    return hashlib.sha256(f"{salt} {mark}".encode(errors="surrogatepass")).hexdigest()[:_HASH_DIGITS]


def _contents(entry: Entry) -> list[str | None]:
    return [_content(file) for file in (entry.features or entry.path, *entry.tiles)]


def _content(file: Path | None) -> str | None:
    status = file.stat() if file and file.is_file() else None
    return _remembered(file, status.st_size, status.st_ctime_ns) if status else None


@lru_cache(maxsize=1 << 17)
def _remembered(file: Path, *_: int) -> str | None:
    return content_of(file)


def _scan(entry: Entry) -> str | None:
    """The fingerprint of the slide that a bag or a converted image was made from, by bags.csv or by its record."""
    if entry.features and (scan := entry.cells.get("scan")):
        return scan[1:]
    file = entry.features or entry.path
    records = records_listing(file, stem(file)).values() if file else ()
    return next((record["source_identity"][0] for record in records if "source_identity" in record), None)
