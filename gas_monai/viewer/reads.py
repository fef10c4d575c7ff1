"""The prospective study: a diagnosis on the frozen view, then another after conversion."""

import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError
from gas_monai.stats.paired import mean_by, paired_test, proportion
from gas_monai.tables.manifest import read_manifest, stem
from gas_monai.tables.table import column_key, folded, format_table
from gas_monai.viewer.database import Database, now
from gas_monai.viewer.refusals import Conflict, Refusal

FIRST, SECOND = STAGES = ("frozen", "converted")


def reader_key(name: str) -> str:
    """`Dr Li` and `dr  li` are one reader."""
    if not (key := " ".join(folded(name).split())):
        raise Refusal("Enter the reader's name first.")
    return f"reader:{key}"


class Reads:
    """`reference` is a manifest whose `label` column holds the reference diagnoses."""

    def __init__(self, database: Database, classes: Sequence[str], reference: Path | None = None) -> None:
        self._database, self.classes, self._reference = database, list(classes), reference
        if len({column_key(name) for name in classes}) < max(len(classes), 2):
            raise GasError("--classes needs at least two different names.")
        self._reference_labels()

    def note_exposure(self, slide: str, reader: str, browser: str, region: str, weights: str) -> None:
        """Call before generated pixels are sent. With no name, they count against that browser's next reader."""
        viewer = reader_key(reader) if reader.strip() else f"browser:{browser}"
        row = slide, viewer, region, weights
        if not self._database.query(
            "SELECT 1 FROM exposures WHERE (slide, viewer, region, weights) = (?, ?, ?, ?)", *row
        ):
            with self._database.transaction() as connection:
                connection.execute("INSERT OR IGNORE INTO exposures VALUES (?, ?, ?, ?, ?)", (*row, now()))

    def _exposures(self, connection: sqlite3.Connection, slide: str, viewer: str, browser: str) -> list[sqlite3.Row]:
        if browser:
            claim = "UPDATE OR REPLACE exposures SET viewer = ? WHERE viewer = ?"
            connection.execute(claim, (viewer, f"browser:{browser}"))
        return connection.execute(
            "SELECT * FROM exposures WHERE (viewer, slide) = (?, ?) ORDER BY rowid", (viewer, slide)
        ).fetchall()

    def state(self, slide: str, reader: str, browser: str) -> dict[str, Any]:
        viewer = reader_key(reader)
        with self._database.transaction() as connection:
            exposed = bool(self._exposures(connection, slide, viewer, browser))
            rows = connection.execute(
                "SELECT stage, diagnosis, confidence FROM reads WHERE (slide, viewer) = (?, ?)", (slide, viewer)
            )
            return {"locked": exposed, **dict.fromkeys(STAGES), **{row["stage"]: dict(row) for row in rows}}

    def save(
        self,
        slide: str,
        reader: str,
        browser: str,
        stage: str,
        diagnosis: str,
        confidence: int,
        seconds: float,
        weights: str,
    ) -> None:
        if diagnosis not in self.classes:
            raise Refusal(f"The diagnosis must be one of {', '.join(self.classes)}.")
        viewer = reader_key(reader)
        with self._database.transaction() as connection:
            seen = self._exposures(connection, slide, viewer, browser)
            first = connection.execute(
                "SELECT 1 FROM reads WHERE (slide, viewer, stage) = (?, ?, ?)", (slide, viewer, FIRST)
            ).fetchone()
            if stage == FIRST and seen:
                raise Conflict("The first read is locked, because this reader has seen generated pixels of this slide.")
            if stage == SECOND and not (first and seen):
                raise Conflict("The second read follows a first read and the use of conversion.")
            regions = json.dumps(list(dict.fromkeys(row["region"] for row in seen)))
            used = " ".join(dict.fromkeys(row["weights"] for row in seen)) or weights
            connection.execute(
                "REPLACE INTO reads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (slide, viewer, stage, reader.strip(), diagnosis, confidence, round(seconds, 1), regions, used, now()),
            )

    def _reference_labels(self) -> dict[str, str]:
        """Read anew each time, since paraffin diagnoses arrive days after the reads."""
        known = {column_key(name): name for name in self.classes}
        labels: dict[str, str] = {}
        for entry in read_manifest(self._reference) if self._reference else ():
            if written := entry.cells.get("reference") or entry.label:
                if (label := known.get(column_key(written))) is None:
                    raise GasError(f"{self._reference}: {written!r} is not one of --classes {' '.join(self.classes)}.")
                for key in (entry.slide_id, *([entry.path.name] if entry.path else [])):
                    # A name that two slides with different diagnoses share matches neither.
                    labels[key] = label if labels.get(key, label) == label else ""
        return labels

    def _rows(self) -> list[dict[str, Any]]:
        labels = self._reference_labels()
        rows = [dict(row) for row in self._database.query("SELECT * FROM reads ORDER BY slide, viewer, stage DESC")]
        for row in rows:
            names = row["slide"], Path(row["slide"]).name, stem(Path(row["slide"]))
            row["reference"] = next((labels[name] for name in names if name in labels), "")
            row["regions_converted"], row["weights_sha256"] = len(json.loads(row["regions"])), row["weights"]
        return rows

    def export(self) -> str:
        columns = ["slide", "reader", "stage", "diagnosis", "confidence", "reference", "seconds"]
        columns += ["regions_converted", "regions", "weights_sha256", "saved_at"]
        return format_table(columns, ([row[column] for column in columns] for row in self._rows()))

    def summary(self) -> dict[str, Any]:
        rows = self._rows()
        by_key = {(row["slide"], row["viewer"], row["stage"]): row for row in rows}
        pairs = [(by_key[row["slide"], row["viewer"], FIRST], row) for row in rows if row["stage"] == SECOND]
        readers = {second["viewer"]: second["reader"] for _, second in pairs}
        groups = [
            (name, [pair for pair in pairs if pair[1]["viewer"] == viewer]) for viewer, name in sorted(readers.items())
        ]
        return {
            "first_reads": len(rows) - len(pairs),
            "has_reference": self._reference is not None,
            "all": _summarise(pairs) if pairs else None,
            "readers": [{"reader": name, **_summarise(chosen)} for name, chosen in groups],
        }


def _summarise(pairs: Sequence[tuple[dict[str, Any], dict[str, Any]]]) -> dict[str, Any]:
    """Readers of one slide are not independent, so confidence is averaged by slide before it is tested."""
    judged, slides = [pair for pair in pairs if pair[0]["reference"]], [first["slide"] for first, _ in pairs]
    return {
        "pairs": len(pairs),
        "with_reference": len(judged),
        "changed_diagnoses": sum(first["diagnosis"] != second["diagnosis"] for first, second in pairs),
        "accuracy": {
            stage: proportion(sum(pair[side]["diagnosis"] == pair[side]["reference"] for pair in judged), len(judged))[
                0
            ]
            for side, stage in enumerate(STAGES)
        },
        "confidence": paired_test(*(mean_by(slides, [pair[side]["confidence"] for pair in pairs]) for side in (0, 1))),
    }
