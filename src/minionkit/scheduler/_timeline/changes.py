"""Builds a job's timeline: afresh, or from its progress after an edit, a restart or an absence."""

from typing import NamedTuple

from minionkit.jobs import Every, Job
from minionkit.scheduler._records import Run, SkipReason
from minionkit.scheduler._timeline.clock_jumps import follow_step
from minionkit.scheduler._timeline.filters import INSTANT, MARGIN, NEVER, Rules
from minionkit.scheduler._timeline.preview import idle_skip
from minionkit.scheduler._timeline.progress import Extra, Progress
from minionkit.scheduler._timeline.timeline import LONG_DELAY, Timeline, rules_key, trigger_key

# After a crash that may have lost records, slots this far past the last one may have run.
IN_DOUBT = 60.0
CLOCK_IS_SET = 1e9  # 2001; a machine with no battery boots at an earlier time
SHORT_DOWNTIME = 900.0  # a slot that a restart missed by no more than this is made up


class Past(NamedTuple):
    """What is known of a job that has had a timeline before."""

    progress: Progress
    until: float  # when that timeline was last followed
    gap: SkipReason | None = None  # why nobody followed it since: NOT_RUNNING or WITHDRAWN
    is_complete: bool = True
    was_blocked: bool = False  # its latest slot fell in a skip window
    was_down: bool = False  # for certain: after a kill, `until` is only the last write
    doubts: int = 0  # boots in a row, up to the last, whose doubtful clock was not corrected


class Plan(NamedTuple):
    """A job as the schedule has it now."""

    job: Job
    rules: Rules
    enabled: bool

    def timeline(self, progress: Progress) -> Timeline:
        progress = progress._replace(enabled=self.enabled)
        return Timeline(self.job, self.rules, progress)


def build(plan: Plan, past: Past | None, now: float) -> tuple[Timeline, list[Run]]:
    """The job's timeline from `now` on, and the skips for the slots that it gives up."""
    trigger = trigger_key(plan.job.trigger, aligned=plan.rules.aligned)
    if past and past.progress.trigger == trigger and _can_continue(plan, past.progress):
        return _continue(plan, past, now)
    timeline = _begin(plan, trigger, past, now)
    skips = [idle] if (idle := idle_skip(timeline, now)) else []
    if past and past.progress.enabled and past.progress.trigger != trigger:
        lost = min(past.progress.slot, past.progress.dated_slot)
        if lost < now - MARGIN and all(track.slot != lost for track in timeline.tracks):
            is_gap = past.gap and past.until < now - MARGIN
            reason = past.gap if is_gap and past.gap else SkipReason.WITHDRAWN
            if plan.job.catch_up and plan.enabled and timeline.at > now:
                timeline.add_extra(
                    Extra(now + timeline.spread(lost, lost, now), lost, "catch_up", lost)
                )
            else:  # the old trigger is gone, so how many slots it had since is unknown
                skips.append(timeline.skip(reason, lost, now, now - MARGIN if is_gap else NEVER))
    return timeline, skips


def _can_continue(plan: Plan, progress: Progress) -> bool:
    """A job that has never been enabled starts afresh when it is, and so has its start-up run."""
    return progress.enabled or progress.latest_done > -NEVER or not plan.enabled


def _begin(plan: Plan, trigger: str, past: Past | None, now: float) -> Timeline:
    job = plan.job
    progress = Progress(trigger, now, slot=now, dated_slot=now)
    if past:
        progress = progress._replace(dated_done=past.progress.dated_done)
    if isinstance(job.trigger, Every):
        return plan.timeline(_start_interval(plan, job.trigger.seconds, progress, now))
    old = past.progress if past and past.until >= now - MARGIN else None
    if old and old.enabled and not old.trigger.startswith(("every", "aligned")):
        # A time that the old and the new calendar share is neither lost nor repeated.
        since = min(now, old.slot, old.dated_slot)
        since = now + 2 * MARGIN if abs(old.latest_done - now) <= INSTANT else since
        progress = progress._replace(began=since, slot=since, dated_slot=since)
    elif plan.rules.splay:
        if past and past.progress.done <= now:
            progress = progress._replace(done=past.progress.done)
        progress = _rewind_to_splayed(plan.timeline(progress), progress, now)
    timeline = plan.timeline(progress)
    if job.run_on_start:
        timeline.add_extra(Extra(now, now, "start"))
    return timeline


