"""`bags.csv`, the manifest of a folder of bags. Users fill it in, so a run changes only what its manifest states."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gas_monai.files import read_record
from gas_monai.ownership import records_listing
from gas_monai.slides.marks import is_synthetic
from gas_monai.tables.manifest import Entry, stem
from gas_monai.tables.patients import SCAN_DIGITS
from gas_monai.tables.table import Table, read_table, write_table

BAG_LIST, GENERATED, RECORD = "bags.csv", "generated", ".features.json"
_OF_THE_SLIDE = ("slide_id", "case_id", "label", "split", "fold", "cohort")  # the same for its frozen and generated bag
_COLUMNS = ("slide_id", "case_id", "domain", "label", "split", "fold", "features", "cohort", "scan")

log = logging.getLogger(__name__)


class BagList:
    """A row belongs to a scan, known by the start of its fingerprint, and not to a file name that another may take."""

    def __init__(self, folder: Path) -> None:
        self._folder, path = folder, folder / BAG_LIST
        table = read_table(path, ["features"], may_be_empty=True) if path.exists() else Table({}, [])
        self._columns = {key: key for key in _COLUMNS} | dict(table.columns)
        self._rows: dict[str | int, dict[str, str]] = {
            row["features"] or row.line: {"case_id": row["patient_id"], **row.cells} for row in table.rows
        }

    def add(self, entry: Entry, bag: Path, record: Mapping[str, Any]) -> None:
        name, is_generated = bag.relative_to(self._folder).as_posix(), bag.parent != self._folder
        twin_name, scan = bag.name if is_generated else f"{GENERATED}/{bag.name}", _scan(entry, record)
        if name in self._rows and _differ(self._rows[name].get("scan") or _digits(record.get("earlier_scan")), scan):
            self._drop(name)
        twin = self._twin(twin_name, scan, record)
        stated = entry.stated(*_OF_THE_SLIDE)
        defaults = {key: getattr(entry, key) for key in (*_OF_THE_SLIDE, "domain")}
        row = defaults | self._rows.get(name, twin | {"domain": entry.domain}) | stated | entry.stated("domain")
        self._rows[name] = row | {"features": name, "scan": scan} | ({"domain": "generated"} if is_generated else {})
        if twin:
            twin |= stated
            frozen = twin if is_generated else self._rows[name]
            frozen["domain"] = frozen.get("domain") or "frozen"  # so that --train-on can name it

    def _twin(self, name: str, scan: str, record: Mapping[str, Any]) -> dict[str, str]:
        """The row of the same scan's bag in the other domain, or an empty one."""
        if name not in self._rows:
            return {}
        identity = self._record(name).get("source_identity", [])
        is_same_file = identity[1:] == record.get("source_identity", [])[1:]
        recorded = _digits(identity[0]) if identity and is_same_file else ""
        if not _differ(self._rows[name].get("scan") or recorded, scan):
            return self._rows[name]
        if is_same_file:
            self._drop(name)
        return {}

    def _record(self, name: str) -> dict[str, Any]:
        return read_record(self._folder / (name.removesuffix(".h5") + RECORD))

    def _drop(self, name: str) -> None:
        row = self._rows.pop(name)
        said = ", ".join(f"{key} {value}" for key, value in row.items() if value and key not in ("features", "scan"))
        log.warning("%s: its slide is now another image, so its row in %s is dropped (%s).", name, BAG_LIST, said)

    def write(self) -> None:
        for name in [name for name in self._rows if isinstance(name, str) and self._record(name).get("outdated")]:
            self._drop(name)
        rows = ([row.get(key, "") for key in self._columns] for row in self._rows.values())
        write_table(self._folder / BAG_LIST, list(self._columns.values()), rows)


def _scan(entry: Entry, record: Mapping[str, Any]) -> str:
    """For a converted file, that of the slide that it came from, if its record still lies beside it."""
    if is_synthetic(entry.file):
        records = records_listing(entry.file, stem(entry.file)).values()
        record = next(iter(records), {})
    return _digits(record.get("source_identity", [""])[0])


def _digits(fingerprint: str | None) -> str:
    """After a letter, so that no spreadsheet takes them for a number."""
    return f"s{fingerprint[:SCAN_DIGITS]}" if fingerprint else ""


def _differ(one: str, other: str) -> bool:
    return bool(one and other and one != other)
