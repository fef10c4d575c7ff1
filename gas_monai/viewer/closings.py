"""A study's results are kept from its readers until its owner closes it."""

import sqlite3

from gas_monai.viewer.database import Database, now

PROSPECTIVE = 0  # blinded studies are numbered from 1


def is_closed(connection: sqlite3.Connection, study: int) -> bool:
    last = connection.execute("SELECT closed FROM closings WHERE study = ? ORDER BY id DESC", (study,)).fetchone()
    return bool(last and last["closed"])


def is_sealed(connection: sqlite3.Connection, slide: str) -> bool:
    """No more reads: the study is closed, or was once, which showed readers this slide's reference."""
    statement = "SELECT 1 FROM reads JOIN closings ON study = ? AND closed AND reads.id <= last_read WHERE slide = ?"
    return is_closed(connection, PROSPECTIVE) or bool(connection.execute(statement, (PROSPECTIVE, slide)).fetchone())


def set_closed(database: Database, study: int, closed: bool) -> None:
    with database.transaction() as connection:
        statement = "INSERT INTO closings SELECT NULL, ?, ?, IFNULL(MAX(id), 0), ? FROM reads"
        connection.execute(statement, (study, closed, now()))
