"""Parses the list of masters, and tracks the addresses that DNS gives for each name."""

import math
import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import attrs

from minionkit._addresses import literal, split_host_port
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.masters._actions import Cancel, Lookup
from minionkit.masters._endpoints import Endpoint, Master, Socket, socket_of
from minionkit.masters._events import AttemptFailed, describe
from minionkit.masters._links import Links
from minionkit.masters._policies import draw
from minionkit.masters._samples import Samples
from minionkit.resolver import ResolveError, SrvTarget

_SRV_NAME = re.compile(r"_[^.]+\._(tcp|udp|tls|sctp)(\.|$)")
# How long the addresses of a name that fails to resolve are kept, as a last resort. That outlasts
# a bad zone push, and limits how long a retired address is dialled.
_LAST_RESORT_SECONDS = 900
# An answer from a cache can have next to no time left, and asking again at once would spin.
_MIN_REFRESH = 0.05

Entry = Master | str  # a listed master, or an SRV name
Masters = Sequence[Master]


@attrs.frozen(eq=False)
class Listing:
    """A checked list, and the policy's order of the masters that it names directly."""

    entries: Sequence[Entry]
    order: Masters


@attrs.define(eq=False)
class Name:
    """What is known of one name."""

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

    def __init__(self, agent_id: str, links: Links, reorder: Callable[[Masters], Masters]) -> None:
        self._agent_id, self._links, self._reorder = agent_id, links, reorder
        self._running: dict[Lookup, Name] = {}
        self.listing = Listing((), ())
        self.names: dict[str, Name] = {}  # IP addresses have none
        self.masters: Masters = ()  # in the policy's order
        self.changed = False  # the planner must be told

    def endpoints(self, master: Master) -> list[Endpoint]:
        name = self.names.get(master.host)
        return [Endpoint(master, each) for each in (name.addresses if name else [master.host])]

    def is_last_resort(self, master: Master) -> bool:
        """Whether the master, or its addresses, are only remembered from before DNS failed."""
        if (name := self.names.get(master.host)) and name.error is not None:
            return True
        services = (name for name in self.names.values() if master in name.targets)
        return self.is_target(master) and all(name.error is not None for name in services)

    def is_target(self, master: Master) -> bool:
        """Whether the master comes from SRV records, and is not listed itself."""
        return master not in self.listing.entries

    def first_lookups(self, ahead_of: Master | None = None) -> list[float]:
        """When each first lookup that is still running began: all, or those that outrank a master.

        The targets of an SRV name that is listed first will outrank the rest.
        """
        began = {n.text: n.first_asked for n in self.names.values() if n.first_asked is not None}
        if not began or ahead_of is None:
            return list(began.values())
        first = self.listing.entries[0]
        better = {master.host for master in self.masters[: self.masters.index(ahead_of)]}
        return [at for text, at in began.items() if text in better or text == first]

    def next_tick(self) -> float:
        return min(map(self._due_at, self.names.values()), default=math.inf)

    def tick(self, now: float) -> None:
        for name in self.names.values():
            if self._due_at(name) <= now:
                self._look_up(name, now)

    def note_failures(self, endpoints: Sequence[Endpoint], failed: Container[Socket]) -> None:
        """Have each name looked up early while all of its `endpoints` have `failed`."""
        bad = {each.master.host for each in endpoints if socket_of(each) in failed}
        good = {each.master.host for each in endpoints if socket_of(each) not in failed}
        for name in self.names.values():
            hosts = {name.text, *(target.host for target in name.targets)}
            is_failing = hosts & bad and not hosts & good
            name.early_lookups = (name.early_lookups or 0) if is_failing else None

    def finish(self, lookup: Lookup, answer: Any, error: BaseException | None, now: float) -> None:
        name = self._running.pop(lookup, None)
        if name and error is not None:
            self._failed(name, error, now)
        elif name:
            self._answered(name, answer, now, fresh=not lookup.early and not answer.stale)

    def cancel_lookups(self) -> None:
        self._links.steps += map(Cancel, self._running)
        self._running.clear()

    def expand(self, listing: Listing) -> None:
        """List the masters, with each SRV name replaced by its targets."""
        names: dict[str, Name] = {}
        masters: list[Master] = []
        for entry in listing.entries:
            if isinstance(entry, str):
                names[entry] = self.names.get(entry) or Name(entry, srv=True)
            masters += names[entry].targets if isinstance(entry, str) else [entry]
        has_targets = any(name.targets for name in names.values())
        order = self._reorder(list(dict.fromkeys(masters))) if has_targets else listing.order
        named = {entry.host for entry in listing.entries if isinstance(entry, Master)}
        for host in (master.host for master in masters if not literal(master.host)):
            names[host] = self.names.get(host) or Name(host, absolute=host not in named)
        self.listing, self.names, self.masters, self.changed = listing, names, order, True

    def _due_at(self, name: Name) -> float:
        if name.error or name.early_lookups is None or name.refresh_at == math.inf:
            return name.refresh_at
        wait = self._links.timings.early_lookup(name.early_lookups)
        return min(name.refresh_at, name.asked + wait)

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
        timings = self._links.timings
        wait = error.retry_after if isinstance(error, ResolveError) else timings.heartbeat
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
        elif _records(targets := sorted(unique, key=self._rank)) != _records(name.targets):
            name.targets = tuple(targets)
            self.expand(self.listing)

    def _rank(self, target: Master) -> tuple[int, float]:
        """As in RFC 2782. The draws are hashes, so a change moves as few agents as it can."""
        # With exponential draws, the chance of sorting first is proportional to the weight.
        return target.priority, -math.log(draw(self._agent_id, target)) / (target.weight or 0.001)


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
