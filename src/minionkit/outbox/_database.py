"""The outbox's file: an SQLite database that is opened for each transaction.

Holding nothing open costs a fraction of an fsync. In return an outbox needs no descriptor and no
close(), may be used from any thread, and notices a file that was deleted or replaced.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from minionkit import _files
from minionkit._messages import printable
from minionkit.outbox._errors import OutboxError

_APPLICATION_ID = 0x6D6B6F62  # "mkob"
_VERSION = 1
_LOCK_TIMEOUT = 30.0
_PRIVATE = 0o600
_PAGE = 4096
_ACK_JOURNAL = 24 * _PAGE  # an ack may rebalance each level of the table and of its index

_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_VERSION};
CREATE TABLE messages (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, crc INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE TABLE totals (messages INTEGER NOT NULL, bytes INTEGER NOT NULL, position INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0, 0);
CREATE TRIGGER added AFTER INSERT ON messages BEGIN
    UPDATE totals
    SET messages = messages + 1, bytes = bytes + length(new.data), position = new.position;
END;
CREATE TRIGGER removed AFTER DELETE ON messages BEGIN
    UPDATE totals SET messages = messages - 1, bytes = bytes - length(old.data);
END;
COMMIT;
"""

_SETTINGS = """
PRAGMA journal_mode = PERSIST;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = FAST;
"""


@contextmanager
def transaction(path: str) -> Iterator[sqlite3.Connection]:
    """Open the outbox, creating it if need be, and commit durably at the end of the block."""
    name = f"the outbox {printable(path)}"
    try:
        _files.make_folder(os.path.dirname(path))
        # SQLite's own lock backs off for up to 100 ms, so a busy writer would starve the others.
        with _files.locked(f"{path}.lock", timeout=_LOCK_TIMEOUT, like=path):
            with suppress(FileExistsError):  # SQLite gives its journal the same mode
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _PRIVATE))
            database = sqlite3.connect(path, timeout=_LOCK_TIMEOUT, isolation_level=None)
            with closing(database):
                _prepare(database, path, name)
                database.execute("BEGIN")
                yield database
                database.execute("COMMIT")
                _reserve_journal(path)
    except (OSError, sqlite3.OperationalError) as error:
        advice = "check the path, its permissions and the disk's free space"
        raise OutboxError(f"cannot use {name}: {printable(str(error))}; {advice}") from error
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise OutboxError(
            f"{name} is damaged, or is another kind of file ({printable(str(error))}); "
            "move it away to start an empty one"
        ) from error


def _reserve_journal(path: str) -> None:
    """Pad the rollback journal, which PERSIST keeps, so that an ack works on a full disk."""
    # The transaction has committed, so a lack of room for this must not fail it.
    with suppress(OSError), open(f"{path}-journal", "r+b") as journal:
        wanted = min(os.path.getsize(path) + _PAGE, _ACK_JOURNAL)
        journal.write(bytes(max(wanted - journal.seek(0, os.SEEK_END), 0)))


def _prepare(database: sqlite3.Connection, path: str, name: str) -> None:
    """Check that the file is ours before anything writes to it. An empty file becomes ours."""
    (application,) = database.execute("PRAGMA application_id").fetchone()
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if os.path.isfile(path) and not os.path.getsize(path):
        os.chmod(path, _PRIVATE)
        database.executescript(_SETTINGS + _SCHEMA)
        _files.sync_folder(os.path.dirname(path))
    elif application != _APPLICATION_ID:
        raise OutboxError(f"{name} is another kind of file; give the outbox a file of its own")
    elif version != _VERSION:
        raise OutboxError(f"{name} has format version {version}; upgrade minionkit to read it")
    else:
        database.executescript(_SETTINGS)
