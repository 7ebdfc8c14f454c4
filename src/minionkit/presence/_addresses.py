"""The addresses that agents are heard from. They are only ever shown, never matched."""

import ipaddress
from typing import Any

from minionkit._messages import quoted
from minionkit.errors import UsageError

Address = str | tuple[Any, ...] | ipaddress.IPv4Address | ipaddress.IPv6Address


def as_text(address: object) -> str:
    if isinstance(address, str):
        return address
    if isinstance(address, tuple) and address and isinstance(address[0], str):
        return address[0]
    if isinstance(address, ipaddress.IPv4Address | ipaddress.IPv6Address):
        return str(address)
    raise UsageError(
        f"address must be text, an IP address or a socket's (host, port), not {quoted(address)}"
    )


def normalised(address: str | None) -> str | None:
    """One spelling for each IP address. Done on reading, since it is too slow for `heard`."""
    if not address or ":" not in address:
        return address or None
    if address.startswith("[") and "]" in address:
        host, _, port = address[1:].partition("]")
        host = _plain_ip(host)
        return f"[{host}]{port}" if port and ":" in host else host + port
    return _plain_ip(address)


def _plain_ip(text: str) -> str:
    try:
        ip = ipaddress.IPv6Address(text)
    except ValueError:
        return text  # a name, or host:port
    return str(ip.ipv4_mapped or ip)
