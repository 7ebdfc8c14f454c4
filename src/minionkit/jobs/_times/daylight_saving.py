"""Converts between instants and wall times. All daylight-saving rules are here.

An instant is POSIX seconds. A wall time is the same count on the zone's clock: the instant plus
the zone's offset. A search takes a wall time and returns the nearest matching one, itself
included, or None. The code assumes that a zone changes its offset at most once in two days.
A gap is the wall time skipped when clocks go forward, and a fold is the time that repeats.
"""

import math
from collections.abc import Callable
from datetime import datetime, tzinfo

from minionkit._datetimes import to_datetime

DAY = 86400
# Two days inside datetime's range, so that every instant between them has a date in every zone.
FIRST = -62135596800 + 2 * DAY
LAST = 253402300800 - 2 * DAY

Search = Callable[[int], int | None]


def whole_second(t: float) -> int:
    """Round an instant down to a second that the calendar can hold."""
    return math.floor(t) if FIRST < t < LAST else LAST if t > 0 else FIRST


def offset_at(t: int, zone: tzinfo) -> int:
    """Return how many seconds the zone's clock is ahead of UTC at an instant."""
    try:
        offset = to_datetime(t, zone).utcoffset()
    except (OverflowError, OSError):  # Off the calendar, or beyond what the C library knows.
        offset = datetime(1971 if t < 2**30 else 2037, 1, 1, tzinfo=zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _transition(early: int, late: int, zone: tzinfo) -> int:
    """Return the first instant of the new offset, given an instant on each side."""
    old = offset_at(early, zone)
    while late - early > 1:
        middle = (early + late) // 2
        if offset_at(middle, zone) == old:
            early = middle
        else:
            late = middle
    return late


def instant_of(wall: int, zone: tzinfo) -> int:
    """Return when the clock first shows `wall`, or, if it skips that time, when it jumps."""
    old, new = offset_at(wall - DAY, zone), offset_at(wall + DAY, zone)
    if old == new or offset_at(wall - old, zone) == old:
        return wall - old
    if offset_at(wall - new, zone) == new:
        return wall - new
    return _transition(wall - new, wall - old, zone)


def _latest_wall(t: int, zone: tzinfo) -> int:
    """Return the latest wall time shown up to `t`. It stands still while an hour repeats."""
    old, new = offset_at(t - DAY, zone), offset_at(t, zone)
    if old > new and offset_at(t - (old - new), zone) == old:
        return _transition(t - (old - new), t, zone) - 1 + old
    return t + new


def next_fixed_time(search: Search, t: float, zone: tzinfo) -> float | None:
    """Return the first match after `t`, where each wall time happens exactly once."""
    wall = search(_latest_wall(whole_second(t), zone) + 1)
    return None if wall is None else _on_calendar(instant_of(wall, zone))


def last_fixed_time(search: Search, t: float, zone: tzinfo) -> float | None:
    """Return the latest match up to `t`, where each wall time happens exactly once."""
    wall = search(_latest_wall(whole_second(t), zone))
    return None if wall is None else _on_calendar(instant_of(wall, zone))


def next_clock_match(search: Search, t: float, zone: tzinfo) -> float | None:
    """Return the first instant after `t` at which the clock shows a match."""
    return _clock_match(search, whole_second(t) + 1, zone, 1)


def last_clock_match(search: Search, t: float, zone: tzinfo) -> float | None:
    """Return the latest instant up to `t` at which the clock showed a match."""
    return _clock_match(search, whole_second(t), zone, -1)


def _clock_match(search: Search, t: int, zone: tzinfo, direction: int) -> float | None:
    while True:
        offset = offset_at(t, zone)
        wall = search(t + offset)
        distance = math.inf if wall is None else abs(wall - offset - t)
        # An answer counts only if the offset holds all the way to it, so go a day at most.
        ahead = t + direction * int(min(distance, DAY))
        if offset_at(ahead, zone) != offset:
            t = _transition(t, ahead, zone) if direction > 0 else _transition(ahead, t, zone) - 1
        elif wall is None:
            return None
        elif distance <= DAY:
            return _on_calendar(ahead)
        else:
            t += direction * int(max(DAY, distance - DAY))


def _on_calendar(t: int) -> float | None:
    return float(t) if FIRST < t <= LAST else None
