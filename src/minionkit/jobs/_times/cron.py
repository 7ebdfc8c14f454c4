"""The cron trigger: parsing a whole expression, finding its times, and describing it."""

import hashlib
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import tzinfo
from functools import lru_cache
from itertools import pairwise, product

import attrs

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times import daylight_saving as dst
from minionkit.jobs._times.cron_syntax import FIELDS, YEAR, is_relative, read_field
from minionkit.jobs._times.daylight_saving import DAY
from minionkit.jobs._times.days import EVERY_DAY, WEEKDAY_NAMES, Days, Values

_MAX_LENGTH = 1000
_HINT = "write five fields (minute, hour, day of month, month, day of week), as in '30 2 * * mon'"
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@attrs.frozen(init=False)
class Cron:
    """Runs when the clock matches a cron expression: `Cron("*/15 9-17 * * mon-fri")`.

    A sixth field is seconds and a seventh is the year. `H` stands for a value that is fixed for
    one job on one agent. Expressions that mean the same are equal.

    Raises:
        UsageError: The expression cannot be read, or never fires.
    """

    expression: str = attrs.field(eq=False)
    _parsed: "_Expression" = attrs.field(repr=False)

    def __init__(self, expression: str) -> None:
        if not isinstance(expression, str) or len(expression) > _MAX_LENGTH:
            raise BadValue("bad-cron", f"{quoted(expression)} is not a cron expression", _HINT)
        object.__setattr__(self, "expression", str.__str__(expression))
        object.__setattr__(self, "_parsed", _parse(str.__str__(expression)))

    def __str__(self) -> str:
        table = self._parsed.timetable
        words = table and _in_words(table)
        return words or f"on cron '{' '.join(self.expression.split())}'"

    @property
    def fixed_time(self) -> bool:
        """Whether it names times of day. If `*` leads the minute or hour, it follows real time."""
        return self._parsed.fixed_time

    @property
    def hashed(self) -> bool:
        """Whether it uses `H`, so that its times depend on the seed."""
        return self._parsed.timetable is None

    def next_after(self, t: float, zone: tzinfo, seed: str = "") -> float | None:
        """Return the first run after `t`, or None if there is none.

        Args:
            t: A POSIX timestamp, as is the result.
            zone: The zone on whose clock the expression is read.
            seed: Decides the value of `H`.
        """
        return timetable_of(self, seed).next_after(t, zone)

    def last_until(self, t: float, zone: tzinfo, seed: str = "") -> float | None:
        """Return the latest run at or before the timestamp `t`, or None if there is none.

        The arguments are as for `Cron.next_after`.
        """
        return timetable_of(self, seed).last_until(t, zone)


def timetable_of(cron: Cron, seed: str = "") -> "Timetable":
    """Return the times that `cron` matches, with the values that `seed` gives to each H."""
    if cron._parsed.timetable:
        return cron._parsed.timetable
    # Changing this moves every user's H jobs.
    digest = hashlib.sha256(seed.encode(errors="backslashreplace")).digest()
    return cron._parsed.pick(int.from_bytes(digest[:8], "big"))


@attrs.define(eq=False)
class Timetable:
    """The times that one expression matches, after a value has been chosen for each H."""

    days: Days
    hours: Values
    minutes: Values
    seconds: Values
    fixed_time: bool
    # Caches the last answer as (zone, asked at, answer), since jobs that share an expression ask
    # the same question in turn. It is replaced atomically, so threads need no lock.
    _memo: tuple[tzinfo | None, float, float] = attrs.field(init=False, default=(None, 0, 0))

    def next_after(self, t: float, zone: tzinfo) -> float | None:
        known_zone, since, known = self._memo
        if since <= t < known and zone is known_zone:
            return known
        find = dst.next_fixed_time if self.fixed_time else dst.next_clock_match
        answer = find(self._first_from, t, zone)
        if answer is not None:
            self._memo = zone, t, answer
        return answer

    def last_until(self, t: float, zone: tzinfo) -> float | None:
        find = dst.last_fixed_time if self.fixed_time else dst.last_clock_match
        return find(self._last_until, t, zone)

    def longest_gap(self) -> float:
        """Return the longest time from one run to the next, or infinity unless it runs daily."""
        if self.days != EVERY_DAY:
            return math.inf
        return longest_gap([self._time(index) for index in self._indexes()])

    def _first_from(self, wall: int) -> int | None:
        today, time = divmod(wall, DAY)
        index = bisect_left(self._indexes(), time, key=self._time)
        if index == len(self._indexes()):
            today, index = today + 1, 0
        day = self.days.first_from(today)
        return None if day is None else day * DAY + self._time(index if day == today else 0)

    def _last_until(self, wall: int) -> int | None:
        today, time = divmod(wall, DAY)
        index = bisect_right(self._indexes(), time, key=self._time) - 1
        day = self.days.last_until(today - 1 if index < 0 else today)
        return None if day is None else day * DAY + self._time(index if day == today else -1)

    def _indexes(self) -> range:
        return range(len(self.hours) * len(self.minutes) * len(self.seconds))

    def _time(self, index: int) -> int:
        """Return the second of the day of a day's nth run. The last is -1."""
        index, second = divmod(index, len(self.seconds))
        hour, minute = divmod(index, len(self.minutes))
        return int(self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second])


def longest_gap(times: Sequence[float]) -> float:
    """Return the longest wait between sorted seconds of the day that repeat every day."""
    return max(b - a for a, b in pairwise([*times, times[0] + DAY])) if times else math.inf


