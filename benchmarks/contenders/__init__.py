"""One adapter for each library, imported only in the process that measures it.

An adapter has those of these that its library can do:

- `Core(jobs, clock)`: the scheduler without threads. `turn()` is one pass of its loop: run what is
  due, inline, and work out how long to sleep.
- `Threaded(jobs, body, at_once=)`: the real runner. `start()`, `stop()` and `slot(name)`.
- `Async(jobs, body)`: the runner for asyncio, with every job due. `await start()` and `stop()`.
- `Store(folder)`: durable jobs. `fill(jobs)`, `add(job)` and `names()`, which loads every job.

Given a `folder`, `Core` and `Threaded` record every run there.
"""

import importlib

MINIONKIT = "minionkit"
APSCHEDULER = "APScheduler"
APSCHEDULER_EXTRA = "APScheduler EXTRA"
APSCHEDULER_WAL = "APScheduler WAL"
SALT = "Salt"
CELERY = "Celery"
SCHEDULE = "schedule"
SCHED = "sched"


def adapter(contender):
    return importlib.import_module(f"{__name__}.with_{contender.lower().replace(' ', '_')}")
