"""A tracker's records, queued so that no step has to search them. No clock and no lock."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator

import attrs

from minionkit.presence._states import State


@attrs.define(weakref_slot=False)
class AgentRecord:
    """One agent. Times are monotonic."""

    state: State
    since: float
    heard: float
    address: str | None


class AgentTable:
    """The records of all agents. Each is in one of four queues, with the next to expire first."""

    def __init__(self) -> None:
        self.fresh: OrderedDict[str, AgentRecord] = OrderedDict()  # by when heard
        self.suspect: OrderedDict[str, AgentRecord] = OrderedDict()  # by when heard
        self.gone: OrderedDict[str, AgentRecord] = OrderedDict()  # by when lost or left
        self.kept: dict[str, AgentRecord] = {}  # long gone, but on the roster
        self.roster: frozenset[str] = frozenset()
        self.size = 0
        # The state at the last poll, of each agent whose state has changed since.
        self.polled_as: dict[str, State] = {}

    def find(self, agent_id: str) -> AgentRecord | None:
        here = self.fresh.get(agent_id) or self.suspect.get(agent_id)
        return here or self.gone.get(agent_id) or self.kept.get(agent_id)

    def records(self) -> Iterator[tuple[str, AgentRecord]]:
        queues = (self.fresh, self.suspect, self.gone, self.kept)
        return itertools.chain.from_iterable(queue.items() for queue in queues)

    def add(self, agent_id: str, now: float) -> AgentRecord:
        record = self.fresh[agent_id] = AgentRecord(State.PRESENT, now, now, None)
        self.size += 1
        if self.polled_as.setdefault(agent_id, State.NEVER_SEEN) is State.PRESENT:
            del self.polled_as[agent_id]
        return record

    def touch(self, agent_id: str, record: AgentRecord, now: float) -> None:
        """Make an agent present, and the last to expire."""
        if agent_id in self.fresh:
            self.fresh.move_to_end(agent_id)
        else:
            self.move(agent_id, record, State.PRESENT, now)
        record.heard = now

    def move(self, agent_id: str, record: AgentRecord, state: State, now: float) -> None:
        self._take_out(agent_id, record, state)
        record.state, record.since = state, now
        self._queue_for(state)[agent_id] = record

    def expire(self, old: State, new: State, heard_before: float, now: float) -> None:
        queue = self._queue_for(old)
        while queue:
            agent_id, record = next(iter(queue.items()))
            if record.heard >= heard_before:
                return
            self.move(agent_id, record, new, now)

    def forget_one(self, gone_before: float) -> bool:
        """Drop the record that has been gone longest, skipping those on the roster."""
        while self.gone:
            agent_id, record = next(iter(self.gone.items()))
            if record.since >= gone_before:
                break
            if agent_id not in self.roster:
                self._take_out(agent_id, record, State.NEVER_SEEN)
                self.size -= 1
                return True
            self.kept[agent_id] = self.gone.pop(agent_id)
        return False

    def set_roster(self, roster: frozenset[str]) -> None:
        self.roster = roster
        if not self.kept.keys() <= roster:
            # Queue them all again; the next poll sets aside those that are still expected.
            gone = (self.kept | self.gone).items()
            self.gone = OrderedDict(sorted(gone, key=lambda item: item[1].since))
            self.kept = {}

    def take_moves(self) -> Iterator[tuple[str, State, State]]:
        """(id, state at the last poll, state now) for each agent where the two differ."""
        polled_as, self.polled_as = self.polled_as, {}
        for agent_id, old in polled_as.items():
            record = self.find(agent_id)
            yield agent_id, old, record.state if record else State.NEVER_SEEN

    def load(self, records: dict[str, AgentRecord], polled_as: dict[str, State]) -> None:
        def place(item: tuple[str, AgentRecord]) -> float:
            record = item[1]
            return record.since if self._queue_for(record.state) is self.gone else record.heard

        for agent_id, record in sorted(records.items(), key=place):
            self._queue_for(record.state)[agent_id] = record
        self.size = len(records)
        self.polled_as = polled_as

    def _queue_for(self, state: State) -> OrderedDict[str, AgentRecord]:
        if state is State.PRESENT:
            return self.fresh
        return self.suspect if state is State.SUSPECT else self.gone

    def _take_out(self, agent_id: str, record: AgentRecord, next_state: State) -> None:
        if self._queue_for(record.state).pop(agent_id, None) is None:
            del self.kept[agent_id]
        if self.polled_as.setdefault(agent_id, record.state) is next_state:
            del self.polled_as[agent_id]
