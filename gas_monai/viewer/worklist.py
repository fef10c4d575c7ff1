"""The slides as a list of work: by case, newest first, each with how far it has come."""

import re
import threading
import time
from pathlib import Path, PurePosixPath
from typing import Any

from gas_monai.tables.manifest import stem
from gas_monai.viewer.analysis import Analysis
from gas_monai.viewer.database import Database
from gas_monai.viewer.library import Library, SlideFile

_QUIET_S = 3  # for which a file must have stayed the same to count as written
_SURELY_WRITTEN_S = 600  # by its own time, which on a share comes from another clock
_ACCESSION = re.compile(r"TCGA-\w\w-\w{4}|[A-Z]{1,4}-?\d{2,4}-\d{3,}", re.IGNORECASE)
_NUMBERED_START = re.compile(r"[^\W\d_]+-?\d+(?=[_ ])")


def case_of(name: str) -> str:
    """An accession number that starts the file's name, or else its folder, or else a start such as `P12` in `P12_A`."""
    path = PurePosixPath(name)
    if found := _ACCESSION.match(path.name):
        return found[0].upper()
    if len(path.parts) > 1:
        return str(path.parent)
    return found[0] if (found := _NUMBERED_START.match(name)) else stem(Path(name))


class Worklist:
    def __init__(self, database: Database, library: Library, analysis: Analysis) -> None:
        self._database, self._library, self._analysis = database, library, analysis
        self._arrivals: dict[str, float] = dict(map(tuple, database.query("SELECT * FROM arrivals")))
        self._first_met: dict[SlideFile, float] = {}
        self._lock = threading.Lock()

    def _scan(self) -> dict[SlideFile, bool]:
        """Each slide, newest first, and whether it is fully written."""
        with self._lock:
            files, moment = self._library.scan(), time.monotonic()
            self._first_met = {file: self._first_met.get(file, moment) for file in files}
            written = {
                file: moment - met >= _QUIET_S or time.time() - file.touched_at > _SURELY_WRITTEN_S
                for file, met in self._first_met.items()
            }
            if new := {f.content: self._arrival(f) for f in files if written[f] and f.content not in self._arrivals}:
                with self._database.transaction() as connection:
                    connection.executemany("INSERT OR IGNORE INTO arrivals VALUES (?, ?)", new.items())
                self._arrivals |= new
        return {file: written[file] for file in sorted(files, key=lambda file: -self._arrival(file))}

    def _arrival(self, file: SlideFile) -> float:
        return self._arrivals.get(file.content) or min(file.touched_at, time.time())

    def rows(self) -> list[dict[str, Any]]:
        cases: dict[str, list[dict[str, Any]]] = {}
        for file, is_written in self._scan().items():
            row = self._library.facts(file) | {"case": case_of(file.name)}
            row["minutes"] = max(int((time.time() - self._arrival(file)) / 60), 0)
            if not is_written and row["state"] == "unreadable":
                row["state"] = "arriving"
            if row["state"] == "ready" and not file.is_generated:
                row["conversion"] = self._analysis.jobs.progress(self._analysis.job(file, "convert"))
            cases.setdefault(row["case"], []).append(row)
        return [row for rows in cases.values() for row in rows]
