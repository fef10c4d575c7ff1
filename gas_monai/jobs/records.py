"""Records of what made an output, by which a rerun knows what is finished."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

from gas_monai import __version__
from gas_monai.errors import GasError
from gas_monai.files import exclusive, fingerprint, read_record, write_json
from gas_monai.slides.filters import TileFilter
from gas_monai.slides.tiling import Tiler
from gas_monai.slides.tissue import TissueFinder
from gas_monai.tables.manifest import Entry, stem

RECORD_FORMAT = 1
# What `gas case` writes has the names of these commands' outputs, so each must heed the others' records.
_OVERLAPPING_RECORDS = (".case.json", ".tiff.json", ".quality.json", ".prediction.json")


def recipe(entry: Entry, tiler: Tiler, edits: str, **settings: Any) -> dict[str, Any]:
    """Everything that decides a slide's result. It names the file, but neither its folder nor its metadata.

    `edits` is the hash of an edited pipeline, which covers the parts that have no settings to list.
    """
    if not entry.file.is_file():
        raise GasError(f"{entry.file}: no such file.")
    grid = {"mpp": tiler.mpp, "tile_px": tiler.tile_px, "min_coverage": tiler.min_coverage}
    parts = {"tissue_finder": tiler.tissue_finder, "tile_filter": tiler.tile_filter}
    thresholds = {name: asdict(part) for name, part in parts.items() if type(part) in (TissueFinder, TileFilter)}  # type: ignore[call-overload]
    content = {
        "format": RECORD_FORMAT,
        "version": __version__,
        "source": entry.file.name,
        "source_fingerprint": fingerprint(entry.file),
        "settings": {"mpp_given": entry.mpp, **grid, **thresholds, **settings},
        "edits": edits or None,
        "roi": tiler.roi.digest if tiler.roi else None,
    }
    return dict(json.loads(json.dumps(content)))


def once(
    source: Path,
    record_path: Path,
    made_from: Mapping[str, Any],
    outputs: Sequence[Path],
    work: Callable[[], Mapping[str, Any]],
    **notes: Any,
) -> dict[str, Any]:
    """Runs `work` unless the record shows that `outputs` came from `made_from`. The record is written last.

    `notes`, such as a label, are recorded but decide nothing.
    """
    with exclusive(record_path):
        record = read_record(record_path)
        is_current = _includes(record, made_from) and record.get("outputs") == _state(outputs)
        if is_current:
            updated = record | notes
        else:
            identity = _identity(source)
            _refuse_others_results(source, identity, record_path, outputs)
            updated = {**made_from, "source_identity": identity, **work(), "outputs": _state(outputs), **notes}
        if updated != record:
            write_json(record_path, updated)
        return updated | {"skipped": is_current}


def companion_records(folder: Path, suffix: str, **alike: Any) -> dict[Path, dict[str, Any]]:
    """The folder's records that agree with `alike` and whose outputs are still there."""
    records = {path: read_record(path) for path in sorted(folder.glob(f"*{suffix}"))}
    return {
        path: record
        for path, record in records.items()
        if _includes(record, alike)
        and all((folder / name).is_file() for name, state in record.get("outputs", {}).items() if state)
    }


def refuse_others_tables(folder: Path, suffix: str, *names: str) -> None:
    """A job's tables are made from its records, so one that lies in a folder without any is somebody else's."""
    for table in (folder / name for name in names):
        if table.exists() and not any(chain(folder.glob(f"*{suffix}"), folder.glob(f"generated/*{suffix}"))):
            raise GasError(f"{table}: was not written by this command, and would be lost. Choose another folder.")


def _identity(source: Path) -> list[str]:
    """Its content, which a move keeps, and its place, which a new version keeps. Neither gives away a folder's name."""
    folder = source.parent.stat()
    place = hashlib.sha256(os.fsencode(f"{folder.st_dev}:{folder.st_ino}:{source.name}")).hexdigest()
    return [fingerprint(source, with_time=False), place]


def _refuse_others_results(source: Path, identity: Sequence[str], record_path: Path, outputs: Sequence[Path]) -> None:
    """Outputs are named by their slide's stem, which a slide from another folder may share."""
    for path in (record_path, *(record_path.with_name(stem(source) + end) for end in _OVERLAPPING_RECORDS)):
        record = read_record(path)
        is_namesake = stem(Path(str(record.get("source")))).casefold() == stem(source).casefold()
        if is_namesake and set(identity).isdisjoint(record.get("source_identity", identity)):
            claimed = {name.casefold() for name in record.get("outputs", {})}
            if path == record_path or any(file.name.casefold() in claimed and file.exists() for file in outputs):
                raise GasError(
                    f"{source}: {path.parent} has the results of another file named {record['source']}, which would "
                    f"be lost. Choose another output folder, or delete {path.name} to have them replaced."
                )


def _includes(record: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(record.get(key) == value for key, value in wanted.items())


def _state(outputs: Sequence[Path]) -> dict[str, str | None]:
    return {output.name: fingerprint(output, with_time=False) if output.is_file() else None for output in outputs}
