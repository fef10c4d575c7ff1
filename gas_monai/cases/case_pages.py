"""A page for each case, with its slides worst first. It is made from the folder's records, so it spans runs."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gas_monai.assessment.verdict import VERDICTS
from gas_monai.errors import GasError
from gas_monai.jobs.records import companion_records
from gas_monai.ownership import SharedFiles
from gas_monai.report.page import write_page
from gas_monai.tables.manifest import Entry, stem

RECORD, FAULT_MAP = ".case.json", ".faults.png"
_PAGE = ".case.html"
_OWNER = "case-pages"
_UNASSIGNED = "all-slides" + _PAGE


class CasePages:
    """Slides that have no `case_id`, such as a folder's, share a page if there are several."""

    def __init__(self, folder: Path, entries: Sequence[Entry]) -> None:
        self._folder = folder
        self._wanted = {self._path(_case_of(entry)) for entry in entries if _case_of(entry) or len(entries) > 1}
        SharedFiles(_OWNER, self._wanted)  # refuses somebody else's file before the work, not after

    def _path(self, case_id: str) -> Path:
        if not case_id:
            return self._folder / _UNASSIGNED
        name = re.sub(r"[^\w.-]|^\.", "_", case_id, flags=re.ASCII)[:100]
        if name != case_id or name.casefold() + _PAGE == _UNASSIGNED:  # two ids must not come to one name
            name += "-" + hashlib.sha256(case_id.encode()).hexdigest()[:8]
        return self._folder / (name + _PAGE)

    def write(self, failed: Sequence[Entry]) -> list[Path]:
        """Returns the pages of this run's slides. Others are brought up to date, since a slide may have left them."""
        cases: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        for entry in failed:
            cases[_case_of(entry)].append({"source": entry.file.name, "verdict": None, "severity": 0})
        unfinished = {entry.file.name for entry in failed}
        for record in companion_records(self._folder, RECORD).values():
            if "verdict" in record and record["source"] not in unfinished:
                cases[record.get("row", {}).get("case_id", "")].append(record)
        pages = {self._path(case_id): (case_id, slides) for case_id, slides in cases.items()}
        written = sorted(self._wanted & pages.keys())
        for path in written:
            self._write(path, *pages[path])
        for path in set(self._folder.glob(f"*{_PAGE}")) - set(written):
            with suppress(GasError):  # one that is not ours is left alone
                if path not in pages:
                    with SharedFiles(_OWNER, [path]).replacing():
                        path.unlink()
                elif self._is_outdated(path, pages[path][1]):
                    self._write(path, *pages[path])
        return written

    def _is_outdated(self, page: Path, slides: Sequence[dict[str, Any]]) -> bool:
        return f'content="{_digest(slides)}"'.encode() not in page.read_bytes()

    def _write(self, path: Path, case_id: str, slides: list[dict[str, Any]]) -> None:
        order = [*VERDICTS, None]  # a slide that failed comes first of all
        slides = sorted(slides, key=lambda slide: (-order.index(slide["verdict"]), -slide["severity"], slide["source"]))
        shown = [slide | self._links(slide) if slide["verdict"] else slide for slide in slides]
        title = f"Case {case_id}" if case_id else "Slides with no case_id"
        with SharedFiles(_OWNER, [path]).replacing():
            write_page(path, "case_slides.html", title=title, slides=shown, digest=_digest(slides))

    def _links(self, record: dict[str, Any]) -> dict[str, Any]:
        name = stem(Path(record["source"]))
        with Image.open(self._folder / (name + FAULT_MAP)) as picture:
            return {"page": f"{name}.html", "fault_map": np.asarray(picture.convert("RGB"))}


def _case_of(entry: Entry) -> str:
    return entry.stated("case_id").get("case_id", "")


def _digest(slides: Sequence[dict[str, Any]]) -> str:
    """Of the finished slides, so that a page goes on naming a failed one until its case is run again."""
    files = sorted(str(slide["outputs"]) for slide in slides if slide["verdict"])
    return hashlib.sha256("".join(files).encode()).hexdigest()[:16]
