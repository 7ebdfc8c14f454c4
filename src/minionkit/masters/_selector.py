"""The decision core: told what happened, it returns what to do. No I/O, threads or waiting."""

import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minionkit import _checks
from minionkit._messages import printable, quoted
from minionkit._threads import is_from_signal
from minionkit.clock import Clock
from minionkit.errors import UsageError
from minionkit.masters._actions import Call, Lookup, Step
from minionkit.masters._endpoints import Endpoint, Master, socket_of
from minionkit.masters._events import AttemptFailed, Connected
from minionkit.masters._links import Links
from minionkit.masters._names import Directory, Entry, Listing, Masters, Name, parse_masters
from minionkit.masters._planner import Planner
from minionkit.masters._policies import Distributed, Failover, Policy
from minionkit.masters._reporting import log
from minionkit.masters._status import State, Status, Target
from minionkit.masters._timings import Timings

_ATTEMPTS_KEPT = 50
# It has no state, so every selector can share it, and forks get different numbers.
_UNSEEDED = random.SystemRandom()


class MasterSelector:
    """Decides which masters one agent is connected to. Hand it to a connector, which acts on it.

    It does no I/O and, except for `set_masters`, is not thread-safe. Times are in seconds.

    Masters are dialled in the policy's order, and then longest untried first. One that hangs gets
    a head start of a quarter of a heartbeat (2 s at most) before the next is dialled too. The
    addresses of one master are dialled 250 ms apart, and the first to answer wins. Each address
    has its own backoff, which doubles from a tenth of a heartbeat, less up to a third at random.
    When a link is lost, every standby is due at once. An agent that was itself stalled allows an
    answer up to 6 heartbeats more.

    Args:
        masters: Each is `host`, `host:port`, `[v6]:port` or an SRV name (`_salt._tcp.example`).
        agent_id: Fixes the choices of `Distributed` and of SRV weights, and begins each log line.
        policy: The order of preference. The default is `Failover()`.
        port: For masters that are listed without one.
        heartbeat: The time between pings, and the deadline of each.
        misses: How many unanswered pings in a row lose a link.
        connect_timeout: The deadline of a dial and its first ping together. The default is
            2 heartbeats.
        max_backoff: The longest time between attempts on an address. The default is 5 heartbeats.
        probe_interval: The same for an address that would replace a working link, in a failback
            or after a change in DNS. The default is 3 heartbeats.
        probes: How many answers in a row a failback needs.
        spread: After a loss, the first dial waits a random time up to this.
        follow_dns: Whether to leave a working link whose address has left DNS.
        clock: For tests. A connector uses its selector's clock.
        rng: For tests.

    Raises:
        UsageError: The list is empty or malformed, or an option cannot work.
    """

    def __init__(
        self,
        masters: str | Iterable[str],
        *,
        agent_id: str = "",
        policy: Policy | None = None,
        port: int = 4506,
        heartbeat: float = 10.0,
        misses: int = 3,
        connect_timeout: float | None = None,
        max_backoff: float | None = None,
        probe_interval: float | None = None,
        probes: int = 3,
        spread: float = 0.0,
        follow_dns: bool = True,
        clock: Clock = time,
        rng: random.Random | None = None,
    ) -> None:
        _check(agent_id, policy, rng)
        timings = Timings(
            heartbeat, misses, connect_timeout, max_backoff, probe_interval, probes, spread
        )
        policy, rng = policy or Failover(), rng or _UNSEEDED
        self._clock, self._port = clock, _checks.port("port", port)
        self._policy, self._agent_id = policy, agent_id
        self._label = f"{printable(agent_id)}: " if agent_id else ""  # begins each log line
        self._links = links = Links(timings, rng)
        self._directory = Directory(agent_id or str(rng.random()), links, self._reorder)
        _checks.flag("follow_dns", follow_dns)
        self._planner = Planner(self._directory, links, policy, follow_dns)
        self._attempts: tuple[AttemptFailed, ...] = ()
        self._wake: Callable[[], None] | None = None  # the connector's
        self._stopped = False
        self._wanted = self._checked(parse_masters(masters, self._port))
        self._catch_up(clock.monotonic())

    @property
    def links(self) -> tuple[Any, ...]:
        """The links in use, oldest first. Only `AllActive` has more than one."""
        return tuple([link.handle for link in self._links.open.values() if link.reason])

    def set_masters(self, masters: str | Iterable[str]) -> None:
        """Replace the list of masters. Safe from any thread, and from a signal handler.

        A link to a master that is still listed stays. Any other stays until a listed master has
        answered. The change takes effect in the next `due()`.

        Args:
            masters: The new list, written as for the constructor.

        Raises:
            UsageError: The list is empty or malformed. Nothing has changed, and the same goes for
                any error from the policy.
        """
        entries = parse_masters(masters, self._port)
        if entries != self._wanted.entries:
            self._wanted = self._checked(entries)  # one assignment, so it needs no lock
            if self._wake:
                self._wake()

    def due(self) -> list[Step]:
        """The actions to start and the events to pass on, in order. Never blocks."""
        now, links = self._clock.monotonic(), self._links
        if not self._stopped:
            self._catch_up(now)
            self._directory.tick(now)
            links.tick(now)
            while links.changed or self._planner.next_plan <= now:
                links.changed = False
                self._planner.plan(now)
        steps, links.steps = links.steps, []
        for step in steps:
            if isinstance(step, AttemptFailed):
                self._attempts = (*self._attempts, step)[-_ATTEMPTS_KEPT:]
            elif isinstance(step, Connected):
                self._attempts = ()
        return steps

    def next_wakeup(self) -> float | None:
        """Seconds until `due()` is worth calling, or None if only a report can change anything."""
        links = self._links
        if self._stopped:
            return 0.0 if links.steps else None
        if links.steps or links.changed or self._is_outdated():
            return 0.0
        at = min(self._planner.next_plan, self._directory.next_tick(), links.next_tick())
        return None if at == math.inf else max(at - self._clock.monotonic(), 0.0)

    def finish(
        self, action: Call, result: Any = None, *, error: BaseException | None = None
    ) -> None:
        """Report how an action ended, however late. Then call `due()`.

        Args:
            action: What `due()` returned.
            result: The link of a `Dial`, or the resolver's answer to a `Lookup`.
            error: What the action raised, if it failed.
        """
        if isinstance(action, Lookup):
            self._directory.finish(action, result, error, self._clock.monotonic())
        else:
            self._links.finish(action, result, error, self._clock.monotonic())

    def report_broken(self, link: object, error: BaseException | None = None) -> bool:
        """Report that `link` is dead, without waiting for a ping. False if it was already gone."""
        found = [each for each in self._links.open.values() if each.dialled and each.handle is link]
        for each in found:
            self._links.fail(each, error, self._clock.monotonic())
        return bool(found)

    def stop(self) -> None:
        """Give up every link, for good. `due()` then returns what is left to cancel and close."""
        if not self._stopped:
            self._stopped = True
            self._planner.waiting.clear()
            self._directory.cancel_lookups()
            for link in list(self._links.open.values()):
                self._links.drop(link)

    def status(self) -> Status:
        """A snapshot of every address: its state, its last error and what happens next."""
        now = self._clock.monotonic()
        self._catch_up(now)
        endpoints = {}
        for endpoint in self._planner.listed:
            socket = socket_of(endpoint)
            if socket not in endpoints or endpoint == self._links.histories[socket].failed_as:
                endpoints[socket] = endpoint
        endpoints |= {socket: link.endpoint for socket, link in self._links.open.items()}
        targets = [self._describe(endpoint, now) for endpoint in endpoints.values()]
        for name in self._directory.names.values():
            if name.error is not None or not (name.addresses or name.targets):
                targets.append(_describe_name(name, now))
        return Status(tuple(targets), self._attempts)

    def _attach(self, wake: Callable[[], None], *, watched: bool) -> None:
        """Take on a connector. `wake` has `due()` called soon, from any thread."""
        if self._wake:
            raise UsageError("this selector already has a connector: make a selector for each")
        self._wake, self._links.watched = wake, watched

    def _describe(self, endpoint: Endpoint, now: float) -> Target:
        socket = socket_of(endpoint)
        link, history = self._links.open.get(socket), self._links.histories[socket]
        if link is None:
            at = self._planner.waiting.get(socket)
            state = State.STANDBY if at is None else State.WAITING
        else:
            at, on_trial = link.deadline, State.PROBING if link.answers else State.DIALING
            state = State.CONNECTED if link.reason else on_trial
        answering = link if link and link.answers else None
        blamed = not answering and history.failed_as == endpoint
        return Target(
            name=endpoint.master.host,
            endpoint=endpoint,
            state=state,
            next_in=None if at is None else max(at - now, 0.0),
            reason=link.reason if link else None,
            failures=history.failures if blamed else 0,
            error=history.error if blamed else None,
            rtt=answering.rtt if answering else None,
            age=now - answering.first_answer_at if answering else None,
        )

    def _checked(self, entries: Sequence[Entry]) -> Listing:
        named = list(dict.fromkeys(entry for entry in entries if isinstance(entry, Master)))
        return Listing(entries, self._ask_policy(named) if named else ())

    def _ask_policy(self, masters: Masters) -> Masters:
        order = self._policy.order(list(masters), self._agent_id, self._links.rng)
        order = list(order) if isinstance(order, Iterable) else []
        if not order or any(master not in masters for master in order):
            name = type(self._policy).__name__
            raise UsageError(f"{name}.order must return one or more of the masters it was given")
        return list(dict.fromkeys(order))

    def _reorder(self, masters: Masters) -> Masters:
        """The order after a change in SRV records, when there is no caller to raise an error to."""
        try:
            return self._ask_policy(masters)
        except BaseException as error:
            if is_from_signal(error):
                raise
            log.exception("%sthe policy failed, so the order listed is used", self._label)
            return masters

    def _is_outdated(self) -> bool:
        """Whether the list or an answer has changed since the planner was told."""
        return self._directory.changed or self._wanted is not self._directory.listing

    def _catch_up(self, now: float) -> None:
        if self._is_outdated() and not self._stopped:
            if is_new_list := self._wanted is not self._directory.listing:
                self._directory.expand(self._wanted)
            self._planner.arrange(now, is_new_list=is_new_list)


def _check(agent_id: object, policy: object, rng: object) -> None:
    if not isinstance(agent_id, str):
        raise UsageError(f"agent_id must be text, not {quoted(agent_id)}")
    if not isinstance(policy, Policy | None):
        raise UsageError(f"policy must be a Policy, such as Failover(), not {quoted(policy)}")
    if isinstance(policy, Distributed) and not agent_id:
        raise UsageError("Distributed chooses by the agent's id, so pass agent_id=...")
    if not isinstance(rng, random.Random | None):
        raise UsageError(f"rng must be a random.Random, not {quoted(rng)}")


def _describe_name(name: Name, now: float) -> Target:
    return Target(
        name=name.text,
        endpoint=None,
        state=State.UNRESOLVED,
        next_in=None if name.refresh_at == math.inf else max(name.refresh_at - now, 0.0),
        failures=name.failures,
        error=name.error,
    )
