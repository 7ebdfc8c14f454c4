"""What a jump of the wall clock means for a job. It follows Debian cron where that has a rule."""

from minionkit.jobs import Cron
from minionkit.scheduler._records import Run, SkipReason
from minionkit.scheduler._timeline.filters import MARGIN, NEVER
from minionkit.scheduler._timeline.progress import Extra, Progress
from minionkit.scheduler._timeline.timeline import Timeline
from minionkit.scheduler._timeline.track import Track

_JITTER = 60  # a smaller step back repeats nothing, not even `* * * * *`
_CORRECTION = 3 * 3600  # a step this large corrects the clock, and times are worked out afresh
_FIRST_SETTING = 365 * 86400  # a step this large means that the clock had never been set


def follow_step(old: Timeline, step: float, now: float) -> tuple[Timeline, list[Run]]:
    """The timeline after the wall clock jumped by `step` seconds while no time passed."""
    progress = old.progress()
    waits_for_range = old.floats and old.waits_for_range(now - step)
    if old.floats:
        progress = _shift_interval(progress, step, now, waits_for_range=waits_for_range)
    seen = progress.seen_ahead
    has_returned = step > 0 and seen is not None and now >= seen - _tolerance(old)
    if step < 0:
        progress = _go_back(old, progress, -step, now)
    elif has_returned and seen is not None:
        progress = _come_back(old, progress, seen, step)
    progress = progress._replace(extras=_moved_extras(progress.extras, step, now))
    timeline = Timeline(old.job, old.rules, progress)
    if waits_for_range:  # for a time on the calendar, which has not moved
        timeline.recheck_range(now)
    lost = [
        track
        for track in timeline.tracks
        if not (track is timeline.regular and timeline.floats)
        and not _makes_up(timeline, track, step, knows_past=has_returned)
    ]
    skips = timeline.skip_through(now - MARGIN, now, SkipReason.CLOCK_STEP, lost)
    return timeline, skips if timeline.enabled else []


def _tolerance(timeline: Timeline) -> float:
    """The smallest step back after which the regular slots come again."""
    trigger = timeline.job.trigger
    is_fixed_time = trigger.fixed_time if isinstance(trigger, Cron) else not timeline.floats
    return _CORRECTION if is_fixed_time else _JITTER


def _shift_interval(
    progress: Progress, step: float, now: float, *, waits_for_range: bool
) -> Progress:
    return progress._replace(
        origin=progress.origin + step,
        start_up=progress.start_up + step,
        done=progress.done + step,
        ran=progress.ran + step,
        slot=min(progress.slot + step, now),  # a window that it had passed over has not moved
        dropped=tuple(slot + (0 if waits_for_range else step) for slot in progress.dropped),
    )


def _go_back(old: Timeline, progress: Progress, setback: float, now: float) -> Progress:
    """Let the slots ahead come again. Those that ran do so only if the clock went back far."""
    if setback >= _CORRECTION:
        progress = progress._replace(dated_slot=now)
    if setback < _JITTER:
        return progress
    latest_done = progress.latest_done
    if not old.floats:
        ran = progress.ran if setback < _tolerance(old) or progress.ran < now else -NEVER
        done = progress.done if progress.done < now else ran
        progress = progress._replace(slot=min(progress.slot, now), done=done, ran=ran)
    if setback < _tolerance(old):
        return progress
    seen = max(latest_done, progress.began - MARGIN, progress.seen_ahead or -NEVER)
    return progress._replace(
        seen_ahead=seen if seen > now else None, began=min(progress.began, now)
    )


def _come_back(old: Timeline, progress: Progress, seen: float, step: float) -> Progress:
    """A step forward has undone a step back, so what was done before that is done again."""

    def resume_at(slot: float) -> float:
        return seen if step >= _FIRST_SETTING else max(seen, slot)

    progress = progress._replace(seen_ahead=None, dated_slot=resume_at(progress.dated_slot))
    if old.floats:
        return progress
    return progress._replace(slot=resume_at(progress.slot), done=max(progress.done, seen), ran=seen)


def _makes_up(timeline: Timeline, track: Track, step: float, *, knows_past: bool) -> bool:
    """Whether slots that a step forward passed over get a late run."""
    if step >= _FIRST_SETTING:
        return timeline.job.catch_up and knows_past
    return step < _CORRECTION or timeline.job.catch_up or track is timeline.dated


def _moved_extras(extras: tuple[Extra, ...], step: float, now: float) -> tuple[Extra, ...]:
    """Extras that count from a moment move with the clock. Those on the calendar stay."""
    moved = []
    for extra in extras:
        if extra.due is not None:
            moved.append(extra._replace(at=extra.at + step, due=extra.due + step))
        elif extra.cause != "catch_up":
            moved.append(extra._replace(at=extra.at + step, slot=extra.slot + step))
        elif extra.at >= now or step < _FIRST_SETTING:
            moved.append(extra)
    return tuple(sorted(moved, key=lambda extra: extra.at))
