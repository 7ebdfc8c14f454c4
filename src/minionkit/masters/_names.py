"""Parses the list of masters, and tracks the addresses that DNS gives for each name."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from minionkit import _checks
from minionkit._addresses import literal, split_host_port
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.masters._endpoints import Endpoint, Master
from minionkit.masters._policies import draw

_SRV_NAME = re.compile(r"_[^.]+\._(tcp|udp|tls|sctp)(\.|$)")
# An answer from a cache can have no time left, and asking again at once would spin.
_MIN_REFRESH = 0.05


@attrs.define
class Name:
    """What is known of one name. An IP address is a name that is never looked up."""

    text: str
    srv: bool = False
    absolute: bool = False  # an SRV target is a full name, so no search domain applies
    addresses: tuple[str, ...] = ()
    targets: tuple[Master, ...] = ()
    refresh_at: float = -math.inf  # infinite while a lookup runs
    first_asked: float | None = None  # set only until the first result
    failures: int = 0
    error: BaseException | None = None


class Directory:
    """The addresses of every listed name, kept current so that a failover waits for no lookup."""

    def __init__(self, listed: str | Iterable[str], port: int, agent_id: str) -> None:
        self._entries = parse_masters(listed, _checks.port("port", port))
        self._agent_id = agent_id
        self.names: dict[str, Name] = {}
        self.masters: list[Master] = []
        self._expand()

    def endpoints(self, master: Master) -> list[Endpoint]:
        name = self.names.get(master.host)
        return [Endpoint(master, address) for address in name.addresses] if name else []

    def leading_srv(self) -> Name | None:
        """The first entry, if it is an SRV name: its targets will outrank the rest."""
        first = self._entries[0]
        return self.names[first] if isinstance(first, str) else None

    def awaits_first_answers(self) -> bool:
        return any(name.first_asked is not None for name in self.names.values())

    def next_lookup(self) -> float:
        return min([name.refresh_at for name in self.names.values()])

    def to_look_up(self, now: float) -> Iterator[Name]:
        for name in self.names.values():
            if name.refresh_at <= now:
                if name.refresh_at == -math.inf:
                    name.first_asked = now
                name.refresh_at = math.inf
                yield name

    def answered(self, name: Name, answer: Any, now: float) -> bool:
        """Record a resolver's answer, and return whether anything changed."""
        name.failures, name.error = 0, None
        if name.srv:
            return self._update(name, (), self._by_preference(answer.targets), now, answer.ttl)
        return self._update(name, tuple(answer.addresses), (), now, answer.ttl)

    def failed(self, name: Name, error: BaseException, now: float, retry_in: float) -> bool:
        """Forget the addresses: the resolver has served them stale for as long as is safe."""
        name.failures, name.error = name.failures + 1, error
        return self._update(name, (), (), now, retry_in)

    def _update(
        self,
        name: Name,
        addresses: tuple[str, ...],
        targets: tuple[Master, ...],
        now: float,
        ttl: float,
    ) -> bool:
        changed = name.first_asked is not None or set(addresses) != set(name.addresses)
        name.first_asked, name.refresh_at = None, now + max(ttl, _MIN_REFRESH)
        if changed:
            name.addresses = addresses
        if _records(targets) != _records(name.targets):
            name.targets = targets
            self._expand()
            return True
        return changed

    def _by_preference(self, targets: Iterable[Any]) -> tuple[Master, ...]:
        """Sort as in RFC 2782. The draws are hashes, so a change moves as few agents as it can."""
        masters = (Master(t.host, t.port, priority=t.priority, weight=t.weight) for t in targets)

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
        self.names, self.masters = names, list(dict.fromkeys(masters))

    def _new_name(self, host: str) -> Name:
        if literal(host):
            return Name(host, addresses=(host,), refresh_at=math.inf)
        listed = any(isinstance(entry, Master) and entry.host == host for entry in self._entries)
        return Name(host, absolute=not listed)


def _records(targets: Sequence[Master]) -> list[tuple[Master, int, int]]:
    return [(master, master.priority, master.weight) for master in targets]


def parse_masters(listed: str | Iterable[str], port: int) -> list[Master | str]:
    """Each entry as a master or, if it is an SRV name, as text."""
    if isinstance(listed, set | frozenset):
        raise UsageError("masters must be a list, since a set has no order")
    texts = listed if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    entries = [_parse_entry(text, port) for text in texts]
    if not entries:
        raise UsageError("no master is listed: give at least one, such as ['salt.example:4506']")
    return entries


def _parse_entry(text: object, port: int) -> Master | str:
    if not isinstance(text, str):
        raise UsageError(f"a master must be text, such as 'salt.example:4506', not {quoted(text)}")
    host, port = split_host_port(text, port)
    if not _SRV_NAME.match(host):
        return Master(host, port)
    if ":" in text:
        raise UsageError(f"{quoted(text)} is an SRV name, whose records give the port: remove it")
    return host
