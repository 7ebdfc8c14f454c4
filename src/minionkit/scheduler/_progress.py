"""How far one job has got, as it is saved, and how a new timeline goes on from there."""

from collections.abc import Iterable
from typing import Any

import attrs

from minionkit.jobs import Cron, Every, Once
from minionkit.scheduler._records import LAST_INSTANT, Skip, SkipReason
from minionkit.scheduler._rules import INSTANT, NEVER
from minionkit.scheduler._steps import go_back
from minionkit.scheduler._timeline import Extra, Timeline
from minionkit.scheduler._track import Grid


def _instant(value: object) -> float:
    if isinstance(value, int | float) and abs(value) < LAST_INSTANT:
        return float(value)
    raise ValueError("a time is not a timestamp")


def _instants(values: Iterable[object]) -> tuple[float, ...]:
    return tuple(map(_instant, values))


def _extras(pairs: Iterable[Any]) -> tuple[tuple[float, float], ...]:
    return tuple((_instant(at), _instant(slot)) for at, slot in pairs)


def _if_any(value: object) -> float | None:
    return None if value is None else _instant(value)


@attrs.frozen(kw_only=True)
class Progress:
    trigger: str
    began: float = attrs.field(converter=_instant)
    done: float | None = attrs.field(default=None, converter=_if_any)
    shot: float | None = attrs.field(default=None, converter=_if_any)
    origin: float | None = attrs.field(default=None, converter=_if_any)
    last_start: float | None = attrs.field(default=None, converter=_if_any)
    skip: tuple[float, ...] = attrs.field(default=(), converter=_instants)
    extra: tuple[tuple[float, float], ...] = attrs.field(default=(), converter=_extras)

    @property
    def latest(self) -> float:
        return max(time for time in (self.began, self.done, self.shot) if time is not None)

    def resume(self, timeline: Timeline, now: float, in_doubt: float) -> list[Skip]:
        """Slots up to `in_doubt` seconds past `done` may have run without being saved."""
        timeline.history.last_start = self.last_start
        if self.trigger != _trigger_key(timeline):
            return []
        if timeline.shots and self.shot is not None:
            timeline.shots.done = self.shot
        continues = self._resume_regular(timeline, now)
        if self.latest > now:
            timeline.seen_ahead = self.latest
            go_back(timeline, self.latest - now, now)
        start_up, timeline.began = timeline.began, min(self.began, now)
        timeline.dropped = self.skip
        timeline.extras = tuple(Extra(at, slot, False) for at, slot in self.extra)
        timeline.configure(timeline.job, timeline.rules, timeline.began)
        if timeline.is_waiting(now):
            timeline.wait_anew(now)
        skips = _settle_downtime(timeline, now, in_doubt)
        if not continues:
            timeline.regular.done = start_up if timeline.job.run_on_start is False else -NEVER
            timeline.regular.seek(start_up)
            timeline.refresh()
        return skips

    def _resume_regular(self, timeline: Timeline, now: float) -> bool:
        """False for an interval that starts afresh instead."""
        track = timeline.regular
        if isinstance(track.slots, Grid):
            # A clock that is behind the saved time says nothing about how much has elapsed.
            is_lost = self.done is None or (timeline.floats and self.done > now + 60)
            if is_lost or self.origin is None or (timeline.floats and timeline.job.run_on_start):
                track.done = now  # so that nothing counts as missed
                return False
            track.slots, track.start_up = Grid(track.slots.period, self.origin), -NEVER
        if self.done is not None:
            track.done = self.done
        return True


def _settle_downtime(timeline: Timeline, now: float, in_doubt: float) -> list[Skip]:
    """Skip what was due while the process was down, but for the run that catch_up is owed."""
    past, track = now - 2 * INSTANT, timeline.regular
    if not timeline.job.catch_up:
        return timeline.skip_through(past, now, SkipReason.NOT_RUNNING)
    first, doubted, last = track.slot, track.done + in_doubt, None
    while track.at <= past and track.slot <= doubted:
        last = track.pop()
    if isinstance(track.slots, Grid) and (missed := track.drop_through(past)):
        # Only the latest is left due, since a stall over several would restart the interval.
        track.done = missed[-1] - track.slots.period
        track.seek(missed[-1])
        last = track.done
    timeline.refresh()
    if last is None or last < first - INSTANT:
        return []
    return [timeline.skip(SkipReason.NOT_RUNNING, first, now, last)]


def progress_of(timeline: Timeline) -> dict[str, Any]:
    """The fields of a Progress, without those at their defaults. Building one would be slow."""
    track = timeline.regular
    fields = {
        "trigger": _trigger_key(timeline),
        "began": timeline.began,
        "done": track.done,
        "shot": timeline.shots and timeline.shots.done,
        "origin": track.slots.origin if isinstance(track.slots, Grid) else None,
        "last_start": timeline.history.last_start,
        "skip": timeline.dropped,
        "extra": tuple((at, slot) for at, slot, _ in timeline.extras if slot > timeline.began),
    }
    return {key: value for key, value in fields.items() if value not in (None, (), -NEVER)}


def _trigger_key(timeline: Timeline) -> str:
    """Progress applies only to the trigger that made it."""
    trigger = timeline.job.trigger
    if isinstance(trigger, Every):
        return f"{'every' if timeline.floats else 'aligned'} {float(trigger.seconds)!r}"
    if isinstance(trigger, Cron):
        return f"cron {trigger.expression}"
    moments = [trigger.moment] if isinstance(trigger, Once) else trigger.moments
    return "at " + ", ".join(sorted(map(str, moments)))
