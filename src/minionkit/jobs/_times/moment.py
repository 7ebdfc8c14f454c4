"""A time as people write it: on one date, or every day, week, month or year.

`Moment` is public. Other modules look inside one through the functions below it.
"""

import math
import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times import daylight_saving as dst
from minionkit.jobs._times.daylight_saving import DAY
from minionkit.jobs._times.days import MONTH_NAMES, WEEKDAY_NAMES, Days, day_number
from minionkit.jobs._times.moment_syntax import HINT, Parts, read_time
from minionkit.jobs._times.timetable import Timetable

_MAX_TEXT = 100


def _meaning(parts: Parts) -> object:
    """Return a key under which two spellings of one time are equal."""
    if parts.year:
        return instant(parts, timezone.utc), parts.offset is None
    return parts._replace(seconds=parts.seconds or 0)


@attrs.frozen(repr=False)
class Moment:
    """A time on one date, or one that repeats. Make one with `Moment.parse`.

    Without an offset it is read on the clock of whichever zone it is asked about. A time that
    daylight saving skips happens at the end of the gap, and a repeated one on its first pass.
    """

    _parts: Parts = attrs.field(eq=_meaning, alias="_parts")

    @classmethod
    def parse(cls, value: object, fmt: str | None = None) -> "Moment":
        """Read text, a datetime, a date or a time. Text is tried in the strptime `fmt` first.

        Raises:
            UsageError: The value cannot be read, or has two meanings.
        """
        if fmt is not None:
            time_format(fmt)
            if type(value) is int and 0 < value < 10**14:  # 20270608, for '%Y%m%d'
                value = str(value)
        if isinstance(value, str) and len(value) <= _MAX_TEXT:
            return _from_text(value, fmt)
        if isinstance(value, Moment):
            return value
        if isinstance(value, date | time):
            return _build(_datetime_parts(value))
        if meant := time_in_number(value):
            what = "a timestamp" if "T" in meant else f"a number, as YAML reads an unquoted {meant}"
            raise BadValue("bad-time", f"{value} is {what}", f"write the time in quotes: '{meant}'")
        raise BadValue("bad-time", f"{quoted(value)} is not a time", HINT)

    def __str__(self) -> str:
        year, month, day, weekday, seconds, offset = self._parts
        clock = _clock_text(seconds or 0, with_seconds=year is not None or offset is not None)
        if offset is not None:
            clock += ("-" if offset < 0 else "+") + _clock_text(abs(offset), with_seconds=False)
        if year:
            return f"{year:04}-{month:02}-{day:02}T{clock}"
        if month:
            return f"{MONTH_NAMES[month - 1]} {day} {clock}"
        if day:
            suffix = {1: "st", 2: "nd", 3: "rd"}.get(day % 20 if day < 30 else day % 10, "th")
            return f"{day}{suffix} {clock}"
        return clock if weekday is None else f"{WEEKDAY_NAMES[weekday]} {clock}"

    def __repr__(self) -> str:
        return f"Moment.parse({str(self)!r})"

    @property
    def dated(self) -> bool:
        """Whether it has a full date, and so happens once."""
        return self._parts.year is not None

    def next_after(self, t: float, zone: tzinfo) -> float | None:
        """Return the first occurrence after the timestamp `t`, or None if there is none.

        The arguments are as for `Cron.next_after`.
        """
        if self.dated:
            at = instant(self._parts, zone)
            return at if t < at <= dst.LAST else None
        return timetable_for(self._parts).next_after(t, zone)

    def last_until(self, t: float, zone: tzinfo) -> float | None:
        """Return the latest occurrence at or before the timestamp `t`, or None.

        The arguments are as for `Cron.next_after`.
        """
        if self.dated:
            at = instant(self._parts, zone)
            return at if at <= min(t, dst.LAST) else None
        return timetable_for(self._parts).last_until(t, zone)


def parts_of(moment: Moment) -> Parts:
    """Return the fields that the moment was written with."""
    return moment._parts


