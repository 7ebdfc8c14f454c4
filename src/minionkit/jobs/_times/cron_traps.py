"""Finds the well-known mistakes in a cron expression, and the spelling that was meant."""

import functools
import re
from typing import NamedTuple

from minionkit.jobs._problems import if_valid
from minionkit.jobs._times.cron import Cron, timetable_of
from minionkit.jobs._times.cron_syntax import MONTHDAY, WEEKDAY, is_relative, read_field
from minionkit.jobs._times.days import WEEKDAY_NAMES, Days

# The ranges of dates that stand for one weekday of the month, with the spelling for that weekday.
_WEEKS = {"1-7": "{}#1", "8-14": "{}#2", "15-21": "{}#3", "22-28": "{}#4", "29-31": "{}#5"}
_WEEKS |= {f"{first}-{last}": "L{}" for first in (24, 25) for last in (31, "l")}


class Trap(NamedTuple):
    """What an expression does that its author probably did not mean."""

    message: str
    hint: str
    meant: str | None = None


@functools.lru_cache(maxsize=1024)
def cron_trap(expression: str) -> Trap | None:
    """Return the trap in a valid expression, if it has one."""
    fields = expression.split()
    if len(fields) < 5:  # an alias
        return None
    return _seconds_first(fields) or _both_day_fields(fields) or _every_minute(fields)


def seconds_last(fields: list[str]) -> str | None:
    """Respell an expression that begins with seconds, or return None if it cannot be one."""
    if len(fields) not in (6, 7):
        return None
    second, minute, hour, day, month, weekday, *year = fields
    if day == "?" and re.search(r"(?<![#/])\d", weekday):
        return None  # Quartz counts weekdays from 1 for Sunday, and Spring from 0
    year = [] if year == ["*"] else year
    tail = [] if second == "0" and not year else [second, *year]
    days = ["*" if each == "?" else each for each in (day, month, weekday)]
    moved = " ".join([minute, hour, *days, *tail])
    return moved if month != "?" and if_valid(Cron, moved) else None


def _seconds_first(fields: list[str]) -> Trap | None:
    if len(fields) < 6 or fields[0] == "*":
        return None
    moved = seconds_last(fields)
    if fields[5] == "*":
        message = "the sixth field is seconds, so this runs 60 times in each minute that it names"
        fix = moved or " ".join(fields[:5])
    elif moved and fields[0].isdigit() and re.fullmatch(r"[1-7]|[0-7]([-,][0-7])+", fields[5]):
        message = "the sixth field is seconds, but this looks as if the seconds came first"
        fix = moved
    else:
        return None
    return Trap(message, f"write '{fix}'" + (", if the first field is seconds" * bool(moved)), fix)


def _both_day_fields(fields: list[str]) -> Trap | None:
    if fields[2][0] in "*?" or fields[4][0] in "*?":
        return None
    cron, ranges = Cron(" ".join(fields)), fields[2].lower().split(",")
    dates, weekdays = read_field(MONTHDAY, fields[2])[0], read_field(WEEKDAY, fields[4])[0]
    if is_relative(dates, weekdays):
        return _relative_days(timetable_of(cron).days)
    if len(ranges) == len(dates) == 7 and dates[-1] != "l" and dates[-1] - dates[0] == 6:
        ranges = [f"{dates[0]}-{dates[-1]}"]  # a week, written as a list
    if not all(re.fullmatch(r"\d+-\w+", each) for each in ranges) or len(weekdays) == 7:
        return None
    message = "this runs on each of those dates, and also on that weekday in every week"
    if cron.hashed or not _WEEKS.keys() >= set(ranges):
        return Trap(message, "the first Monday is '* * mon#1'; to mean both, write a job for each")
    # croniter reads `L5` but not `Lfri`.
    terms = (
        _WEEKS[each].format(WEEKDAY_NAMES[day][:3].lower() if "#" in _WEEKS[each] else day)
        for each in ranges
        for day in weekdays
    )
    fix = " ".join([*fields[:2], "*", fields[3], ",".join(terms), *fields[5:]])
    return Trap(message, f"for that weekday within those dates, write '{fix}'", fix)


def _relative_days(days: Days) -> Trap | None:
    if days.either:
        message = "no date matches both day fields, so this runs when either of them matches"
        return Trap(message, "set one of them to *, or write a job for each")
    alone = Days(days.dates), Days(weekdays=days.weekdays)
    if days.in_each_shape() in map(Days.in_each_shape, alone):
        return None  # one field only repeats the other, as in `8-14 * tue#2`
    message = "beside #, W or a last weekday, this runs only when both day fields match"
    return Trap(message, "to run when either matches, write a job for each")


def _every_minute(fields: list[str]) -> Trap | None:
    if fields[0] != "*" or not re.fullmatch(r"\*/(?!0*1$)\d+", fields[1]):
        return None
    fix = " ".join(["0", *fields[1:]])
    return Trap("this runs 60 times in each of those hours", f"for one run, write '{fix}'", fix)
