"""When a master should next hear of a job.

The scheduler's own timeline gives the slots. But a master does not know all that the agent does:
where an interval started, what cron's H stands for, and perhaps the zone. So the answer is a span
in which the next slot must lie, whatever those are.
"""

import functools
import json
import math
from collections.abc import Mapping
from datetime import timedelta, timezone, tzinfo
from itertools import islice
from typing import Any, NamedTuple

import attrs

from minionkit.jobs import Cron, Every, Job, OnStart, Window, parse_job
from minionkit.jobs._internal import find_zone
from minionkit.scheduler._internal import launches

NEVER = math.inf
_HOUR = 3600
_JUST_AFTER = 0.001
_MOST_SLOTS = 20  # an interval's search for a slot that is clear of its windows
_OFFSETS = (*range(-12, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75)
_ALL_ZONES = tuple(timezone(timedelta(hours=hours)) for hours in _OFFSETS)
# The keys that say when a result can come. No other is kept, since it may hold a secret.
_TIMING_KEYS = frozenset(
    {"seconds", "minutes", "hours", "days", "cron", "when", "once", "run_on_start", "timezone"}
    | {"range", "skip_during_range", "run_after_skip_range", "after", "until", "enabled"}
    | {"run_explicit", "skip_explicit", "splay", "timeout"}
)


class Span(NamedTuple):
    """The times between which a slot lies."""

    earliest: float
    latest: float


NO_SLOT = Span(NEVER, NEVER)


class Timing:
    """The part of a job that says when it runs. Jobs with the same timing share one."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = spec
        job = parse_job("job", {**spec, "function": "any.function"})
        self.allowance = (job.splay.end if job.splay else 0) + (job.timeout or 0)
        self.is_interval = isinstance(job.trigger, Every)
        # The agent may have started long ago, so a run at start cannot be counted on.
        if isinstance(job.trigger, OnStart):
            job = attrs.evolve(job, enabled=False)
        else:
            job = attrs.evolve(job, splay=None, run_on_start=False)
        self._job = job
        windows = (job.range, job.skip_during_range, job.after, job.until)
        self._has_filters = any((*windows, job.skip_explicit))
        has_times = not self.is_interval or self._has_filters or job.run_explicit
        zone = find_zone(job.timezone) if job.timezone else timezone.utc
        self._zones: tuple[tzinfo, ...] = _ALL_ZONES if has_times and not job.timezone else (zone,)

    def next_slot(self, since: float, doubt: float) -> Span:
        """The first slot after `since` that is sure to run.

        An interval's last slot was at most `doubt` seconds before `since`.
        """
        spans = [self._next_slot_in(zone, since, doubt) for zone in self._zones]
        latest = max(span.latest for span in spans)
        if len(spans) > 1 and latest - since > _HOUR + _JUST_AFTER:
            latest += _HOUR  # the unknown zone may leave daylight saving meanwhile
        return Span(min(span.earliest for span in spans), latest)

    def _next_slot_in(self, zone: tzinfo, since: float, doubt: float) -> Span:
        trigger = self._job.trigger
        if isinstance(trigger, Every):
            return self._next_of_interval(trigger.seconds, zone, since, doubt)
        slots = launches(self._job, zone, since + _JUST_AFTER)
        first = next(slots, NEVER)
        if first == NEVER or not (isinstance(trigger, Cron) and trigger.hashed):
            return Span(first, first)
        # Another H shifts the slots, but keeps the gaps between them.
        gap = NEVER if self._has_filters else _longest_gap(trigger, zone, since)
        return Span(since, min(next(slots, NEVER), since + gap))

    def _next_of_interval(self, period: float, zone: tzinfo, since: float, doubt: float) -> Span:
        """The real slots may be earlier than ours, and so fall in a window that ours just miss."""
        doubt = min(doubt, period)
        first = NEVER
        for slot in islice(launches(self._job, zone, since), _MOST_SLOTS):
            first = min(first, slot)
            if not self._may_skip(zone, slot - doubt, slot):
                return Span(first - doubt, slot)
        if first == NEVER:  # a daily window drops all of our slots, but perhaps not the real ones
            any_time = attrs.evolve(self._job, trigger=Every(seconds=1))
            first = next(launches(any_time, zone, since + period), NEVER)
        return Span(since, first + period) if first < NEVER else NO_SLOT

    def _may_skip(self, zone: tzinfo, start: float, end: float) -> bool:
        """Whether a slot in this span could be dropped. `range` only puts a run off."""
        job = self._job
        changes = [moment.next_after(start - 1, zone) for moment in job.skip_explicit]
        if job.skip_during_range and not job.run_after_skip_range:
            changes.append(job.skip_during_range.next_change(start, zone))
        if job.after:
            changes.append(Window(job.after, None).next_change(start, zone))
        if job.until:
            changes.append(Window(None, job.until).next_change(start, zone))
        return any(change is not None and change <= end for change in changes)


def _longest_gap(cron: Cron, zone: tzinfo, at: float) -> float:
    """The longer of the gap between slots that `at` is in, and the next gap."""
    before, first = cron.last_until(at, zone), cron.next_after(at, zone)
    second = first and cron.next_after(first, zone)
    return max(first - before, second - first) if before and first and second else NEVER


def timing_of(job: Job, zone: str | None) -> Timing:
    """The timing of a job on an agent in `zone`, which is None if it is unknown."""
    spec = {key: value for key, value in job.to_spec().items() if key in _TIMING_KEYS}
    return _shared(json.dumps({"timezone": zone, **spec}))


@functools.lru_cache(maxsize=4096)
def _shared(spec: str) -> Timing:
    return Timing(json.loads(spec))
