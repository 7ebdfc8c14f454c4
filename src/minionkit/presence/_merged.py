"""Who is there, according to several observers.

No two machines' clocks are compared. A report's times are placed on this machine's clock by
the moment that the report arrived, and reports are ordered only within one run of one observer.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import attrs

from minionkit import _checks
from minionkit._messages import printable
from minionkit.clock import Clock
from minionkit.presence._documents import Report, read_report
from minionkit.presence._states import GONE, HERE, Change, State, as_name, as_state, change_from

# Defaults, in the intervals of the observer concerned.
_SILENT_AFTER = 4
_GRACE = 2  # one for the agent to reach its next master, one for that master's report to travel

_RUNS_REMEMBERED = 10_000  # to recognise replays of their reports; under 3 MB


@attrs.frozen(kw_only=True)
class MergedStatus:
    """What a merged view believes of `agent_id`: its `state`, and why. `str()` gives a line."""

    agent_id: str
    state: State
    observers: Mapping[str, State] = attrs.field(hash=False)
    """Its state at each observer that has a record of it, by name."""

    def __str__(self) -> str:
        seen = "".join(f"; {state} at {name}" for name, state in self.observers.items())
        return printable(f"{self.agent_id}: {self.state}{seen}")


class _Departure(NamedTuple):
    """An agent that one observer lost, or saw leave. The one that was heard last sorts last."""

    heard: float  # on our clock, as `since` is
    state: State
    since: float
    reported: object  # the same in each of the observer's reports


@attrs.define(eq=False)
class _Source:
    """The newest report of one run of one observer."""

    observer: str
    interval: float
    arrived: float
    here: dict[str, State]
    gone: dict[str, _Departure]
    live: bool = True

    def state_of(self, agent_id: str) -> State | None:
        if agent_id in self.here:
            return self.here[agent_id] if self.live else State.UNKNOWN
        return self.gone[agent_id].state if agent_id in self.gone else None

    def predates(self, moment: float) -> bool:
        """Whether `moment` is after this report, by more than a delay on the way explains."""
        return moment > self.arrived + self.interval


class MergedPresence:
    """Joins the reports of several trackers into one view. Safe across threads.

    Each tracker is an observer, which is live while its reports keep coming, and otherwise
    silent. The first of these that fits gives an agent's state:

    1. `present`, if a live observer has it present.
    2. `suspect`, if a live observer has it suspect.
    3. `unknown`, if a silent observer had it, unless an observer that heard it later saw it go.
    4. `suspect`, if it went, until every live observer has sent a report `grace` seconds after
       that. It may be on its way to another master. If no observer is live, it is `unknown`.
    5. `lost` or `left`, as the last observer to hear it says.

    Once a poll has announced an agent as lost, only a report that calls it present brings it
    back. A report says so only of agents heard within `suspect_after`, so a master that wakes or
    is restored undoes no loss. Adding every `new` and removing every `lost` and `forgotten` gives
    the agents that are present, suspect or unknown. Listings, and the first query after a change,
    visit every agent.

    Args:
        silent_after: The seconds without a new report that make an observer silent. The default
            is 4 of its intervals.
        grace: The seconds that an agent has to appear elsewhere. The default is 2 intervals.
        forget_after: The seconds for which a silent observer's report is kept.
        clock: For tests.
    """

    def __init__(
        self,
        *,
        silent_after: float | None = None,
        grace: float | None = None,
        forget_after: float = 86_400,
        clock: Clock = time,
    ) -> None:
        if silent_after is not None:
            _checks.seconds("silent_after", silent_after)
        if grace is not None:
            _checks.seconds("grace", grace, allow_zero=True)
        self._silent_after, self._grace = silent_after, grace
        self._forget_after = _checks.seconds("forget_after", forget_after)
        self._clock = clock
        self._lock = threading.Lock()
        self._sources: dict[tuple[str, str], _Source] = {}
        self._sequences: OrderedDict[tuple[str, str], int] = OrderedDict()
        self._resumed = -math.inf  # when reports began again, after all observers were silent
        self._states: dict[str, State] | None = None  # None when it must be worked out again
        self._polled: dict[str, State] = {}
        self._polled_at = -math.inf

    def merge(self, report: Mapping[str, Any]) -> bool:
        """Add a tracker's report.

        Each tracker has a random run id, and numbers its reports. A restarted master is a new run,
        whose state for an agent replaces the old run's once that is silent. The last 10,000 runs
        are remembered.

        Returns:
            False for a report that is no newer than the last of its run. It is ignored, so that
            replays cannot keep a dead observer alive.

        Raises:
            InvalidPresenceData: The report is malformed, or of a newer version.
        """
        new = read_report(report)
        key = (new.observer, new.run)
        with self._lock:
            if new.sequence <= self._sequences.get(key, 0):
                return False
            self._sequences[key] = new.sequence
            self._sequences.move_to_end(key)
            if len(self._sequences) > _RUNS_REMEMBERED:
                self._sources.pop(self._sequences.popitem(last=False)[0], None)
            now = self._expire_sources()
            if self._sources and not any(source.live for source in self._sources.values()):
                self._resumed = now
            self._sources[key] = _source_from(new, now, self._sources.get(key))
            self._states = None
            return True

    def poll(self) -> Change:
        """What changed since the last poll. An unknown agent is not among the `lost`."""
        with self._lock:
            old, new = self._polled, self._current()
            self._polled, self._polled_at = new, self._clock.monotonic()
        differing = () if new is old else {each for each, _ in old.items() ^ new.items()}
        never = State.NEVER_SEEN
        moves = ((each, old.get(each, never), new.get(each, never)) for each in differing)
        return change_from(moves, self._clock.time())

    def present(self) -> frozenset[str]:
        """The ids of the agents that are present or suspect. The unknown are not among them."""
        return self._having(*HERE)

    def agents(self, state: State | str) -> frozenset[str]:
        """The ids of the agents in exactly this state."""
        return self._having(as_state(state))

    def status(self, agent_id: str) -> MergedStatus:
        """Explain one agent: its state, and what each observer says."""
        as_name("an agent's id", agent_id)
        with self._lock:
            state = self._current().get(agent_id, State.NEVER_SEEN)
            seen = sorted(
                (source.observer, source.arrived, reported)
                for source in self._sources.values()
                if (reported := source.state_of(agent_id))
            )
        latest = MappingProxyType({observer: reported for observer, _, reported in seen})
        return MergedStatus(agent_id=agent_id, state=state, observers=latest)

    def observers(self) -> dict[str, bool]:
        """Each observer's name, and whether it is still reporting."""
        with self._lock:
            self._expire_sources()
            return dict(sorted((each.observer, each.live) for each in self._sources.values()))

    def _having(self, *wanted: State) -> frozenset[str]:
        with self._lock:
            states = self._current()
        return frozenset(each for each, state in states.items() if state in wanted)

    def _expire_sources(self) -> float:
        """Mark the sources that have gone silent, drop the expired ones, and return the time."""
        now = self._clock.monotonic()
        for key, source in list(self._sources.items()):
            silent_at = source.arrived + (self._silent_after or _SILENT_AFTER * source.interval)
            if now > silent_at + self._forget_after:
                del self._sources[key]
                self._states = None
            elif now > silent_at and source.live:
                source.live = False
                self._states = None
        return now

    def _current(self) -> dict[str, State]:
        """Every agent's state. The result is never changed, so it can be read without the lock."""
        self._expire_sources()
        if self._states is None:
            self._drop_superseded()
            self._states = self._compute_states()
            self._keep_gone(self._states)
        return self._states

    def _drop_superseded(self) -> None:
        """Drop an agent from an observer's earlier, silent runs once its latest run reports it."""
        by_arrival = sorted(self._sources.values(), key=lambda source: source.arrived)
        latest = {source.observer: source for source in by_arrival}
        for key, old in list(self._sources.items()):
            new = latest[old.observer]
            if not old.live and old.predates(new.arrived):
                for agent_id in (*new.here, *new.gone):
                    old.here.pop(agent_id, None)
                    old.gone.pop(agent_id, None)
                if not old.here and not old.gone:
                    del self._sources[key]

    def _compute_states(self) -> dict[str, State]:
        sources = list(self._sources.values())
        live = [source for source in sources if source.live]
        states: dict[str, State] = {
            agent_id: wanted
            for wanted in (State.SUSPECT, State.PRESENT)  # the better state is written last
            for source in live
            for agent_id, state in source.here.items()
            if state is wanted
        }
        last_report = max((source.arrived for source in sources), default=0)
        # Every live observer has reported at or after this time.
        reported_until = min((source.arrived for source in live), default=last_report)
        for source in sources:
            for agent_id in (source.here.keys() | source.gone.keys()) - states.keys():
                state = self._state_if_absent(agent_id, sources, reported_until)
                states[agent_id] = state or (State.SUSPECT if live else State.UNKNOWN)
        return states

    def _keep_gone(self, states: dict[str, State]) -> None:
        """Keep a gone agent gone unless a new report has it present: old reports may be stale."""
        recent = [each.here for each in self._sources.values() if each.arrived >= self._polled_at]
        for agent_id, polled in self._polled.items():
            uncertain = polled in GONE and states.get(agent_id) in (State.SUSPECT, State.UNKNOWN)
            if uncertain and not any(here.get(agent_id) is State.PRESENT for here in recent):
                states[agent_id] = polled

    def _state_if_absent(
        self, agent_id: str, sources: list[_Source], reported_until: float
    ) -> State | None:
        """The state of an agent that no live observer has; None while it may be failing over."""
        departures = [(each, each.gone[agent_id]) for each in sources if agent_id in each.gone]
        if not departures:
            return State.UNKNOWN
        heard, state, *_ = max(gone for _, gone in departures)
        if any(agent_id in each.here and not each.predates(heard) for each in sources):
            return State.UNKNOWN  # it may still be with that silent observer
        # After all were silent, the first observer to be heard again must wait for the others.
        awaited = self._polled.get(agent_id) in (*HERE, State.UNKNOWN)
        earliest = self._resumed if awaited else -math.inf
        for source, gone in departures:
            grace = _GRACE * source.interval if self._grace is None else self._grace
            if reported_until < max(gone.since, earliest) + grace:
                return None
        return state


def _source_from(report: Report, now: float, before: _Source | None) -> _Source:
    offset, gone = now - report.at, {}
    for agent_id, reported in report.gone.items():
        state, since, heard = reported
        gone[agent_id] = _Departure(heard + offset, state, since + offset, reported)
        # A slow report makes an old departure look recent, so the quickest report dates it.
        if before and (known := before.gone.get(agent_id)) and known.reported == reported:
            gone[agent_id] = min(known, gone[agent_id])
    return _Source(report.observer, report.interval, now, dict(report.here), gone)
