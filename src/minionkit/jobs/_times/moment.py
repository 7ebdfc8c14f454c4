"""A time as people write it: on one date, or every day, week, month or year."""

import math
import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

import attrs

from minionkit._messages import quoted
from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._times import daylight_saving
from minionkit.jobs._times.daylight_saving import DAY
from minionkit.jobs._times.days import MONTH_NAMES, WEEKDAY_NAMES, Days, day_number
from minionkit.jobs._times.moment_syntax import HINT, Parts, read_time

_MAX_LENGTH = 100


@attrs.frozen(repr=False)
class Moment:
    """A time on one date, or one that comes round again. Make one with `Moment.parse`.

    Without an offset it is read on the clock of whichever zone it is asked about. A time that
    daylight saving skips happens at the end of the gap, and a repeated one on its first pass.
    """

    _parts: Parts = attrs.field(eq=False, alias="_parts")
    # Seconds from the epoch if dated, else from the start of each of `_days`.
    _seconds: float = attrs.field(alias="_seconds")
    _days: Days | None = attrs.field(alias="_days")
    _offset: int | None = attrs.field(alias="_offset")

    @classmethod
    def parse(cls, value: object, fmt: str | None = None) -> "Moment":
        """Read text, a datetime, a date or a time. Text is tried in the strptime `fmt` first."""
        if fmt is not None:
            time_format(fmt)
            if type(value) is int and 0 < value < 10**14:  # 20270608, for '%Y%m%d'
                value = str(value)
        if isinstance(value, str) and len(value) <= _MAX_LENGTH:
            return _from_text(value, fmt)
        if isinstance(value, Moment):
            return value
        if isinstance(value, date | time):
            return _build(_parts_of(value))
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
        return self._days is None

    def next_after(self, t: float, zone: tzinfo) -> float | None:
        """Return the first occurrence after the timestamp `t`, or None if there is none."""
        if self.dated:
            instant = self._instant(zone)
            return instant if t < instant <= daylight_saving.LAST else None
        return daylight_saving.next_fixed(self._first_from, t, self._zone(zone))

    def last_until(self, t: float, zone: tzinfo) -> float | None:
        """Return the latest occurrence at or before the timestamp `t`, or None."""
        if self.dated:
            instant = self._instant(zone)
            return instant if instant <= min(t, daylight_saving.LAST) else None
        return daylight_saving.last_fixed(self._last_until, t, self._zone(zone))

    # The rest serves windows and triggers too.

    @property
    def _cycle(self) -> str:
        year, month, day, weekday, *_ = self._parts
        if day:
            return "dated" if year else "yearly" if month else "monthly"
        return "daily" if weekday is None else "weekly"

    def _rolled_over(self) -> "Moment":
        """Spell a daily or weekly 24:00 as 00:00 of the next day."""
        _, _, day, weekday, seconds, offset = self._parts
        if day or seconds != DAY:
            return self
        weekday = None if weekday is None else (weekday + 1) % 7
        return _build(Parts(weekday=weekday, seconds=0, offset=offset))

    def _zone(self, zone: tzinfo) -> tzinfo:
        return zone if self._offset is None else timezone(timedelta(seconds=self._offset))

    def _instant(self, zone: tzinfo) -> float:
        if self._offset is not None:
            return self._seconds
        second = math.floor(self._seconds)
        instant = daylight_saving.instant_of(second, zone)
        if second != self._seconds and instant + daylight_saving.offset_at(instant, zone) == second:
            return instant + (self._seconds - second)
        return float(instant)

    def _first_from(self, wall: int) -> int | None:
        seconds = int(self._seconds)
        day = self._days.first_from(-((seconds - wall) // DAY)) if self._days else None
        return None if day is None else day * DAY + seconds

    def _last_until(self, wall: int) -> int | None:
        seconds = int(self._seconds)
        day = self._days.last_until((wall - seconds) // DAY) if self._days else None
        return None if day is None else day * DAY + seconds


def time_format(value: object) -> str:
    """Read a strptime format."""
    if (
        isinstance(value, str)
        and "%" in value
        and len(value) <= _MAX_LENGTH
        and value.isprintable()
    ):
        return value
    message = f"{quoted(value)} is not a time format"
    raise BadValue("bad-time-format", message, "write a strptime format, such as '%Y-%m-%d %H:%M'")


def _build(parts: Parts) -> Moment:
    year, month, day, weekday, seconds, offset = parts
    if year and month and day:
        start = date(year, month, day)
        if seconds == DAY and start < date.max:  # 24:00, which Salt cannot read.
            return _build(_parts_of(start + timedelta(days=1))._replace(seconds=0, offset=offset))
        # Kept in UTC, so that two spellings of one instant are equal.
        wall = day_number(start) * DAY - (offset or 0) + float(seconds or 0)
        return Moment(parts, wall, None, None if offset is None else 0)
    if seconds is not None:
        parts = parts._replace(seconds=int(seconds))
    return Moment(parts, parts.seconds or 0, _days(month, day, weekday), offset)


@lru_cache(maxsize=512)
def _days(month: int | None, day: int | None, weekday: int | None) -> Days:
    if day:
        return Days(days=(day,), months=(month,)) if month else Days(days=(day,))
    return Days() if weekday is None else Days(weekdays=(weekday,))


@lru_cache(maxsize=4096)
def _from_text(text: str, fmt: str | None) -> Moment:
    if not fmt:
        return _build(read_time(text))
    if stated := _in_format(text, fmt):
        return _build(_parts_of(stated))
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


def _parts_of(value: date | time) -> Parts:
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


def _not_a_time(value: object) -> BadValue:
    if type(value) is int and (60 <= value <= 1440 or 3600 <= value <= DAY):
        # YAML 1.1 reads 17:00 and 17:00:00 as numbers in base 60.
        fix = _clock_text(value * 60 if value <= 1440 else value, with_seconds=False)
        message = f"{value} is a number, which is what YAML makes of an unquoted {fix}"
        return BadValue("bad-time", message, f"put the time in quotes: '{fix}'", fix=fix)
    if type(value) is int and 10**9 <= value < 2**32:
        fix = datetime.fromtimestamp(value, timezone.utc).isoformat()
        return BadValue(
            "bad-time", f"{value} is a timestamp, not a time", f"write '{fix}'", fix=fix
        )
    return BadValue("bad-time", f"{quoted(value)} is not a time", HINT)