@lru_cache(maxsize=4096)
def timetable_for(parts: Parts) -> Timetable:
    """Return the occurrences of a time that repeats."""
    given = {"months": parts.month, "dates": parts.day, "weekdays": parts.weekday}
    days = Days(**{field: (each,) for field, each in given.items() if each is not None})  # type: ignore[arg-type]
    minutes, second = divmod(parts.seconds or 0, 60)
    zone = None if parts.offset is None else timezone(timedelta(seconds=parts.offset))
    return Timetable(days, (minutes // 60,), (minutes % 60,), (second,), zone=zone)


def instant(parts: Any, zone: tzinfo) -> float:
    """Return the timestamp of a time with a full date."""
    year, month, day, _, seconds, offset = parts
    wall: float = day_number(date(year, month, day)) * DAY - (offset or 0) + float(seconds or 0)
    if offset is not None:
        return wall
    second = math.floor(wall)
    at = dst.instant_of(second, zone)
    in_gap = second != wall and at + dst.offset_at(at, zone) != second
    return float(at) if in_gap else at + (wall - second)


def rolled_over(moment: Moment) -> Moment:
    """Rewrite a daily or weekly 24:00 as 00:00 of the next day."""
    _, _, day, weekday, seconds, offset = moment._parts
    if day or seconds != DAY:
        return moment
    weekday = None if weekday is None else (weekday + 1) % 7
    return _build(Parts(weekday=weekday, seconds=0, offset=offset))


def time_format(value: object) -> str:
    """Check a strptime format."""
    if isinstance(value, str) and "%" in value and len(value) <= _MAX_TEXT and value.isprintable():
        return value
    message = f"{quoted(value)} is not a time format"
    raise BadValue("bad-time-format", message, "write a strptime format, such as '%Y-%m-%d %H:%M'")


def _build(parts: Parts) -> Moment:
    year, month, day, _, seconds, offset = parts
    if not (year and month and day):
        return Moment(parts._replace(seconds=seconds and int(seconds)))
    if seconds == DAY and date(year, month, day) < date.max:  # 24:00, which Salt cannot read
        after = date(year, month, day) + timedelta(days=1)
        return Moment(Parts(after.year, after.month, after.day, None, 0, offset))
    return Moment(parts)


@lru_cache(maxsize=4096)  # Jobs often share their times and windows, and parsing is slow.
def _from_text(text: str, fmt: str | None) -> Moment:
    if not fmt:
        return _build(read_time(text))
    if stated := _in_format(text, fmt):
        return _build(_datetime_parts(stated))
    try:
        parts = read_time(text)
    except BadValue as error:
        message = f"{error.message}, and the format {quoted(fmt)} gives no date for it"
        raise BadValue(error.code, message, error.hint) from None
    if re.search("%Y.?%d.?%m", fmt):
        message = f"{quoted(text)} is not in the format {quoted(fmt)}, which puts the day first"
        raise BadValue("ambiguous-date", message, "make the two agree")
    return _build(parts)


def _in_format(text: str, fmt: str) -> datetime | None:
    directives = set(re.findall("%(.)", fmt))
    if not directives & set("YyGcx"):  # strptime would put it in 1900, never to run.
        return None
    try:
        stated = datetime.strptime(text, fmt)
    except (ValueError, ArithmeticError, re.error):
        return None
    if "Z" in directives and stated.tzinfo is None:  # strptime reads a zone's name, then drops it.
        return stated.replace(tzinfo=timezone.utc) if re.search("(?i)utc|gmt", text) else None
    return stated


def _datetime_parts(value: date | time) -> Parts:
    parts = Parts(value.year, value.month, value.day) if isinstance(value, date) else Parts()
    if not isinstance(value, datetime | time):
        return parts
    seconds = value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if value.tzinfo is None:
        return parts._replace(seconds=seconds)
    delta = value.utcoffset()
    offset = None if delta is None else int(delta.total_seconds())
    if offset is None or offset % 900 or not -12 * 3600 <= offset <= 14 * 3600:
        hint = "give it in UTC, or without a zone and set the job's 'timezone'"
        raise BadValue("bad-time", f"{quoted(value.isoformat())} has no usable offset", hint)
    return parts._replace(seconds=seconds, offset=offset)


def _clock_text(seconds: float, *, with_seconds: bool) -> str:
    minutes, second = divmod(seconds, 60)
    text = f"{int(minutes) // 60:02}:{int(minutes) % 60:02}"
    if second or with_seconds:
        text += f":{second:09.6f}".removesuffix(".000000")
    return text


def time_in_number(value: object) -> str | None:
    """Return the time that a number stands for: a timestamp, or YAML 1.1's reading of 17:00."""
    if type(value) is int and (60 <= value <= 1440 or 3600 <= value <= DAY):
        return _clock_text(value * 60 if value <= 1440 else value, with_seconds=False)
    if type(value) is int and 10**9 <= value < 2**32:
        return datetime.fromtimestamp(value, timezone.utc).isoformat()
    return None
