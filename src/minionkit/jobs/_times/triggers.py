"""The triggers other than cron, and the splay that delays a trigger's runs."""

from datetime import date, time, tzinfo
from typing import TypeAlias

import attrs

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment, parts_of

UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
_SHORTEST = 0.001
_LONGEST = 1000 * 365 * 86400
MAX_SPLAY = 366 * 86400


@attrs.frozen(init=False)
class Every:
    """Runs at an interval of elapsed time: `Every(hours=1, minutes=30)`. `seconds` is the total.

    Raises:
        UsageError: The total is not from a millisecond to 1,000 years.
    """

    seconds: float

    def __init__(
        self, *, seconds: float = 0, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        total, counts = 0.0, (seconds, minutes, hours, days)
        for count, (unit, size) in zip(counts, UNITS.items(), strict=True):
            if isinstance(count, bool) or not isinstance(count, int | float) or not count >= 0:
                message = f"{unit} must be a number, 0 or more, not {quoted(count)}"
                raise BadValue("bad-interval", message, "write a plain number, as in 'minutes: 5'")
            total += min(count, _LONGEST + 1) * size
        if total < _SHORTEST:
            message = f"an interval of {total:g} seconds would run without a pause"
            raise BadValue("bad-interval", message, f"make it at least {_SHORTEST} seconds")
        if total > _LONGEST:
            message = "the interval is longer than 1,000 years"
            raise BadValue("bad-interval", message, "shorten it, or use 'once' for a single run")
        object.__setattr__(self, "seconds", round(total, 6))  # so that 0.1 hours equals 6 minutes

    def __str__(self) -> str:
        words, rest = [], self.seconds
        for unit, size in reversed(UNITS.items()):
            count, rest = divmod(rest, size) if size > 1 else (round(rest, 6), 0)
            if count:
                words.append(f"{count:.10g} {unit[:-1] if count == 1 else unit}")
        return "every " + (words[0].removeprefix("1 ") if len(words) == 1 else " ".join(words))


def in_largest_unit(seconds: float) -> dict[str, float]:
    """Spell an interval with the one key that holds it as the smallest whole number."""
    for unit, size in reversed(UNITS.items()):
        if seconds % size == 0:
            return {unit: int(seconds // size)}
    return {"seconds": seconds}


@attrs.frozen(init=False)
class When:
    """Runs at each of some times: `When("6:30am", "Friday 5pm", "2027-06-08 09:00")`.

    Each time is text, a `datetime`, a `date`, a `time` or a `Moment`. They are kept in `moments`.

    Raises:
        UsageError: A time cannot be read, or has two meanings.
    """

    moments: tuple[Moment, ...] = attrs.field(eq=frozenset)

    def __init__(self, *times: str | date | time | Moment) -> None:
        if not times:
            raise BadValue("no-trigger", "the list of times is empty", "add one, such as '5:00pm'")
        object.__setattr__(self, "moments", tuple(dict.fromkeys(map(Moment.parse, times))))

    def __str__(self) -> str:
        return ", ".join(map(_in_words, self.moments))

    def next_after(self, t: float, zone: tzinfo, seed: str = "") -> float | None:
        """Return the first run after the timestamp `t`, or None if there is none.

        The arguments are as for `Cron.next_after`.
        """
        runs = (moment.next_after(t, zone) for moment in self.moments)
        return min((run for run in runs if run is not None), default=None)

    def last_until(self, t: float, zone: tzinfo, seed: str = "") -> float | None:
        """Return the latest run at or before the timestamp `t`, or None if there is none.

        The arguments are as for `Cron.next_after`.
        """
        runs = (moment.last_until(t, zone) for moment in self.moments)
        return max((run for run in runs if run is not None), default=None)


@attrs.frozen(init=False)
class Once:
    """Runs one time, on a date: `Once("2027-06-08 09:00")`.

    The time is written as for `When`, and kept in `moment`.

    Raises:
        UsageError: The time cannot be read, has two meanings, or lacks a full date.
    """

    moment: Moment

    def __init__(self, time: str | date | Moment) -> None:
        moment = Moment.parse(time)
        if not moment.dated:
            message = f"{quoted(str(moment))} has no full date, so it is not a single time"
            hint = "write it as in '2027-06-08 17:00', or use 'when' for a time that repeats"
            raise BadValue("bad-time", message, hint)
        object.__setattr__(self, "moment", moment)

    def __str__(self) -> str:
        return f"once {_in_words(self.moment)}"

    def next_after(self, t: float, zone: tzinfo, seed: str = "") -> float | None:
        """Return the run if it is after the timestamp `t`, or else None.

        The arguments are as for `Cron.next_after`.
        """
        return self.moment.next_after(t, zone)

    def last_until(self, t: float, zone: tzinfo, seed: str = "") -> float | None:
        """Return the run if it is at or before the timestamp `t`, or else None.

        The arguments are as for `Cron.next_after`.
        """
        return self.moment.last_until(t, zone)


@attrs.frozen
class OnStart:
    """Runs each time the scheduler starts, and at no other time. It implies `run_on_start`."""

    def __str__(self) -> str:
        return "at each start"


Trigger: TypeAlias = Every | Cron | When | Once | OnStart
"""What says when a job runs: an `Every`, `Cron`, `When`, `Once` or `OnStart`."""


@attrs.frozen
class Splay:
    """Delay each run by `start` to `end` seconds. `Splay(0, 0)` turns the schedule's splay off.

    Raises:
        UsageError: The delays are not from 0 to a year, or `end` is below `start`.
    """

    start: float
    end: float

    def __attrs_post_init__(self) -> None:
        for field, value in (("start", self.start), ("end", self.end)):
            number = isinstance(value, int | float) and not isinstance(value, bool)
            if not number or not 0 <= value <= MAX_SPLAY:
                message = f"a splay is a number of seconds from 0 to a year, not {quoted(value)}"
                hint = "write the longest delay in seconds, or {start: 10, end: 15}"
                raise BadValue("bad-splay", message, hint)
            if value == int(value):  # Salt raises on a splay of 5.0
                object.__setattr__(self, field, int(value))
        if self.start > self.end:
            message = f"the splay starts at {self.start} seconds but ends at {self.end}"
            raise BadValue("bad-splay", message, "swap start and end")


def _in_words(moment: Moment) -> str:
    if moment.dated:
        return "on " + str(moment).replace("T", " at ")
    day, _, clock = str(moment).rpartition(" ")
    if parts_of(moment).cycle == "monthly":
        day = f"month on the {day}"
    return f"every {day or 'day'} at {clock}"
