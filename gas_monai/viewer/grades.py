"""Pathologists' grades of tiles: saving, undoing, agreement, and a manifest to train on."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.stats.agreement import agreement
from gas_monai.tables.table import format_table
from gas_monai.viewer.database import Database, now
from gas_monai.viewer.readers import Visitor
from gas_monai.viewer.refusals import NotFound, Refusal

_TABLES = (
    """CREATE TABLE tiles (
        id INTEGER PRIMARY KEY, slide TEXT NOT NULL, x INTEGER NOT NULL, y INTEGER NOT NULL, side INTEGER NOT NULL,
        mpp REAL NOT NULL, source TEXT NOT NULL, case_id TEXT NOT NULL, criteria TEXT NOT NULL, weights TEXT NOT NULL,
        certainty REAL NOT NULL, UNIQUE (slide, x, y, side, mpp))""",
    # Rows are only added. A grader's last one for a tile counts.
    """CREATE TABLE gradings (
        id INTEGER PRIMARY KEY, tile INTEGER NOT NULL REFERENCES tiles, viewer TEXT NOT NULL, grader TEXT NOT NULL,
        grades TEXT NOT NULL, is_done INTEGER NOT NULL, saved_at TEXT NOT NULL)""",
    "CREATE INDEX gradings_by_viewer ON gradings (viewer, tile)",
    "CREATE VIEW standing AS SELECT * FROM gradings WHERE id IN (SELECT max(id) FROM gradings GROUP BY viewer, tile)",
)


def _create(connection: sqlite3.Connection, _: Path) -> None:
    for statement in _TABLES:
        connection.execute(statement)


class Grades:
    """A picture of each tile that was shown is kept, so that its grades outlive the slide."""

    def __init__(self, slides: Path) -> None:
        self.database = Database(slides, "grades.db", [_create])
        self.folder = self.database.path.parent / "graded-tiles"

    def picture(self, tile: int) -> Path:
        return self.folder / f"tile-{tile}.png"

    def save(self, visitor: Visitor, tile: int, grades: Mapping[str, str], is_done: bool) -> None:
        """Replaces what this grader said of the tile. No grades skip it if `is_done`, and else take it back."""
        found = self.database.query("SELECT criteria FROM tiles WHERE id = ?", tile)
        if not found or not self.picture(tile).is_file():
            raise NotFound("There is no such tile.")
        if unknown := sorted(grades.keys() - set(json.loads(found[0]["criteria"]))):
            raise Refusal(f"This tile cannot be graded for {unknown[0]}.")
        row = tile, visitor.named().key, visitor.name, json.dumps(grades), is_done, now()
        with self.database.transaction() as connection:
            connection.execute("INSERT INTO gradings VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)

    def own(self, visitor: Visitor) -> list[sqlite3.Row]:
        """What stands of one grader's work, the latest first."""
        return self.database.query("SELECT * FROM standing WHERE viewer = ? ORDER BY id DESC", visitor.named().key)

    def _by_grader(self) -> dict[str, dict[int, dict[str, str]]]:
        names, graders = dict[str, str](), defaultdict[str, dict[int, dict[str, str]]](dict)
        for row in self.database.query("SELECT * FROM standing WHERE grades != '{}' ORDER BY id"):
            graders[names.setdefault(row["viewer"], row["grader"])][row["tile"]] = json.loads(row["grades"])
        return graders

    def summary(self) -> dict[str, Any]:
        """How many tiles each grader has graded, and each pair's agreement on those that both have."""
        graders, pairs = self._by_grader(), []
        for (first, these), (second, those) in combinations(graders.items(), 2):
            votes = defaultdict(list)
            for tile in sorted(these.keys() & those.keys()):
                for criterion in (name for name in these[tile] if name in those[tile]):
                    votes[criterion].append([these[tile][criterion] == "poor", those[tile][criterion] == "poor"])
            pairs += [
                {"graders": [first, second], "criterion": name, "tiles": len(rows), **agreement(np.array(rows).T)}
                for name, rows in votes.items()
            ]
        return {"graders": [{"name": name, "tiles": len(tiles)} for name, tiles in graders.items()], "agreement": pairs}

    def manifest(self, path_of: Callable[[Path], object]) -> tuple[str, list[Path]]:
        """As CSV, with its pictures. A cell has the graders' majority, and is empty where they tie."""
        said = defaultdict[int, dict[str, dict[str, str]]](dict)
        for grader, graded in self._by_grader().items():
            for number, grades in graded.items():
                said[number][grader] = grades
        tiles = [tile for tile in self.database.query("SELECT * FROM tiles ORDER BY id") if tile["id"] in said]
        criteria = list(dict.fromkeys(name for tile in tiles for name in json.loads(tile["criteria"])))
        rows = (
            [
                *(path_of(self.picture(tile["id"])), tile["case_id"], tile["mpp"]),
                *(_majority([grades.get(name) for grades in said[tile["id"]].values()]) for name in criteria),
                *(", ".join(said[tile["id"]]), tile["source"]),
            ]
            for tile in tiles
        )
        text = format_table(["path", "case_id", "mpp", *criteria, "graded_by", "source"], rows)
        return text, [self.picture(tile["id"]) for tile in tiles]


def _majority(grades: Sequence[str | None]) -> str:
    votes = Counter(grades)
    return "" if votes["good"] == votes["poor"] else max(("good", "poor"), key=votes.__getitem__)
