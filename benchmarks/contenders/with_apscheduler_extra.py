"""APScheduler on SQLite, with the commit itself synced. By default a power cut can undo it."""

from benchmarks.contenders import with_apscheduler


class Store(with_apscheduler.Store):
    pragmas = ("synchronous=EXTRA",)
