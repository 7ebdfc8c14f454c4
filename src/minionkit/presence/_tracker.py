"""One observer's view of who is there."""

import ipaddress
import math
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

from minionkit import _checks
from minionkit._datetimes import to_datetime
from minionkit._log import Log
from minionkit._messages import quoted
from minionkit.clock import Clock
from minionkit.errors import MinionkitError, UsageError
from minionkit.presence import _documents
from minionkit.presence._states import HERE, Change, State, Status, as_name, as_state, change_from
from minionkit.presence._table import AgentTable

_log = Log("minionkit.presence")

Address = str | tuple[Any, ...] | ipaddress.IPv4Address | ipaddress.IPv6Address

# In intervals. It outlasts a connector's slowest return: see "Fitting the connector" in the manual.
_LOST_AFTER = 7


class TrackerFull(MinionkitError):
    """The tracker holds `max_agents` agents, and can forget none of them to make room."""


class PresenceTracker:
    """Knows who is there from the heartbeats that it is told of. Safe across threads.

    A heartbeat or a goodbye shows in queries at once. Silence is detected only by `poll()`, on the
    monotonic clock. A heartbeat costs O(1), and a poll visits only the agents that changed.
    Listings, snapshots and reports visit every agent, and hold up heartbeats meanwhile.

    Args:
        interval: The seconds between an agent's heartbeats.
        suspect_after: The seconds of silence that make an agent suspect: above `interval`, and at
            most `lost_after`. The default is 2.5 intervals.
        lost_after: The seconds of silence that make it lost. The default is 7 intervals, which
            lets a connector with default timings come back after a broken link.
        forget_after: The seconds for which an agent that is lost or has left is remembered.
        max_agents: The cap on records, absent agents included. At the cap, a newcomer replaces
            the agent that has been gone longest and is not on the roster. The next poll lists
            that one as `forgotten`, and logs a warning.
        clock: For tests.
    """

    def __init__(
        self,
        *,
        interval: float = 10,
        suspect_after: float | None = None,
        lost_after: float | None = None,
        forget_after: float = 86_400,
        max_agents: int = 2_000_000,
        clock: Clock = time,
    ) -> None:
        self._interval = _checks.seconds("interval", interval)
        self._suspect_after, self._lost_after = _limits(self._interval, suspect_after, lost_after)
        # A longer gap between polls is a stall, which could make a punctual agent look lost.
        self._stall = min(self._lost_after / 2, self._lost_after - self._interval)
        self._forget_after = _checks.seconds("forget_after", forget_after)
        self._max_agents = _checks.count("max_agents", max_agents)
        self._clock = clock
        self._lock = threading.Lock()
        self._table = AgentTable()
        self._listening_since = self._last_poll = now = clock.monotonic()
        self._forgotten_early = 0
        self._reports = _documents.ReportWriter(self._interval, self._suspect_after, now)

    def heard(self, agent_id: str, address: Address | None = None) -> None:
        """Record a heartbeat, or any other message, from an agent.

        Args:
            agent_id: The identity that you authenticated.
            address: Text, or a socket's (host, port), of which the host is kept. It is only shown,
                never matched. Without it, the last one is kept.

        Raises:
            TrackerFull: The agent is new, and every tracked agent is present or expected.
        """
        as_name("an agent's id", agent_id)
        table, host = self._table, None if address is None else _host_of(address)
        with self._lock:
            if len(table.records) >= self._max_agents and agent_id not in table.records:
                self._make_room(agent_id)
            # The time is read under the lock, so that the queue stays in order.
            record = table.touch(agent_id, self._clock.monotonic())
            record.address = host or record.address

    def leave(self, agent_id: str) -> None:
        """Note that an agent said goodbye. Does nothing if it is not present."""
        as_name("an agent's id", agent_id)
        with self._lock:
            record = self._table.records.get(agent_id)
            if record and record.state in HERE:
                record.heard = self._clock.monotonic()
                self._table.move(agent_id, State.LEFT, record.heard)

    def expect(self, agent_ids: Iterable[str]) -> None:
        """Replace the roster. Its agents are listed before they are heard, and never forgotten."""
        if isinstance(agent_ids, str) or not isinstance(agent_ids, Iterable):
            raise UsageError(f"expect() takes a list of ids, not {quoted(agent_ids)}")
        roster = frozenset(as_name("an agent's id", agent_id) for agent_id in agent_ids)
        with self._lock:
            self._table.set_roster(roster)

    def poll(self) -> Change:
        """Find who has been silent too long, and return what changed since the last poll.

        Call it once an interval or more often. After a long gap, heartbeats may be waiting
        unread, so this poll declares lost only those that were already overdue at the last one.
        A gap is long if it exceeds half of `lost_after`, or `lost_after` less one interval if that
        is shorter. However rare polls are, a silent agent is lost by the second past its deadline.
        """
        with self._lock:
            self._expire(self._clock.monotonic())
            change = change_from(self._table.take_moves(), self._clock.time())
            early, self._forgotten_early = self._forgotten_early, 0
        if early:
            message = "forgot %d absent agents early, to stay within max_agents=%d"
            _log.warning(message, early, self._max_agents)
        return change

    def present(self) -> frozenset[str]:
        """The ids of the agents that are present or suspect."""
        with self._lock:
            return frozenset(self._table.fresh).union(self._table.suspect)

    def absent(self) -> frozenset[str]:
        """The ids of the agents that are lost, have left, or are expected and never seen."""
        with self._lock:
            table = self._table
            return table.roster.union(table.gone).difference(table.fresh, table.suspect)

    def agents(self, state: State | str) -> frozenset[str]:
        """The ids of the agents in exactly this state. `never-seen` is taken from the roster."""
        state = as_state(state)
        with self._lock:
            table = self._table
            known = table.roster if state is State.NEVER_SEEN else table.records
            return frozenset(each for each in known if table.state_of(each) is state)

    def addresses(self) -> dict[str, str | None]:
        """Where each present or suspect agent was last heard from, by id."""
        with self._lock:
            queues = (self._table.fresh, self._table.suspect)
            return {each: record.address for queue in queues for each, record in queue.items()}

    def status(self, agent_id: str) -> Status:
        """Explain one agent: its state, since when, when it was last heard, and from where."""
        as_name("an agent's id", agent_id)
        with self._lock:
            record = self._table.records.get(agent_id)
            if record is None:
                return Status(agent_id=agent_id, state=State.NEVER_SEEN)
            to_wall = self._clock.time() - self._clock.monotonic()
            return Status(
                agent_id=agent_id,
                state=record.state,
                since=to_datetime(record.since + to_wall),
                last_heard=to_datetime(record.heard + to_wall),
                address=record.address,
            )

    def snapshot(self) -> dict[str, Any]:
        """All that `restore()` needs after a restart, as JSON-safe data."""
        with self._lock:
            clock = self._clock
            return _documents.write_snapshot(self._table, clock.monotonic(), clock.time())

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Carry on from a snapshot, before anyone is heard.

        No heartbeat was received meanwhile, so each agent has `lost_after` seconds to come back.
        Changes that no poll had reported come with the first poll.

        Raises:
            InvalidPresenceData: The snapshot is malformed, or of a newer version.
            TrackerFull: It holds more than `max_agents`.
            UsageError: This tracker already has agents.
        """
        with self._lock:
            if self._table.records:
                raise UsageError("this tracker already has agents; call restore() before heard()")
            clock = self._clock
            records, polled_as = _documents.read_snapshot(snapshot, clock.monotonic(), clock.time())
            if len(records) > self._max_agents:
                raise TrackerFull(
                    f"the snapshot holds {len(records)} agents and max_agents is "
                    f"{self._max_agents}; raise max_agents, or start without the snapshot"
                )
            self._table.records, self._table.polled_as = records, polled_as
            self._table.requeue()
            self._listening_since = clock.monotonic()

    def report(self, observer: str) -> dict[str, Any]:
        """What this tracker believes, as JSON-safe data for `MergedPresence.merge()`.

        `observer` is this master's name. Send a new report once an interval or more often.

        A report holds no addresses. As JSON, a present agent takes its id and 4 bytes, and an
        absent one some 25 bytes more.
        """
        as_name("observer", observer)
        with self._lock:
            return self._reports.write(self._table, observer, self._clock.monotonic())

    def _make_room(self, agent_id: str) -> None:
        if not self._table.forget_one(gone_before=math.inf):
            raise TrackerFull(
                f"no room for {quoted(agent_id)}: all {self._max_agents} tracked agents "
                "are present or expected; raise max_agents"
            )
        self._forgotten_early += 1

    def _expire(self, now: float) -> None:
        stalled = now - self._last_poll > self._stall
        trusted = self._last_poll if stalled else now
        self._last_poll = now
        for old, new, heard_before in (
            (State.PRESENT, State.SUSPECT, now - self._suspect_after),
            (State.SUSPECT, State.LOST, trusted - self._lost_after),
        ):
            if heard_before > self._listening_since:
                self._table.expire(old, new, heard_before, now)
        while self._table.forget_one(gone_before=now - self._forget_after):
            pass


def _host_of(address: object) -> str:
    if isinstance(address, tuple) and address:
        address = address[0]
    if isinstance(address, ipaddress.IPv4Address | ipaddress.IPv6Address):
        address = str(getattr(address, "ipv4_mapped", None) or address)
    if not isinstance(address, str):
        raise UsageError(
            f"address must be text, an IP address or a socket's (host, port), not {quoted(address)}"
        )
    # A dual-stack socket gives an IPv4 peer as ::ffff:192.0.2.1.
    return address.removeprefix("::ffff:") if "." in address else address


def _limits(interval: float, suspect: float | None, lost: float | None) -> tuple[float, float]:
    lost = _LOST_AFTER * interval if lost is None else _checks.seconds("lost_after", lost)
    if suspect is None:
        suspect = min(2.5 * interval, lost)
    if not interval < _checks.seconds("suspect_after", suspect) <= lost:
        raise UsageError(
            f"suspect_after ({suspect:g}) and lost_after ({lost:g}) are in seconds: both must "
            f"be above interval ({interval:g}), and suspect_after no more than lost_after"
        )
    return suspect, lost
