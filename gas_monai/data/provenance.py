"""Records of what made an output, by which a rerun knows what is finished."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

from gas_monai import __version__
from gas_monai.errors import GasError
from gas_monai.files import exclusive, fingerprint, read_record, write_json
from gas_monai.slides.tiling import Tiler
from gas_monai.tables.manifest import Entry

RECORD_FORMAT = 1


def recipe(entry: Entry, tiler: Tiler, **settings: Any) -> dict[str, Any]:
    """Everything that decides a slide's result. It names the file, but neither its folder nor its metadata."""
    if not entry.file.is_file():
        raise GasError(f"{entry.file}: no such file.")
    content = {
        "format": RECORD_FORMAT,
        "version": __version__,
        "source": entry.file.name,
        "source_fingerprint": fingerprint(entry.file),
        "settings": {"mpp_given": entry.mpp, **asdict(tiler), **settings},
    }
    return dict(json.loads(json.dumps(content)))


def once(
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
        updated = {**(record if is_current else {**made_from, **work(), "outputs": _state(outputs)}), **notes}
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


def _includes(record: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(record.get(key) == value for key, value in wanted.items())


def _state(outputs: Sequence[Path]) -> dict[str, str | None]:
    return {output.name: fingerprint(output, with_time=False) if output.is_file() else None for output in outputs}
