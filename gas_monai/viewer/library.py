"""The slides under the served folder. Requests name one by an id, never by a path."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.errors import GasError, MissingScaleError, describe
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.reader import Slide, open_slide
from gas_monai.tables.inputs import images_in, is_own_map
from gas_monai.viewer.database import Database
from gas_monai.viewer.refusals import Conflict, NotFound

MAX_SLIDES = 20_000
# Some scanners store the label beside the slide, as an image of its own.
_LABEL_IMAGE = re.compile(r"(^|[\s._-])(label|macro)$", re.IGNORECASE)


@dataclass(frozen=True)
class SlideFile:
    """One state of one file. It is the key of every cache, so a changed file or scale is never served stale."""

    id: str
    name: str
    path: Path
    size: int
    changed_ns: int
    mpp: float | None

    @property
    def version(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]


class Library:
    def __init__(self, folder: Path, database: Database, mpp: float | None = None) -> None:
        self.folder, self._database, self._default_mpp = folder.resolve(), database, mpp
        self._scales = {row["slide"]: (row["size"], row["mpp"]) for row in database.query("SELECT * FROM scales")}
        self._names: dict[str, str] = {}
        self.open = lru_cache(maxsize=6)(self._open)
        self.facts = lru_cache(maxsize=MAX_SLIDES)(self._facts)

    def _walk(self) -> Iterator[Path]:
        for folder, subfolders, _ in os.walk(self.folder):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for path in images_in(Path(folder)):
                if self._is_inside(path) and is_listed(path):
                    yield path

    def _is_inside(self, path: Path) -> bool:
        return path.is_file() and path.resolve().is_relative_to(self.folder)

    def scan(self) -> list[SlideFile]:
        names = {}
        for path in self._walk():
            name = path.relative_to(self.folder).as_posix()
            names[slide_id(name)] = name
            if len(names) > MAX_SLIDES:
                raise GasError(f"{self.folder}: holds more than {MAX_SLIDES} slides. Serve one of its subfolders.")
        self._names = names
        return [self.find(identifier) for identifier in names]

    def find(self, identifier: str) -> SlideFile:
        if identifier not in self._names:
            self.scan()
        name = self._names.get(identifier)
        if name is None or not self._is_inside(self.folder / name):
            raise NotFound("There is no such slide.")
        status = (self.folder / name).stat()
        size, mpp = self._scales.get(name, (None, None))
        return SlideFile(
            identifier,
            name,
            self.folder / name,
            status.st_size,
            status.st_mtime_ns,
            mpp if size == status.st_size else None,
        )

    def _open(self, file: SlideFile) -> Slide:
        return open_slide(file.path, self.mpp_for(file))

    def mpp_for(self, file: SlideFile) -> float | None:
        return file.mpp or self._default_mpp

    def _facts(self, file: SlideFile) -> dict[str, Any]:
        facts: dict[str, Any] = {"id": file.id, "name": file.name, "version": file.version, "bytes": file.size}
        try:
            with self._open(file) as slide:
                bounds = slide.bounds(slide.mpp[0])
                facts |= {
                    "width": bounds.width,
                    "height": bounds.height,
                    "mpp": slide.mpp[0],
                    "scale_given": not slide.backend.mpp,
                }
            return facts | {"state": "ready", "synthetic": is_synthetic(file.path)}
        except MissingScaleError:
            return facts | {"state": "needs_scale"}
        except (GasError, OSError) as error:
            return facts | {"state": "unreadable", "problem": self.public(error)}

    def set_scale(self, file: SlideFile, mpp: float) -> SlideFile:
        with open_slide(file.path, mpp) as slide:
            if slide.backend.mpp:
                raise Conflict("This slide states its own scale.")
        with self._database.transaction() as connection:
            connection.execute("REPLACE INTO scales VALUES (?, ?, ?)", (file.name, file.size, mpp))
        self._scales[file.name] = file.size, mpp
        return self.find(file.id)

    def public(self, error: BaseException) -> str:
        """The message without the server's paths."""
        return describe(error).replace(f"{self.folder}{os.sep}", "")


def is_listed(path: Path) -> bool:
    return not _LABEL_IMAGE.search(path.stem) and not is_own_map(path)


def preview(path: Path, side: int) -> np.ndarray:
    """A thumbnail, which is the same at any scale, so none need be known."""
    try:
        slide = open_slide(path)
    except MissingScaleError:
        slide = open_slide(path, mpp=0.1)
    with slide:
        return slide.thumbnail(side)[0]


def slide_id(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
