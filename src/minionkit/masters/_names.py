"""Parses the list of masters, and tracks the addresses that DNS gives for each name."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import attrs

from minionkit._addresses import literal, split_host_port
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.masters._actions import Cancel, Lookup
from minionkit.masters._endpoints import Endpoint, Master
from minionkit.masters._events import AttemptFailed, describe
from minionkit.masters._links import Links
from minionkit.masters._policies import draw
from minionkit.masters._samples import Samples
from minionkit.masters._timings import Timings
from minionkit.resolver import ResolveError, SrvTarget

_SRV_NAME = re.compile(r"_[^.]+\._(tcp|udp|tls|sctp)(\.|$)")
# How long the addresses of a name that fails to resolve are kept, as a last resort. That outlasts
# a bad zone push, and limits how long a retired address is dialled.
_LAST_RESORT_SECONDS = 900
# An answer from a cache can have next to no time left, and asking again at once would spin.
_MIN_REFRESH = 0.05

Entry = Master | str  # a listed master, or an SRV name


@attrs.define(eq=False)
class Name:
    """What is known of one name. An IP address is a name that is never looked up."""

    text: str
    srv: bool = False
    absolute: bool = False  # an SRV target is a full name, so no search domain applies
    addresses: tuple[str, ...] = ()
    targets: tuple[Master, ...] = ()
    samples: Samples[Any] | None = None
    asked: float = -math.inf
    refresh_at: float = -math.inf  # of the next lookup; infinite while one runs
    first_asked: float | None = None  # set only until the first result
    early_lookups: int | None = None  # made since all its addresses failed; None if they have not
    failures: int = 0
    failing_since: float = math.inf
    error: BaseException | None = None


class Directory:
    """The addresses of every listed name, kept current so that a failover waits for no lookup.

    A name is looked up when its TTL ends, and sooner while all its addresses are failing. A
    lookup has no deadline here, since the resolver has its own. Actions and events go in the
    `steps` of `links`.
    """

    def __init__(self, agent_id: str, links: Links, timings: Timings) -> None:
        self._agent_id, self._links, self._timings = agent_id, links, timings
        self._entries: Sequence[Entry] = ()
        self._running: dict[Lookup, Name] = {}
        self.names: dict[str, Name] = {}
        self.masters: list[Master] = []
        self.changed = False  # the planner must be told

    def set_entries(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._expand()

    def endpoints(self, master: Master) -> list[Endpoint]:
        name = self.names.get(master.host)
        return [Endpoint(master, address) for address in name.addresses] if name else []

    def is_last_resort(self, master: Master) -> bool:
        """Whether the master, or its addresses, are only remembered from before DNS failed."""
        name = self.names.get(master.host)
        if name is None or name.error is not None:
            return True
        return self.is_target(master) and all(
            srv.error is not None for srv in self.names.values() if master in srv.targets
        )

    def is_target(self, master: Master) -> bool:
        """Whether the master comes from SRV records, and is not listed itself."""
        return master not in self._entries

    def leading_srv(self) -> Name | None:
        """The first entry, if it is an SRV name: its targets will outrank the rest."""
        first = self._entries[0]
        return self.names[first] if isinstance(first, str) else None

    def awaits_first_answers(self) -> bool:
        return any(name.first_asked is not None for name in self.names.values())

    def next_tick(self) -> float:
        return min(map(self._due_at, self.names.values()))

    def tick(self, now: float) -> None:
        for name in self.names.values():
            if self._due_at(name) <= now:
                self._look_up(name, now)

    def note_failing(self, failing: Collection[Name]) -> None:
        """Take note of the names that are needed, and of which every address has failed."""
        for name in self.names.values():
            name.early_lookups = (name.early_lookups or 0) if name in failing else None

    def finish(self, lookup: Lookup, answer: Any, error: BaseException | None, now: float) -> None:
        name = self._running.pop(lookup, None)
        if name and error is not None:
            self._failed(name, error, now)
        elif name:
            self._answered(name, answer, now, fresh=not lookup.early and not answer.stale)

    def cancel_lookups(self) -> None:
        self._links.steps += map(Cancel, self._running)
        self._running.clear()

    def _due_at(self, name: Name) -> float:
        if name.error or name.early_lookups is None or name.refresh_at == math.inf:
            return name.refresh_at
        return min(name.refresh_at, name.asked + self._timings.early_lookup(name.early_lookups))

    def _look_up(self, name: Name, now: float) -> None:
        early = name.refresh_at > now
        if early:
            name.early_lookups = (name.early_lookups or 0) + 1
        if name.asked == -math.inf:
            name.first_asked = now
        name.asked, name.refresh_at = now, math.inf
        lookup = Lookup(f"{name.text}." if name.absolute else name.text, name.srv, early=early)
        self._running[lookup] = name
        self._links.steps.append(lookup)

    def _answered(self, name: Name, answer: Any, now: float, *, fresh: bool) -> None:
        self.changed |= name.first_asked is not None or name.error is not None
        name.first_asked, name.failures, name.failing_since, name.error = None, 0, math.inf, None
        name.refresh_at = now + max(_MIN_REFRESH, answer.ttl)
        links = self._links.open.values()
        in_use = {link.master if name.srv else link.endpoint.address for link in links}
        values = list(map(_master_of, answer.targets)) if name.srv else answer.addresses
        name.samples = name.samples or Samples()
        name.samples.add(values, now, fresh=fresh, in_use=in_use)
        # An SRV answer goes first, since it has the current priorities and weights.
        self._update(name, [*(values if name.srv else ()), *name.samples.members])

    def _failed(self, name: Name, error: BaseException, now: float) -> None:
        """Record a failed lookup. What the name stood for becomes a last resort, for a while."""
        # A standby's name can be missing for months. Report only a new kind of failure.
        if name.error is None or describe(error) != describe(name.error):
            self._links.steps.append(AttemptFailed(name.text, None, error))
        wait = error.retry_after if isinstance(error, ResolveError) else self._timings.heartbeat
        name.refresh_at = now + max(_MIN_REFRESH, wait)
        self.changed |= name.error is None
        name.first_asked, name.failures, name.error = None, name.failures + 1, error
        name.failing_since = min(name.failing_since, now)
        if now - name.failing_since >= _LAST_RESORT_SECONDS:
            name.samples = None
            self._update(name, ())
        elif name.samples and name.failures == 1:
            self._update(name, [*name.targets, *name.samples.last_resorts(now)])

    def _update(self, name: Name, values: Iterable[Any]) -> None:
        unique = tuple(dict.fromkeys(values))
        if not name.srv:
            self.changed |= unique != name.addresses
            name.addresses = unique
        elif _records(targets := self._by_preference(unique)) != _records(name.targets):
            name.targets = targets
            self._expand()

    def _by_preference(self, masters: Iterable[Master]) -> tuple[Master, ...]:
        """Sort as in RFC 2782. The draws are hashes, so a change moves as few agents as it can."""

        def rank(master: Master) -> tuple[int, float]:
            # With exponential draws, the chance of sorting first is proportional to the weight.
            weight = master.weight or 0.001
            return master.priority, -math.log(draw(self._agent_id, master)) / weight

        return tuple(sorted(masters, key=rank))

    def _expand(self) -> None:
        """List the masters, with each SRV name replaced by its targets."""
        names: dict[str, Name] = {}
        masters: list[Master] = []
        for entry in self._entries:
            if isinstance(entry, str):
                names[entry] = self.names.get(entry) or Name(entry, srv=True)
                masters += names[entry].targets
            else:
                masters.append(entry)
        for master in masters:
            names[master.host] = self.names.get(master.host) or self._new_name(master.host)
        self.names, self.masters, self.changed = names, list(dict.fromkeys(masters)), True

    def _new_name(self, host: str) -> Name:
        if literal(host):
            return Name(host, addresses=(host,), refresh_at=math.inf)
        listed = any(isinstance(entry, Master) and entry.host == host for entry in self._entries)
        return Name(host, absolute=not listed)


def _master_of(target: SrvTarget) -> Master:
    return Master(target.host, target.port, priority=target.priority, weight=target.weight)


def _records(targets: Sequence[Master]) -> list[tuple[Master, int, int]]:
    return [(master, master.priority, master.weight) for master in targets]


def parse_masters(listed: str | Iterable[str], port: int) -> list[Entry]:
    """Each entry as a master or, if it is an SRV name, as text."""
    if isinstance(listed, set | frozenset):
        raise UsageError("masters must be a list, since a set has no order")
    texts = listed if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    entries = [_parse_entry(text, port) for text in texts]
    if not entries:
        raise UsageError("no master is listed: give at least one, such as ['salt.example:4506']")
    return entries


def _parse_entry(text: object, port: int) -> Entry:
    if not isinstance(text, str):
        raise UsageError(f"a master must be text, such as 'salt.example:4506', not {quoted(text)}")
    host, port = split_host_port(text, port)
    if not _SRV_NAME.match(host):
        return Master(host, port)
    if ":" in text:
        raise UsageError(f"{quoted(text)} is an SRV name, whose records give the port: remove it")
    return host
