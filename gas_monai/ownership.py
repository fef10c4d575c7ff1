"""The one rule for replacing a file: only what gas-monai made for the same owner, and only while it is unchanged.

A slide's files are listed, with their fingerprints, in its records. Files that cover many slides are listed in a hidden
ledger, as are a slide's until its record is written, so that a killed command can be run again.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError
from gas_monai.files import before_replacing, exclusive, fingerprint, read_record, write_text

RECORD_SUFFIXES = (".case.json", ".quality.json", ".prediction.json", ".tiles.json", ".features.json")
_PAGE = b"<footer>gas-monai"
_FIRST_FORMAT = b'"format": 1,'
# Release 0.1.0 kept no ledger. For each owner: the files that it wrote, and a file and its text that show that it ran.
_RELEASED = {
    "assess": (("scores.csv", "summary.csv"), "*.quality.json", _FIRST_FORMAT),
    "classify": (("predictions.csv",), "*.prediction.json", _FIRST_FORMAT),
    "features": (("bags.csv",), "**/*.features.json", _FIRST_FORMAT),
    "crossval": (("predictions*.csv",), "crossval.json", _FIRST_FORMAT),
    "test": (("predictions*.csv",), "summary.html", b"<title>Classifier evaluation"),
    "demo": (("before-after.png",), "ffpe-like.tiff.json", _FIRST_FORMAT),
    "summary": (("summary.*",), "summary.html", _PAGE),
    "comparison": (("comparison.*",), "comparison.html", _PAGE),
    "evaluation": (("evaluation.*",), "evaluation.html", _PAGE),
}


def content_of(file: Path) -> str | None:
    return fingerprint(file, with_time=False) if file.is_file() else None


def not_ours(file: Path) -> GasError:
    return GasError(
        f"{file}: was not made by this command, or has been changed since, and would be lost. "
        "Choose another output, or move that file away."
    )


class Ledger:
    """A line for each file, added just before the file takes its place. Its user holds a lock."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / f".{name}.made"
        self._lines: dict[tuple[str, str | None], list[str]] = {}
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError):  # a line that a full disk cut short
                    file, content, *owner = json.loads(line)
                    self._lines[file, content] = owner

    def owner(self, file: Path) -> list[str] | None:
        """Whom the file was made for, or None if it is not listed as it is now."""
        return self._lines.get((file.name, content_of(file)))

    def has_listed(self, file: Path) -> bool:
        return any(name == file.name for name, _ in self._lines)

    def add(self, file: Path, content: str | None, owner: Sequence[str] = ()) -> None:
        self._lines[file.name, content] = list(owner)
        with self.path.open("a") as ledger:
            ledger.write("\n" + json.dumps([file.name, content, *owner]))

    @contextmanager
    def listing(
        self, files: Iterable[Path], check: Callable[[Path], None], owner: Sequence[str] = ()
    ) -> Iterator[None]:
        """Lists each of `files` as it is written. `check` runs again then, since a long job leaves time for changes."""

        def note(file: Path, partial: Path) -> None:
            check(file)
            self.add(file, content_of(partial), owner)

        with before_replacing(files, note):
            yield

    def tidy(self, files: Collection[Path], forget: bool = False) -> None:
        """Drops the lines about earlier versions of `files`, or with `forget` all lines about them."""
        now = {file.name: None if forget else content_of(file) for file in files}
        kept = {
            (name, content): owner
            for (name, content), owner in self._lines.items()
            if now.get(name, content) == content
        }
        with suppress(GasError, OSError):  # an untidy ledger is still a true one
            if not kept:
                self.path.unlink(missing_ok=True)
            elif kept != self._lines:
                write_text(self.path, "\n".join(json.dumps([*key, *owner]) for key, owner in kept.items()))


class SharedFiles:
    """Files of one folder that cover many slides, such as a table or a report. Making this refuses anybody else's.

    `owner` names the command. With `editable`, users fill the file in, and its writer keeps what they typed.
    """

    def __init__(self, owner: str, files: Iterable[Path], editable: bool = False) -> None:
        self._owner, self._editable = owner, editable
        self._files = [file.absolute() for file in files]
        if present := [file for file in self._files if file.exists()]:
            with self._ledger() as ledger:
                self._adopt_released(ledger)
                for file in present:
                    self._check(ledger, file)

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Write the files in this block, atomically. Other commands of the same owner wait."""
        with self._ledger() as ledger:
            for file in self._files:
                self._check(ledger, file)
            try:
                with ledger.listing(self._files, lambda file: self._check(ledger, file)):
                    yield
            finally:
                if not self._editable:
                    ledger.tidy(self._files)

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        folder = self._files[0].parent
        with exclusive(folder / self._owner, "shared"):
            yield Ledger(folder, f"gas-{self._owner}")

    def _check(self, ledger: Ledger, file: Path) -> None:
        if file.exists() and ledger.owner(file) is None and not (self._editable and ledger.has_listed(file)):
            raise not_ours(file)

    def _adopt_released(self, ledger: Ledger) -> None:
        if self._owner not in _RELEASED or ledger.path.exists():
            return
        patterns, witness, text = _RELEASED[self._owner]
        folder = ledger.path.parent
        if any(text in file.read_bytes() for file in folder.glob(witness)):
            for file in self._files:
                if file.is_file() and any(map(file.match, patterns)):
                    ledger.add(file, content_of(file))


def records_listing(file: Path, stem: str) -> dict[Path, dict[str, Any]]:
    """The records of that stem which list `file` as it is now."""
    paths = [file.with_name(stem + suffix) for suffix in RECORD_SUFFIXES]
    # A conversion's record is named after its image, as its change map is.
    paths.append(file.with_name(file.name.removesuffix(".change.png").removesuffix(".change.geojson") + ".json"))
    records = {path: record for path in paths if isinstance((record := read_record(path)).get("outputs"), dict)}
    listed = (file.name.casefold(), content_of(file) if records else None)
    return {
        path: record
        for path, record in records.items()
        if listed[1] and listed in ((name.casefold(), content) for name, content in record["outputs"].items())
    }


def is_own_map(path: Path) -> bool:
    """Whether it is one of the pictures that lie beside our outputs, which are named `<stem>.<subject>.png`."""
    if path.name.endswith((".change.png", ".tiles.png", ".attention.png", ".top-tiles.png", "before-after.png")):
        return True
    stem = path.stem.rpartition(".")[0]
    if not stem or path.suffix != ".png":
        return False
    return any(record.name != f"{path.name}.json" for record in records_listing(path, stem)) or (
        Ledger(path.parent, stem.casefold()).has_listed(path)
    )
