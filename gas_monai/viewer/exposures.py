"""The one record of who was shown what the models made of a slide. Nothing generated is sent before it is noted."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from gas_monai.errors import GasError
from gas_monai.slides.marks import generator_of
from gas_monai.viewer.contents import are_alike, look_of, snapshot_source
from gas_monai.viewer.database import Database, now
from gas_monai.viewer.library import SlideFile
from gas_monai.viewer.readers import People, Visitor

WHOLE_SLIDE, COPY, PREDICTION, BLINDED_STUDY = "whole slide", "generated copy", "prediction", "blinded study"
_ASPECT_TOLERANCE = 0.05


def is_conversion(region: str) -> bool:
    """The other two end the first read as well, but are no ground for a second."""
    return region not in (PREDICTION, BLINDED_STUDY)


class Exposures:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Each tile of a view asks again.
        self.recognise = lru_cache(maxsize=1024)(self._recognise)
        self._note = lru_cache(maxsize=1024)(self._insert)

    def note(self, file: SlideFile, visitor: Visitor, region: str, weights: str) -> None:
        self._note((file.content,), visitor, region, weights)

    def note_copy(self, file: SlideFile, visitor: Visitor) -> None:
        """Call before any pixel of a listed file is sent. A generated one counts for the slide that it looks like."""
        if file.is_generated:
            self._note((file.content,), visitor, COPY, self.recognise(file))

    def note_study(self, slides: Iterable[str], visitor: Visitor, weights: str) -> None:
        """All of a study's slides at once, or the lock on one would tell that its patch was generated."""
        self._note(tuple(slides), visitor, BLINDED_STUDY, weights)

    def _insert(self, slides: tuple[str, ...], visitor: Visitor, region: str, weights: str) -> None:
        with self._database.transaction() as connection:
            for slide in slides:
                _add(connection, slide, visitor, region, weights)

    def _recognise(self, file: SlideFile) -> str:
        """Ties generated copies to their slides, whichever is met first. Returns what made the file, if anything."""
        if not self._database.query("SELECT 1 FROM looks WHERE slide = ?", file.content):
            with suppress(*() if file.is_generated else (GasError,)):  # damage elsewhere need not stop a reader
                self._store_look(file, *look_of(file.path))
        return generator_of(file.path)

    def _store_look(self, file: SlideFile, aspect: float, look: bytes) -> None:
        with self._database.transaction() as connection:
            row = file.content, file.is_generated, aspect, look
            connection.execute("INSERT OR IGNORE INTO looks VALUES (?, ?, ?, ?)", row)
            if file.is_generated and (source := snapshot_source(file.path)):
                connection.execute("INSERT OR IGNORE INTO copies VALUES (?, ?)", (source, file.content))
            candidates = "SELECT slide, look FROM looks WHERE generated != ? AND ABS(aspect / ? - 1) < ?"
            for other, its_look in connection.execute(candidates, (*row[1:3], _ASPECT_TOLERANCE)).fetchall():
                if are_alike(look, its_look):
                    pair = (other, file.content) if file.is_generated else (file.content, other)
                    connection.execute("INSERT OR IGNORE INTO copies VALUES (?, ?)", pair)


def _add(connection: sqlite3.Connection, slide: str, visitor: Visitor, region: str, weights: str) -> None:
    row = slide, visitor.key, visitor.name, visitor.browser, region, weights, now()
    connection.execute("INSERT OR IGNORE INTO exposures VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)


def exposures_to(connection: sqlite3.Connection, slide: str) -> list[sqlite3.Row]:
    """Everyone's, to the slide and to its generated copies, oldest first."""
    statement = (
        "SELECT * FROM exposures WHERE slide IN (SELECT :slide UNION SELECT copy FROM copies WHERE original = :slide) "
        "ORDER BY id"
    )
    return connection.execute(statement, {"slide": slide}).fetchall()


class Sightings:
    """What one visitor was shown of one slide, and what was shown in their browser to someone who may be them."""

    def __init__(self, connection: sqlite3.Connection, people: People, slide: str, visitor: Visitor) -> None:
        self._connection, self._people, self._slide, self._visitor = connection, people, slide, visitor
        rows, keys = exposures_to(connection, slide), people.keys_of(visitor.key)
        self.own = [row for row in rows if row["viewer"] in keys]
        self.others_here = [r for r in rows if r["viewer"] not in keys and r["browser"] == visitor.browser != ""]

    @property
    def doubt(self) -> sqlite3.Row | None:
        """An exposure of which the visitor has yet to say whether it was theirs."""
        said = self._connection.execute("SELECT viewer, other FROM statements WHERE slide = ?", (self._slide,))
        settled = {other for viewer, other in said if viewer in self._people.keys_of(self._visitor.key)}
        for row in [] if self.own else self.others_here:
            if row["viewer"] not in settled and not self._people.are_apart(self._visitor.key, row["viewer"]):
                return row
        return None

    def settle(self, other: Visitor, same: bool) -> None:
        self._people.say(self._visitor, other, same, "" if other.name else self._slide)
        if same and not other.name:
            for row in (row for row in self.others_here if row["viewer"] == other.key):
                _add(self._connection, self._slide, self._visitor, row["region"], row["weights"])
