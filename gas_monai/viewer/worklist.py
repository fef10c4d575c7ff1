"""The slides as a list of work: by case, newest first, each with how far it has come. It can start that work."""

import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from gas_monai.errors import describe
from gas_monai.tables.manifest import stem
from gas_monai.viewer.database import Database
from gas_monai.viewer.jobs import Lane
from gas_monai.viewer.library import Library, SlideFile
from gas_monai.viewer.tasks import Tasks

_QUIET_S = 3  # for which a file must have stayed the same to count as written
_SURELY_WRITTEN_S = 600  # by its own time, which on a share comes from another clock
_LOOK_EVERY_S = 1
_WATCHED_FOR_S = 24 * 3600
_URGENT = 8  # of the newest slides
_ACCESSION = re.compile(r"TCGA-\w\w-\w{4}|[A-Z]{1,4}-?\d{2,4}-\d{3,}", re.IGNORECASE)
_NUMBERED_START = re.compile(r"[^\W\d_]+-?\d+(?=[_ ])")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Meeting:
    arrived_at: float
    written_at: float  # on the monotonic clock, unless the file changes before then


def case_of(name: str) -> str:
    """An accession number that starts the file's name, or else its folder, or else a start such as `P12` in `P12_A`."""
    path = PurePosixPath(name)
    if found := _ACCESSION.match(path.name):
        return found[0].upper()
    if len(path.parts) > 1:
        return str(path.parent)
    return found[0] if (found := _NUMBERED_START.match(name)) else stem(Path(name))


class Worklist:
    def __init__(self, database: Database, library: Library, tasks: Tasks) -> None:
        self._database, self._library, self._tasks = database, library, tasks
        self._arrivals: dict[str, float] = dict(map(tuple, database.query("SELECT * FROM arrivals")))
        self._met: dict[SlideFile, _Meeting] = {}
        self._scanned_at, self._lock, self._is_watching = 0.0, threading.Lock(), False

    def _scan(self) -> list[tuple[SlideFile, float, bool]]:
        """Each slide, newest first, with the time of its arrival and whether it is fully written."""
        with self._lock:
            started, files = time.time(), self._library.scan()
            self._met = {file: self._met.get(file) or self._meet(file) for file in files}
            self._scanned_at, moment = started, time.monotonic()
            slides = [
                (file, self._arrivals.get(file.content, met.arrived_at), moment >= met.written_at)
                for file, met in self._met.items()
            ]
            if new := {
                file.content: at for file, at, is_whole in slides if is_whole and file.content not in self._arrivals
            }:
                with self._database.transaction() as connection:
                    connection.executemany("INSERT OR IGNORE INTO arrivals VALUES (?, ?)", new.items())
                self._arrivals |= new
        return sorted(slides, key=lambda slide: -slide[1])

    def _meet(self, file: SlideFile) -> _Meeting:
        """A file that the last scan did not find arrived since, whatever its own times say."""
        arrived_at = min(max(file.touched_at, self._scanned_at), time.time())
        is_surely_written = time.time() - arrived_at > _SURELY_WRITTEN_S
        return _Meeting(arrived_at, time.monotonic() + (0 if is_surely_written else _QUIET_S))

    def rows(self) -> list[dict[str, Any]]:
        cases: dict[str, list[dict[str, Any]]] = {}
        for file, arrived_at, is_written in self._scan():
            row = self._library.facts(file) | {"case": case_of(file.name)}
            row["minutes"] = max(int((time.time() - arrived_at) / 60), 0)
            row["is_arriving"] = not is_written and (self._is_watching or row["state"] == "unreadable")
            if self._takes_work(file):
                row["verdict"] = self._tasks.outcome(file, "verdict")
                row["conversion"] = self._tasks.progress(file, "convert")
            cases.setdefault(row["case"], []).append(row)
        return [row for rows in cases.values() for row in rows]

    def _takes_work(self, file: SlideFile) -> bool:
        return not file.is_generated and self._library.facts(file)["state"] == "ready"

    @contextmanager
    def watching(self) -> Iterator[None]:
        """By looking again and again, since a network share sends no word of a change."""
        self._is_watching, stop = True, threading.Event()
        threading.Thread(target=self._watch, args=(stop,), daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _watch(self, stop: threading.Event) -> None:
        started, problem, wait = set[SlideFile](), "", 0.0
        while not stop.wait(wait):
            begun = time.monotonic()
            try:
                self._start_work(started)
                problem = ""
            except Exception as error:  # a share that is away for a moment must not end the watch
                if problem != (problem := describe(error)):
                    log.warning("The folder cannot be watched for now. %s", problem)
            wait = max(_LOOK_EVERY_S, 10 * (time.monotonic() - begun))

    def _start_work(self, started: set[SlideFile]) -> None:
        """Once for each state of a file, so that what failed or was cancelled stays so."""
        for place, (file, arrived_at, is_written) in enumerate(self._scan()):
            is_due = is_written and file not in started and time.time() - arrived_at < _WATCHED_FOR_S
            if is_due and self._takes_work(file):
                # A day's backlog must not hold up the slides that a surgeon is waiting for.
                self._tasks.start(file, "verdict", Lane.VERDICT if place < _URGENT else Lane.UNASKED, -arrived_at)
                self._tasks.start(file, "convert", Lane.UNASKED, -arrived_at)
                started.add(file)
        started.intersection_update(self._met)
