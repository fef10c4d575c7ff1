"""Records of what made an output, by which a rerun knows what is finished."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gas_monai import __version__
from gas_monai.errors import GasError
from gas_monai.files import exclusive, fingerprint, read_record, write_json
from gas_monai.geometry import ForcedMpp
from gas_monai.ownership import Ledger, content_of, not_ours, records_listing
from gas_monai.slides.filters import TileFilter
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.tiling import Tiler
from gas_monai.slides.tissue import TissueFinder
from gas_monai.tables.manifest import Entry, stem

RECORD_FORMAT = 2
Source = Path | Sequence[Path]  # a file, or the tile images of one slide


def recipe(entry: Entry, tiler: Tiler, edits: str, **settings: Any) -> dict[str, Any]:
    """Everything that decides a slide's result. It names the file, but neither its folder nor its metadata.

    `edits` is the hash of an edited pipeline, which covers the parts that have no settings to list.
    """
    files = entry.tiles or [entry.file]
    if missing := [file for file in files if not file.is_file()]:
        raise GasError(f"{missing[0]}: no such file.")
    grid = {"mpp": tiler.mpp, "tile_px": tiler.tile_px, "min_coverage": tiler.min_coverage}
    parts = {"tissue_finder": tiler.tissue_finder, "tile_filter": tiler.tile_filter}
    thresholds = {name: asdict(part) for name, part in parts.items() if type(part) in (TissueFinder, TileFilter)}  # type: ignore[call-overload]
    forced = {"mpp_forced": True} if isinstance(entry.mpp, ForcedMpp) else {}
    content = {
        "version": __version__,
        "source": entry.name if entry.tiles else entry.file.name,
        "source_fingerprint": _joined([fingerprint(file) for file in files]),
        "settings": {"mpp_given": entry.mpp, **forced, **grid, **thresholds, **settings},
        "edits": edits or None,
        "roi": tiler.roi.digest if tiler.roi else None,
    }
    return dict(json.loads(json.dumps(content)))


def once(
    source: Source,
    record_path: Path,
    made_from: Mapping[str, Any],
    outputs: Sequence[Path],
    work: Callable[[], Mapping[str, Any]],
    **notes: Any,
) -> dict[str, Any]:
    """Runs `work` unless the record shows that `outputs` came from `made_from`. The record is written last.

    `work` may replace only files that were made for this source. `notes`, such as a label, are recorded but decide
    nothing; one that is a mapping adds to what an earlier run noted about the same scan.
    """
    with exclusive(record_path.with_name(_stem_of(record_path).casefold()), "stem"):
        record = read_record(record_path)
        if record.get("format", RECORD_FORMAT) > RECORD_FORMAT:
            raise GasError(f"{record_path}: was written by a newer gas-monai. Upgrade it.")
        is_current = _includes(record, {**made_from, "outdated": None}) and _includes(
            record.get("outputs", {}), _state(outputs), all_listed=True
        )
        if is_current:
            if (updated := record | _merged(notes, record)) != record:
                write_json(record_path, updated)
            return updated | {"skipped": True}
        job = _Replacement(source, record_path, record, outputs)
        job.refuse_others_files(made_from)
        notes = _merged(notes, {} if job.is_rescan else record)
        with job.running():
            updated = {"format": RECORD_FORMAT, **made_from, **job.identities, **work()}
            updated |= {"outputs": _state(outputs), **notes}
            write_json(record_path, updated)
        return updated | {"skipped": False}


def companion_records(folder: Path, suffix: str, **alike: Any) -> dict[Path, dict[str, Any]]:
    """The folder's records that agree with `alike`, whose outputs are still there and whose slide was not rescanned."""
    records = {path: read_record(path) for path in sorted(folder.glob(f"*{suffix}"))}
    return {
        path: record
        for path, record in records.items()
        if "outputs" in record
        and _includes(record, alike | {"outdated": None})
        and all((folder / name).is_file() for name, state in record["outputs"].items() if state)
    }


def noted(source: Source, record_path: Path, name: str) -> dict[str, Any]:
    """What an earlier run noted under `name` about this very scan."""
    record = read_record(record_path)
    with suppress(OSError):  # the job will say that it is missing
        if name in record and record.get("source_identity", [None])[0] == _identity(source)[0]:
            return dict(record[name])
    return {}


def was_made_from(file: Path, source: Path) -> bool:
    return source.is_file() and any(
        _is_same_source(record.get("source_identity"), _identity(source))
        for record in records_listing(file, stem(file)).values()
    )


