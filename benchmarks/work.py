"""The work that every contender is given."""

import itertools
import time
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

ZONE = ZoneInfo("Europe/Berlin")
START = datetime(2027, 6, 8, 4, 0, 1, tzinfo=ZONE).timestamp()
FUNCTION = "test.echo"

runs = 0


def body(name):
    """Every job's function. It only counts, to prove that the work was done."""
    global runs
    runs += 1


class Job(NamedTuple):
    """Its name is also its argument, so no two jobs are alike."""

    name: str
    seconds: float | None = None
    cron: str | None = None

    def spec(self):
        """The job in Salt's language, which minionkit shares."""
        when = {"cron": self.cron} if self.cron else {"seconds": self.seconds}
        return {"function": FUNCTION, "args": [self.name], **when}


class ShiftedClock:
    """The real clock plus an offset, so that nobody has to wait for the next hour."""

    def __init__(self):
        self.offset = 0.0
        self.move_to(START)

    def move_to(self, moment):
        self.offset = moment - time.time()

    def time(self):
        return time.time() + self.offset

    def monotonic(self):
        return time.monotonic() + self.offset


def intervals(count, first=3600, step=0):
    return [Job(f"job-{n:06}", seconds=first + n * step) for n in range(count)]


def crons(count, distinct):
    """All of these fire on the hour from 05:00 to 14:00 on the day of START."""
    spans = itertools.product(range(6, 13), range(1, 9), range(12, 32), range(5), range(14, 24))
    expressions = [
        f"0 {early}-{late} {first}-{last} 1-{month} *"
        if distinct > 50
        else f"0 {early}-{late} * * *"
        for month, first, last, early, late in itertools.islice(spans, distinct)
    ]
    assert len(set(expressions)) == distinct
    return [Job(f"job-{n:06}", cron=expressions[n % distinct]) for n in range(count)]


def workload(kind, count):
    """The jobs, and the moments at which to take a turn, each with the number of runs then due."""
    if kind == "staggered":
        moments = [(START + (count + n) * 60 + 5, 1) for n in range(count)]
        return intervals(count, first=count * 60, step=60), moments
    # A second later each hour, because some peers count an interval from the last run.
    moments = [(START + hour * 3601, count) for hour in range(1, 11)]
    if kind == "interval":
        return intervals(count), moments
    return crons(count, {"cron": 50, "distinct cron": count}[kind]), moments
