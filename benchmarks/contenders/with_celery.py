"""Celery beat's scheduler, with no broker. Each of its ticks sends at most one task."""

from datetime import datetime

from celery import Celery, beat
from celery.schedules import crontab

from benchmarks.work import FUNCTION, START, ZONE, body


class Inline(beat.Scheduler):
    producer = None

    def apply_entry(self, entry, producer=None):
        body(*entry.args)


class Core:
    def __init__(self, jobs, clock=None):
        app = Celery(broker="memory://")
        app.conf.timezone = ZONE.key
        if clock:
            app.now = lambda: datetime.fromtimestamp(clock.time(), ZONE)
        scheduler = Inline(app, lazy=True)
        for job in jobs:
            scheduler.add(
                name=job.name,
                task=FUNCTION,
                args=[job.name],
                schedule=crontab.from_string(job.cron) if job.cron else job.seconds,
                last_run_at=clock and datetime.fromtimestamp(START, ZONE),
            )
        self.turn = scheduler.tick