def _start_interval(plan: Plan, period: float, progress: Progress, now: float) -> Progress:
    # Replicas share the start-up run: it is the occurrence that is under way.
    first, origin = (now // period * period, 0.0) if plan.rules.aligned else (now, now)
    progress = progress._replace(
        began=first, origin=origin, slot=first, start_up=first, done=-NEVER
    )
    if plan.job.run_on_start is not False:
        return progress
    if plan.rules.aligned and plan.rules.splay:
        splayed = progress._replace(start_up=-NEVER)
        if plan.timeline(splayed).regular.at > now:
            return splayed
    return progress._replace(done=first)


def _rewind_to_splayed(timeline: Timeline, progress: Progress, now: float) -> Progress:
    """Include the latest slot before `now`, if splay is still delaying its launch."""
    slots = []
    for track in timeline.tracks:
        slot = track.before(now + 2 * MARGIN)
        slots.append(slot if slot > -NEVER and track.launch_of(slot) >= now else now)
    return progress._replace(slot=min(slots[0], now), dated_slot=min(slots[-1], now))


def _continue(plan: Plan, past: Past, now: float) -> tuple[Timeline, list[Run]]:
    progress, since = past.progress, min(past.until, now)
    rules_changed = progress.rules != rules_key(plan.job, plan.rules)
    if rules_changed:  # the cursors may have passed over slots that are allowed now
        progress = progress._replace(
            slot=min(progress.slot, since), dated_slot=min(progress.dated_slot, since)
        )
    timeline = plan.timeline(progress)
    skips: list[Run] = []
    has_been_set = past.until < CLOCK_IS_SET <= now and not timeline.floats
    if past.until > now + MARGIN or has_been_set:  # that is a step of the clock, and not downtime
        timeline, skips = follow_step(timeline, now - past.until, now)
    if rules_changed and timeline.waits_for_range(now):
        timeline.recheck_range(now)
    if not plan.enabled:
        return timeline, [timeline.skip(SkipReason.DISABLED, now, now)] if progress.enabled else []
    was_blocked = past.was_blocked or (not progress.enabled and timeline.at < now - MARGIN)
    if not progress.enabled:
        skips += timeline.skip_through(now - MARGIN, now, SkipReason.DISABLED)
    has_gap = past.until < now - MARGIN
    if past.gap is SkipReason.NOT_RUNNING and _is_due_at_start(timeline, past, now, was_blocked):
        timeline = _run_at_start(plan, timeline, now, skips)
    if past.gap and has_gap:
        skips += _settle_gap(timeline, past, past.gap, now)
    return timeline, skips


def _is_due_at_start(timeline: Timeline, past: Past, now: float, was_blocked: bool) -> bool:
    """Without saved state an interval runs at each start. With it, it must not starve."""
    if timeline.job.run_on_start is not None or not timeline.floats:
        return bool(timeline.job.run_on_start)
    # A clock that is behind hides the downtime. Count on a correction to show it, unless the last
    # boot had none, or the job is so frequent that it is surely due.
    behind = past.until - now
    is_never_set = past.until < CLOCK_IS_SET or past.doubts
    if behind > MARGIN and (is_never_set or timeline.period < LONG_DELAY < behind):
        return not (timeline.dropped or timeline.extras)
    return was_blocked and past.until < now - MARGIN and not timeline.rules.block(now)


def _run_at_start(plan: Plan, timeline: Timeline, now: float, skips: list[Run]) -> Timeline:
    """Add a start-up run, from which an interval counts anew."""
    trigger = plan.job.trigger
    if not isinstance(trigger, Every):
        timeline.add_extra(Extra(now, now, "start"))
    elif timeline.floats:
        skips += timeline.skip_through(
            now - MARGIN, now, SkipReason.NOT_RUNNING, [timeline.regular]
        )
        return plan.timeline(_start_interval(plan, trigger.seconds, timeline.progress(), now))
    return timeline


def _settle_gap(timeline: Timeline, past: Past, reason: SkipReason, now: float) -> list[Run]:
    """Make up one run for the slots that passed unattended, or skip them all."""
    job, skips = timeline.job, []
    if not past.is_complete and past.progress.done > -NEVER:
        doubted = min(past.progress.done + IN_DOUBT, now - MARGIN)
        skips += timeline.skip_through(doubted, now, reason, [timeline.regular])
    is_restart = reason is SkipReason.NOT_RUNNING
    # Without saved state such an interval would run now, and so splay must not delay it.
    runs_at_start = timeline.is_interval and job.run_on_start is not False
    if runs_at_start and past.was_down and now - past.until > LONG_DELAY and not job.max_late:
        timeline.drop_splay(now)
    if not (job.catch_up or runs_at_start or timeline.at <= past.until):
        limit = now - (SHORT_DOWNTIME if is_restart else 0) - MARGIN
        skips += timeline.skip_through(limit, now, reason)
    return skips + timeline.make_up(now, reason, spread=not (runs_at_start and is_restart))
