"""What the prospective study found: its summary, and its reads as tables."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError
from gas_monai.stats.paired import mean_by, paired_test, proportion
from gas_monai.tables.table import format_table
from gas_monai.viewer.database import Database
from gas_monai.viewer.exposures import exposures_to, is_conversion
from gas_monai.viewer.library import Library
from gas_monai.viewer.readers import People, Visitor
from gas_monai.viewer.reads import FIRST, SECOND, STAGES, Reads, reads_that_count
from gas_monai.viewer.reference import Matches, match_reference, read_reference

Row = dict[str, Any]
_COLUMNS = (
    *("slide", "reader", "stage", "diagnosis", "confidence", "reference", "seconds", "regions_converted", "regions"),
    *("weights_sha256", "saved_at", "slide_key", "changes", "seen_here_by"),
)
_COUNTED, _REPLACED, _SPOILED = "counted", "replaced", "spoiled"


class ReadResults:
    """`reference` is read anew each time, since paraffin diagnoses arrive days after the reads."""

    def __init__(self, database: Database, library: Library, reads: Reads, reference: Path | None) -> None:
        self._database, self._library, self._reads, self._reference = database, library, reads, reference
        if reference:
            read_reference(reference)

    def _history(self) -> list[Row]:
        """Every read that was ever saved, by slide and person, each with its `status`."""
        history, groups = [], defaultdict(list)
        with self._database.connect() as connection:
            people, names = People(connection), dict[str, str]()
            for read in connection.execute("SELECT * FROM reads ORDER BY id").fetchall():
                person = people.person(read["viewer"])
                names.setdefault(person, people.name_of(read))
                groups[read["slide"], person].append(read)
            for (slide, person), reads in groups.items():
                seen = [row for row in exposures_to(connection, slide) if row["viewer"] in people.keys_of(person)]
                counted = reads_that_count(reads, seen)
                for read in reads:
                    last = counted[read["stage"]]["id"] if counted else 0
                    row = {
                        "slide_key": slide,
                        "person": person,
                        "reader": names[person],
                        "typed_as": read["reader"],
                        "diagnosis": self._reads.as_class(read["diagnosis"]) or read["diagnosis"],
                        "status": _COUNTED if read["id"] == last else _REPLACED if read["id"] < last else _SPOILED,
                        "changes": sum(other["stage"] == read["stage"] and other["id"] < read["id"] for other in reads),
                        "regions_converted": sum(map(is_conversion, json.loads(read["regions"]))),
                        "weights_sha256": read["weights"],
                    }
                    history.append(dict(read) | row)
        return history

    def _judged_history(self) -> tuple[list[Row], list[str]]:
        """With each slide's present name and its reference, and what could not be matched."""
        history = self._history()
        slides = [(row["slide_key"], row["name"]) for row in history]
        slides += [(file.content, file.name) for file in self._library.scan() if not file.is_generated]
        try:
            rows = read_reference(self._reference) if self._reference else []
            matches = match_reference(rows, self._library.folder, slides, self._reads.as_class)
        except GasError as error:
            matches = Matches(problems=[self._library.public(error)])
        names = dict(slides)
        for row in history:
            row |= {"slide": names[row["slide_key"]], "reference": matches.labels.get(row["slide_key"], "")}
        history.sort(key=lambda row: (row["slide"], row["slide_key"], row["person"], row["id"]))
        return history, matches.problems

    def export(self, whole_history: bool = False) -> str:
        columns = [*_COLUMNS, "status", "typed_as"] if whole_history else _COLUMNS
        rows = (row for row in self._judged_history()[0] if whole_history or row["status"] == _COUNTED)
        return format_table(columns, ([row[column] for column in columns] for row in rows))

    def own_counts(self, visitor: Visitor) -> dict[str, int]:
        with self._database.connect() as connection:
            person = People(connection).person(visitor.key)
        stages = [row["stage"] for row in self._history() if (row["person"], row["status"]) == (person, _COUNTED)]
        return {stage: stages.count(stage) for stage in STAGES}

    def summary(self) -> dict[str, Any]:
        history, problems = self._judged_history()
        rows = [row for row in history if row["status"] == _COUNTED]
        firsts = {(row["slide_key"], row["person"]): row for row in rows if row["stage"] == FIRST}
        pairs = [(firsts[row["slide_key"], row["person"]], row) for row in rows if row["stage"] == SECOND]
        readers = sorted({second["person"]: second["reader"] for _, second in pairs}.items())
        if self._reference:
            unjudged = sorted({row["slide"] for row in rows if not row["reference"]})
            problems += [f"{slide}: was read, and has no reference." for slide in unjudged]
        for diagnosis in sorted({row["diagnosis"] for row in rows} - set(self._reads.classes)):
            problems.append(f"Reads of {diagnosis!r} are saved, which is not one of --classes now.")
        return {
            "first_reads": len(firsts),
            "changed_reads": sum(row["changes"] > 0 for row in rows),
            "spoiled_reads": sum(row["status"] == _SPOILED for row in history),
            "has_reference": self._reference is not None,
            "problems": problems,
            "all": _summarise(pairs) if pairs else None,
            "readers": [
                {"reader": name, **_summarise([pair for pair in pairs if pair[0]["person"] == person])}
                for person, name in readers
            ],
        }


def _summarise(pairs: Sequence[tuple[Row, Row]]) -> dict[str, Any]:
    """Readers of one slide are not independent, so confidence is averaged by slide before it is tested."""
    judged, slides = [pair for pair in pairs if pair[0]["reference"]], [first["slide_key"] for first, _ in pairs]
    right = [sum(pair[side]["diagnosis"] == pair[side]["reference"] for pair in judged) for side in (0, 1)]
    return {
        "pairs": len(pairs),
        "with_reference": len(judged),
        "changed_diagnoses": sum(first["diagnosis"] != second["diagnosis"] for first, second in pairs),
        "accuracy": {stage: proportion(count, len(judged))[0] for stage, count in zip(STAGES, right, strict=True)},
        "confidence": paired_test(*(mean_by(slides, [pair[side]["confidence"] for pair in pairs]) for side in (0, 1))),
    }
