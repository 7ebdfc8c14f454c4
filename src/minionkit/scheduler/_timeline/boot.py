"""A clock that is wrong when the machine starts, as it is without a battery until NTP answers.

A job keeps its saved progress beside its timeline. If the clock is stepped soon after the boot, the
timeline is built from that again, as if the clock had been right all along. So that a wrong clock
has done nothing by then, a job that it would affect is *held* for a short while.
"""

import attrs

from minionkit.scheduler._records import Run
from minionkit.scheduler._timeline.changes import CLOCK_IS_SET, SHORT_DOWNTIME, Past, Plan, build
from minionkit.scheduler._timeline.filters import NEVER
from minionkit.scheduler._timeline.timeline import LONG_DELAY, Timeline

_RECENT = 3600.0  # a step this soon after a boot corrects the clock that the machine booted with
_LONG_HOLD = 300.0  # if the clock is behind the saved time, or incredibly far ahead of it
_SHORT_HOLD = 70.0  # for a run that makes up for downtime, which the clock may have got wrong
_INCREDIBLE_DOWNTIME = 360 * 86400


@attrs.define(eq=False)
class Boot:
    """How a job stood before the machine started, and what it has done since."""

    past: Past
    started: float  # when the job was resumed; it moves with each step
    waits: dict[Run, tuple[float, float]]  # when its waiting runs were to launch, and were due
    has_run: bool = False
    _skipped: set[tuple[float, float | None]] = attrs.Factory(set)

    @property
    def is_doubtful(self) -> bool:
        """Whether the clock is probably wrong. One that was never set will not be set now."""
        downtime = self.started - self.past.until
        return (
            self.past.until >= CLOCK_IS_SET and not -LONG_DELAY <= downtime < _INCREDIBLE_DOWNTIME
        )

    def is_recent(self, timeline: Timeline, now: float) -> bool:
        """Whether a step to `now` is a correction, and not something that happened since."""
        if self.has_run:
            return now - self.started < _LONG_HOLD and now >= self.past.until
        return now - self.started < _RECENT or timeline.seen_ahead is not None

    def is_news(self, skip: Run) -> bool:
        """Whether the skip has not been recorded from an earlier timeline."""
        before = len(self._skipped)
        self._skipped.add((skip._slot, skip._until))
        return len(self._skipped) > before

    def resume(self, old: Timeline, now: float) -> tuple[Timeline, list[Run], float | None]:
        """The timeline by the clock as it is now, its skips, and until when it is held."""
        plan = Plan(old.job, old.rules, old.enabled)
        timeline, skips = build(plan, self.past, now if self.has_run else self.started)
        if self.has_run:
            timeline.count_as_run(old.ran, now)
        until = self.started + self._hold(timeline)
        return timeline, skips, until if until > now else None

    def _hold(self, timeline: Timeline) -> float:
        job, track = timeline.job, timeline.regular
        period = track.after(track.slot) - track.slot if track.slot < NEVER else NEVER
        if job.run_on_start or period < LONG_DELAY:
            return 0.0
        if self.is_doubtful:
            return min(period, _LONG_HOLD)
        # Without saved state, such an interval would run at once. With it, it must not run less.
        is_urgent = job.max_late or (timeline.is_interval and job.run_on_start is None)
        was_down_long = self.started - self.past.until > SHORT_DOWNTIME
        makes_up = any(extra.due is not None for extra in timeline.extras)
        return _SHORT_HOLD if makes_up and was_down_long and not is_urgent else 0.0


def depends_on_downtime(timeline: Timeline, past: Past) -> bool:
    """Whether the job's next run does. If not, there is nothing to work out again."""
    starts_afresh = timeline.floats and timeline.job.run_on_start
    return past.progress.trigger == timeline.trigger and not starts_afresh
