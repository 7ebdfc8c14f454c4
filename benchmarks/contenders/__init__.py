"""One adapter for each library, imported only in the process that measures it.

An adapter has those of these that its library can do:

- `Core(jobs, clock, folder)`: the scheduler without threads. `turn()` is one pass of its loop: run
  what is due, inline, and work out how long to sleep.
- `Threaded(jobs, body, folder)`: the real runner, with every job due. `start()` and `stop()`.
- `Async(jobs, body)`: the same for asyncio. `await start()` and `stop()`.
- `Store(folder)`: durable jobs. `fill(jobs)`, `add(job)` and `names()`, which loads every job.

Given a `folder`, `Core` and `Threaded` record every run there.
"""

import importlib

MINIONKIT = "minionkit"
APSCHEDULER = "APScheduler"
SALT = "Salt"
FLOOR = "floor"


def adapter(contender):
    return importlib.import_module(f"{__name__}.with_{contender.lower()}")
