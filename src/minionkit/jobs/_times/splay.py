"""The delay that spreads a job's runs over a fleet."""

import attrs

from minionkit._messages import quoted
from minionkit.jobs._bad_value import BadValue

MAX_SPLAY = 366 * 86400


@attrs.frozen
class Splay:
    """Delay each run by `start` to `end` seconds. `Splay(0, 0)` turns the schedule's splay off."""

    start: float
    end: float

    def __attrs_post_init__(self) -> None:
        for field, value in (("start", self.start), ("end", self.end)):
            number = isinstance(value, int | float) and not isinstance(value, bool)
            if not number or not 0 <= value <= MAX_SPLAY:
                raise BadValue(
                    "bad-splay",
                    f"a splay is a number of seconds from 0 to a year, not {quoted(value)}",
                    "write the longest delay in seconds, such as 30",
                )
            if value == int(value):  # Salt raises on a splay of 5.0
                object.__setattr__(self, field, int(value))
        if self.start > self.end:
            raise BadValue(
                "bad-splay",
                f"the splay starts at {self.start} seconds but ends at {self.end}",
                "swap start and end",
                fix={"start": self.end, "end": self.start},
            )
