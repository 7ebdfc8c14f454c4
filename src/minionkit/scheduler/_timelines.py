"""The set of timelines, kept in step with the schedule."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import tzinfo
from typing import TYPE_CHECKING

from minionkit.jobs import Every, Job, Schedule, Settings
from minionkit.scheduler._preview import idle_skip
from minionkit.scheduler._records import History, Skip, SkipReason
from minionkit.scheduler._rules import INSTANT, NEVER, Rules, rules_for
from minionkit.scheduler._timeline import Timeline

if TYPE_CHECKING:
    from minionkit.scheduler._state import RunState


class Timelines:
    """One timeline a job. A change to a job disturbs as little of its timeline as it can."""

    def __init__(
        self, agent_id: str, zone: tzinfo, state: "RunState | None", aligned: bool
    ) -> None:
        self.by_name: dict[str, Timeline] = {}
        self.read_the_calendar = False
        self._agent_id = agent_id
        self._plain = Rules(zone)
        self._state = state
        self._aligned = aligned
        self._settings = Settings()
        self._departed: dict[str, History] = {}  # removed jobs that were still running

    def __iter__(self) -> Iterator[Timeline]:
        return iter(self.by_name.values())

    def update(self, schedule: Schedule, now: float) -> list[Skip]:
        same_settings = schedule.settings == self._settings
        self._settings = schedule.settings
        before, self.by_name = self.by_name, {}
        skips: list[Skip] = []
        begun = False
        for name, job in schedule.jobs.items():
            timeline = before.pop(name, None)
            if timeline and same_settings and (timeline.job is job or timeline.job == job):
                timeline.job = job
            elif timeline and _keeps_rhythm(timeline, job):
                skips += self._change(timeline, job, now)
            else:
                timeline, begun = self._begin(job, timeline, now, skips), True
            self.by_name[name] = timeline
        gone = self._departed | {name: timeline.history for name, timeline in before.items()}
        self._departed = {name: history for name, history in gone.items() if history.running}
        self._form_groups()
        self.read_the_calendar = any(not t.floats or t.rules.gates or t.shots for t in self)
        if begun and self._state:
            self._state.save(self, now)
        return skips

    def _begin(self, job: Job, old: Timeline | None, now: float, skips: list[Skip]) -> Timeline:
        history = old.history if old else self._departed.pop(job.name, None)
        rules = rules_for(job, self._settings, self._plain, self._agent_id)
        timeline = Timeline.begin(job, rules, history or History(), now, aligned=self._aligned)
        timeline.enabled = job.enabled and self._settings.enabled
        is_calendar = not isinstance(job.trigger, Every)
        if old and old.enabled and is_calendar and not isinstance(old.job.trigger, Every):
            # A time that the old and the new calendar share is neither lost nor repeated.
            just_fired = abs(old.done - now) <= INSTANT
            timeline.began = now + 4 * INSTANT if just_fired else old.first_open_slot(now)
        timeline.configure(job, rules, timeline.began)
        missed = self._state.restore(timeline, now) if self._state else []
        if job.run_on_start and is_calendar:
            timeline.add_extra(now, is_relative=True)
        idle = None if missed and timeline.enabled else idle_skip(timeline, now)
        skips += [idle] if idle else missed
        return timeline

    def _change(self, timeline: Timeline, job: Job, now: float) -> list[Skip]:
        was_enabled, timeline.enabled = timeline.enabled, job.enabled and self._settings.enabled
        rules = rules_for(job, self._settings, self._plain, self._agent_id)
        timeline.configure(job, rules, timeline.first_open_slot(now))
        if timeline.is_waiting(now):
            timeline.wait_anew(now)
        if not was_enabled:
            return timeline.skip_through(now - 2 * INSTANT, now, SkipReason.DISABLED)
        return [] if timeline.enabled else [timeline.skip(SkipReason.DISABLED, now, now)]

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