class _Replacement:
    """One run of a job on one slide, and what it may replace."""

    def __init__(self, source: Source, record_path: Path, record: dict[str, Any], outputs: Sequence[Path]) -> None:
        self._record_path, self._record, self._outputs = record_path, record, outputs
        self._source = source if isinstance(source, Path) else source[0]
        self._stem, self._identity = _stem_of(record_path), _identity(source, _stem_of(record_path))
        self._ledger = Ledger(record_path.parent, self._stem.casefold())
        self._superseded: set[Path] = set()
        earlier = record.get("source_identity", self._identity)[0]
        self.is_rescan = earlier != self._identity[0]
        self.identities: dict[str, Any] = {"source_identity": self._identity[:2]}
        if earlier_scan := earlier if self.is_rescan else record.get("earlier_scan"):
            self.identities["earlier_scan"] = earlier_scan

    def refuse_others_files(self, made_from: Mapping[str, Any]) -> None:
        if self._record_path.exists() and "outputs" not in self._record:
            raise not_ours(self._record_path)
        self._require_same_source(self._record_path, self._record)
        names = {file.name for file in self._outputs}
        for file in self._outputs:
            self._check(file)
            for path, other in records_listing(file, self._stem).items():
                if path == self._record_path:
                    continue
                if names.issuperset(other["outputs"]):
                    self._superseded.add(path)
                elif is_synthetic(file) and not self._makes_the_same(other, made_from):
                    raise GasError(
                        f"{file}: the results in {path.name} rest on this image, and these weights, settings or pixels "
                        "would make another. Choose another output, or run the command that made it."
                    )

    def _check(self, file: Path) -> None:
        if not file.exists():
            return
        listed = records_listing(file, self._stem)
        if self._record.get("outputs", {}).get(file.name) == content_of(file) is not None:
            listed[self._record_path] = self._record
        for path, record in listed.items():
            self._require_same_source(path, record)
        if not listed and not _is_same_source(self._ledger.owner(file) or [], self._identity):
            raise not_ours(file)

    def _require_same_source(self, path: Path, record: Mapping[str, Any]) -> None:
        """Outputs are named by their slide's stem, which a slide from another folder may share."""
        if not _is_same_source(record.get("source_identity"), self._identity):
            raise GasError(
                f"{self._source}: {path.parent} has the results of another file named {record.get('source')}, which "
                f"would be lost. Choose another output, or delete {path.name} and the files that it lists."
            )

    def _makes_the_same(self, other: Mapping[str, Any], made_from: Mapping[str, Any]) -> bool:
        settings, own = other.get("settings", {}), made_from.get("settings", {})
        return (
            other.get("source_identity", self._identity)[0] == self._identity[0]
            and all(other.get(key) == made_from.get(key) for key in ("weights_sha256", "edits", "roi"))
            and all(settings[key] == own[key] for key in settings.keys() & own.keys())
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        if self.is_rescan:  # should the work fail, the old scan's results must not pass for this one's
            write_json(self._record_path, self._record | {"outdated": True})
        try:
            with self._ledger.listing(self._outputs, self._check, self._identity[:2]):
                yield
        except BaseException:
            self._ledger.tidy(self._outputs)
            raise
        self._ledger.tidy(self._outputs, forget=True)
        for path in self._superseded:
            path.unlink(missing_ok=True)
        for name, content in self._record.get("outputs", {}).items():
            # What an earlier run made and this one did not would be left with no record, and be out of date.
            file = self._record_path.with_name(Path(name).name)
            is_dropped = content and all(file.name != output.name for output in self._outputs)
            if is_dropped and content_of(file) == content and not records_listing(file, self._stem):
                file.unlink()


def _stem_of(record_path: Path) -> str:
    return stem(record_path.with_suffix(""))


def _identity(source: Source, pool_name: str = "") -> list[str]:
    """Its content, which a move keeps, and its place, which a rescan keeps. Neither gives away a folder's name.

    The third is the place as 0.1.0 recorded it, which a new folder could inherit from a deleted one.
    """
    files = [source] if isinstance(source, Path) else source
    folder, name = files[0].parent.resolve(), source.name if isinstance(source, Path) else pool_name
    places = (f"{folder.stat().st_dev}:{folder.stat().st_ino}:{place}" for place in (folder / name, name))
    content = _joined([fingerprint(file, with_time=False) for file in files])
    return [content, *(hashlib.sha256(os.fsencode(place)).hexdigest() for place in places)]


def _joined(fingerprints: Sequence[str]) -> str:
    return fingerprints[0] if len(fingerprints) == 1 else hashlib.sha256("".join(fingerprints).encode()).hexdigest()


def _is_same_source(recorded: Sequence[str] | None, identity: Sequence[str]) -> bool:
    return recorded is None or not set(identity).isdisjoint(recorded)


def _merged(notes: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    return {key: earlier.get(key, {}) | value if isinstance(value, dict) else value for key, value in notes.items()}


def _includes(record: Mapping[str, Any], wanted: Mapping[str, Any], all_listed: bool = False) -> bool:
    return all(record.get(key) == value and (key in record or not all_listed) for key, value in wanted.items())


def _state(outputs: Sequence[Path]) -> dict[str, str | None]:
    return {output.name: content_of(output) for output in outputs}
