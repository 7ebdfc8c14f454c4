"""What `list`, `next` and `why` share: a file's schedulers at one instant."""

import math
import time
from argparse import Namespace
from collections.abc import Collection
from datetime import datetime, tzinfo
from typing import Any

import attrs

from minionkit._datetimes import to_datetime
from minionkit._messages import quoted
from minionkit.cli._console import Console
from minionkit.cli._inputs import explaining_errors, label_of, read_store, source_of, whole_schedule
from minionkit.cli._problems import as_json, show
from minionkit.clock import Clock
from minionkit.errors import UsageError
from minionkit.formats import ScheduleFile
from minionkit.jobs import Schedule, When
from minionkit.scheduler import SavedState, Scheduler
from minionkit.store import StoredSchedule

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
    id: str | None  # None for a scheduler's default, the host's name
    schedule: Schedule
    prefix: str = ""  # tells the jobs of several minions apart


@attrs.frozen
class Preview:
    """A file at the time and in the zone that the options give."""

    label: str
    schedule: Schedule  # of the whole file, with every problem
    stored: StoredSchedule | None
    start: float
    clock: Clock  # stopped at `start`
    zone: tzinfo
    agents: list[Agent]
    state: SavedState | None  # the real agent's, if given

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

    def iso(self, when: datetime | None) -> str | None:
        """Return a time for programs."""
        return when.astimezone(self.zone).isoformat() if when else None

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

    def as_json(self) -> dict[str, Any]:
        """Return the fields that both commands print."""
        return {
            "ok": self.ok,
            "file": self.label,
            "start": self.iso(self.local(self.start)),
            "timezone": self.zone_name,
            "problems": [as_json(problem) for problem in self.schedule.problems],
        }

    def show_problems(self, out: Console, err: Console) -> None:
        """Print the problems after the output, apart from those that the output itself shows."""
        out.flush()
        for problem in self.schedule.problems:
            if problem.code not in ("several-minions", "shadowed"):
                show(err, self.label, problem)
        for name in self.schedule.jobs:
            if not self.is_loaded(name):
                err.line((f"{quoted(name)} is not loaded: {NOT_LOADED}.", "yellow"))


def open_preview(options: Namespace, state: SavedState | None = None) -> Preview:
    """Read the files that the options name."""
    state = state or (SavedState(options.state) if options.state else None)
    zone = Scheduler(timezone=options.timezone or (state.timezone if state else None)).timezone
    # A live agent may have written within this very second.
    start = time.time() if state and not options.at else _start(options.at, zone)
    agent_id = options.agent_id or (state.agent_id if state else None)
    with explaining_errors(options.file):
        file = ScheduleFile(source_of(options.file), whens=dict(options.whens))
        stored = read_store(options.file, file, None)
        whole = whole_schedule(stored) if stored else file.load()
    sources = ("local",) if stored else file.minions or ("local",)
    agents = []
    for source in sources:
        schedule = file.load(minion=source) if sources[1:] else whole
        name = source if agent_id is None and source != "local" else agent_id
        agents.append(Agent(source, name, schedule, f"{source}/" if sources[1:] else ""))
    label, clock = label_of(options.file), _StoppedClock(start)
    return Preview(label, whole, stored, start, clock, zone, agents, state)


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
