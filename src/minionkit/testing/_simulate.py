"""Simulates a schedule's runs over a stretch of time."""

from collections.abc import Mapping
from datetime import datetime, timedelta, tzinfo

import attrs

from minionkit._datetimes import to_datetime
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs import InvalidJob, Job, Schedule, parse_schedule
from minionkit.scheduler import Run, Scheduler, Skip
from minionkit.testing._clock import DEFAULT_START, FakeClock


@attrs.frozen
class Simulation:
    """The `runs` and `skips` of a simulated stretch of time, in order."""

    runs: tuple[Run, ...]
    skips: tuple[Skip, ...]
    _jobs: Mapping[str, Job] = attrs.field(repr=False)

    def times(self, name: str) -> list[datetime]:
        """When the job `name` launched its own function, and not the schedule's skip_function."""
        if name not in self._jobs:
            raise UsageError(f"the schedule has no valid job {quoted(name)}")
        return [run.at for run in self.runs if run.job is self._jobs[name]]


def simulate(
    schedule: Schedule | Mapping[str, object],
    *,
    days: float,
    start: datetime | str | float = DEFAULT_START,
    timezone: str | tzinfo = "UTC",
    agent_id: str = "",
) -> Simulation:
    """Work out what a schedule would do, with jobs that take no time.

    The cost follows the number of runs and of skipped stretches, not the length of time.

    Args:
        schedule: A `Schedule`, or a mapping of specs.
        days: How long to simulate.
        start: As for `FakeClock`.
        timezone: As for `Scheduler`.
        agent_id: As for `Scheduler`.

    Returns:
        The runs and skips.

    Raises:
        InvalidJob: The mapping holds a bad job.
    """
    if not isinstance(days, int | float) or not 0 < days < 1e6:
        raise UsageError(f"days must be a number above 0, not {quoted(days)}")
    if not isinstance(schedule, Schedule):
        schedule = parse_schedule(schedule)
        if errors := [problem for problem in schedule.problems if problem.severity == "error"]:
            raise InvalidJob(tuple(errors))
    clock = FakeClock(start)
    scheduler = Scheduler(agent_id=agent_id, timezone=timezone, clock=clock)
    scheduler.update(schedule)
    end = to_datetime(clock.time()) + timedelta(days=days)
    events = list(scheduler.preview(until=end))
    return Simulation(
        tuple(event for event in events if isinstance(event, Run)),
        tuple(event for event in events if isinstance(event, Skip)),
        schedule.jobs,
    )
