"""The host's DNS settings: which servers to ask, and which names to try."""

import contextlib
import os
import re
import socket
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import attrs

from minionkit._addresses import host_name, literal, split_host_port
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.resolver._records import Server

T = TypeVar("T")


@attrs.frozen
class Config:
    servers: tuple[Server, ...] = ()
    search: tuple[str, ...] = ()  # "" is the root
    ndots: int = 1
    wait: float = 10.0  # how long glibc waits for one name: its timeout times its attempts
    flags: frozenset[str] = frozenset()  # such as "use-vc"

    def candidates(self, name: str) -> list[str]:
        """The full names that `name` may stand for, in the order of resolv.conf(5)."""
        if name.endswith("."):
            return [name[:-1]]
        searched = _valid(parse_domain, [f"{name}.{domain}" for domain in self.search])
        ordered = [name, *searched] if name.count(".") >= self.ndots else [*searched, name]
        if "no-tld-query" in self.flags and searched and "." not in name and self.ndots:
            ordered.pop()
        return list(dict.fromkeys(ordered))


def parse_server(text: str) -> Server:
    host, port = split_host_port(text, 53)
    if literal(host) is None:
        raise UsageError(f"a name server must be given as IP or IP:PORT, not {quoted(text)}")
    return host, port


def parse_domain(text: str) -> str:
    return host_name(text).removesuffix(".")


def read_config(path: Path | None) -> Config:
    """Read `path`, or the host's own settings. As in the C library, what is unusable is skipped."""
    if path is None and sys.platform == "win32":
        return _read_registry()
    try:
        text = (path or Path("/etc/resolv.conf")).read_text("utf-8-sig", "replace")
    except OSError:
        text = ""
    return _parse(text)


def _parse(text: str) -> Config:
    # dnspython's reader gives up on the whole file for one bad line, or for having no server.
    servers: list[str] = []
    options: list[str] = []
    search = socket.gethostname().split(".", 1)[1:]
    for line in text.splitlines():
        match re.split("[#;]", line)[0].split():
            case ["nameserver", server, *_]:
                servers.append(server)
            case ["domain", domain, *_]:
                search = [domain]
            case ["search", *domains] if domains:
                search = domains
            case ["options", *more]:
                options += more
    if "LOCALDOMAIN" in os.environ:
        search = os.environ["LOCALDOMAIN"].split()
    options += os.environ.get("RES_OPTIONS", "").split()
    matches = (re.fullmatch(r"(\w+):([0-9]{1,9})", option) for option in options)
    numbers = {match[1]: int(match[2]) for match in matches if match}
    return Config(
        servers=_valid(parse_server, servers),
        search=_valid(lambda domain: "" if domain == "." else parse_domain(domain), search),
        ndots=min(numbers.get("ndots", 1), 15),
        wait=max(1, numbers.get("timeout", 5) * numbers.get("attempts", 2)),
        flags=frozenset(options),
    )


def _read_registry() -> Config:
    import dns.exception
    import dns.resolver

    try:
        found = dns.resolver.Resolver()
    except (dns.exception.DNSException, OSError, ValueError, NotImplementedError):
        return Config()  # which leaves every name to the system resolver
    return Config(
        _valid(parse_server, map(str, found.nameservers)),
        _valid(parse_domain, map(str, found.search or [found.domain])),
    )


def _valid(parse: Callable[[str], T], texts: Iterable[str]) -> tuple[T, ...]:
    """Parse each text, leaving out repeats and any that are invalid."""
    values = []
    for text in texts:
        with contextlib.suppress(UsageError):
            values.append(parse(text))
    return tuple(dict.fromkeys(values))
