"""The table of reference diagnoses, matched to slides. What does not match is listed, and stops nothing."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gas_monai.tables.manifest import stem
from gas_monai.tables.table import TableRow, folded, read_table


@dataclass
class Matches:
    labels: dict[str, str] = field(default_factory=dict)  # by content key
    problems: list[str] = field(default_factory=list)


def read_reference(path: Path) -> list[TableRow]:
    return list(read_table(path, ("slide_id", "path"), may_be_empty=True).rows)


def _ways_to_write(name: str) -> Iterator[str]:
    """With or without its suffix, and under any number of its folders; `./` stands for the served one."""
    *folders, file = [".", *PurePosixPath(name).parts]
    for start in range(len(folders) + 1):
        yield from ("/".join([*folders[start:], last]) for last in (file, stem(Path(file))))


class _Index:
    def __init__(self, folder: Path, slides: Iterable[tuple[str, str]]) -> None:
        self._folder = folder
        self._slides: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for content, name in slides:
            for written in (content, *_ways_to_write(name)):
                self._slides[folded(written)][content] = name

    def find(self, row: TableRow) -> dict[str, str]:
        """The names of the slides that the row may mean, by content key. Its most telling cells are tried first."""
        path, slide = (row[column].replace("\\", "/") for column in ("path", "slide_id"))
        case, slide = row["case_id"] or row["patient_id"], slide or PurePosixPath(path).name
        from_folder = os.path.relpath((row.table.parent / path).resolve(), self._folder) if path else ""
        for written in (f"./{from_folder}", path, f"{case}/{slide}", slide):
            if found := self._slides.get(folded(written)):
                exact = {content: name for content, name in found.items() if written in _ways_to_write(name)}
                # Only the file's own capitals decide: `a/HE1` and `b/he1` stay two patients' slides.
                return exact if exact and len({Path(name).parent for name in found.values()}) == 1 else found
        return {}


def match_reference(
    rows: Iterable[TableRow], folder: Path, slides: Iterable[tuple[str, str]], as_class: Callable[[str], str | None]
) -> Matches:
    """`slides` holds a content key with each name that it has, or had when it was read."""
    index, matches = _Index(folder, slides), Matches()
    first_lines: dict[str, int] = {}
    for row in rows:
        written, found = row["reference"] or row["label"], index.find(row)
        place = f"Line {row.line}, {row['slide_id'] or row['path']}"
        if not found:
            matches.problems.append(f"{place}: matches no slide.")
        elif len(found) > 1:
            options = "; ".join(f"{name} ({content})" for content, name in found.items())
            matches.problems.append(
                f"{place}: is ambiguous. Write one of these with its folder, or its key: {options}."
            )
        elif (label := as_class(written)) is None:
            cause = f"{written!r} is not one of the classes" if written else "its reference or label is empty"
            matches.problems.append(f"{place}: {cause}, so it has no reference yet.")
        else:
            (content,) = found
            first_lines.setdefault(content, row.line)
            if matches.labels.setdefault(content, label) != label:
                matches.labels[content] = ""
                matches.problems.append(f"{place}: disagrees with line {first_lines[content]}, so neither counts.")
    return matches
