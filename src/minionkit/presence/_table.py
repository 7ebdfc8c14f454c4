"""A tracker's records, queued so that no step has to search them. No clock and no lock."""

from collections import OrderedDict
from collections.abc import Iterator

import attrs

from minionkit.presence._states import GONE, State


@attrs.define(weakref_slot=False)
class AgentRecord:
    """One agent. Times are monotonic."""

    state: State
    since: float
    heard: float
    address: str | None = None


class AgentTable:
    """The records of all agents, and three queues of them, each with the next to expire first.

    An agent that is long gone, but on the roster, is in no queue.
    """

    def __init__(self) -> None:
        self.records: dict[str, AgentRecord] = {}
        self.fresh: OrderedDict[str, AgentRecord] = OrderedDict()  # by when heard
        self.suspect: OrderedDict[str, AgentRecord] = OrderedDict()  # by when heard
        self.gone: OrderedDict[str, AgentRecord] = OrderedDict()  # by when lost or left
        self._queues = {State.PRESENT: self.fresh, State.SUSPECT: self.suspect}
        self._queues |= dict.fromkeys([*GONE, State.NEVER_SEEN], self.gone)
        self.roster: frozenset[str] = frozenset()
        # The state at the last poll, of each agent whose state has changed since.
        self.polled_as: dict[str, State] = {}

    def state_of(self, agent_id: str) -> State:
        record = self.records.get(agent_id)
        return record.state if record else State.NEVER_SEEN

    def touch(self, agent_id: str, now: float) -> AgentRecord:
        """Make an agent present, and the last to expire."""
        if record := self.fresh.get(agent_id):
            self.fresh.move_to_end(agent_id)
        else:
            record = self.records.setdefault(agent_id, AgentRecord(State.NEVER_SEEN, now, now))
            self.move(agent_id, State.PRESENT, now)
        record.heard = now
        return record

    def move(self, agent_id: str, state: State, now: float) -> None:
        """Change an agent's state. `never-seen` drops its record."""
        record = self.records[agent_id]
        self._queues[record.state].pop(agent_id, None)
        if self.polled_as.setdefault(agent_id, record.state) is state:
            del self.polled_as[agent_id]
        if state is State.NEVER_SEEN:
            del self.records[agent_id]
        else:
            record.state, record.since = state, now
            self._queues[state][agent_id] = record

    def expire(self, old: State, new: State, heard_before: float, now: float) -> None:
        queue = self._queues[old]
        while queue and queue[first := next(iter(queue))].heard < heard_before:
            self.move(first, new, now)

    def forget_one(self, gone_before: float) -> bool:
        """Drop the record that has been gone longest, skipping those on the roster."""
        while self.gone and self.gone[first := next(iter(self.gone))].since < gone_before:
            if first not in self.roster:
                self.move(first, State.NEVER_SEEN, gone_before)
                return True
            del self.gone[first]
        return False

    def set_roster(self, roster: frozenset[str]) -> None:
        dropped, self.roster = self.roster - roster, roster
        if any(self.state_of(each) in GONE and each not in self.gone for each in dropped):
            self.requeue()

    def take_moves(self) -> Iterator[tuple[str, State, State]]:
        """(id, state at the last poll, state now) for each agent where the two differ."""
        polled_as, self.polled_as = self.polled_as, {}
        return ((each, old, self.state_of(each)) for each, old in polled_as.items())

    def requeue(self) -> None:
        """Put every record in its place in its queue."""

        def place(item: tuple[str, AgentRecord]) -> float:
            return item[1].since if item[1].state in GONE else item[1].heard

        for agent_id, record in sorted(self.records.items(), key=place):
            queue = self._queues[record.state]
            queue[agent_id] = record
            queue.move_to_end(agent_id)
