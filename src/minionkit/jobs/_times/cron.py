"""The cron trigger: parsing a whole expression, finding its times, and describing it."""

import hashlib
import re
from datetime import tzinfo
from functools import lru_cache
from itertools import product

import attrs

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times.cron_syntax import FIELDS, YEAR, is_relative, read_field
from minionkit.jobs._times.days import EVERY_DAY, WEEKDAY_NAMES, Days, Values
from minionkit.jobs._times.timetable import Timetable

# For each field, the sets of values that a seed picks from. Only H gives more than one.
_Choices = tuple[tuple[Values, ...], ...]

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

    Attributes:
        expression: The text, as it was given.
        hashed: Whether it uses `H`, so that its times depend on the seed.

    Raises:
        UsageError: The expression cannot be read, or never fires.
    """

    expression: str = attrs.field(eq=False)
    hashed: bool = attrs.field(repr=False)
    _choices: _Choices = attrs.field(repr=False)
    _first_choice: Timetable = attrs.field(repr=False)

    def __init__(self, expression: str) -> None:
        if not isinstance(expression, str) or len(expression) > _MAX_LENGTH:
            raise BadValue("bad-cron", f"{quoted(expression)} is not a cron expression", _HINT)
        self.__attrs_init__(str.__str__(expression), *_parse(expression))

    def __str__(self) -> str:
        words = None if self.hashed else _in_words(self._first_choice)
        return words or f"on cron '{' '.join(self.expression.split())}'"

    @property
    def fixed_time(self) -> bool:
        """Whether it names times of day. If `*` leads the minute or hour, it follows real time."""
        return self._first_choice.fixed_time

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


def timetable_of(cron: Cron, seed: str = "") -> Timetable:
    """Return the times that `cron` matches, with the values that `seed` gives to each H."""
    first = cron._first_choice
    if not cron.hashed:
        return first
    # Changing this moves every user's H jobs.
    digest = hashlib.sha256(seed.encode(errors="backslashreplace")).digest()
    number = int.from_bytes(digest[:8], "big")
    return _pick(cron._choices, number, first.days.either, first.fixed_time)


def _pick(choices: _Choices, number: int, either: bool, fixed_time: bool) -> Timetable:
    picked = []
    for options in choices:
        number, index = divmod(number, len(options))
        picked.append(options[index])
    minutes, hours, dates, months, weekdays, seconds, years = picked
    days = Days(dates, months, weekdays, years, either)
    return Timetable(days, hours, minutes, seconds, fixed_time)


@lru_cache(maxsize=4096)  # Jobs with one expression share its timetable, and so its last answer.
def _parse(expression: str) -> tuple[bool, _Choices, Timetable]:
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
    choices = (minutes, hours, days, months, weekdays, seconds, years)
    return any(each[1:] for each in choices), choices, _pick(choices, 0, either, fixed_time)


@lru_cache(maxsize=1024)  # With H in every date field, there are over 2,000 choices to check.
def _always_fires(choices: _Choices, either: bool) -> bool:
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
        raise BadValue("bad-cron", "cron's sixth field is seconds, but this has words there", hint)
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
    if days.in_two_weeks():
        return ", ".join(WEEKDAY_NAMES[day] for day in days.weekdays)
    if days == Days(dates=days.dates[:1]) and isinstance(days.dates[0], int):
        return f"month on day {days.dates[0]}"
    return None
