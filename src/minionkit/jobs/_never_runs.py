"""Finds, without a clock, the runs and retries that a job's own keys would never allow."""

import functools
import itertools
import math
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any

from minionkit.jobs._keys import RETRY_DELAY, Fields
from minionkit.jobs._problems import Problem, error, warning
from minionkit.jobs._times.cron import Cron, timetable_of
from minionkit.jobs._times.daylight_saving import DAY
from minionkit.jobs._times.moment import Moment, parts_of, timetable_for
from minionkit.jobs._times.timetable import widest_step
from minionkit.jobs._times.triggers import Every, Once, OnStart, Trigger, When
from minionkit.jobs._times.window import Window
from minionkit.jobs._times.zones import ZONE_OFFSETS, find_zone

_FILTERS = ("after", "until", "range", "skip_during_range", "skip_explicit", "run_after_skip_range")
TIMING_FIELDS = frozenset({*_FILTERS, "retries"})  # without one of these, nothing is checked here
_LONG_AGO = -3e9  # 1874: before any date that a schedule would name
_STEPS = 120  # each skips a whole closed window, so this covers a leap day on a given weekday
_MAX_SEARCHES = 100  # a job that needs more is given the benefit of the doubt, to stay quick
_MAX_RETRIES = 200  # later ones are not checked: they come over a week after the run

# A gate is a window, and whether a run must be inside it (or else outside).
Gate = tuple[Window, bool]


def check_filters(fields: Fields) -> list[Problem]:
    """Report filters that contradict each other or the trigger."""
    gates, problems = filter_gates(fields), []
    if fields.get("run_after_skip_range") and not gates.pop("skip_during_range", None):
        message = "this has no effect unless the job or the schedule has a skip_during_range"
        hint = "add one, or remove this key"
        problems.append(warning("no-skip-range", "run_after_skip_range", message, hint))
    trigger, skipped, zone = fields["trigger"], fields.get("skip_explicit"), fields.get("timezone")
    if isinstance(trigger, Every | OnStart) or (isinstance(trigger, Cron) and trigger.hashed):
        trigger = None  # its times depend on the agent, so any instant may be one
    after, until = fields.get("after"), fields.get("until")
    only_trigger = not fields.get("run_explicit")  # or else it has other times too
    if after and until and _never(None, (gates["after"], gates["until"]), (), zone):
        message = f"nothing is both after {after} and before {until}, so the job would never run"
        hint = "make `until` later than `after`; a `range` may wrap around midnight"
        problems.append(error("never-runs", "until", message, hint))
    elif only_trigger and gates and _never(trigger, (*gates.values(),), (), zone):
        message = f"no scheduled time gets past {' and '.join(gates)}, so the job would stay idle"
        hint = "change the trigger or the filters so that they overlap"
        problems.append(warning("never-runs", [*gates][-1], message, hint))
    elif only_trigger and skipped and _never(trigger, (*gates.values(),), skipped, zone):
        # This is how a single run is cancelled on purpose, as by Salt's schedule.skip_job.
        message, hint = "this cancels every run", "remove the job, or the times that should run"
        problems.append(warning("never-runs", "skip_explicit", message, hint))
    return problems


def check_retries(fields: Fields) -> list[Problem]:
    """Report the retries that the job's next run would always replace."""
    if not (retries := fields.get("retries")):
        return []
    gap, delay = _longest_gap(fields["trigger"]), fields.get("retry_delay", RETRY_DELAY)
    if splay := fields.get("splay"):  # one run may come early, and the next late
        gap += min(gap, splay.end - splay.start)
    waits = (retry_wait(delay, number) for number in range(1, min(retries, _MAX_RETRIES) + 1))
    for fitting, waited in enumerate(itertools.accumulate(waits)):
        if waited >= gap:
            message = (
                f"retry {fitting + 1} of {retries} can never happen: it comes at least "
                f"{waited:g} seconds after the run, and the next run comes within {gap:g}"
            )
            instead = f"set retries to {fitting}" if fitting else "remove retries"
            hint = f"shorten retry_delay (it is {delay:g} seconds, and doubles), or {instead}"
            return [warning("retries-never-run", "retries", message, hint)]
    return []


def retry_wait(delay: float, number: int) -> float:
    """Return the wait before a run's nth retry. It doubles up to an hour, or stays at `delay`."""
    return min(delay * 2.0 ** min(number - 1, 64), max(delay, 3600.0))


def _longest_gap(trigger: Trigger) -> float:
    """Return the longest time from one run to the next, or infinity unless it runs every week."""
    if isinstance(trigger, Every):
        return trigger.seconds
    if isinstance(trigger, Cron):
        return timetable_of(trigger).longest_gap()
    times = {
        day * DAY + (parts.seconds or 0) - (parts.offset or 0)
        for parts in map(parts_of, _moments(trigger))
        if parts.cycle != "dated"
        for day in timetable_for(parts).days.in_two_weeks()
    }
    return widest_step(tuple(sorted(times))) or math.inf


def filter_gates(fields: Fields) -> dict[str, Gate]:
    """Return the gates in a job's fields by key, in the order that they are applied.

    The skip window comes last: it books a make-up run, which the others must have allowed.
    """
    after, until = fields.get("after"), fields.get("until")
    gates = {
        "until": (until and Window(None, until), True),
        "after": (after and Window(after, None), True),
        "range": (fields.get("range"), True),
        "skip_during_range": (fields.get("skip_during_range"), False),
    }
    return {key: (window, inside) for key, (window, inside) in gates.items() if window}


def _moments(trigger: Trigger | None) -> tuple[Moment, ...]:
    if isinstance(trigger, Once):
        return (trigger.moment,)
    return trigger.moments if isinstance(trigger, When) else ()


@functools.lru_cache(maxsize=1024)
def _never(
    trigger: Trigger | None, gates: tuple[Gate, ...], skipped: tuple[Moment, ...], zone: str | None
) -> bool:
    """Whether no time of `trigger` passes. With None for it, whether no instant at all does."""
    moments = _moments(trigger)
    ends = (end for window, _ in gates for end in (window.start, window.end) if end)
    offsets: list[Any] = [timedelta(0)]
    if any(parts_of(each).offset is not None for each in (*ends, *moments, *skipped)):
        # How these relate to local times depends on the zone and the season.
        seasons = zone and [find_zone(zone).utcoffset(datetime(2030, m, 1)) for m in (1, 7)]
        offsets = seasons or [timedelta(hours=hours) for hours in ZONE_OFFSETS]
    # One time after another, or a daily one would use up the steps before a rare one came.
    searches = [*itertools.product(moments or [trigger], map(timezone, offsets))]
    return len(searches) <= _MAX_SEARCHES and not any(
        _can_run(times, gates, skipped, clock) for times, clock in searches
    )


def _can_run(trigger: Any, gates: Iterable[Gate], skipped: Iterable[Moment], zone: tzinfo) -> bool:
    """Alternate between the trigger's next time and the gates' next opening until they meet."""
    dropped = {moment.next_after(_LONG_AGO, zone) for moment in skipped}
    now = _LONG_AGO
    for _ in range(_STEPS + len(dropped)):
        if trigger is not None and (now := trigger.next_after(now - 1e-3, zone)) is None:
            return False
        openings = [
            window.next_change(now, zone)
            for window, inside in gates
            if window.contains(now, zone) != inside
        ]
        if None in openings:
            return False
        if not openings and now not in dropped:
            return True
        now = max((at for at in openings if at is not None), default=now + 1)
    return False
