"""When a master should next hear of a job.

The scheduler's own timeline gives the slots. But a master does not know all that the agent does:
where an interval started, what cron's H stands for, and perhaps the zone. So the answer is a span
in which the next slot must lie, whatever those are.
"""

import functools
import math
import operator
import re
from collections.abc import Iterator
from datetime import timedelta, timezone, tzinfo
from itertools import islice, pairwise
from typing import Any, NamedTuple

import attrs

from minionkit.jobs import Cron, Every, Job, OnStart, Window
from minionkit.jobs._internal import find_zone
from minionkit.scheduler._internal import launches

NEVER = math.inf
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_INSTANT = 0.001
_MOST_TRIES = 20  # in a search for a slot, or a value of H, that is clear of a job's windows
_ODD_OFFSETS = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
_OFFSETS = sorted(hours * _HOUR for hours in (*range(-12, 15), *_ODD_OFFSETS))  # of every zone
_FILTERS = ("range", "skip_during_range", "after", "until", "skip_explicit")
# The fields that, with the zone, say when a result can come. Any other may hold a secret.
_FIELDS = (
    *("trigger", "enabled", "run_on_start", "run_explicit", "run_after_skip_range"),
    *("splay", "timeout", *_FILTERS),
)
_values_of = operator.attrgetter(*_FIELDS)


class Span(NamedTuple):
    """The times between which a slot lies."""

    earliest: float
    latest: float


NO_SLOT = Span(NEVER, NEVER)


class Timing:
    """The part of a job that says when it runs. Jobs with the same timing share one."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.allowance = (job.splay.end if job.splay else 0) + (job.timeout or 0)
        self.is_interval = isinstance(job.trigger, Every)
        self._has_filters = any(getattr(job, name) for name in _FILTERS)
        reads_clock = not self.is_interval or self._has_filters or job.run_explicit
        any_zone = None if reads_clock else timezone.utc
        self._zone = find_zone(job.timezone) if job.timezone else any_zone
        # We search a model of the job with no run at start, since that may have been long ago.
        if isinstance(job.trigger, OnStart):
            job = attrs.evolve(job, enabled=False)
        else:
            job = attrs.evolve(job, splay=None, run_on_start=False)
        # Our scheduler rescues an interval that a window keeps dropping, but not at every phase,
        # and Salt never does. So if the slots drift through the window, we drop them ourselves.
        self._window = _drifted_through(job)
        if self._window:
            job = attrs.evolve(job, skip_during_range=None)
        is_hashed = isinstance(job.trigger, Cron) and job.trigger.hashed
        self._model = _with_allowed_hash(job) if is_hashed and self._has_filters else job

    def next_slot(self, since: float, doubt: float) -> Span:
        """The first slot after `since` that is sure to run.

        An interval's last slot was at most `doubt` seconds before `since`.
        """
        # Rounding up lets a whole fleet share one search. Without a zone a search is dear,
        # so it is shared for a minute.
        step = 1 if self._zone else _MINUTE
        if self.is_interval:
            return _next_slot(self, math.ceil(since / step) * step, doubt + step - 1)
        return _next_slot(self, (since // step + 1) * step - _INSTANT, NEVER)

    def _search(self, since: float, doubt: float) -> Span:
        """Search the job's zone, or else every zone."""
        if self._zone:
            return self._next_in(self._zone, since, doubt)
        spans, covered = [], -NEVER
        for offset in _OFFSETS:
            if offset >= covered:
                span = self._next_in(timezone(timedelta(seconds=offset)), since, doubt)
                spans.append(span)
                if span.earliest == span.latest:  # zones further east just reach this slot sooner
                    covered = offset + span.latest - since
        # A zone that was passed over is at most 26 hours ahead of one that was searched.
        earliest = min(span.earliest for span in spans) - (_OFFSETS[-1] - _OFFSETS[0])
        latest = max(span.latest for span in spans)
        if latest - since > _HOUR + 1:
            latest += _HOUR  # the zone may leave daylight saving meanwhile
        return Span(max(earliest, since - _MINUTE), latest)

    def _next_in(self, zone: tzinfo, since: float, doubt: float) -> Span:
        trigger = self._model.trigger
        if isinstance(trigger, Every):
            return self._next_of_interval(trigger.seconds, zone, since, doubt)
        if isinstance(trigger, Cron) and trigger.hashed:
            return self._next_of_hashed(trigger, zone, since)
        first = _first_launch(self._model, zone, since)
        return Span(first, first)

    def _next_of_hashed(self, cron: Cron, zone: tzinfo, since: float) -> Span:
        """The agent's H shifts the slots away from ours, but keeps the gaps between them."""
        gap = _longest_gap(cron, zone, since)
        shift = min(_longest_shift(cron), gap)
        latest = _first_launch(self._model, zone, since + shift) + shift
        if latest == NEVER:
            return NO_SLOT
        return Span(since, latest if self._has_filters else min(latest, since + gap))

    def _next_of_interval(self, period: float, zone: tzinfo, since: float, doubt: float) -> Span:
        """The real slots may be earlier than ours, and so fall in a window that ours just miss."""
        doubt = min(doubt, period)
        slots = []
        for slot in islice(self._kept_slots(period, zone, since), _MOST_TRIES):
            slots.append(slot)
            if not self._may_skip(zone, slot - doubt, slot):
                return Span(min(slots[0], since + period) - doubt, slot)
        # None is sure to run. The real slots may be dropped for as long as any ever are.
        waits = [later - slot for slot, later in pairwise(slots)]
        for edge in self._window_edges(zone, since + period):
            kept = next(self._kept_slots(period, zone, edge - period), edge)
            waits.append(kept - edge + period)
        any_time = attrs.evolve(self._model, trigger=Every(seconds=1))
        first = slots[0] if slots else _first_launch(any_time, zone, since + period)
        return Span(since, first + max(waits, default=period)) if first < NEVER else NO_SLOT

    def _kept_slots(self, period: float, zone: tzinfo, slot: float) -> Iterator[float]:
        """An interval's slots after `slot`, less those that its skip window drops.

        A job that too many windows in a row drop is as good as idle, so its next slot counts.
        """
        if not self._window:
            yield from launches(self._model, zone, slot)
            return
        windows = 0
        while (slot := _first_launch(self._model, zone, slot)) < NEVER:
            if windows == _MOST_TRIES or not self._window.contains(slot, zone):
                windows = 0
                yield slot
            elif end := self._window.next_change(slot, zone):
                windows += 1
                slot += (math.ceil((end - slot) / period) - 1) * period  # the last one inside
            else:
                return

    def _window_edges(self, zone: tzinfo, after: float) -> list[float]:
        """Times just inside both ends of a skip window, from where slots take longest to leave."""
        window = self._window
        first = window and window.next_change(after, zone)
        second = window and first and window.next_change(first, zone)
        return [first - 1, first, second - 1, second] if first and second else []

    def _may_skip(self, zone: tzinfo, start: float, end: float) -> bool:
        """Whether a slot in this span could be dropped. `range` only puts a run off."""
        job = self.job
        changes = [moment.next_after(start - 1, zone) for moment in job.skip_explicit]
        if job.skip_during_range and not job.run_after_skip_range:
            changes.append(job.skip_during_range.next_change(start, zone))
        if job.after:
            changes.append(Window(job.after, None).next_change(start, zone))
        if job.until:
            changes.append(Window(None, job.until).next_change(start, zone))
        return any(change is not None and change <= end for change in changes)


