"""What `list`, `next` and `why` share: a file's schedulers at one instant."""

import math
import time
from argparse import Namespace
from collections.abc import Collection
from datetime import datetime, tzinfo

import attrs

from minionkit._datetimes import to_datetime
from minionkit._messages import quoted
from minionkit.cli._console import Console
from minionkit.cli._inputs import explaining_errors, label_of, read_store, source_of, whole_schedule
from minionkit.cli._problems import show
from minionkit.errors import UsageError
from minionkit.formats import ScheduleFile
from minionkit.jobs import Schedule, When
from minionkit.scheduler import SavedState, Scheduler

_EARLIEST, _LATEST = 0, 221_845_392_000  # 1970 and 9000, well clear of where datetime ends

NOT_LOADED = "the agent has set it aside, or has not read it yet; see the agent's log"


@attrs.frozen
class _StoppedClock:
    now: float

    def time(self) -> float:
        return self.now

    def monotonic(self) -> float:
        return 0.0


@attrs.frozen
class Agent:
    """One schedule and who runs it. A listing has one for each minion; other files have one."""

    source: str
    given_id: str | None
    schedule: Schedule
    prefix: str = ""  # tells the jobs of several minions apart

    @property
    def id(self) -> str | None:
        """The id that was given, or the minion's, or None for a scheduler's default."""
        return self.given_id or (None if self.source == "local" else self.source)


class Preview:
    """A file at the time and in the zone that the options give.

    Attributes:
        schedule: That of the whole file, with every problem.
        stored: What a store reads in the file, if one wrote it.
        state: The real agent's, if it is given.
        clock: Stopped at `start`.
    """

    def __init__(self, options: Namespace, state: SavedState | None = None) -> None:
        self.state = state = state or (SavedState(options.state) if options.state else None)
        zone = options.timezone or (state.timezone if state else None)
        self.zone = Scheduler(timezone=zone).timezone
        # A live agent may have written within this very second.
        self.start = time.time() if state and not options.at else _start(options.at, self.zone)
        self.label, self.clock = label_of(options.file), _StoppedClock(self.start)
        with explaining_errors(options.file):
            file = ScheduleFile(source_of(options.file), whens=dict(options.whens))
            self.stored = read_store(options.file, file, None)
            self.schedule = whole_schedule(self.stored) if self.stored else file.load()
        given_id = options.agent_id or (state.agent_id if state else None)
        first, *others = minions = ("local",) if self.stored else file.minions or ("local",)
        if others:
            self.agents = [Agent(m, given_id, file.load(minion=m), f"{m}/") for m in minions]
        else:
            self.agents = [Agent(first, given_id, self.schedule)]

    def scheduler(self, agent: Agent, only: Collection[str] | None = None) -> Scheduler:
        """Return a scheduler with the agent's jobs, or `only` some: a new one, or a saved one."""
        jobs = {
            name: job
            for name, job in agent.schedule.jobs.items()
            if only is None or name in only or agent.prefix + name in only
        }
        schedule = Schedule(jobs, agent.schedule.settings)
        if self.state:
            return self.state.scheduler(
                schedule, agent_id=agent.id, timezone=self.zone, clock=self.clock
            )
        scheduler = Scheduler(agent_id=agent.id, timezone=self.zone, clock=self.clock)
        scheduler.update(schedule)
        return scheduler

    def is_loaded(self, name: str) -> bool:
        """False if a live agent lacks the job. Only the agent knows which functions it has."""
        return not (self.state and self.state.agent_is_running) or name in self.state.loaded

    def local(self, instant: float) -> datetime:
        """Return an instant on the agent's clock."""
        return to_datetime(instant, self.zone)

    def text(self, when: datetime) -> str:
        """Return a time for people, with its offset only where that differs from the start's."""
        when = when.astimezone(self.zone)
        changed = when.utcoffset() != self.local(self.start).utcoffset()
        return f"{when:%a %Y-%m-%d %H:%M:%S}" + (f" {when:%z}" if changed else "")

    @property
    def zone_name(self) -> str:
        """The zone's name in the tz database, or else what the system calls it."""
        return getattr(self.zone, "key", None) or self.local(self.start).tzname() or "local time"

    @property
    def ok(self) -> bool:
        """Whether every job and setting could be read."""
        return all(problem.severity != "error" for problem in self.schedule.problems)

    def heading(self) -> str:
        """Say what is assumed, since intervals count from an agent's start."""
        start, (first, *others) = self.local(self.start), self.agents
        who = "each agent" if others else f"agent {first.id}" if first.id else "an agent"
        when = f"{self.text(start)} {start:%z} ({self.zone_name})"
        if self.state and self.state.agent_is_running:
            return f"From the state of {who} that is running, on {when}."
        return f"As if {who} {'restarted' if self.state else 'started'} on {when}."

    def print_json(self, out: Console, **fields: object) -> None:
        """Print a command's own fields, after those that describe the file."""
        start = {"start": self.local(self.start), "timezone": self.zone_name}
        common = {"ok": self.ok, "file": self.label, **start, "problems": self.schedule.problems}
        out.json(common | fields, self.zone)

    def show_problems(self, out: Console, err: Console) -> None:
        """Print the problems after the output, apart from those that the output itself shows."""
        out.flush()
        for problem in self.schedule.problems:
            if problem.code not in ("several-minions", "shadowed"):
                show(err, self.label, problem)
        for name in self.schedule.jobs:
            if not self.is_loaded(name):
                err.line((f"{quoted(name)} is not loaded: {NOT_LOADED}.", "yellow"))


def errors_by_job(schedule: Schedule) -> dict[str, list[str]]:
    """Return the messages of each job's errors."""
    errors: dict[str, list[str]] = {}
    for problem in schedule.problems:
        if problem.severity == "error" and problem.job:
            errors.setdefault(problem.job, []).append(problem.message)
    return errors


def _start(text: str | None, zone: tzinfo) -> float:
    now = math.floor(time.time())
    if text is None or text == "now":
        return now
    try:
        when = When(text)
    except UsageError as error:
        raise UsageError(f"--at: {error}") from error
    start = when.next_after(now, zone) or when.last_until(now, zone)
    if start is None or not _EARLIEST <= start < _LATEST:
        raise UsageError("--at must be a time between the years 1970 and 9000")
    return start
