"""The prospective study: a diagnosis on the frozen view, then another after conversion. Reads are only ever added."""

import json
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from gas_monai.errors import GasError
from gas_monai.tables.table import column_key
from gas_monai.viewer.closings import is_sealed
from gas_monai.viewer.database import Database, now
from gas_monai.viewer.exposures import Exposures, Sightings, is_conversion
from gas_monai.viewer.library import SlideFile
from gas_monai.viewer.readers import People, Visitor
from gas_monai.viewer.refusals import Conflict, Refusal

FIRST, SECOND = STAGES = ("frozen", "converted")
# An open page ticks every five seconds, so a longer silence is a reader who has gone.
_LONGEST_TICK_S = 15


def reads_that_count(reads: Sequence[sqlite3.Row], seen: Sequence[sqlite3.Row]) -> dict[str, sqlite3.Row]:
    """Of one person's reads of one slide: the last first read that no exposure precedes, and the last second read."""
    valid = [row for row in reads if row["stage"] == SECOND or not seen or seen[0]["id"] > row["last_exposure"]]
    latest = {row["stage"]: row for row in valid}
    return latest if FIRST in latest else {}


class _Reading:
    """Where one reader stands with one slide."""

    def __init__(self, connection: sqlite3.Connection, slide: str, visitor: Visitor) -> None:
        self._connection, self._slide, self._visitor = connection, slide, visitor
        people = People(connection)
        self._keys = people.keys_of(visitor.key)
        self.sightings = Sightings(connection, people, slide, visitor)
        self.saved = reads_that_count(self._own("reads"), self.sightings.own)
        self.has_converted = any(is_conversion(row["region"]) for row in self.sightings.own)
        self.is_sealed = is_sealed(connection, slide)

    def _own(self, table: str) -> list[sqlite3.Row]:
        rows = self._connection.execute(f"SELECT * FROM {table} WHERE slide = ? ORDER BY rowid", (self._slide,))
        return [row for row in rows if row["viewer"] in self._keys]

    @property
    def loses_first_read(self) -> bool:
        return not (self.saved or self.sightings.own or self.is_sealed)

    def tick(self, is_leaving: bool = False) -> float:
        """The seconds for which the reader has had the slide on screen, by the server's clock."""
        moment = time.time()
        self._connection.execute(
            "INSERT INTO clocks VALUES (?, ?, 0, ?) ON CONFLICT DO UPDATE SET ticked_at = excluded.ticked_at, "
            "seconds = seconds + IFNULL(MAX(MIN(? - ticked_at, ?), 0), 0)",
            (self._slide, self._visitor.key, None if is_leaving else moment, moment, _LONGEST_TICK_S),
        )
        return sum(row["seconds"] for row in self._own("clocks"))

    def refuse_unless_open(self, stage: str) -> None:
        if self.is_sealed:
            raise Conflict("The study was closed, so this slide takes no more reads.")
        if stage == FIRST and self.sightings.own:
            raise Conflict("The first read is locked, because this reader has seen what the models made of this slide.")
        if stage == FIRST and self.sightings.doubt:
            raise Conflict("Generated pixels of this slide were shown in this browser. Say first whether you saw them.")
        if stage == SECOND and not (self.saved and self.has_converted):
            raise Conflict("The second read follows a first read and the use of conversion.")


class Reads:
    def __init__(self, database: Database, exposures: Exposures, classes: Sequence[str]) -> None:
        self._database, self._exposures, self.classes = database, exposures, list(classes)
        self._spellings = {column_key(name): name for name in classes}
        if len(self._spellings) < max(len(classes), 2):
            raise GasError("--classes needs at least two different names.")

    def as_class(self, written: str) -> str | None:
        """As `--classes` spells it now."""
        return self._spellings.get(column_key(written))

    def state(self, file: SlideFile, visitor: Visitor) -> dict[str, Any]:
        """`at_stake` says that to show generated pixels now would cost this visitor a first read."""
        self._exposures.recognise(file)
        with self._database.connect() as connection:
            reading = _Reading(connection, file.content, visitor)
            at_stake = reading.loses_first_read
            if file.is_generated and at_stake:
                originals = connection.execute("SELECT original FROM copies WHERE copy = ?", (file.content,)).fetchall()
                at_stake = not originals or any(_Reading(connection, o, visitor).loses_first_read for (o,) in originals)
            doubt = reading.sightings.doubt if visitor.name and not reading.is_sealed else None
        return {
            "at_stake": at_stake,
            "sealed": reading.is_sealed,
            "locked": bool(reading.sightings.own),
            "has_converted": reading.has_converted,
            "doubt": doubt and {"reader": doubt["reader"], "shown_at": doubt["shown_at"]},
            **{stage: self._shown(reading.saved.get(stage)) for stage in STAGES},
        }

    def _shown(self, read: sqlite3.Row | None) -> dict[str, Any] | None:
        if read is None:
            return None
        return {"diagnosis": self.as_class(read["diagnosis"]) or read["diagnosis"], "confidence": read["confidence"]}

    def tick(self, file: SlideFile, visitor: Visitor, is_leaving: bool) -> None:
        with self._database.transaction() as connection:
            _Reading(connection, file.content, visitor.named()).tick(is_leaving)

    def settle(self, file: SlideFile, visitor: Visitor, other: str, same: bool) -> None:
        """The answer to a `doubt`."""
        with self._database.transaction() as connection:
            _Reading(connection, file.content, visitor.named()).sightings.settle(Visitor(other, visitor.browser), same)

    def at_stake_among(self, slides: Sequence[str], visitor: Visitor) -> int:
        with self._database.connect() as connection:
            return sum(_Reading(connection, slide, visitor).loses_first_read for slide in slides)

    def save(
        self, file: SlideFile, visitor: Visitor, stage: str, diagnosis: str, confidence: int, weights: str
    ) -> None:
        """Safe to repeat: a read that is saved already is confirmed, even if it has been locked since."""
        if (chosen := self.as_class(diagnosis)) is None:
            raise Refusal(f"The diagnosis must be one of {', '.join(self.classes)}.")
        if file.is_generated:
            raise Conflict("This slide is a generated one. Read the frozen slide.")
        self._exposures.recognise(file)
        with self._database.transaction() as connection:
            reading = _Reading(connection, file.content, visitor.named())
            if self._shown(reading.saved.get(stage)) == {"diagnosis": chosen, "confidence": confidence}:
                return
            reading.refuse_unless_open(stage)
            clock, seen, others = reading.tick(), reading.sightings.own, reading.sightings.others_here
            seconds = round(clock - (reading.saved[FIRST]["clock"] if stage == SECOND else 0), 1)
            regions = json.dumps(list(dict.fromkeys(row["region"] for row in seen)))
            used = " ".join(dict.fromkeys(row["weights"] for row in seen)) or weights
            seen_here_by = ", ".join({row["viewer"]: row["reader"] or "(no name)" for row in others}.values())
            who = file.content, file.name, visitor.key, visitor.name
            connection.execute(
                "INSERT INTO reads SELECT NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, IFNULL(MAX(id), 0), ? "
                "FROM exposures",
                (*who, stage, chosen, confidence, seconds, clock, regions, used, seen_here_by, now()),
            )
