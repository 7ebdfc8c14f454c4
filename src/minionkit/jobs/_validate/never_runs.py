"""Finds, without a clock, the jobs whose filters would never let them run."""

import datetime
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from minionkit.jobs._problems import Problem, problem
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment, parts_of
from minionkit.jobs._times.triggers import Every, Once, OnStart, Trigger, When
from minionkit.jobs._times.window import Window
from minionkit.jobs._times.zones import find_zone

_FILTER_KEYS = ("after", "until", "range", "skip_during_range", "skip_explicit")
FILTERS = frozenset({*_FILTER_KEYS, "run_after_skip_range"})
_LONG_AGO = 1e8  # 1973: before any date that a schedule would name
_STEPS = 120  # each skips a whole closed window, so this covers a leap day on a given weekday
_MAX_TIMES = 50  # a longer `when` is not checked, which keeps every check quick
_ANY_ZONE = tuple(datetime.timezone(datetime.timedelta(hours=hours)) for hours in range(-12, 15))

# A gate is a window, and whether a run must be inside it (or else outside).
Gate = tuple[Window, bool]


def check_filters(fields: Mapping[str, Any]) -> Iterator[Problem]:
    """Report filters that contradict each other or the trigger."""
    if "run_after_skip_range" in fields and "skip_during_range" not in fields:
        message = "this has no effect unless the job or the schedule has a skip_during_range"
        hint = "add one, or remove this key"
        yield problem("warning", "no-skip-range", message, hint, key="run_after_skip_range")
    zone, gates = fields.get("timezone"), filter_gates(fields)
    if "run_after_skip_range" in fields:  # the runs that the skip window drops are made up
        gates.pop("skip_during_range", None)
    if {"after", "until"} <= gates.keys() and _never(
        None, (gates["after"], gates["until"]), (), zone
    ):
        yield _empty_span(fields["after"], fields["until"], has_range="range" in fields)
        return
    trigger, skipped = fields["trigger"], fields.get("skip_explicit", ())
    keys = [key for key in _FILTER_KEYS if key in gates or (skipped and key == "skip_explicit")]
    if not keys or trigger is None or "run_explicit" in fields:
        return
    if isinstance(trigger, Every | OnStart) or (isinstance(trigger, Cron) and trigger.hashed):
        trigger = None  # its times depend on the agent, so any instant may be one
    if len(_moments(trigger)) <= _MAX_TIMES and _never(trigger, (*gates.values(),), skipped, zone):
        message = f"no scheduled time gets past {' and '.join(keys)}, so the job would stay idle"
        hint = "change the trigger or the filters so that they overlap"
        yield problem("warning", "never-runs", message, hint, key=keys[-1])


def filter_gates(fields: Mapping[str, Any]) -> dict[str, Gate]:
    """Return the gates in a job's fields (`vars(job)`) by key, in the order that they are applied.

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


def gates(job: Any) -> dict[str, Gate]:
    """Return the gates of a job by key, in the order that they are applied."""
    return filter_gates(vars(job))


def _moments(trigger: Trigger | None) -> tuple[Moment, ...]:
    if isinstance(trigger, Once):
        return (trigger.moment,)
    return trigger.moments if isinstance(trigger, When) else ()


def _empty_span(after: Moment, until: Moment, *, has_range: bool) -> Problem:
    message = f"nothing is both after {after} and before {until}, so the job would never run"
    hint, patch = "make `until` later than `after`", None
    if not (after.dated or until.dated or after == until or has_range):
        hint = "use `range`, which may wrap around"
        patch = {"after": None, "until": None, "range": {"start": str(after), "end": str(until)}}
    return problem("error", "never-runs", message, hint, key="until", patch=patch)


@functools.lru_cache(maxsize=1024)
def _never(
    trigger: Trigger | None, gates: tuple[Gate, ...], skipped: tuple[Moment, ...], zone: str | None
) -> bool:
    ends = (end for window, _ in gates for end in (window.start, window.end) if end)
    zones: tuple[datetime.tzinfo, ...] = (datetime.timezone.utc,)
    if zone is not None:
        zones = (find_zone(zone),)
    elif any(parts_of(each).offset is not None for each in (*ends, *_moments(trigger), *skipped)):
        zones += _ANY_ZONE  # how these relate to the local times depends on where the agent is
    return not any(_can_run(trigger, gates, skipped, each) for each in zones)


def _can_run(
    trigger: Any, gates: tuple[Gate, ...], skipped: tuple[Moment, ...], zone: datetime.tzinfo
) -> bool:
    """Alternate between the trigger's next time and the gates' next opening until they meet."""
    dropped = {moment.next_after(_LONG_AGO, zone) for moment in skipped}
    now = _LONG_AGO
    for _ in range(_STEPS + len(dropped) + len(_moments(trigger))):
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
        now = max(filter(None, openings), default=now + 1)
    return False
