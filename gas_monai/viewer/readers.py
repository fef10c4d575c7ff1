"""Who is asking, and which names are one person's. Names are not authenticated, so readers are asked."""

import sqlite3
from dataclasses import dataclass

from gas_monai.tables.table import folded
from gas_monai.viewer.database import now
from gas_monai.viewer.refusals import Conflict, Refusal


@dataclass(frozen=True)
class Visitor:
    reader: str = ""
    browser: str = ""

    @property
    def name(self) -> str:
        return " ".join(self.reader.split())

    @property
    def key(self) -> str:
        """`Dr Li` and `dr  li` are one reader. A visitor with no name is known by the browser."""
        return f"reader:{folded(self.name)}" if self.name else f"browser:{self.browser}"

    def named(self) -> "Visitor":
        if not self.name:
            raise Refusal("Enter the reader's name first.")
        return self


class People:
    """What readers have said of each other's names, where the last word on a pair counts."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        said = connection.execute("SELECT * FROM statements WHERE slide = '' ORDER BY id")
        last = sorted({frozenset((row["viewer"], row["other"])): row for row in said}.values(), key=lambda r: r["id"])
        self._apart = [(row["viewer"], row["other"]) for row in last if not row["same"]]
        self._groups: dict[str, frozenset[str]] = {}
        self._corrected: dict[str, str] = {}
        for row in (row for row in last if row["same"]):
            group = self.keys_of(row["viewer"]) | self.keys_of(row["other"])
            self._groups |= dict.fromkeys(group, group)
            self._corrected |= dict.fromkeys(group, row["reader"])

    def keys_of(self, viewer: str) -> frozenset[str]:
        return self._groups.get(viewer, frozenset([viewer]))

    def person(self, viewer: str) -> str:
        """The same for each of one person's names."""
        return min(self.keys_of(viewer))

    def name_of(self, first_row: sqlite3.Row) -> str:
        """One spelling for a person: the corrected one, or else that of their first row."""
        return self._corrected.get(first_row["viewer"], str(first_row["reader"]))

    def are_apart(self, viewer: str, other: str) -> bool:
        pair = {self.person(viewer), self.person(other)}
        return len(pair) == 2 and any(set(map(self.person, said)) == pair for said in self._apart)

    def _has_rows(self, viewer: str, *tables: str) -> bool:
        return any(
            self._connection.execute(f"SELECT 1 FROM {table} WHERE viewer = ?", (key,)).fetchone()
            for table in tables
            for key in self.keys_of(viewer)
        )

    def needs_asking(self, visitor: Visitor, earlier: Visitor) -> bool:
        """Whether it matters that `visitor`, who follows `earlier` in a browser, may be the same person."""
        is_open = visitor.key != earlier.key and not self.are_apart(visitor.key, earlier.key)
        return is_open and self._has_rows(earlier.key, "reads", "answers", "exposures")

    def say(self, visitor: Visitor, other: Visitor, same: bool, slide: str = "") -> None:
        """A statement about a name holds for every slide. One about a visitor with no name holds for one."""
        pair = visitor.key, other.key
        is_joining = same and not slide and self.person(visitor.key) != self.person(other.key)
        if is_joining and all(self._has_rows(key, "reads", "answers") for key in pair):
            raise Conflict(f"{visitor.name} and {other.name} each have saved reads, so they stay two readers.")
        row = visitor.key, visitor.name, other.key, slide, same, now()
        self._connection.execute("INSERT INTO statements VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
