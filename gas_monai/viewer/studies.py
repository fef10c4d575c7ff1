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
from gas_monai.viewer.database import Database, now
from gas_monai.viewer.reads import reader_key
from gas_monai.viewer.refusals import Conflict, NotFound, Refusal

# Each part sets generated patches against real ones of the kind that names it.
PARTS = ("ffpe", "frozen")
GENERATED = "generated"


class Studies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[dict[str, Any]]:
        statement = (
            "SELECT studies.id, name, COUNT(*) AS patches FROM studies JOIN patches ON study = studies.id GROUP BY 1"
        )
        return [dict(row) for row in self._database.query(statement)]

    def _patches(self, study: int) -> list[sqlite3.Row]:
        statement = "SELECT p.id, part, secret FROM patches p JOIN studies s ON study = s.id WHERE study = ?"
        if patches := self._database.query(statement, study):
            return patches
        raise NotFound("There is no such study.")

    def _place(self, study: int, reader: str) -> tuple[list[sqlite3.Row], int]:
        """The reader's order of patches, and how many of them are answered."""
        viewer = reader_key(reader)

        def shuffled(patch: sqlite3.Row) -> tuple[int, bytes]:
            return PARTS.index(patch["part"]), hashlib.sha256(
                f"{patch['secret']}:{viewer}:{patch['id']}".encode()
            ).digest()

        statement = "SELECT COUNT(*) FROM answers JOIN patches ON patch = id WHERE (study, viewer) = (?, ?)"
        return sorted(self._patches(study), key=shuffled), self._database.query(statement, study, viewer)[0][0]

    def progress(self, study: int, reader: str) -> dict[str, Any]:
        order, position = self._place(study, reader)
        return {
            "position": position,
            "total": len(order),
            "part": order[position]["part"] if position < len(order) else None,
        }

    def _current(self, study: int, reader: str, position: int) -> sqlite3.Row:
        order, answered = self._place(study, reader)
        if position != answered or position >= len(order):
            raise Conflict("That is not the patch that is due. Reload the page.")
        return order[position]

    def picture(self, study: int, reader: str, position: int) -> bytes:
        """An uncompressed PNG, so that every patch has the same size in bytes."""
        stored = self._database.query(
            "SELECT png FROM patches WHERE id = ?", self._current(study, reader, position)["id"]
        )
        content = io.BytesIO()
        Image.fromarray(np.asarray(Image.open(io.BytesIO(stored[0]["png"])))).save(content, "PNG", compress_level=0)
        return content.getvalue()

    def answer(self, study: int, reader: str, position: int, answer: str, seconds: float) -> None:
        patch = self._current(study, reader, position)
        if answer not in (GENERATED, patch["part"]):
            raise Refusal(f"The answer must be {GENERATED} or {patch['part']}.")
        with self._database.transaction() as connection:
            row = patch["id"], reader_key(reader), reader.strip(), answer, round(seconds, 1), now()
            connection.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?)", row)

    def _finished(self, study: int) -> dict[str, list[sqlite3.Row]]:
        """Answers of the readers who have finished; a running score would tell a reader the answers."""
        count, by_viewer = len(self._patches(study)), dict[str, list[sqlite3.Row]]()
        statement = (
            "SELECT viewer, reader, part, patch, source, x, y, kind, answer, seconds, saved_at "
            "FROM answers JOIN patches ON patch = id WHERE study = ? ORDER BY viewer, patch"
        )
        for row in self._database.query(statement, study):
            by_viewer.setdefault(row["viewer"], []).append(row)
        return {viewer: rows for viewer, rows in by_viewer.items() if len(rows) == count}

    def results(self, study: int) -> dict[str, Any]:
        finished, parts = self._finished(study), {}
        for part in PARTS:
            answers = [[row for row in rows if row["part"] == part] for rows in finished.values()]
            readers = []
            for rows in answers:
                accuracy, p = proportion(sum(row["answer"] == row["kind"] for row in rows), len(rows))
                readers.append({"reader": rows[0]["reader"], "patches": len(rows), "accuracy": accuracy, "p": p})
            votes = np.array([[row["answer"] == GENERATED for row in rows] for rows in answers])
            parts[part] = {"readers": readers, "agreement": agreement(votes) if len(readers) > 1 else None}
        return parts

    def export(self, study: int) -> str:
        columns = ["reader", "part", "patch", "source", "x", "y", "kind", "answer", "seconds", "saved_at"]
        return format_table(
            columns, ([row[c] for c in columns] for rows in self._finished(study).values() for row in rows)
        )
