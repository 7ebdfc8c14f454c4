from datetime import datetime

from minionkit.jobs import parse_schedule
from minionkit.scheduler import Scheduler
from minionkit.testing import FakeClock

MINUTE, HOUR, DAY = 60, 3600, 86400


def schedule(**entries):
    """A schedule whose jobs call test.ping unless they say otherwise."""
    settings = ("enabled", "splay", "skip_during_range", "skip_function")
    parsed = parse_schedule(
        {
            name: spec if name in settings else {"function": "test.ping", **spec}
            for name, spec in entries.items()
        }
    )
    assert not [problem for problem in parsed.problems if problem.severity == "error"]
    return parsed


class Rig:
    """A scheduler in fake time, driven as an application's own loop would drive it."""

    def __init__(self, jobs=None, *, start="2027-06-08T09:00:00+00:00", clock=None, **options):
        self.clock = clock or FakeClock(start)
        self.skips = []
        options = {"agent_id": "web-1", "timezone": "UTC", **options}
        self.scheduler = Scheduler(clock=self.clock, on_skip=self.skips.append, **options)
        if jobs is not None:
            self.scheduler.update(jobs)

    @property
    def reasons(self):
        return [skip.reason for skip in self.skips]

    def fire(self):
        runs = self.scheduler.due()
        for run in runs:
            self.scheduler.finish(run)
        return runs

    def runs(self, seconds):
        """All runs from now to `seconds` from now, both included."""
        end = self.clock.monotonic() + seconds
        runs = self.fire()
        while (left := end - self.clock.monotonic()) > 0:
            wait = self.scheduler.next_wakeup()
            assert wait != 0, "the scheduler spins"
            self.clock.advance(min(wait or left, left))
            runs += self.fire()
        return runs

    def times(self, seconds):
        return [hms(run.at) for run in self.runs(seconds)]


def hms(moment: datetime):
    return moment.strftime("%H:%M:%S").removesuffix(":00")
