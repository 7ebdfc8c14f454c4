"""The `schedule` package. It has no cron, no store and no threads."""

from datetime import timedelta

import schedule

from benchmarks.work import START, body


class Core:
    def __init__(self, jobs, clock=None):
        self.scheduler = schedule.Scheduler()
        for job in jobs:
            self.scheduler.every(job.seconds).seconds.do(body, job.name)
        self.turn = self.scheduler.run_pending
        if clock:
            clock.move_to(START)

    def time_passed(self, seconds):
        """It reads the clock for every job, so a shifted clock would slow it. Move the jobs."""
        shift = timedelta(seconds=seconds)
        for job in self.scheduler.jobs:
            job.next_run -= shift
