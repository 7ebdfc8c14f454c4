"""The public resolver: its options, names that need no lookup, and the order of addresses."""

import itertools
import os
import time
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import attrs

from minionkit._addresses import literal, parse_host, record_type
from minionkit._checks import function, seconds
from minionkit._messages import quoted
from minionkit.clock import Clock
from minionkit.errors import UsageError
from minionkit.resolver._answers import Answer, ResolveError, SrvAnswer
from minionkit.resolver._cache import Cache
from minionkit.resolver._entry import Limits
from minionkit.resolver._hosts import HostsFile, default_hosts_file
from minionkit.resolver._network import Network, getaddrinfo
from minionkit.resolver._records import Question, Server
from minionkit.resolver._resolv_conf import parse_domain, parse_server

Family = Literal["any", "prefer-ipv4", "prefer-ipv6", "ipv4", "ipv6"]

_TYPES = {
    "any": ("A", "AAAA"),
    "prefer-ipv4": ("A", "AAAA"),
    "prefer-ipv6": ("AAAA", "A"),
    "ipv4": ("A",),
    "ipv6": ("AAAA",),
}


class Resolver:
    """Resolves names as the host does, and keeps each answer for its TTL.

    One resolver can serve every thread and event loop of a process. It needs no closing. Times
    are in seconds. After 60 lookups in a row that found nothing, the wait for the next doubles,
    up to 8 s.

    Args:
        nameservers: "IP", "IP:PORT" or "[IPv6]:PORT" for each server to ask, in place of the
            host's. This turns the system resolver off.
        search: The search domains, in place of the host's. `[]` means none.
        family: "any" alternates IPv4 and IPv6 addresses, IPv4 first. "prefer-ipv4" and
            "prefer-ipv6" put one family first, and "ipv4" and "ipv6" allow no other. Within a
            family, the server's order is kept.
        min_ttl: The floor on TTLs, and the TTL of the hosts file's answers.
        max_ttl: The cap on TTLs, and the TTL of an address that is written out.
        max_negative_ttl: The longest that "no such name" is remembered, before backoff. Below
            this, the zone's negative TTL applies, or `min_ttl` if it has none.
        max_stale: How long past its TTL an answer is served while DNS fails. 0 means never.
        assumed_ttl: The TTL of the system resolver's answers.
        timeout: The time that DNS gets for a lookup. The system resolver gets as much again.
        hosts_file: A file to read in place of the host's, in UTF-8 or UTF-16. It may be missing.
        resolv_conf: The same for resolv.conf. A `nameserver` line in it may give a port.
        system_lookup: The system resolver: a function from a name to its addresses, which raises
            OSError if it cannot tell. None turns it off.
        clock: For tests. Only its monotonic time is used.
    """

    def __init__(
        self,
        *,
        nameservers: Iterable[str] | None = None,
        search: Iterable[str] | None = None,
        family: Family = "any",
        min_ttl: float = 1.0,
        max_ttl: float = 300.0,
        max_negative_ttl: float = 2.0,
        max_stale: float = 86_400.0,
        assumed_ttl: float = 5.0,
        timeout: float = 5.0,
        hosts_file: str | os.PathLike[str] | None = None,
        resolv_conf: str | os.PathLike[str] | None = None,
        system_lookup: Callable[[str], Iterable[str]] | None = getaddrinfo,
        clock: Clock = time,
    ) -> None:
        if not isinstance(family, str) or family not in _TYPES:
            raise UsageError(f"family must be one of {', '.join(_TYPES)}, not {quoted(family)}")
        function("system_lookup", system_lookup, optional=True)
        self._family = family
        self._limits = Limits(
            min_ttl=seconds("min_ttl", min_ttl),
            max_ttl=seconds("max_ttl", max_ttl),
            max_negative_ttl=seconds("max_negative_ttl", max_negative_ttl),
            max_stale=seconds("max_stale", max_stale, allow_zero=True),
        )
        if min_ttl > max_ttl:
            raise UsageError(f"min_ttl ({min_ttl:g}) must not be above max_ttl ({max_ttl:g})")
        self._hosts = HostsFile(_path("hosts_file", hosts_file) or default_hosts_file())
        self._network = Network(
            servers=None if nameservers is None else _servers(nameservers),
            search=None if search is None else tuple(map(parse_domain, _strings("search", search))),
            resolv_conf=_path("resolv_conf", resolv_conf),
            system=system_lookup,
            assumed_ttl=seconds("assumed_ttl", assumed_ttl),
            timeout=seconds("timeout", timeout),
        )
        self._cache = Cache(self._network.look_up, self._limits, clock)

    def resolve(self, name: str) -> Answer:
        """Return the addresses of a host name, or of an IP address that is written out.

        A slow part of DNS does not hold up the rest:

        - The first server that works decides. It has 2.2 s, or less with a short timeout, before
          a later one's answer is taken. It is then not waited for until it answers again, and an
          answer given without it has a `ttl` of 5 s at most until the 2.2 s have confirmed it.
        - If one address family fails or is slow, the other's addresses are returned within 0.2 s,
          with the last ones of the first. The `ttl` is then 5 s at most.
        - If a search domain is silent, the name is tried as typed, and then under later domains.
          That happens after half of `timeout`, or resolv.conf's `timeout` times `attempts` if that
          is less.
        - With a slow server, later search domains are asked early. They still count in order.

        Raises:
            ResolveError: The name has no address just now.
            UsageError: `name` is malformed, as `salt:4506` and `127.1` are.
        """
        question = Question(parse_host(name)[0], _TYPES[self._family])
        return self._arranged(self._local_answer(question.name) or self._cache.get(question))

    async def resolve_async(self, name: str) -> Answer:
        """`resolve` for asyncio. Cancelling it does not disturb others who wait for the name."""
        question = Question(parse_host(name)[0], _TYPES[self._family])
        found = self._local_answer(question.name) or await self._cache.get_async(question)
        return self._arranged(found)

    def resolve_srv(self, name: str) -> SrvAnswer:
        """Return the targets of a service such as "_salt._tcp.example.com".

        Raises:
            ResolveError: The service has no target just now.
            UsageError: `name` is malformed.
        """
        return _srv_answer(self._cache.get(_srv_question(name)))

    async def resolve_srv_async(self, name: str) -> SrvAnswer:
        """`resolve_srv` for asyncio."""
        return _srv_answer(await self._cache.get_async(_srv_question(name)))

    def expire(self, name: str) -> None:
        """Look `name` up again before its TTL ends, because none of its addresses work.

        This only shortens the life of the cached addresses or SRV targets, so it never blocks.
        However many callers ask, early lookups of a name are 1 s apart, then 2, 4 and 8 s.
        Until the next is allowed, `resolve` gives the cached answer with that wait as its `ttl`.

        Raises:
            UsageError: `name` is malformed.
        """
        host, _ = parse_host(name)
        for types in (_TYPES[self._family], ("SRV",)):
            self._cache.expire(Question(host, types))

    def _in_hosts_file(self, name: str) -> list[str]:
        return self._hosts.addresses(name)  # ScriptedResolver has no such file

    def _local_answer(self, host: str) -> Answer | None:
        """The answer for an address that is written out, or for a name that needs no lookup."""
        kinds, limits = _TYPES[self._family], self._limits
        if literal(host):
            if record_type(host) not in kinds:
                message = f"{host} does not fit family={self._family!r}; change one of the two"
                raise ResolveError(message, retry_after=limits.max_ttl, not_found=True)
            return Answer((host,), limits.max_ttl, source="literal")
        addresses = [each for each in self._in_hosts_file(host) if record_type(each) in kinds]
        if not addresses and f".{host}".removesuffix(".").endswith(".localhost"):
            addresses = ["127.0.0.1", "::1"]  # RFC 6761; Windows does not list it
        return Answer(tuple(addresses), limits.min_ttl, source="hosts") if addresses else None

    def _arranged(self, answer: Answer) -> Answer:
        """Order by family. Within one the server's order stays, as it may be sharing out load."""
        unique = dict.fromkeys(answer.addresses)
        groups = [[a for a in unique if record_type(a) == kind] for kind in _TYPES[self._family]]
        # In turns for "any", so that one broken family costs one attempt.
        rows = itertools.zip_longest(*groups) if self._family == "any" else groups
        return attrs.evolve(answer, addresses=tuple(a for row in rows for a in row if a))


