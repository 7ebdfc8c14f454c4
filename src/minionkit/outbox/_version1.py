"""Format 1, in which an outbox was one SQLite database. Failures are OSError."""

import errno
import os
import re
import sqlite3
import tempfile
import zlib
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote

# Fields of SQLite's header.
_PAGE_COUNT, _VERSION, _APPLICATION = slice(28, 32), slice(60, 64), slice(68, 72)
_PAGE = 4096
_SCHEMA = f"""
    PRAGMA page_size = {_PAGE}; PRAGMA application_id = 0x6D6B6F62; PRAGMA user_version = 1;
    CREATE TABLE messages (position INTEGER PRIMARY KEY, id TEXT UNIQUE, crc INTEGER, data BLOB);
"""
_SETTINGS = """
    PRAGMA writable_schema = ON;  -- or a file cut short is refused whole
    PRAGMA journal_mode = PERSIST;  -- the journal is padded, so that a full disk can be drained
"""
_ROW = "SELECT crc, CAST(data AS BLOB) FROM messages WHERE position = ? AND id = ?"
_NOT_DAMAGE = re.compile("is locked|unable to open|readonly|is full")  # Python 3.10 has no codes


def is_outbox(path: str) -> bool:
    """Whether `path` is a file, empty or in this format, even if its header is lost."""
    if not os.path.isfile(path):
        return False
    if (header := _page(path, 0)).startswith(b"SQLite format 3"):
        return header[_APPLICATION] == b"mkob" and header[_VERSION] == b"\0\0\0\1"
    return not os.path.getsize(path) or os.path.exists(f"{path}-journal") or _has_layout(path)


def restore_first_page(path: str) -> None:
    """Rewrite the first page if it is damaged. It holds no messages, only the fixed schema."""
    if None in _run(path, "SELECT 1 FROM messages LIMIT 0") and _has_layout(path):
        with tempfile.TemporaryDirectory() as scratch, open(path, "r+b") as file:
            with closing(sqlite3.connect(f"{scratch}/empty")) as database:
                database.executescript(_SCHEMA)
            page = bytearray(_page(f"{scratch}/empty", 0))
            page[_PAGE_COUNT] = bytes(4)  # so that SQLite goes by the file's size
            file.write(page)


def ids(path: str) -> set[str]:
    """The ids of the messages, and "" if damage may hide some."""
    # Either the table or its index lists them, so one bad page cannot hide the rest.
    rows = _run(path, "SELECT id FROM messages NOT INDEXED")
    rows += _run(path, "SELECT id FROM messages ORDER BY id")
    return {str(row[0]) if row else "" for row in rows}


def read(path: str, message_id: str) -> bytes | None:
    """A message's JSON, or None if it is gone."""
    data = intact(path, message_id)
    if data is None and message_id in ids(path):
        raise OSError(errno.EBADMSG, "wrong checksum")
    return data


def intact(path: str, message_id: str) -> bytes | None:
    """A message's JSON, or None if it is gone or damaged."""
    match _run(path, _ROW, message_id[:12], message_id):
        case [(crc, bytes(data))] if zlib.crc32(data) == crc:
            return data
    return None


def remove(path: str, message_id: str) -> bool:
    """Delete a message, unless it is gone. With the last one, the file frees its space."""
    was_waiting = intact(path, message_id) is not None
    if None in _run(path, "DELETE FROM messages WHERE id = ?", message_id):
        raise OSError(errno.EBADMSG, "The file is damaged")
    if not _run(path, "SELECT position FROM messages LIMIT 1"):
        os.truncate(path, 0)
    return was_waiting


def _has_layout(path: str) -> bool:
    """Whether the next three pages begin as ours do: a table, its index, a table of one row."""
    starts = b"".join(_page(path, number)[:5] for number in (1, 2, 3))
    return bool(re.fullmatch(rb"(?s)[\x05\x0d]....[\x02\x0a]....\x0d..\x00\x01", starts))


def _page(path: str, number: int) -> bytes:
    """A page, or nothing if it is in a bad block."""
    with open(path, "rb", buffering=0) as file, suppress(OSError):
        file.seek(number * _PAGE)
        return file.read(_PAGE)
    return b""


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
