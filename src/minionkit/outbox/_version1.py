"""Format 1, in which an outbox was one SQLite database. Failures are OSError."""

import errno
import os
import re
import sqlite3
import zlib
from contextlib import closing
from typing import Any
from urllib.parse import quote

_VERSION, _APPLICATION = slice(60, 64), slice(68, 72)  # in SQLite's header
_SETTINGS = """
    PRAGMA writable_schema = ON;  -- or a file cut short is refused whole
    PRAGMA journal_mode = PERSIST;  -- the journal is padded, so that a full disk can be drained
"""
_ROW = "SELECT crc, CAST(data AS BLOB) FROM messages WHERE position = ? AND id = ?"
_NOT_DAMAGE = re.compile("is locked|unable to open|readonly|is full")  # Python 3.10 has no codes


def is_outbox(path: str) -> bool:
    """Whether `path` is a file, empty or in this format. If the header is lost, a journal tells."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        header = file.read(100)
    if header[_APPLICATION] == b"mkob":
        return int.from_bytes(header[_VERSION], "big") == 1
    return not header or (not header.startswith(b"SQLite") and os.path.exists(f"{path}-journal"))


def ids(path: str) -> set[str]:
    """The ids of the messages, and "" if damage may hide some."""
    # Either the table or its index lists them, so one bad page cannot hide the rest.
    rows = _run(path, "SELECT id FROM messages NOT INDEXED")
    rows += _run(path, "SELECT id FROM messages ORDER BY id")
    return {str(row[0]) if row else "" for row in rows}


def read(path: str, message_id: str) -> bytes | None:
    """A message's JSON, or None if it is gone or damaged. The migration reports damage."""
    match _run(path, _ROW, message_id[:12], message_id):
        case [(crc, bytes(data))] if zlib.crc32(data) == crc:
            return data
    return None


def remove(path: str, message_id: str) -> bool:
    """Delete a message, unless it is gone. With the last one, the file frees its space."""
    was_waiting = read(path, message_id) is not None
    if None in _run(path, "DELETE FROM messages WHERE id = ?", message_id):
        raise OSError(errno.EBADMSG, "The file is damaged")
    if not _run(path, "SELECT position FROM messages LIMIT 1"):
        os.truncate(path, 0)
    return was_waiting


def _run(path: str, statement: str, *values: str) -> list[Any]:
    """A statement's rows. If it meets damage, the last is None."""
    rows: list[Any] = []
    if os.path.getsize(path):
        uri = f"file:{quote(os.fsencode(path))}?mode=rw"  # which never creates a file
        try:
            with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as database:
                rows.extend(database.executescript(_SETTINGS).execute(statement, values))
        except (sqlite3.DatabaseError, UnicodeError) as error:
            if _NOT_DAMAGE.search(str(error)):
                raise OSError(str(error)) from error
            rows.append(None)
    return rows
