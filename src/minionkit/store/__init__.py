"""A durable schedule that many writers can share, in a text file that Salt can read."""

from minionkit.store._backend import Backend, MemoryBackend, Stored
from minionkit.store._errors import (
    Conflict,
    DamagedStore,
    JobNotFound,
    StoreError,
    UnconfirmedWrite,
)
from minionkit.store._results import Changes, Recovery
from minionkit.store._store import ScheduleStore
from minionkit.store._transaction import Transaction
from minionkit.store._view import StoredSchedule

__all__ = [
    "Backend",
    "Changes",
    "Conflict",
    "DamagedStore",
    "JobNotFound",
    "MemoryBackend",
    "Recovery",
    "ScheduleStore",
    "StoreError",
    "Stored",
    "StoredSchedule",
    "Transaction",
    "UnconfirmedWrite",
]
