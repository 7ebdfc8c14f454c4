"""Spans of time in which a job may, or may not, run."""

from datetime import date, time, timezone, tzinfo

import attrs

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times import daylight_saving
from minionkit.jobs._times.moment import Moment, instant, parts_of, rolled_over, timetable_for
from minionkit.jobs._times.timetable import Timetable

_End = str | date | time | Moment | None

# The start of each cycle, which stands in for the missing end of a repeating window.
_CYCLE_STARTS = {"daily": "00:00", "weekly": "Monday", "monthly": "1st", "yearly": "Jan 1"}
# An end that coincides with a start leaves the window open. If this many ends in a row do (more
# than the months of a year), the window never closes.
_ENDS_TO_TRY = 13


@attrs.frozen(init=False)
class Window:
    """The time from `start` up to, but not including, `end`: `Window("10pm", "6am")`.

    Ends without a date repeat, and may wrap past midnight or the end of the week. With an end of
    None, a dated window is open on that side and a repeating one runs to the edge of its day, week,
    month or year. `invert` takes all other time instead.

    Raises:
        UsageError: An end cannot be read, or the ends do not make a window.
    """

    start: Moment | None = attrs.field(eq=lambda moment: moment and rolled_over(moment))
    end: Moment | None = attrs.field(eq=lambda moment: moment and rolled_over(moment))
    invert: bool
    # When a repeating window opens, and when it closes. A dated one has neither.
    _edges: tuple[Timetable, ...] = attrs.field(eq=False, repr=False)

    def __init__(self, start: _End, end: _End, *, invert: bool = False) -> None:
        if not isinstance(invert, bool):
            message = f"invert cannot be {quoted(invert)}"
            raise BadValue("bad-window", message, "write true or false")
        first, last = (None if each is None else Moment.parse(each) for each in (start, end))
        self.__attrs_init__(first, last, invert, _edges(first, last))
        if invert and self._edges and self._next_close(0) is None:
            raise BadValue("bad-window", f"no time is {self}", "narrow it, or drop 'invert'")

    def __str__(self) -> str:
        if self.start and self.end:
            return f"{'outside' if self.invert else 'from'} {self.start} to {self.end}"
        return f"{'from' if bool(self.start) != self.invert else 'until'} {self.start or self.end}"

    def contains(self, t: float, zone: tzinfo) -> bool:
        """Tell whether the timestamp `t` is in the window.

        The arguments are as for `Cron.next_after`.
        """
        if self._edges:  # it follows the clock, so it is open on both passes of a repeated hour
            second = daylight_saving.whole_second(t)
            wall = second + daylight_saving.offset_at(second, self._edges[0].zone or zone)
            return self._is_open(wall) != self.invert
        begun = self.start is None or self.start.last_until(t, zone) is not None
        return (begun and (self.end is None or self.end.last_until(t, zone) is None)) != self.invert

    def next_change(self, t: float, zone: tzinfo) -> float | None:
        """Return the first timestamp after `t` at which `contains` flips, or None.

        The arguments are as for `Cron.next_after`.
        """
        now = self.contains(t, zone)
        if self._edges:
            search = self._next_close if now != self.invert else self._next_open
            return daylight_saving.next_clock_match(search, t, self._edges[0].zone or zone)
        ends = (each.next_after(t, zone) for each in (self.start, self.end) if each)
        # An end changes nothing if the whole window lies in an hour that daylight saving skips.
        return next((at for at in ends if at is not None and self.contains(at, zone) != now), None)

    def _next_open(self, wall: int) -> int | None:
        return wall if self._is_open(wall) else self._edges[0].first_wall(wall)

    def _next_close(self, wall: int) -> int | None:
        candidate: int | None = wall
        for _ in range(_ENDS_TO_TRY):
            if candidate is None or not self._is_open(candidate):
                return candidate
            candidate = self._edges[1].first_wall(candidate + 1)
        return None

    def _is_open(self, wall: int) -> bool:
        opened, closed = (edge.last_wall(wall) for edge in self._edges)
        return opened is not None and (closed is None or opened >= closed)


def _edges(start: Moment | None, end: Moment | None) -> tuple[Timetable, ...]:
    """Refuse ends that make no window. Return their timetables if they repeat."""
    given = start or end
    if given is None:
        raise BadValue("bad-window", "a window has no ends", "give it a 'start' and an 'end'")
    if start and end:
        _check_pair(start, end)
    if given.dated:
        return ()
    for each in filter(None, (start, end)):
        _, month, day, *_ = parts_of(each)
        if day and day > 28 and month in (None, 2):
            message = f"a window cannot turn on '{each}', a day that does not always come"
            raise BadValue("bad-window", message, "use 00:00 on the first of the next month")
    cycle, offset = parts_of(given).cycle, parts_of(given).offset
    edge = parts_of(Moment.parse(_CYCLE_STARTS[cycle]))._replace(offset=offset)
    return tuple(timetable_for(parts_of(each) if each else edge) for each in (start, end))


def _check_pair(start: Moment, end: Moment) -> None:
    def refuse(reason: str, hint: str) -> BadValue:
        return BadValue("bad-window", f"the window from '{start}' to '{end}' {reason}", hint)

    start_cycle, end_cycle = parts_of(start).cycle, parts_of(end).cycle
    same_offset = parts_of(start).offset == parts_of(end).offset
    if end in (start, rolled_over(start)):
        raise refuse("is empty", "its end is left out; a whole day is '00:00' to '24:00'")
    # 'Friday 6pm' to '11pm' has one meaning. Other mixtures have none or several.
    if start_cycle != end_cycle and (start.dated or end_cycle != "daily"):
        hint = "give both ends a date, or both a weekday, or both only a time"
        raise refuse(f"has a {start_cycle} start and a {end_cycle} end", hint)
    if start.dated:
        # With an offset on one end only, the order may depend on the zone.
        slack = 0 if same_offset else 14 * 3600
        if instant(parts_of(start), timezone.utc) >= instant(parts_of(end), timezone.utc) + slack:
            raise refuse("ends before it starts", "swap the two")
    elif not same_offset:
        raise refuse("has ends on different clocks", "give both the same offset, or neither")
