"""The decision core: told what happened, it returns what to do. No I/O, threads or waiting."""

import asyncio
import logging
import math
import random
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from minionkit import _checks
from minionkit._messages import printable, quoted
from minionkit.clock import Clock
from minionkit.errors import UsageError
from minionkit.masters._actions import Call, Cancel, Lookup
from minionkit.masters._endpoints import Endpoint, Master, socket_of
from minionkit.masters._events import AttemptFailed, Connected, Reason
from minionkit.masters._links import Links, Step
from minionkit.masters._names import Directory, Name
from minionkit.masters._planner import Planner
from minionkit.masters._policies import AllActive, Distributed, Failover, Policy
from minionkit.masters._status import State, Status, Target
from minionkit.masters._timings import Timings

log = logging.getLogger("minionkit.masters")

_ATTEMPTS_KEPT = 50
# It has no state, so every selector can share it, and forks get different numbers.
_UNSEEDED = random.SystemRandom()


class MasterSelector:
    """Decides which masters one agent is connected to. Hand it to a connector, which acts on it.

    Each of `masters` is `host`, `host:port`, `[v6]:port` or an SRV name (`_salt._tcp.example`).
    A link is pinged every `heartbeat` seconds, and is lost after `misses` unanswered in a row.
    `connect_timeout`, `max_backoff` and `probe_interval` default to 2, 5 and 3 heartbeats.
    A failback takes `probes` answers in a row. After a loss, the first dial is put off by up to
    `spread` seconds. Without `follow_dns`, a working link is kept when its address leaves DNS.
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
        self._timings = Timings(
            heartbeat=heartbeat,
            misses=misses,
            connect_timeout=connect_timeout,
            max_backoff=max_backoff,
            probe_interval=probe_interval,
            probes=probes,
            spread=spread,
        )
        self._agent_id, self._policy, self._clock = agent_id, policy or Failover(), clock
        self._rng = rng or _UNSEEDED
        self._label = f"{printable(agent_id)}: " if agent_id else ""  # the prefix of log lines
        self._directory = Directory(masters, port, agent_id or str(self._rng.random()))
        self._links = Links(self._timings, self._rng)
        self._planner = Planner(
            directory=self._directory,
            links=self._links,
            timings=self._timings,
            rng=self._rng,
            all_active=isinstance(policy, AllActive),
            failback=self._policy.failback,
            follow_dns=_checks.flag("follow_dns", follow_dns),
        )
        self._lookups: dict[Lookup, Name] = {}
        self._attempts: deque[AttemptFailed] = deque(maxlen=_ATTEMPTS_KEPT)
        self._has_connector = self._stopped = False
        self._order = self._ask_policy()
        self._planner.arrange(self._order)

    @property
    def links(self) -> tuple[Any, ...]:
        """The links in use, oldest first. Only `AllActive` has more than one."""
        return tuple([link.handle for link in self._links.open.values() if link.reason])

    def due(self) -> list[Step]:
        """The actions to start and the events to pass on, in order. Never blocks."""
        now, links = self._clock.monotonic(), self._links
        if not self._stopped:
            for name in self._directory.to_look_up(now):
                lookup = Lookup(f"{name.text}." if name.absolute else name.text, name.srv)
                self._lookups[lookup] = name
                links.steps.append(lookup)
            links.tick(now)
            while links.changed or self._planner.next_plan <= now:
                links.changed = False
                self._planner.plan(now)
        steps, links.steps = links.steps, []
        for step in steps:
            if isinstance(step, AttemptFailed):
                self._attempts.append(step)
            elif isinstance(step, Connected):
                self._attempts.clear()
        return steps

    def next_wakeup(self) -> float | None:
        """Seconds until `due()` is worth calling, or None if only a report can change anything."""
        if self._links.steps or (self._links.changed and not self._stopped):
            return 0.0
        at = min(self._planner.next_plan, self._directory.next_lookup(), self._links.next_tick())
        return None if self._stopped or at == math.inf else max(at - self._clock.monotonic(), 0.0)

    def finish(
        self, action: Call, result: Any = None, *, error: BaseException | None = None
    ) -> None:
        """Report how an action ended, however late. Then call `due()`."""
        now = self._clock.monotonic()
        if not isinstance(action, Lookup):
            self._links.finish(action, result, error, now)
        elif (name := self._lookups.pop(action, None)) and not self._stopped:
            self._looked_up(name, result, error, now)

    def report_broken(self, link: object, error: BaseException | None = None) -> bool:
        """Report that `link` is dead, without waiting for a ping. False if it was already gone."""
        found = [each for each in self._links.open.values() if each.dialled and each.handle is link]
        for each in found:
            cause = error or ConnectionError("the link has ended")
            self._links.fail(each, cause, self._clock.monotonic())
        return bool(found)

    def stop(self) -> None:
        """Give up every link, for good. `due()` then returns what is left to cancel and close."""
        if not self._stopped:
            self._stopped = True
            self._planner.waiting.clear()
            self._links.steps += map(Cancel, self._lookups)
            for link in list(self._links.open.values()):
                self._links.drop(link, Reason.STOPPED)

    def status(self) -> Status:
        """A snapshot of every address: its state, its last error and what happens next."""
        now = self._clock.monotonic()
        dialled = [link.endpoint for link in self._links.open.values()]
        endpoints = {socket_of(each): each for each in [*self._planner.listed, *dialled]}
        targets = [self._describe(endpoint, now) for endpoint in endpoints.values()]
        for name in self._directory.names.values():
            if not name.addresses and not name.targets:
                targets.append(_describe_name(name, now))
        return Status(tuple(targets), tuple(self._attempts))

    def _describe(self, endpoint: Endpoint, now: float) -> Target:
        socket = socket_of(endpoint)
        link, history = self._links.open.get(socket), self._links.histories[socket]
        if link is None:
            at = self._planner.waiting.get(socket)
            state = State.STANDBY if at is None else State.WAITING
        else:
            at, on_trial = link.deadline, State.PROBING if link.answers else State.DIALING
            state = State.CONNECTED if link.reason else on_trial
        answering = link and link.answers
        return Target(
            name=endpoint.master.host,
            endpoint=endpoint,
            state=state,
            next_in=None if at is None else max(at - now, 0.0),
            reason=link.reason if link else None,
            failures=0 if answering else history.failures,
            error=None if answering else history.error,
        )

    def _looked_up(self, name: Name, answer: Any, error: BaseException | None, now: float) -> None:
        masters = self._directory.masters
        if isinstance(error, asyncio.CancelledError):
            name.refresh_at = now + self._timings.first_backoff
            return
        if error is None:
            changed = self._directory.answered(name, answer, now)
        else:
            retry_in = getattr(error, "retry_after", self._timings.heartbeat)
            # A standby's name can be missing for months. Report only a new kind of failure.
            if repr(error) != repr(name.error):
                self._links.steps.append(AttemptFailed(name.text, None, error))
            changed = self._directory.failed(name, error, now, retry_in)
        if self._directory.masters is not masters:
            try:
                self._order = self._ask_policy()
            except Exception:
                log.exception("%sthe policy failed, so the order listed is used", self._label)
                self._order = self._directory.masters
        if changed:
            self._planner.arrange(self._order)

    def _ask_policy(self) -> Sequence[Master]:
        masters = self._directory.masters
        if not masters:
            return []
        order = self._policy.order(list(masters), self._agent_id, self._rng)
        order = list(order) if isinstance(order, Iterable) else []
        if not order or any(master not in masters for master in order):
            name = type(self._policy).__name__
            raise UsageError(f"{name}.order must return one or more of the masters it was given")
        return list(dict.fromkeys(order))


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
