"""The slides under the served folder. Requests name one by an id, never by a path."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError, MissingScaleError, describe
from gas_monai.geometry import ForcedMpp
from gas_monai.ownership import is_own_map
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.reader import Slide, open_slide
from gas_monai.tables.inputs import IMAGE_SUFFIXES
from gas_monai.viewer.contents import content_key
from gas_monai.viewer.database import Database
from gas_monai.viewer.refusals import Conflict, NotFound

MAX_SLIDES = 20_000
_MAX_FILES = 10 * MAX_SLIDES  # a DICOM slide has a file for each level
# Some scanners store the label beside the slide, as an image of its own.
_LABEL_IMAGE = re.compile(r"(^|[\s._-])(label|macro)$", re.IGNORECASE)


@dataclass(frozen=True)
class SlideFile:
    """One state of one slide. It is the key of every cache, so a changed file or scale is never served stale."""

    id: str
    name: str
    path: Path
    content: str
    is_generated: bool
    size: int  # of all its files
    modified_ns: int
    mpp: float | None  # as a reader or an option gave it
    is_forced: bool
    touched_at: float = field(compare=False)  # a copy may keep the time of modification, but cannot keep this

    @property
    def version(self) -> str:
        state = self.content, self.size, self.modified_ns, self.mpp, self.is_forced
        return hashlib.sha256(repr(state).encode()).hexdigest()[:16]


class Library:
    def __init__(self, folder: Path, database: Database, mpp: float | None = None) -> None:
        self.folder, self._database, self._default_mpp = folder.resolve(), database, mpp
        self._scales = {slide: ForcedMpp(mpp) for slide, mpp in database.query("SELECT * FROM scales")}
        self._files: dict[str, list[Path]] = {}  # under the id of each of a slide's files
        self._identity = lru_cache(maxsize=_MAX_FILES)(lambda path, *_: (content_key(path), is_synthetic(path)))
        self.open = lru_cache(maxsize=6)(self._open)
        self.facts = lru_cache(maxsize=MAX_SLIDES)(self._facts)

    def _identify(self, path: Path) -> tuple[str, bool]:
        status = path.stat()
        try:
            return self._identity(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except OSError:  # such as one that the scanner still holds; opening it will say so
            return f"unread:{self._id(path)}", False

    def _walk(self) -> Iterator[list[Path]]:
        """The files of each slide."""
        for folder, subfolders, names in os.walk(self.folder):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            slides = defaultdict(list)
            for path in (Path(folder, name) for name in sorted(names)):
                if is_listed(path) and self._is_inside(path):
                    with suppress(FileNotFoundError):
                        slides[self._identify(path)[0] if path.suffix.lower() == ".dcm" else path].append(path)
            yield from slides.values()

    def _is_inside(self, path: Path) -> bool:
        return path.is_file() and path.resolve().is_relative_to(self.folder)

    def _id(self, path: Path) -> str:
        return slide_id(path.relative_to(self.folder).as_posix())

    def scan(self) -> list[SlideFile]:
        slides, files = [], dict[str, list[Path]]()
        for paths in self._walk():
            files |= dict.fromkeys(map(self._id, paths), paths)
            with suppress(FileNotFoundError):
                slides.append(self._describe(paths))
            if len(slides) > MAX_SLIDES:
                raise GasError(f"{self.folder}: holds more than {MAX_SLIDES} slides. Serve one of its subfolders.")
        self._files = files
        return slides

    def find(self, identifier: str, v: str = "") -> SlideFile:
        """`v` is the version that the page shows, so that nothing is drawn from, or saved against, another."""
        if not self._is_there(identifier):
            self.scan()
            if not self._is_there(identifier):
                raise NotFound("There is no such slide. It may have been moved or renamed: look for it in the list.")
        file = self._describe(self._files[identifier])
        if v and v != file.version:
            raise Conflict("This slide's file or scale has changed since the page was opened. Reload the page.")
        return file

    def _is_there(self, identifier: str) -> bool:
        return identifier in self._files and all(map(self._is_inside, self._files[identifier]))

    def _describe(self, paths: list[Path]) -> SlideFile:
        path = paths[0]
        companions = path.with_suffix("").glob("*") if path.suffix.lower() == ".mrxs" else ()
        states = [file.stat() for file in (*paths, *companions)]
        content, is_generated = self._identify(path)
        mpp = self._scales.get(content, self._default_mpp)
        return SlideFile(
            self._id(path),
            path.relative_to(self.folder).as_posix(),
            path,
            content,
            is_generated,
            size=sum(state.st_size for state in states),
            modified_ns=max(state.st_mtime_ns for state in states),
            mpp=mpp,
            is_forced=isinstance(mpp, ForcedMpp),
            touched_at=max(state.st_ctime for state in states),
        )

    def _open(self, file: SlideFile) -> Slide:
        return open_slide(file.path, file.mpp)

    def _facts(self, file: SlideFile) -> dict[str, Any]:
        facts = {
            "id": file.id,
            "name": file.name,
            "content": file.content,
            "version": file.version,
            "bytes": file.size,
            "synthetic": file.is_generated,
        }
        try:
            with self._open(file) as slide:
                bounds, stated = slide.bounds(slide.mpp[0]), slide.backend.mpp
                scale = {"mpp": slide.mpp[0], "stated_mpp": stated and stated[0], "origin": slide.backend.qupath_origin}
            return facts | scale | {"state": "ready", "width": bounds.width, "height": bounds.height}
        except MissingScaleError:
            return facts | {"state": "needs_scale"}
        except (GasError, OSError) as error:
            return facts | {"state": "unreadable", "problem": self.public(error)}

    def result_key(self, file: SlideFile) -> str:
        """Names what is made from a slide. Moving the file, or the folder, does not change it."""
        return f"{file.content}-{file.size}-{self.facts(file).get('mpp', 0):g}"

    def set_scale(self, file: SlideFile, mpp: float) -> SlideFile:
        """It overrules the scale that the file states."""
        open_slide(file.path, ForcedMpp(mpp)).close()
        with self._database.transaction() as connection:
            connection.execute("REPLACE INTO scales VALUES (?, ?)", (file.content, mpp))
        self._scales[file.content] = ForcedMpp(mpp)
        return self.find(file.id)

    def public(self, error: BaseException) -> str:
        """The message without the server's paths, and with the page's button in place of a command's option."""
        return describe(error).replace(f"{self.folder}{os.sep}", "").replace("with --force-mpp", "under “Scale…”")


def is_listed(path: Path) -> bool:
    is_image = path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    return is_image and not _LABEL_IMAGE.search(path.stem) and not is_own_map(path)


def slide_id(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
