"""minionkit, through its public API and on its defaults."""

import time

from benchmarks.work import FUNCTION, START, ZONE, body
from minionkit.jobs import parse_schedule
from minionkit.scheduler import AsyncRunner, Runner, Scheduler
from minionkit.store import ScheduleStore


def parse(jobs, **keys):
    schedule = parse_schedule({job.name: job.spec() | keys for job in jobs})
    assert not schedule.problems, schedule.problems[0]
    return schedule


def new_scheduler(folder=None, clock=time):
    return Scheduler(timezone=ZONE.key, clock=clock, state_file=folder and folder / "state.db")


class Core:
    def __init__(self, jobs, clock, folder):
        schedule = parse(jobs, run_on_start=False)
        clock.move_to(START)
        self.scheduler = new_scheduler(folder, clock)
        self.scheduler.update(schedule)

    def turn(self):
        scheduler = self.scheduler
        for run in scheduler.due():
            body(*run.job.args)
            scheduler.finish(run)
        scheduler.next_wakeup()


class Threaded:
    def __init__(self, jobs, body, folder):
        scheduler = new_scheduler(folder)
        scheduler.update(parse(jobs))
        runner = Runner(scheduler, {FUNCTION: body})
        self.start, self.stop = runner.start, runner.stop


class Async:
    def __init__(self, jobs, body):
        scheduler = new_scheduler()
        scheduler.update(parse(jobs))
        runner = AsyncRunner(scheduler, {FUNCTION: body})
        self.start, self.stop = runner.start, runner.stop


class Store:
    def __init__(self, folder):
        self.store = ScheduleStore(folder / "_schedule.conf")

    def fill(self, jobs):
        self.store.sync("local", {job.name: job.spec() for job in jobs})

    def add(self, job):
        self.store.put(job.name, job.spec())

    def names(self):
        return [job.name for job in self.store.read().jobs.values()]
