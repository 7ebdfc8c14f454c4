"""Times of day on a set of days: what a cron expression or a repeating time stands for."""

import math
from bisect import bisect_left, bisect_right
from datetime import tzinfo
from itertools import pairwise
from typing import Any

import attrs

from minionkit.jobs._times import daylight_saving as dst
from minionkit.jobs._times.daylight_saving import DAY
from minionkit.jobs._times.days import Days, Values


@attrs.define(unsafe_hash=True)
class Timetable:
    """Every combination of `hours`, `minutes` and `seconds`, on each of `days`.

    The hour 24 is the end of its day.
    """

    days: Days
    hours: Values
    minutes: Values
    seconds: Values
    fixed_time: bool = True  # each time happens once, whatever daylight saving does
    zone: tzinfo | None = None  # overrides the zone that is passed in
    # Caches the last answer as (zone, asked at, answer), since jobs that share a timetable ask
    # the same question in turn. It is replaced atomically, so threads need no lock.
    _memo: tuple[tzinfo | None, float, float] = attrs.field(default=(None, 0, 0), eq=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the memo, because a zone that was read from a file cannot be pickled.
        return Timetable, attrs.astuple(self, recurse=False)[:-1]

    def next_after(self, t: float, zone: tzinfo) -> float | None:
        """Return the first match after the timestamp `t`."""
        known_zone, since, known = self._memo
        if since <= t < known and zone is known_zone:
            return known
        find = dst.next_fixed_time if self.fixed_time else dst.next_clock_match
        answer = find(self.first_wall, t, self.zone or zone)
        if answer is not None:
            self._memo = zone, t, answer
        return answer

    def last_until(self, t: float, zone: tzinfo) -> float | None:
        """Return the latest match at or before the timestamp `t`."""
        find = dst.last_fixed_time if self.fixed_time else dst.last_clock_match
        return find(self.last_wall, t, self.zone or zone)

    def first_wall(self, wall: int) -> int | None:
        """Return the first matching wall time that is not before `wall`."""
        today = -((self._time(-1) - wall) // DAY)  # the first day whose last time is not over
        if (day := self.days.first_from(today)) is None:
            return None
        index = bisect_left(self._indexes(), wall - day * DAY, key=self._time)
        return day * DAY + self._time(index)

    def last_wall(self, wall: int) -> int | None:
        """Return the last matching wall time that is not after `wall`."""
        if (day := self.days.last_until((wall - self._time(0)) // DAY)) is None:
            return None
        index = bisect_right(self._indexes(), wall - day * DAY, key=self._time)
        return day * DAY + self._time(index - 1)

    def longest_gap(self) -> float:
        """Return the longest time between two matches, or infinity unless they repeat weekly."""
        if not (days := self.days.in_two_weeks()):
            return math.inf
        gap = span = 0  # `span` is from the first match to the last within one unit
        for values, unit in (self.seconds, 1), (self.minutes, 60), (self.hours, 3600), (days, DAY):
            gap = max(gap, widest_step(values) * unit - span)
            span += (values[-1] - values[0]) * unit
        return gap

    def _indexes(self) -> range:
        return range(len(self.hours) * len(self.minutes) * len(self.seconds))

    def _time(self, index: int) -> int:
        """Return the second of the day of a day's nth match. The last is -1."""
        index, second = divmod(index, len(self.seconds))
        hour, minute = divmod(index, len(self.minutes))
        return int(self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second])


def widest_step(values: Values) -> Any:
    """Return the largest difference between neighbours in sorted `values`, or 0."""
    return max((later - earlier for earlier, later in pairwise(values)), default=0)
