"""The viewer's SQLite file. A write is on disk before its request is answered."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from gas_monai.errors import GasError

SCHEMA_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS scales (slide TEXT PRIMARY KEY, size INTEGER NOT NULL, mpp REAL NOT NULL);
CREATE TABLE IF NOT EXISTS exposures (
    slide TEXT NOT NULL, viewer TEXT NOT NULL, region TEXT NOT NULL, weights TEXT NOT NULL, shown_at TEXT NOT NULL,
    PRIMARY KEY (viewer, slide, region, weights));
CREATE TABLE IF NOT EXISTS reads (
    slide TEXT NOT NULL, viewer TEXT NOT NULL, stage TEXT NOT NULL, reader TEXT NOT NULL, diagnosis TEXT NOT NULL,
    confidence INTEGER NOT NULL, seconds REAL NOT NULL, regions TEXT NOT NULL, weights TEXT NOT NULL,
    saved_at TEXT NOT NULL, PRIMARY KEY (slide, viewer, stage));
CREATE TABLE IF NOT EXISTS studies (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, secret TEXT NOT NULL, seed INTEGER NOT NULL,
    weights TEXT NOT NULL, created_at TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS patches (
    id INTEGER PRIMARY KEY, study INTEGER NOT NULL REFERENCES studies, part TEXT NOT NULL, kind TEXT NOT NULL,
    source TEXT NOT NULL, x INTEGER NOT NULL, y INTEGER NOT NULL, png BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS answers (
    patch INTEGER NOT NULL REFERENCES patches, viewer TEXT NOT NULL, reader TEXT NOT NULL, answer TEXT NOT NULL,
    seconds REAL NOT NULL, saved_at TEXT NOT NULL, PRIMARY KEY (viewer, patch));
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


def state_folder(slides: Path) -> Path:
    """`.gas` beside the slides; for a folder that cannot be written, one under the user's home."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    elsewhere = home / "gas-monai" / hashlib.sha256(os.fsencode(slides.resolve())).hexdigest()[:16]
    is_writable = os.access(slides, os.W_OK) and slides.stat().st_mode & 0o222
    return slides / ".gas" if (slides / ".gas").is_dir() or (is_writable and not elsewhere.is_dir()) else elsewhere


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Database:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / "viewer.db"
        with self._connect() as connection:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > SCHEMA_VERSION:
                raise GasError(f"{self.path}: was written by a newer gas-monai (schema {version}). Upgrade it.")
            if version == 0:
                connection.executescript(_SCHEMA)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection:
                connection.row_factory = sqlite3.Row
                yield connection
        except sqlite3.DatabaseError as error:
            raise GasError(f"{self.path}: {error}. Nothing was saved. Check the disk, or restore a backup.") from error

    def query(self, statement: str, *parameters: object) -> list[sqlite3.Row]:
        with self._connect() as connection:
            return connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock from the start, so that a check and the write that rests on it cannot be parted."""
        with self._connect() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
