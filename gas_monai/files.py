"""Outputs that are whole or absent, and hashes that tell whether an input changed."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from gas_monai.errors import GasError

_SAMPLE_BYTES = 1 << 20
_watchers: dict[Path, Callable[[Path, Path], None]] = {}


@contextmanager
def exclusive(target: Path, purpose: str = "job") -> Iterator[None]:
    """Makes other processes that work on `target` wait. The lock dies with its holder."""
    lock = target.with_name(f".{target.name}.{purpose}.lock")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            try:
                yield
            finally:
                # filelock notices when the file it waited on is gone, and locks a new one.
                with suppress(OSError):
                    lock.unlink()
    except OSError as error:
        if (
            error.filename
            and Path(error.filename).parent != target.parent
            and Path(error.filename) not in target.parents
        ):
            raise
        raise GasError(
            f"{target}: cannot be written ({error.strerror or error}). Free some space or choose another folder."
        ) from error


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """A hidden path to write to, which becomes `target` only if the block succeeds."""
    partial = target.with_name(f".{target.name}.partial")
    with exclusive(target, "write"):
        try:
            partial.unlink(missing_ok=True)
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            if watcher := _watchers.get(target.absolute()):
                watcher(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def before_replacing(targets: Iterable[Path], watcher: Callable[[Path, Path], None]) -> Iterator[None]:
    """`watcher` gets each target and its finished new version, from any thread, and may raise to keep the old one."""
    watched = dict.fromkeys((target.absolute() for target in targets), watcher)
    _watchers.update(watched)
    try:
        yield
    finally:
        for target in watched:
            _watchers.pop(target, None)


def write_bytes(target: Path, content: bytes | memoryview) -> None:
    with atomic(target) as partial:
        partial.write_bytes(content)


def write_text(target: Path, text: str) -> None:
    write_bytes(target, text.encode())


def write_json(target: Path, content: Any, indent: int | None = 2) -> None:
    write_text(target, json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    """An earlier run's JSON record; empty when there is none to trust, so that the work is done again."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def fingerprint(path: Path, with_time: bool = True) -> str:
    """Hash of a file's size, time of change, start and end: quick even for a slide of many gigabytes."""
    status = path.stat()
    digest = hashlib.sha256(f"{status.st_size}:{status.st_mtime_ns if with_time else 0}".encode())
    with path.open("rb") as file:
        digest.update(file.read(_SAMPLE_BYTES))
        file.seek(max(status.st_size - _SAMPLE_BYTES, 0))
        digest.update(file.read())
    return digest.hexdigest()
