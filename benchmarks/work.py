"""The work that every contender is given."""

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
    seconds: float

    def spec(self):
        """The job in Salt's language, which minionkit shares."""
        return {"function": FUNCTION, "args": [self.name], "seconds": self.seconds}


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
