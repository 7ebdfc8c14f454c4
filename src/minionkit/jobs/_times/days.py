"""Which days match a rule. A day is counted from 1 January 1970."""

from bisect import bisect_left, bisect_right
from datetime import date
from functools import lru_cache

import attrs

# Besides plain numbers, the day fields hold codes for their special forms.
LAST_DAY = 32  # L
NEAREST = 100  # 15W is NEAREST + 15, and LW is NEAREST + LAST_DAY.
NTH = 10  # fri#2 is 2 * NTH + 5.
LAST_WEEK = 6  # L5 is LAST_WEEK * NTH + 5.

ALL_DAYS = tuple(range(1, 32))
ALL_MONTHS = tuple(range(1, 13))
ALL_WEEKDAYS = tuple(range(7))  # From Sunday, as in cron.
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)

_EPOCH = date(1970, 1, 1).toordinal()
_MAX = date.max.toordinal()
# The rarest date that a rule can name, 29 February on a given weekday, can be 40 years away.
_SEARCH_YEARS = 41


def day_number(day: date) -> int:
    """Count the days from 1 January 1970."""
    return day.toordinal() - _EPOCH


def is_relative(days: tuple[int, ...], weekdays: tuple[int, ...]) -> bool:
    """Whether these sorted day fields use `W`, `#` or a last weekday. Then both must match."""
    return days[-1] > NEAREST or weekdays[-1] >= NTH


@attrs.frozen(kw_only=True)
class Days:
    """A set of days, by the date fields of cron. Each field is sorted."""

    days: tuple[int, ...] = ALL_DAYS
    months: tuple[int, ...] = ALL_MONTHS
    weekdays: tuple[int, ...] = ALL_WEEKDAYS
    years: tuple[int, ...] | None = None
    either: bool = False  # One of `days` and `weekdays` is enough.
    _daily: bool = attrs.field(init=False, eq=False)

    @_daily.default
    def _is_daily(self) -> bool:
        fields = self.days, self.months, self.weekdays, self.years
        return fields == (ALL_DAYS, ALL_MONTHS, ALL_WEEKDAYS, None)

    def first_from(self, day: int) -> int | None:
        """Return the first matching day that is not before `day`."""
        if self._daily:
            return day
        if day + _EPOCH > _MAX:
            return None
        start = date.fromordinal(max(day + _EPOCH, 1))
        for year in self.years or range(start.year, min(start.year + _SEARCH_YEARS, 10000)):
            for month in self.months if year >= start.year else ():
                if year > start.year or month >= start.month:
                    day_zero, days = self._month(year, month)
                    if (index := bisect_left(days, day - day_zero)) < len(days):
                        return day_zero + days[index]
        return None

    def last_until(self, day: int) -> int | None:
        """Return the last matching day that is not after `day`."""
        if self._daily:
            return day
        if day + _EPOCH < 1:
            return None
        end = date.fromordinal(min(day + _EPOCH, _MAX))
        for year in reversed(self.years or range(max(end.year - _SEARCH_YEARS, 1), end.year + 1)):
            for month in reversed(self.months) if year <= end.year else ():
                if year < end.year or month <= end.month:
                    day_zero, days = self._month(year, month)
                    if index := bisect_right(days, day - day_zero):
                        return day_zero + days[index - 1]
        return None

    def _month(self, year: int, month: int) -> tuple[int, tuple[int, ...]]:
        """Return the number of the day before the 1st, and the month's matching dates."""
        day_zero = day_number(date(year, month, 1)) - 1
        length = 31 if month == 12 else day_number(date(year, month + 1, 1)) - 1 - day_zero
        weekday_zero = (day_zero + 4) % 7  # Day 0 was a Thursday.
        return day_zero, _month_dates(self.days, self.weekdays, self.either, weekday_zero, length)


@lru_cache(maxsize=2048)
def _month_dates(
    days: tuple[int, ...], weekdays: tuple[int, ...], either: bool, weekday_zero: int, length: int
) -> tuple[int, ...]:
    by_date = {_resolve_day_code(code, weekday_zero, length) for code in days}
    matches = []
    for day in range(1, length + 1):
        weekday = (weekday_zero + day) % 7
        by_weekday = (
            weekday in weekdays
            or (day + 6) // 7 * NTH + weekday in weekdays
            or (day + 7 > length and LAST_WEEK * NTH + weekday in weekdays)
        )
        if (day in by_date or by_weekday) if either else (day in by_date and by_weekday):
            matches.append(day)
    return tuple(matches)


def _resolve_day_code(code: int, weekday_zero: int, length: int) -> int:
    if code < NEAREST:
        return length if code == LAST_DAY else code
    day = min(code - NEAREST, length)
    weekday = (weekday_zero + day) % 7
    # The nearest weekday is never in another month.
    if weekday == 6:
        return day - 1 if day > 1 else day + 2
    if weekday == 0:
        return day + 1 if day < length else day - 2
    return day
