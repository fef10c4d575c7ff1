"""The blinded reader study. A patch is known to the browser only by its place in that reader's own order."""

import hashlib
import io
import sqlite3
from typing import Any

import numpy as np
from PIL import Image

from gas_monai.stats.agreement import agreement
from gas_monai.stats.paired import proportion
from gas_monai.tables.table import format_table
from gas_monai.viewer.closings import is_closed
from gas_monai.viewer.database import Database, now
from gas_monai.viewer.exposures import Exposures
from gas_monai.viewer.readers import People, Visitor
from gas_monai.viewer.refusals import Conflict, NotFound, Refusal

# Each part sets generated patches against real ones of the kind that names it.
PARTS = ("ffpe", "frozen")
GENERATED = "generated"


class _Place:
    """One reader's answers so far, and the patches that are left, in that reader's order."""

    def __init__(self, connection: sqlite3.Connection, study: int, visitor: Visitor) -> None:
        statement = "SELECT p.id, part, secret, weights FROM patches p JOIN studies s ON study = s.id WHERE study = ?"
        if not (patches := connection.execute(statement, (study,)).fetchall()):
            raise NotFound("There is no such study.")
        people = People(connection)
        keys, person = people.keys_of(visitor.named().key), people.person(visitor.key)
        statement = "SELECT a.* FROM answers a JOIN patches ON patch = id WHERE study = ? ORDER BY a.rowid"
        self.answers = {r["patch"]: r["answer"] for r in connection.execute(statement, (study,)) if r["viewer"] in keys}

        def shuffled(patch: sqlite3.Row) -> tuple[int, bytes]:
            place = hashlib.sha256(f"{patch['secret']}:{person}:{patch['id']}".encode()).digest()
            return PARTS.index(patch["part"]), place

        self.left = sorted((patch for patch in patches if patch["id"] not in self.answers), key=shuffled)
        self.parts_begun = {patch["part"] for patch in patches if patch["id"] in self.answers}
        self.is_closed = is_closed(connection, study)

    def due(self, position: int) -> sqlite3.Row:
        if self.is_closed:
            raise Conflict("This study is closed.")
        if position != len(self.answers) or not self.left:
            raise Conflict("That patch is not the one that is due.")
        return self.left[0]


class Studies:
    def __init__(self, database: Database, exposures: Exposures) -> None:
        self._database, self._exposures = database, exposures

    def all(self) -> list[dict[str, Any]]:
        statement = (
            "SELECT studies.id, name, COUNT(*) AS patches FROM studies JOIN patches ON study = studies.id GROUP BY 1"
        )
        with self._database.connect() as connection:
            rows = connection.execute(statement).fetchall()
            return [dict(row) | {"closed": is_closed(connection, row["id"])} for row in rows]

    def slides(self, study: int) -> list[str]:
        """The content keys of those that its generated patches came from."""
        return [slide for (slide,) in self._database.query("SELECT slide FROM study_slides WHERE study = ?", study)]

    def progress(self, study: int, visitor: Visitor) -> dict[str, Any]:
        with self._database.connect() as connection:
            place = _Place(connection, study, visitor)
        part = place.left[0]["part"] if place.left else None
        return {
            "position": len(place.answers),
            "total": len(place.answers) + len(place.left),
            "part": part,
            "opens_part": part not in place.parts_begun,
            "closed": place.is_closed,
        }

    def picture(self, study: int, visitor: Visitor, position: int) -> bytes:
        """An uncompressed PNG, so that every patch has the same size in bytes."""
        with self._database.connect() as connection:
            patch = _Place(connection, study, visitor).due(position)
            (stored,) = connection.execute("SELECT png FROM patches WHERE id = ?", (patch["id"],)).fetchone()
        self._exposures.note_study(self.slides(study), visitor, patch["weights"])
        content = io.BytesIO()
        Image.fromarray(np.asarray(Image.open(io.BytesIO(stored)))).save(content, "PNG", compress_level=0)
        return content.getvalue()

    def answer(self, study: int, visitor: Visitor, position: int, answer: str, seconds: float) -> None:
        """Safe to repeat."""
        with self._database.transaction() as connection:
            place = _Place(connection, study, visitor)
            if list(place.answers.values())[position : position + 1] == [answer]:
                return
            patch = place.due(position)
            if answer not in (GENERATED, patch["part"]):
                raise Refusal(f"The answer must be {GENERATED} or {patch['part']}.")
            row = patch["id"], visitor.key, visitor.name, answer, round(seconds, 1), now()
            connection.execute("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)", row)

    def _finished(self, study: int, only: Visitor | None = None) -> list[list[dict[str, Any]]]:
        """The answers of each reader who has finished; a running score would tell a reader the answers."""
        statement = (
            "SELECT viewer, reader, part, patch, source, x, y, kind, answer, seconds, saved_at "
            "FROM answers JOIN patches ON patch = id WHERE study = ? ORDER BY answers.rowid"
        )
        by_person: dict[str, list[sqlite3.Row]] = {}
        with self._database.connect() as connection:
            people = People(connection)
            (count,) = connection.execute("SELECT COUNT(*) FROM patches WHERE study = ?", (study,)).fetchone()
            for row in connection.execute(statement, (study,)):
                by_person.setdefault(people.person(row["viewer"]), []).append(row)
        if not count:
            raise NotFound("There is no such study.")
        return [
            [dict(row) | {"reader": people.name_of(rows[0])} for row in sorted(rows, key=lambda row: row["patch"])]
            for person, rows in sorted(by_person.items())
            if len(rows) == count and (only is None or person == people.person(only.key))
        ]

    def results(self, study: int, only: Visitor | None = None) -> dict[str, Any]:
        finished, parts = self._finished(study, only), {}
        for part in PARTS:
            answers = [[row for row in rows if row["part"] == part] for rows in finished]
            readers = []
            for rows in answers:
                accuracy, p = proportion(sum(row["answer"] == row["kind"] for row in rows), len(rows))
                readers.append({"reader": rows[0]["reader"], "patches": len(rows), "accuracy": accuracy, "p": p})
            votes = np.array([[row["answer"] == GENERATED for row in rows] for rows in answers])
            parts[part] = {"readers": readers, "agreement": agreement(votes) if len(readers) > 1 else None}
        return parts

    def export(self, study: int) -> str:
        columns = ["reader", "part", "patch", "source", "x", "y", "kind", "answer", "seconds", "saved_at"]
        return format_table(columns, ([row[c] for c in columns] for rows in self._finished(study) for row in rows))
