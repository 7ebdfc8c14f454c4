"""APScheduler on SQLite, tuned: a write-ahead log that is still synced at every commit."""

from benchmarks.contenders import with_apscheduler


class Store(with_apscheduler.Store):
    pragmas = ("journal_mode=WAL", "synchronous=FULL")
