"""A clock that is wrong when the machine starts, as it is without a battery until NTP answers.

There are two rules:

1. A job keeps its saved progress beside its timeline. If the clock is stepped soon after the boot,
   the timeline is built from that again, as if the clock had been right all along.
2. While the journal gives reason to doubt the clock, the job is *held* for a few minutes, so that
   the wrong clock has done nothing by the time that it is corrected.
"""

import attrs

from minionkit.scheduler._records import Run
from minionkit.scheduler._timeline.changes import CLOCK_IS_SET, Past, Plan, build
from minionkit.scheduler._timeline.filters import NEVER
from minionkit.scheduler._timeline.timeline import LONG_DELAY, Timeline

_RECENT = 3600.0  # a step this soon after a boot corrects the clock that the machine booted with
_HOLD = 300.0
_HOLD_PER_BOOT = 60.0  # each boot with no correction uses this much up, or short ones would starve
_INCREDIBLE_DOWNTIME = 360 * 86400


@attrs.define(eq=False)
class Boot:
    """How a job stood before the machine started, and what it has done since."""

    past: Past
    started: float  # when the job was resumed; it moves with each step
    waits: dict[Run, tuple[float, float]]  # when its waiting runs were to launch, and were due
    may_be_fast: bool  # the job is overdue by a clock that had to be set back in the last boot
    ran: Run | None = None
    _skipped: set[tuple[float, float | None]] = attrs.Factory(set)

    @property
    def is_doubtful(self) -> bool:
        """Whether the clock is probably wrong. One that was never set will not be set now."""
        is_credible = -LONG_DELAY <= self.started - self.past.until < _INCREDIBLE_DOWNTIME
        return self.may_be_fast or (self.past.until >= CLOCK_IS_SET and not is_credible)

    def after_run(self, run: Run, timeline: Timeline) -> "Boot | None":
        """A rebuilt timeline can allow for one run, unless that may have had a fixed date."""
        if self.ran or (timeline.dated and run.cause != "start"):
            return None
        self.ran = run
        return self

    def is_correction(self, timeline: Timeline, now: float) -> bool:
        """Whether a step to `now` puts the boot's clock right, and so calls for `resume`."""
        if now - self.started >= _RECENT and timeline.seen_ahead is None:
            return False
        if self.ran is None:
            return True
        is_on_calendar = not timeline.floats and self.ran.cause != "start"
        return now >= self.past.until and not (is_on_calendar and self.ran._slot <= now)

    def is_news(self, skip: Run) -> bool:
        """Whether the skip has not been recorded from an earlier timeline."""
        before = len(self._skipped)
        self._skipped.add((skip._slot, skip._until))
        return len(self._skipped) > before

    def resume(self, old: Timeline, now: float) -> tuple[Timeline, list[Run], float | None]:
        """The timeline by the clock as it is now, its skips, and until when it is held."""
        timeline, skips = build(Plan(old.job, old.rules, old.enabled), self.past, self.started)
        # A run that is due "at the start" is not late for having waited on the clock.
        timeline.extras = tuple(
            extra._replace(due=now) if extra.due == self.started else extra
            for extra in timeline.extras
        )
        if self.ran:
            timeline.count_as_run(self.ran._slot, now)
        until = self.started + self._hold(timeline)
        return timeline, skips, until if self.is_doubtful and until > now else None

    def _hold(self, timeline: Timeline) -> float:
        """The longest wait that costs the job no run."""
        job = timeline.job
        if job.run_on_start or timeline.period < LONG_DELAY:
            return 0.0
        left = _HOLD - _HOLD_PER_BOOT * self.past.doubts
        return min(left, timeline.period, (job.max_late or NEVER) / 2)


def shows_fast_clock(step: float) -> bool:
    """Whether the step corrects a clock whose error the next boot could not tell from downtime."""
    return LONG_DELAY <= -step < _INCREDIBLE_DOWNTIME


def depends_on_downtime(timeline: Timeline, past: Past) -> bool:
    """Whether the job's next run does. If not, there is nothing to work out again."""
    starts_afresh = timeline.floats and timeline.job.run_on_start
    return past.progress.trigger == timeline.trigger and not starts_afresh
