"""APScheduler 3, with its memory store or with SQLite."""

from datetime import datetime

import sqlalchemy
from apscheduler.executors.base import BaseExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers import base
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger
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
        self.start()

    def wakeup(self):
        pass

    def shutdown(self, wait=True):
        super().shutdown(wait)


def add(scheduler, job, function=body, origin=None, **options):
    if job.cron:
        trigger = CronTrigger.from_crontab(job.cron, ZONE)
    else:
        first = origin and datetime.fromtimestamp(origin + job.seconds, ZONE)
        trigger = IntervalTrigger(seconds=job.seconds, start_date=first, timezone=ZONE)
    scheduler.add_job(function, trigger, args=[job.name], id=job.name, **options)


def follow(clock):
    class Shifted(datetime):
        @staticmethod
        def now(zone):
            return datetime.fromtimestamp(clock.time(), zone)

    base.datetime = Shifted


class Core:
    def __init__(self, jobs, clock=None):
        if clock:
            follow(clock)
        scheduler = Threadless()
        for job in jobs:
            add(scheduler, job, origin=clock and START)
        self.turn = scheduler._process_jobs


class Threaded:
    def __init__(self, jobs, body, *, at_once):
        self.scheduler = BackgroundScheduler(**OPTIONS)
        self.scheduler.start(paused=True)
        options = {"next_run_time": datetime.now(ZONE)} if at_once else {}
        for job in reversed(jobs):  # the soonest last, so that none falls due during the loading
            add(self.scheduler, job, body, **options)
        self.start, self.stop = self.scheduler.resume, self.scheduler.shutdown

    def slot(self, name):
        return self.scheduler.get_job(name).next_run_time.timestamp()


class Store:
    pragmas = ()

    def __init__(self, folder):
        self.engine = sqlalchemy.create_engine(f"sqlite:///{folder / 'jobs.sqlite'}")
        sqlalchemy.event.listen(self.engine, "connect", self.configure)
        self.scheduler = Threadless(jobstores={"default": SQLAlchemyJobStore(engine=self.engine)})

    def configure(self, connection, record):
        for pragma in self.pragmas:
            connection.execute(f"PRAGMA {pragma}")

    def fill(self, jobs):
        self.pragmas = (*self.pragmas, "synchronous=OFF")  # filling is not timed
        self.engine.dispose()
        for job in jobs:
            self.add(job)
        self.engine.dispose()

    def add(self, job):
        add(self.scheduler, job)

    def names(self):
        return [job.id for job in self.scheduler.get_jobs()]
