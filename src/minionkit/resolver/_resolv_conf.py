"""The host's DNS settings: which servers to ask, and which names to try."""

import contextlib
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

T = TypeVar("T")
Server = tuple[str, int]


@attrs.frozen
class Config:
    servers: tuple[Server, ...] = ()
    search: tuple[str, ...] = ()
    ndots: int = 1

    def candidates(self, name: str) -> list[str]:
        """The full names that `name` may stand for, in the order of resolv.conf(5)."""
        if name.endswith("."):
            return [name[:-1]]
        searched = _valid(parse_domain, [f"{name}.{domain}" for domain in self.search])
        ordered = [name, *searched] if name.count(".") >= self.ndots else [*searched, name]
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
    servers, ndots = [], 1
    search = [socket.gethostname().partition(".")[2]]
    for line in text.splitlines():
        match re.split("[#;]", line)[0].split():
            case ["nameserver", server, *_]:
                servers.append(server)
            case ["search" | "domain", *domains] if domains:
                search = domains
            case ["options", *options]:
                for digits in re.findall(r"\bndots:([0-9]{1,9})\b", " ".join(options)):
                    ndots = min(int(digits), 15)
    return Config(_valid(parse_server, servers), _valid(parse_domain, search), ndots)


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