@attrs.frozen
class _Expression:
    """A parsed expression: for each field, the sets of values that a seed picks from."""

    choices: tuple[tuple[Values, ...], ...]
    either_day: bool
    fixed_time: bool
    timetable: Timetable | None = attrs.field(init=False, eq=False)

    @timetable.default
    def _default_timetable(self) -> Timetable | None:
        return self.pick(0) if math.prod(map(len, self.choices)) == 1 else None

    def pick(self, number: int) -> Timetable:
        picked = []
        for options in self.choices:
            number, index = divmod(number, len(options))
            picked.append(options[index])
        minutes, hours, days, months, weekdays, seconds, years = picked
        dates = Days(days, months, weekdays, years, self.either_day)
        return Timetable(dates, hours, minutes, seconds, self.fixed_time)


@lru_cache(maxsize=4096)  # Jobs with one expression share its timetable, and so its last answer.
def _parse(expression: str) -> _Expression:
    texts = _split(expression)
    minutes, hours, days, months, weekdays, seconds, years = (
        ((),) if field is YEAR and text == "*" else read_field(field, text)
        for field, text in zip(FIELDS, texts, strict=True)
    )
    # Debian cron looks only at the first character, so `*/2` counts as unrestricted.
    either = texts[2][0] not in "*?" and texts[4][0] not in "*?"
    # Beside #, W or a last weekday croniter wants both to match, which holds if any date can.
    if either and is_relative(days[0], weekdays[0]):
        either = not _always_fires((days, months, weekdays, years), False)
    all_days, all_weekdays = (EVERY_DAY.dates,), (EVERY_DAY.weekdays,)
    if either and (days == all_days or weekdays == all_weekdays):
        days, weekdays, either = all_days, all_weekdays, False
    if not _always_fires((days, months, weekdays, years), either):
        some = " for some values of H" if len(days) * len(months) * len(weekdays) > 1 else ""
        message = f"cron {quoted(expression)} never fires{some}: there is no such date"
        raise BadValue("cron-never-fires", message, "check the day and month; L is the last day")
    fixed_time = texts[0][0] != "*" and texts[1][0] != "*"
    return _Expression((minutes, hours, days, months, weekdays, seconds, years), either, fixed_time)


@lru_cache(maxsize=1024)  # With H in every date field, there are over 2,000 choices to check.
def _always_fires(choices: tuple[tuple[Values, ...], ...], either: bool) -> bool:
    return all(
        # Every month has the dates up to 28, and in some year each falls on every weekday.
        (dates[0] in range(29) and weekdays[0] in range(7) and not years)
        or Days(dates, months, weekdays, years, either).first_from(0) is not None
        for dates, months, weekdays, years in product(*choices)
    )


def _split(expression: str) -> list[str]:
    """Return the text of all seven fields."""
    text = expression.strip().lower()
    if text == "@reboot":
        hint = "write 'run_on_start: true' in its place"
        raise BadValue("bad-cron", "cron '@reboot' names no time", hint)
    if text.startswith("@") and text not in _ALIASES:
        message = f"{quoted(expression)} is not a cron alias"
        raise BadValue("bad-cron", message, f"use one of {', '.join(_ALIASES)}")
    texts = _ALIASES.get(text, expression).split()
    if len(texts) > 5 and re.match(r"[~.]?/|[A-Za-z]{2}", texts[5]) and "?" not in texts:
        # What follows may be a command with a secret in it, so it is not shown.
        hint = "keep the five fields of a crontab's line; its command goes under function and args"
        raise BadValue(
            "bad-cron", "a sixth field of cron is seconds, but this has words there", hint
        )
    if len(texts) in (6, 7) and "?" in (texts[3], texts[5]):
        message = f"cron {quoted(expression)} is in Quartz's order, with seconds first"
        raise BadValue("bad-cron", message, f"seconds come sixth here, or {_HINT}")
    if not 5 <= len(texts) <= 7:
        message = f"cron {quoted(expression)} needs 5 to 7 fields, and has {len(texts)}"
        raise BadValue("bad-cron", message, _HINT)
    return texts + ["0", "*"][len(texts) - 5 :]


def _in_words(table: Timetable) -> str | None:
    """Describe the times, or return None where the expression itself is easier to read."""
    which, hours, minutes = _day_words(table.days), table.hours, table.minutes
    if which is None or table.seconds != (0,):
        return None
    if len(hours) * len(minutes) <= 4:
        times = ", ".join(f"{hour:02}:{minute:02}" for hour in hours for minute in minutes)
        return f"every {which} at {times}"
    step = 60 // len(minutes)
    if len(hours) != 24 or which != "day":
        return None
    if step == 60:
        return f"every hour at :{minutes[0]:02}"
    if minutes == tuple(range(0, 60, step)) and 60 % step == 0:
        return "every minute" if step == 1 else f"every {step} minutes from :00"
    return None


def _day_words(days: Days) -> str | None:
    if days == EVERY_DAY:
        return "day"
    if days == Days(weekdays=(1, 2, 3, 4, 5)):
        return "weekday"
    if days == Days(weekdays=days.weekdays) and isinstance(days.weekdays[-1], int):
        return ", ".join(WEEKDAY_NAMES[day] for day in days.weekdays)
    if days == Days(dates=days.dates[:1]) and isinstance(days.dates[0], int):
        return f"month on day {days.dates[0]}"
    return None
