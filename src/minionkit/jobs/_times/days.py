"""Finds the days that match the date fields of cron. A day is counted from 1 January 1970.

croniter finds the dates of a month that match one term, such as `15w` or `5#2`. It is never given
more at once: its releases combine the two day fields differently, and cannot mix such terms.
"""

import calendar
import itertools
from datetime import date, datetime, timezone
from functools import cache, lru_cache
from typing import Any, NamedTuple

# The sorted numbers of a field. In a day field, any terms such as `l` or `5#2` follow, as text.
Values = tuple[Any, ...]

# The names in `calendar` follow the locale.
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_EPOCH = date(1970, 1, 1).toordinal()
# The rarest date that a rule can name, 29 February on a given weekday, can be 40 years away.
_SEARCH_YEARS = 41


def day_number(day: date) -> int:
    """Count the days from 1 January 1970."""
    return day.toordinal() - _EPOCH


class Days(NamedTuple):
    """A set of days, by the date fields of cron."""

    dates: Values = tuple(range(1, 32))
    months: Values = tuple(range(1, 13))
    weekdays: Values = tuple(range(7))  # from Sunday
    years: Values = ()  # none for every year
    either: bool = False  # one of `dates` and `weekdays` is enough

    def first_from(self, day: int) -> int | None:
        """Return the first matching day that is not before `day`."""
        return day if self == EVERY_DAY else _search(self, day, 1)

    def last_until(self, day: int) -> int | None:
        """Return the last matching day that is not after `day`."""
        return day if self == EVERY_DAY else _search(self, day, -1)

    def in_two_weeks(self) -> Values:
        """Return which of the first 14 days match, or none unless every week is the same."""
        is_weekly = self == Days(weekdays=self.weekdays) and isinstance(self.weekdays[-1], int)
        return tuple(day for day in range(14) if is_weekly and self.first_from(day) == day)

    def in_each_shape(self) -> list[list[int]]:
        """Return the dates that match in each of the shapes that a month can have."""
        return [_matches(self, shape) for shape in itertools.product(range(7), range(28, 32))]


EVERY_DAY = Days()


@lru_cache(maxsize=4096)  # so that a job which runs often searches once a day
def _search(days: Days, day: int, direction: int) -> int | None:
    start = date.fromordinal(min(max(day + _EPOCH, 1), date.max.toordinal()))
    nearby = range(start.year, start.year + direction * _SEARCH_YEARS, direction)
    for year, month in itertools.product(
        days.years[::direction] or nearby, days.months[::direction]
    ):
        if 1 <= year <= 9999 and ((year - start.year) * 12 + month - start.month) * direction >= 0:
            day_zero = day_number(date(year, month, 1)) - 1
            for each in _matches(days, calendar.monthrange(year, month))[::direction]:
                if (day_zero + each - day) * direction >= 0:
                    return day_zero + each
    return None


@lru_cache(maxsize=4096)
def _matches(days: Days, shape: tuple[int, int]) -> list[int]:
    """Return the matching dates of a month whose shape is its first weekday and its length."""
    by_date = {each for each in days.dates if isinstance(each, int) and each <= shape[1]}
    by_date.update(*(_ask(f"{each} * *", shape) for each in days.dates if isinstance(each, str)))
    by_weekday = {each for term in days.weekdays for each in _ask(f"* * {term}", shape)}
    return sorted(by_date | by_weekday if days.either else by_date & by_weekday)


@cache  # There are 28 shapes, and under 100 terms.
def _ask(date_fields: str, shape: tuple[int, int]) -> list[int]:
    from croniter import croniter  # slow to import, and most jobs run every day

    months = itertools.product(range(2000, 2028), range(1, 13))
    year, month = next(each for each in months if calendar.monthrange(*each) == shape)
    just_before = datetime(year, month, 1, tzinfo=timezone.utc).timestamp() - 1
    runs = croniter(f"0 0 {date_fields}", just_before).all_next(datetime)
    return [run.day for run in itertools.takewhile(lambda run: run.month == month, runs)]
