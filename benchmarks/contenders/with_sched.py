"""The standard library's `sched`. It has no repeating jobs, so each one books its next run."""

import sched
import time

from benchmarks.work import START, body


class Core:
    def __init__(self, jobs, clock=None):
        if clock:
            clock.move_to(START)
        self.scheduler = sched.scheduler((clock or time).time, lambda seconds: None)
        now = self.scheduler.timefunc()
        for job in jobs:
            self.book(job.name, job.seconds, now)

    def book(self, name, seconds, last):
        self.scheduler.enterabs(last + seconds, 0, self.fire, (name, seconds, last + seconds))

    def fire(self, name, seconds, slot):
        body(name)
        self.book(name, seconds, slot)

    def turn(self):
        self.scheduler.run(blocking=False)
