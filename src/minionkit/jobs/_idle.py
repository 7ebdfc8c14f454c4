"""Finds, without a clock, the jobs whose filters would never let them run."""

import datetime
import functools
from collections.abc import Mapping
from typing import Any

from minionkit.jobs._moments import Moment
from minionkit.jobs._problems import Finding
from minionkit.jobs._triggers import Every, Trigger
from minionkit.jobs._windows import Window
from minionkit.jobs._zones import find_zone

FILTERS = frozenset({"range", "skip_during_range", "after", "until", "skip_explicit"})
_LONG_AGO = 1e8  # 1973: before any date that a schedule would name
_STEPS = 120  # each skips a whole closed window, so this covers a leap day on a given weekday
# A job with no zone of its own is judged only on what holds both east and west.
_ANY_ZONE = tuple(datetime.timezone(datetime.timedelta(hours=hours)) for hours in (0, 14, -12))

# A window, and whether a run must be inside it (or else outside).
_Gate = tuple[Window, bool]


def check_filters(fields: Mapping[str, Any]) -> list[Finding]:
    """Report filters that contradict each other or the trigger."""
    zone, after, until = fields.get("timezone"), fields.get("after"), fields.get("until")
    gates: dict[str, _Gate] = {}
    if after is not None:
        gates["after"] = Window(after, None), True
    if until is not None:
        gates["until"] = Window(None, until), True
    if after is not None and until is not None and _never(None, (*gates.values(),), (), zone):
        return [_empty_span(after, until, has_range="range" in fields)]
    if "range" in fields:
        gates["range"] = fields["range"], True
    if "skip_during_range" in fields and "run_after_skip_range" not in fields:
        gates["skip_during_range"] = fields["skip_during_range"], False
    trigger, skipped = fields["trigger"], fields.get("skip_explicit", ())
    if trigger is None or "run_explicit" in fields:
        return []
    if isinstance(trigger, Every) or getattr(trigger, "hashed", False):
        trigger = None  # its times depend on the agent, so any instant may be one
    if not _never(trigger, (*gates.values(),), skipped, zone):
        return []
    keys = [*gates, *(["skip_explicit"] if skipped else [])]
    message = f"no scheduled time gets past {' and '.join(keys)}, so the job would stay idle"
    hint = "change the trigger or the filters so that they overlap"
    return [Finding("never-runs", keys[-1], message, hint, severity="warning")]


def _empty_span(after: Moment, until: Moment, *, has_range: bool) -> Finding:
    message = f"nothing is both after {after} and before {until}, so the job would never run"
    if after.dated or until.dated or after == until or has_range:
        return Finding("never-runs", "until", message, "make `until` later than `after`")
    patch = {"after": None, "until": None, "range": {"start": str(after), "end": str(until)}}
    return Finding("never-runs", "until", message, "use `range`, which may wrap around", patch)


@functools.lru_cache(maxsize=1024)
def _never(
    trigger: Trigger | None, gates: tuple[_Gate, ...], skipped: tuple[Moment, ...], zone: str | None
) -> bool:
    zones = _ANY_ZONE if zone is None else (find_zone(zone),)
    return not any(_can_run(trigger, gates, skipped, each) for each in zones)


def _can_run(
    trigger: Any, gates: tuple[_Gate, ...], skipped: tuple[Moment, ...], zone: datetime.tzinfo
) -> bool:
    """Leap from a time of the trigger to where the gates next open, until both agree."""
    dropped = {moment.next_after(_LONG_AGO, zone) for moment in skipped}
    now = _LONG_AGO
    for _ in range(_STEPS + len(dropped) + len(getattr(trigger, "moments", ()))):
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
