"""A time as people write it: on one date, or every day, week, month or year.

`Moment` is public. Other modules look inside one through `parts_of`, `rule_of` and `rolled_over`.
"""

import math
import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

import attrs

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times import daylight_saving as dst
from minionkit.jobs._times.daylight_saving import DAY
from minionkit.jobs._times.days import MONTH_NAMES, WEEKDAY_NAMES, Days, day_number
from minionkit.jobs._times.moment_syntax import HINT, Parts, read_time

_MAX_TEXT = 100


@attrs.frozen
class TimeRule:
    """When a moment occurs, whatever its spelling."""

    seconds: float  # From the start of each of `days`, or from the epoch if there are none.
    days: Days | None
    offset: int | None  # From UTC. None follows the zone that is passed in.

    def zone(self, default: tzinfo) -> tzinfo:
        return default if self.offset is None else timezone(timedelta(seconds=self.offset))

    def instant(self, zone: tzinfo) -> float:
        """Return the timestamp of a dated moment."""
        if self.offset is not None:
            return self.seconds
        second = math.floor(self.seconds)
        instant = dst.instant_of(second, zone)
        in_gap = second != self.seconds and instant + dst.offset_at(instant, zone) != second
        return float(instant) if in_gap else instant + (self.seconds - second)

    def first_from(self, wall: int) -> int | None:
        seconds = int(self.seconds)
        day = self.days.first_from(-((seconds - wall) // DAY)) if self.days else None
        return None if day is None else day * DAY + seconds

    def last_until(self, wall: int) -> int | None:
        seconds = int(self.seconds)
        day = self.days.last_until((wall - seconds) // DAY) if self.days else None
        return None if day is None else day * DAY + seconds


@attrs.frozen(repr=False)
class Moment:
    """A time on one date, or one that repeats. Make one with `Moment.parse`.

    Without an offset it is read on the clock of whichever zone it is asked about. A time that
    daylight saving skips happens at the end of the gap, and a repeated one on its first pass.
    """

    _parts: Parts = attrs.field(eq=False, alias="_parts")
    _rule: TimeRule = attrs.field(alias="_rule")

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
        raise _not_a_time(value)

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
        return self._rule.days is None

    def next_after(self, t: float, zone: tzinfo) -> float | None:
        """Return the first occurrence after the timestamp `t`, or None if there is none.

        The arguments are as for `Cron.next_after`.
        """
        if self.dated:
            instant = self._rule.instant(zone)
            return instant if t < instant <= dst.LAST else None
        return dst.next_fixed_time(self._rule.first_from, t, self._rule.zone(zone))

    def last_until(self, t: float, zone: tzinfo) -> float | None:
        """Return the latest occurrence at or before the timestamp `t`, or None.

        The arguments are as for `Cron.next_after`.
        """
        if self.dated:
            instant = self._rule.instant(zone)
            return instant if instant <= min(t, dst.LAST) else None
        return dst.last_fixed_time(self._rule.last_until, t, self._rule.zone(zone))


def parts_of(moment: Moment) -> Parts:
    """Return the fields that the moment was written with."""
    return moment._parts


def rule_of(moment: Moment) -> TimeRule:
    """Return the rule for when the moment occurs."""
    return moment._rule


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
    year, month, day, weekday, seconds, offset = parts
    if year and month and day:
        start = date(year, month, day)
        if seconds == DAY and start < date.max:  # 24:00, which Salt cannot read.
            return _build(Parts(*(start + timedelta(days=1)).timetuple()[:3], None, 0, offset))
        # Kept in UTC, so that two spellings of one instant are equal.
        wall = day_number(start) * DAY - (offset or 0) + float(seconds or 0)
        return Moment(parts, TimeRule(wall, None, None if offset is None else 0))
    if seconds is not None:
        parts = parts._replace(seconds=int(seconds))
    if day:
        days = Days(dates=(day,), months=(month,)) if month else Days(dates=(day,))
    else:
        days = Days() if weekday is None else Days(weekdays=(weekday,))
    return Moment(parts, TimeRule(parts.seconds or 0, days, offset))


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


def _not_a_time(value: object) -> BadValue:
    meant = time_in_number(value)
    if meant is None:
        return BadValue("bad-time", f"{quoted(value)} is not a time", HINT)
    what = "a timestamp" if "T" in meant else f"a number, as YAML reads an unquoted {meant}"
    return BadValue("bad-time", f"{value} is {what}", f"write the time in quotes: '{meant}'")
