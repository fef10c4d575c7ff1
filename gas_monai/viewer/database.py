"""The viewer's SQLite file. A write is on disk before its request is answered."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from gas_monai.errors import GasError
from gas_monai.viewer.migrations import STEPS

SCHEMA_VERSION = len(STEPS)


def state_folder(slides: Path) -> Path:
    """`.gas` beside the slides; for a folder that cannot be written, one under the user's home."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    elsewhere = home / "gas-monai" / hashlib.sha256(os.fsencode(slides.resolve())).hexdigest()[:16]
    is_writable = os.access(slides, os.W_OK) and slides.stat().st_mode & 0o222
    return slides / ".gas" if (slides / ".gas").is_dir() or (is_writable and not elsewhere.is_dir()) else elsewhere


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Database:
    """The one of a folder of slides, made or brought up to date as it is opened."""

    def __init__(
        self, slides: Path, name: str = "viewer.db", steps: Sequence[Callable[[sqlite3.Connection, Path], None]] = STEPS
    ) -> None:
        self.path = state_folder(slides) / name
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.transaction() as connection:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > len(steps):
                raise GasError(f"{self.path}: was written by a newer gas-monai (schema {version}). Upgrade it.")
            for number, step in enumerate(steps[version:], version + 1):
                step(connection, slides)
                connection.execute(f"PRAGMA user_version = {number}")

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection:
                connection.row_factory = sqlite3.Row
                yield connection
        except sqlite3.DatabaseError as error:
            raise GasError(f"{self.path}: {error}. Check the disk, or restore a backup.") from error

    def query(self, statement: str, *parameters: object) -> list[sqlite3.Row]:
        with self.connect() as connection:
            return connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock from the start, so that a check and the write that rests on it cannot be parted."""
        with self.connect() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
