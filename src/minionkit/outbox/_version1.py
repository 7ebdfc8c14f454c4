"""Reads format 1, in which an outbox was one SQLite database."""

import os
import re
import sqlite3
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

_VERSION, _APPLICATION = slice(60, 64), slice(68, 72)  # in SQLite's header
_ROW = "SELECT id, crc, CAST(data AS BLOB) FROM messages WHERE position = ?"
# Either the table or its index lists the messages, so one bad page cannot hide the rest.
_POSITIONS = (
    "SELECT position FROM messages NOT INDEXED",
    "SELECT CAST(substr(id, 1, 12) AS INTEGER) FROM messages ORDER BY id",
)
_NOT_DAMAGE = re.compile("is locked|unable to open|readonly|is full")  # Python 3.10 has no codes


def is_outbox(path: str) -> bool:
    """Whether a file is empty or in this format. If its header is lost, its journal tells."""
    with open(path, "rb") as file:
        header = file.read(100)
    if header[_APPLICATION] == b"mkob":
        return int.from_bytes(header[_VERSION], "big") == 1
    return not header or (not header.startswith(b"SQLite") and os.path.exists(f"{path}-journal"))


def read(path: str) -> Generator[tuple[str, bytes] | None, None, None]:
    """Yield each message's id and JSON, and None wherever the file is damaged."""
    if not os.path.getsize(path):
        return
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA writable_schema = ON")  # or a file cut short is refused whole
        listed = {row for query in _POSITIONS for row in _rows(database, query)}
        if None in listed:
            yield None
        for (position,) in sorted(row for row in listed if row and isinstance(row[0], int)):
            match list(_rows(database, _ROW, position)):
                case [(str(message_id), crc, bytes(data))] if zlib.crc32(data) == crc:
                    yield message_id, data
                case _:
                    yield None


def _rows(database: sqlite3.Connection, query: str, *values: int) -> Iterator[Any]:
    """A query's rows. If it meets damage, the last is None."""
    try:
        yield from database.execute(query, values)
    except (sqlite3.DatabaseError, UnicodeError) as error:
        if _NOT_DAMAGE.search(str(error)):
            raise
        yield None
