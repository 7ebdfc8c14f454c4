"""What a jump of the wall clock means for a job. It follows Debian cron where that has a rule."""

from minionkit.jobs import Cron
from minionkit.scheduler._records import Skip, SkipReason
from minionkit.scheduler._rules import INSTANT, NEVER
from minionkit.scheduler._timeline import Extra, Timeline
from minionkit.scheduler._track import Grid, Track

_JITTER = 60  # a smaller step back repeats nothing, not even `* * * * *`
_CORRECTION = 3 * 3600  # a step this large corrects the clock, and times are worked out afresh
_FIRST_SETTING = 365 * 86400  # a step this large means that the clock had never been set


def follow_step(timeline: Timeline, step: float, now: float) -> list[Skip]:
    """The wall clock jumped by `step` seconds, while no time passed."""
    regular = timeline.regular
    if isinstance(regular.slots, Grid) and timeline.floats:
        _shift_interval(timeline, regular.slots, step, now)
    if step < 0:
        go_back(timeline, -step, now)
    seen = _come_back(timeline, now) if step > 0 else None
    missed = []
    for track in timeline.tracks[timeline.floats :]:
        if -step >= (_tolerance(timeline) if track is regular else _CORRECTION):
            track.seek(now)
        elif seen is not None:
            track.seek(seen if step >= _FIRST_SETTING else max(seen, track.slot))
        if not _makes_up(timeline, track, step, knows_past=seen is not None):
            missed += track.drop_through(now - 2 * INSTANT)
    timeline.extras = _moved_extras(timeline, step, now)
    timeline.refresh()
    return [timeline.skip(SkipReason.CLOCK_STEP, min(missed), now, max(missed))] if missed else []


def is_fixed_time(timeline: Timeline) -> bool:
    """Whether a regular slot must not repeat when the clock is set back a little."""
    trigger = timeline.job.trigger
    return trigger.fixed_time if isinstance(trigger, Cron) else not timeline.floats


def go_back(timeline: Timeline, setback: float, now: float) -> None:
    """Let regular slots come again, if the clock went back far enough. One-shots never do."""
    if setback >= _tolerance(timeline):
        seen = max(timeline.done, timeline.began - 2 * INSTANT, timeline.seen_ahead or -NEVER)
        timeline.seen_ahead = seen if seen > now else None
        if timeline.regular.done > now and not timeline.floats:
            timeline.regular.done = -NEVER
        timeline.began = min(timeline.began, now)


def _come_back(timeline: Timeline, now: float) -> float | None:
    """If a step forward has undone a step back, remember what was done, and return how far."""
    seen = timeline.seen_ahead
    if seen is None or now < seen - _tolerance(timeline):
        return None
    timeline.seen_ahead = None
    if not timeline.floats:
        timeline.regular.done = max(timeline.regular.done, seen)
    return seen


def _tolerance(timeline: Timeline) -> float:
    return _CORRECTION if is_fixed_time(timeline) else _JITTER


def _makes_up(timeline: Timeline, track: Track, step: float, *, knows_past: bool) -> bool:
    """Whether slots that a step forward passed over get a late run."""
    if step >= _FIRST_SETTING:
        return timeline.job.catch_up and knows_past
    return step < _CORRECTION or timeline.job.catch_up or track is timeline.shots


def _shift_interval(timeline: Timeline, grid: Grid, step: float, now: float) -> None:
    track = timeline.regular
    was_waiting, since = timeline.is_waiting(now - step), min(track.slot + step, now)
    track.slots = Grid(grid.period, grid.origin + step)
    track.done += step
    track.start_up += step
    if was_waiting:  # for a time on the calendar, which has not moved
        timeline.wait_anew(now)
    else:
        timeline.dropped = tuple(slot + step for slot in timeline.dropped)
        track.seek(since)


def _moved_extras(timeline: Timeline, step: float, now: float) -> tuple[Extra, ...]:
    extras = [
        Extra(extra.at + step, extra.slot + step, True) if extra.is_relative else extra
        for extra in timeline.extras
        if extra.is_relative or extra.at >= now or step < _FIRST_SETTING
    ]
    return tuple(sorted(extras))
