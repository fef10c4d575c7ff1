"""The database's schema, as the steps that lead to it. A new file takes them all, and an old one those it lacks."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gas_monai.viewer.contents import content_key

_RELEASED = (
    "CREATE TABLE scales (slide TEXT PRIMARY KEY, size INTEGER NOT NULL, mpp REAL NOT NULL)",
    "CREATE TABLE exposures (slide, viewer, region, weights, shown_at)",
    "CREATE TABLE reads (slide, viewer, stage, reader, diagnosis, confidence, seconds, regions, weights, saved_at)",
    """CREATE TABLE studies (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, secret TEXT NOT NULL, seed INTEGER NOT NULL,
        weights TEXT NOT NULL, created_at TEXT NOT NULL)""",
    """CREATE TABLE patches (
        id INTEGER PRIMARY KEY, study INTEGER NOT NULL REFERENCES studies, part TEXT NOT NULL, kind TEXT NOT NULL,
        source TEXT NOT NULL, x INTEGER NOT NULL, y INTEGER NOT NULL, png BLOB NOT NULL)""",
    """CREATE TABLE answers (
        patch INTEGER NOT NULL REFERENCES patches, viewer TEXT NOT NULL, reader TEXT NOT NULL, answer TEXT NOT NULL,
        seconds REAL NOT NULL, saved_at TEXT NOT NULL, PRIMARY KEY (viewer, patch))""",
)
# `slide` is a content key throughout. `viewer` is a reader's folded name, or the browser of one who gave none.
_BY_CONTENT = (
    *(f"ALTER TABLE {table} RENAME TO old_{table}" for table in ("scales", "exposures", "reads")),
    "CREATE TABLE scales (slide TEXT PRIMARY KEY, mpp REAL NOT NULL)",
    "CREATE TABLE arrivals (slide TEXT PRIMARY KEY, at REAL NOT NULL)",
    "CREATE TABLE looks (slide TEXT PRIMARY KEY, generated INTEGER NOT NULL, aspect REAL NOT NULL, look BLOB NOT NULL)",
    "CREATE TABLE copies (original TEXT NOT NULL, copy TEXT NOT NULL, PRIMARY KEY (original, copy))",
    "CREATE TABLE study_slides (study INTEGER NOT NULL, slide TEXT NOT NULL, PRIMARY KEY (study, slide))",
    """CREATE TABLE exposures (
        id INTEGER PRIMARY KEY, slide TEXT NOT NULL, viewer TEXT NOT NULL, reader TEXT NOT NULL, browser TEXT NOT NULL,
        region TEXT NOT NULL, weights TEXT NOT NULL, shown_at TEXT NOT NULL,
        UNIQUE (slide, viewer, browser, region, weights))""",
    # `clock` is the reader's time on the slide so far, and `last_exposure` the newest exposure of anyone by then.
    """CREATE TABLE reads (
        id INTEGER PRIMARY KEY, slide TEXT NOT NULL, name TEXT NOT NULL, viewer TEXT NOT NULL, reader TEXT NOT NULL,
        stage TEXT NOT NULL, diagnosis TEXT NOT NULL, confidence INTEGER NOT NULL, seconds REAL NOT NULL,
        clock REAL NOT NULL, regions TEXT NOT NULL, weights TEXT NOT NULL, seen_here_by TEXT NOT NULL,
        last_exposure INTEGER NOT NULL, saved_at TEXT NOT NULL)""",
    "CREATE INDEX reads_of_slide ON reads (slide)",
    """CREATE TABLE clocks (
        slide TEXT NOT NULL, viewer TEXT NOT NULL, seconds REAL NOT NULL, ticked_at REAL,
        PRIMARY KEY (slide, viewer))""",
    """CREATE TABLE statements (
        id INTEGER PRIMARY KEY, viewer TEXT NOT NULL, reader TEXT NOT NULL, other TEXT NOT NULL, slide TEXT NOT NULL,
        same INTEGER NOT NULL, said_at TEXT NOT NULL)""",
    """CREATE TABLE closings (
        id INTEGER PRIMARY KEY, study INTEGER NOT NULL, closed INTEGER NOT NULL, last_read INTEGER NOT NULL,
        at TEXT NOT NULL)""",
    "INSERT OR REPLACE INTO scales SELECT content_of(slide, size), mpp FROM old_scales",
    """INSERT OR IGNORE INTO exposures
        SELECT NULL, content_of(slide), viewer, IIF(viewer LIKE 'reader:%', substr(viewer, 8), ''),
            IIF(viewer LIKE 'browser:%', substr(viewer, 9), ''), region, weights, shown_at
        FROM (SELECT * FROM old_exposures UNION ALL
            SELECT name, viewer, 'blinded study', weights, MIN(saved_at)
            FROM answers JOIN patches ON patch = patches.id JOIN sources USING (study)
            JOIN (SELECT id AS study, weights FROM studies) USING (study) GROUP BY 1, 2, 4)
        ORDER BY shown_at""",
    """INSERT INTO reads
        SELECT NULL, content_of(slide), slide, viewer, reader, stage, diagnosis, confidence, seconds,
            SUM(seconds) OVER (PARTITION BY slide, viewer ORDER BY stage DESC), regions, weights, '',
            (SELECT IFNULL(MAX(id), 0) FROM exposures WHERE shown_at < saved_at), saved_at
        FROM old_reads ORDER BY saved_at, stage DESC""",
    "INSERT INTO clocks SELECT slide, viewer, MAX(clock), NULL FROM reads GROUP BY 1, 2",
    "INSERT OR IGNORE INTO study_slides SELECT study, content_of(name) FROM sources",
    *(f"DROP TABLE {table}" for table in ("old_scales", "old_exposures", "old_reads", "sources")),
    *(
        f"CREATE TRIGGER {table}_keeps_{change} BEFORE {change} ON {table} "
        f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
        for table in ("reads", "exposures", "answers", "statements", "closings")
        for change in ("update", "delete")
    ),
)


def _as_released(connection: sqlite3.Connection, _: Path) -> None:
    for statement in _RELEASED:
        connection.execute(statement)


def _by_content(connection: sqlite3.Connection, slides: Path) -> None:
    """Version 1 knew a slide by its name. Each name goes to the file that has it now, or else stands alone."""

    def content_of(name: str, size: int | None = None) -> str:
        with suppress(OSError):
            if size in (None, (slides / name).stat().st_size):
                return content_key(slides / name)
        return f"name:{name}"

    connection.create_function("content_of", -1, content_of)
    # A patch has only its file's name, so it counts for every slide of that name.
    connection.execute("CREATE TEMP TABLE sources (study, name)")
    if sources := connection.execute("SELECT DISTINCT study, source FROM patches WHERE kind != 'ffpe'").fetchall():
        files = list(slides.rglob("*"))
        for study, source in sources:
            names = (file.relative_to(slides).as_posix() for file in files if file.name == source)
            connection.executemany("INSERT INTO sources VALUES (?, ?)", ((study, name) for name in names))
    for statement in _BY_CONTENT:
        connection.execute(statement)


STEPS: tuple[Callable[[sqlite3.Connection, Path], None], ...] = (_as_released, _by_content)
