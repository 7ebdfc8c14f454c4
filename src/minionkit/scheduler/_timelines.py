"""The set of timelines, kept in step with the schedule."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import tzinfo

from minionkit.jobs import Every, Job, Schedule, Settings
from minionkit.jobs._zones import find_zone
from minionkit.scheduler._preview import idle_skip
from minionkit.scheduler._records import History, Skip, SkipReason
from minionkit.scheduler._rules import INSTANT
from minionkit.scheduler._state import RunState
from minionkit.scheduler._timeline import NEVER, Context, Timeline


class Timelines:
    """One timeline a job. A change to a job disturbs as little of its timeline as it can."""

    def __init__(self, context: Context, zone: tzinfo, state: RunState | None) -> None:
        self.by_name: dict[str, Timeline] = {}
        self._context = context
        self._zone = zone
        self._state = state
        self._settings = Settings()
        self._departed: dict[str, History] = {}  # removed jobs that were still running

    def __iter__(self) -> Iterator[Timeline]:
        return iter(self.by_name.values())

    def update(self, schedule: Schedule, now: float) -> list[Skip]:
        same_settings = schedule.settings == self._settings
        self._settings = schedule.settings
        before, self.by_name = self.by_name, {}
        skips: list[Skip] = []
        for name, job in schedule.jobs.items():
            timeline = before.pop(name, None)
            if timeline and same_settings and (timeline.job is job or timeline.job == job):
                timeline.job = job
            elif timeline and _keeps_rhythm(timeline, job):
                self._change(timeline, job, now, skips)
            else:
                timeline = self._begin(job, timeline, now, skips)
            self.by_name[name] = timeline
        gone = self._departed | {name: timeline.history for name, timeline in before.items()}
        self._departed = {name: history for name, history in gone.items() if history.running}
        self._form_groups()
        return skips

    def _begin(self, job: Job, old: Timeline | None, now: float, skips: list[Skip]) -> Timeline:
        history = old.history if old else self._departed.pop(job.name, History())
        zone = find_zone(job.timezone) if job.timezone else self._zone
        timeline = Timeline.begin(job, zone, self._context, history, now)
        missed = self._state.restore(timeline, self._settings, now) if self._state else None
        if missed is None:
            if old and old.enabled:
                timeline.succeed(old, now)
            timeline.configure(job, self._settings, timeline.began)
        if job.run_on_start and not isinstance(job.trigger, Every):
            timeline.add_start_run(now)
        idle = idle_skip(timeline, now)
        skips += [idle] if idle else missed or []
        return timeline

    def _change(self, timeline: Timeline, job: Job, now: float, skips: list[Skip]) -> None:
        was_enabled = timeline.enabled
        timeline.reconfigure(job, self._settings, now)
        if not was_enabled:
            skips += timeline.skip_through(now - 2 * INSTANT, now, SkipReason.DISABLED)
        elif not timeline.enabled:
            skips.append(timeline.skip(SkipReason.DISABLED, now, now))

    def _form_groups(self) -> None:
        """Salt counts running jobs by their `name` key, which several may share."""
        labels = {timeline.job.group for timeline in self}
        groups = defaultdict(list)
        for name, timeline in self.by_name.items():
            label = timeline.job.group or name
            timeline.history.group = None
            if label in labels:
                groups[label].append(timeline.history)
                timeline.history.group = groups[label]


def _keeps_rhythm(timeline: Timeline, job: Job) -> bool:
    never_started = not timeline.enabled and timeline.done == -NEVER
    old = timeline.job
    return not never_started and (old.trigger, old.timezone) == (job.trigger, job.timezone)
