"""A fixed number of open databases for the whole process.

An open database takes three descriptors, and a proxy may have a thousand schedulers. So each
journal is given one of a few shared slots, and closes the previous user's database to open its own.
Where a slot is crowded, a journal closes its own after the write, which frees SQLite's memory.
"""

import os
import sqlite3
import threading
import weakref

SLOTS = 32


class Slot:
    """At most one open database. Hold `lock` to use it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self.owner: str | None = None  # the token of the journal whose database is open
        self.connection: sqlite3.Connection | None = None

    @property
    def is_crowded(self) -> bool:
        """Whether so many journals share this slot that none can expect to keep it."""
        return len(self.users) > 8

    def close(self) -> None:
        connection, self.connection, self.owner = self.connection, None, None
        if connection:
            connection.close()

    def close_if_owner(self, token: str) -> None:
        """Clean up after a journal that is gone. A garbage collection must not wait for a lock."""
        if self.lock.acquire(blocking=False):
            try:
                if self.owner == token:
                    self.close()
            finally:
                self.lock.release()


_slots = [Slot() for _ in range(SLOTS)]


def slot_for(journal: object, token: str) -> Slot:
    """The least used slot. The journal's database is closed when it is collected, or at exit."""
    slot = min(_slots, key=lambda slot: len(slot.users))
    slot.users.add(journal)
    weakref.finalize(journal, slot.close_if_owner, token)
    return slot


def _close_all() -> None:
    """SQLite's locks are not inherited, so a connection that crosses a fork can lose data."""
    for slot in _slots:
        slot.lock.acquire()
        slot.close()


def _unlock_all() -> None:
    for slot in _slots:
        slot.lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all, after_in_parent=_unlock_all, after_in_child=_unlock_all)