_next_slot = functools.lru_cache(maxsize=4096)(Timing._search)


def _first_launch(job: Job, zone: tzinfo, after: float) -> float:
    return next(launches(job, zone, after), NEVER)


def _drifted_through(job: Job) -> Window | None:
    """The skip window of an interval whose slots come at other times each day."""
    if not isinstance(job.trigger, Every) or job.run_after_skip_range:
        return None
    period = job.trigger.seconds
    return job.skip_during_range if period % _DAY and _DAY % period else None


def _with_allowed_hash(job: Job) -> Job:
    """Rename a job, which draws its H again, until its windows let it run."""
    renamed = (attrs.evolve(job, name=f"job{number}") for number in range(_MOST_TRIES))
    return next((each for each in renamed if _first_launch(each, timezone.utc, 0) < NEVER), job)


def _longest_shift(cron: Cron) -> float:
    """How far two values of H can put a slot apart."""
    _, hour, *dates = (re.search(r"(?i)\bh", field) for field in cron.expression.split()[:5])
    return 366 * _DAY if any(dates) else _DAY if hour else _HOUR


def _longest_gap(cron: Cron, zone: tzinfo, at: float) -> float:
    """The longer of the gap between slots that `at` is in, and the next gap."""
    before, first = cron.last_until(at, zone), cron.next_after(at, zone)
    second = first and cron.next_after(first, zone)
    return max(first - before, second - first) if before and first and second else NEVER


def timing_of(job: Job, zone: str | None) -> Timing:
    """The timing of a job on an agent in `zone`, which is None if it is unknown."""
    return _shared(_values_of(job), job.timezone or zone)


@functools.lru_cache(maxsize=4096)
def _shared(values: tuple[Any, ...], zone: str | None) -> Timing:
    fields = dict(zip(_FIELDS, values, strict=True))
    return Timing(Job("job", "any.function", timezone=zone, **fields))
