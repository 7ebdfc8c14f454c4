"""APScheduler 3, with its memory store or with SQLite."""

from datetime import datetime

import sqlalchemy
from apscheduler.executors.base import BaseExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers import base
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from benchmarks.work import START, ZONE, body

# A late run is made once and never dropped, as in minionkit. This also spares a clock read.
OPTIONS = {"timezone": ZONE, "job_defaults": {"coalesce": True, "misfire_grace_time": None}}


class Inline(BaseExecutor):
    """Leaner than its own DebugExecutor: no logging and no events."""

    def _do_submit_job(self, job, run_times):
        job.func(*job.args)
        self._run_job_success(job.id, [])


class Threadless(base.BaseScheduler):
    def __init__(self, **options):
        super().__init__(executors={"default": Inline()}, **OPTIONS, **options)

    def wakeup(self):
        pass

    def shutdown(self, wait=True):
        super().shutdown(wait)


def add(scheduler, job, function=body, origin=None, **options):
    first = origin and datetime.fromtimestamp(origin + job.seconds, ZONE)
    trigger = IntervalTrigger(seconds=job.seconds, start_date=first, timezone=ZONE)
    scheduler.add_job(function, trigger, args=[job.name], id=job.name, **options)


def follow(clock):
    class Shifted(datetime):
        @staticmethod
        def now(zone):
            return datetime.fromtimestamp(clock.time(), zone)

    base.datetime = Shifted


def load(scheduler, folder, fill):
    """Start the scheduler, paused, and fill it. Filling is not timed, so it is not synced."""
    if folder is None:
        scheduler.start(paused=True)
        return fill()

    def no_sync(connection, record):
        connection.execute("PRAGMA synchronous=OFF")

    engine = sqlalchemy.create_engine(f"sqlite:///{folder / 'jobs.sqlite'}")
    sqlalchemy.event.listen(engine, "connect", no_sync)
    scheduler.add_jobstore(SQLAlchemyJobStore(engine=engine))
    scheduler.start(paused=True)
    fill()
    sqlalchemy.event.remove(engine, "connect", no_sync)
    return engine.dispose()


class Core:
    def __init__(self, jobs, clock, folder):
        follow(clock)
        scheduler = Threadless()
        load(scheduler, folder, lambda: [add(scheduler, j, origin=START) for j in jobs])
        scheduler.resume()
        self.turn = scheduler._process_jobs


def add_all(scheduler, jobs, body):
    for job in jobs:
        add(scheduler, job, body, next_run_time=datetime.now(ZONE))


class Async:
    def __init__(self, jobs, body):
        self.scheduler = AsyncIOScheduler(**OPTIONS)
        load(self.scheduler, None, lambda: add_all(self.scheduler, jobs, body))

    async def start(self):
        self.scheduler.resume()

    async def stop(self):
        self.scheduler.shutdown()


class Threaded:
    def __init__(self, jobs, body, folder):
        self.scheduler = BackgroundScheduler(**OPTIONS)
        load(self.scheduler, folder, lambda: add_all(self.scheduler, jobs, body))
        self.start, self.stop = self.scheduler.resume, self.scheduler.shutdown


class Store:
    def __init__(self, folder):
        self.folder = folder
        store = SQLAlchemyJobStore(url=f"sqlite:///{folder / 'jobs.sqlite'}")
        self.scheduler = Threadless(jobstores={"default": store})
        self.scheduler.start()

    def fill(self, jobs):
        filler = Threadless()
        load(filler, self.folder, lambda: [add(filler, job) for job in jobs])

    def add(self, job):
        add(self.scheduler, job)

    def names(self):
        return [job.id for job in self.scheduler.get_jobs()]