# By the clock's id, which is unique while the resolver holds the clock.
_shared: weakref.WeakValueDictionary[int, Resolver] = weakref.WeakValueDictionary()


def shared_resolver(clock: Clock) -> Resolver:
    """The resolver of all who were given none, so that they share lookups and their limits."""
    return _shared.setdefault(id(clock), Resolver(clock=clock))


def _srv_question(name: str) -> Question:
    host, is_literal = parse_host(name)
    if is_literal:
        raise UsageError(f"SRV records are under a name like _salt._tcp.example.com, not {host}")
    return Question(host, ("SRV",))


def _srv_answer(found: Answer) -> SrvAnswer:
    targets: set[Any] = set(found.addresses)
    in_order = sorted(targets, key=lambda t: (t.priority, -t.weight, t.host, t.port))
    return SrvAnswer(tuple(in_order), found.ttl, found.stale)


def _servers(nameservers: Iterable[str]) -> tuple[Server, ...]:
    if servers := tuple(dict.fromkeys(map(parse_server, _strings("nameservers", nameservers)))):
        return servers
    raise UsageError("nameservers is empty; list at least one, or pass None for the host's")


def _strings(option: str, value: object) -> list[str]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        items = list(value)
        if all(isinstance(item, str) for item in items):
            return items
        raise UsageError(f"every item of {option} must be a string")
    raise UsageError(f"{option} must be a list of strings, not {quoted(value)}")


def _path(option: str, value: object) -> Path | None:
    if value is None:
        return None
    if isinstance(value, str | os.PathLike) and "\0" not in str(value):
        return Path(value)
    raise UsageError(f"{option} must be a path, not {quoted(value)}")
