"""Parses host names, IP literals and ports. No I/O."""

import ipaddress
import re

from minionkit._messages import quoted
from minionkit.errors import UsageError

_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]+")
_SCOPE = re.compile(r"[\w.@-]+", re.ASCII)
_LONGEST_NAME = 253  # RFC 1035's 255 bytes, as text


def literal(text: str) -> str | None:
    """The canonical spelling of an IP address, with its scope id; None for anything else."""
    bracketed = text.startswith("[") and text.endswith("]")
    try:
        address = ipaddress.ip_address(text[1:-1] if bracketed else text)
    except ValueError:
        return None
    if address.version == 4:
        return str(address)
    if address.scope_id and not _SCOPE.fullmatch(address.scope_id):
        return None
    if address.ipv4_mapped and not address.scope_id:
        return f"::ffff:{address.ipv4_mapped}"  # str() spells this differently by Python version
    return str(address)


def record_type(address: str) -> str:
    """The type of DNS record that would hold `address`."""
    return "AAAA" if ":" in address else "A"


def parse_host(text: object) -> tuple[str, bool]:
    """The canonical spelling of a host, and whether it is an IP address. A final dot is kept."""
    if not isinstance(text, str):
        raise UsageError(f"a host must be a name or an IP address as text, not {quoted(text)}")
    address = literal(text)
    return (address, True) if address else (host_name(text), False)


def host_name(text: str) -> str:
    """A name in lower-case ASCII, encoded as the socket module would (IDNA 2003)."""
    name = _to_ascii(text)
    if reason := _why_invalid(name):
        raise UsageError(f"{quoted(text)} is not a host name or an IP address: {reason}")
    return name


def _to_ascii(text: str) -> str:
    # Encoding takes quadratic time, so long text is left as it is, for the caller to refuse.
    if not text.isascii() and len(text) <= _LONGEST_NAME + 1:
        try:
            text = text.encode("idna").decode("ascii")
        except UnicodeError:
            return text
    return text.lower()


def _why_invalid(name: str) -> str | None:
    labels = name.removesuffix(".").split(".")
    if not name:
        return "it is empty"
    if ":" in name or "/" in name:
        return "give the host alone, with no scheme, port or path"
    if len(name.removesuffix(".")) > _LONGEST_NAME:
        return f"a name has at most {_LONGEST_NAME} characters"
    if not all(_LABEL.fullmatch(label) for label in labels):
        return "each part between dots must be 1 to 63 letters, digits, hyphens or underscores"
    # The C library would read 127.1 or 010.0.0.1 as some address that nobody meant.
    if all(_NUMBER.fullmatch(label) for label in labels):
        return "an IPv4 address is four numbers from 0 to 255, with no leading zeros"
    return None


def split_host_port(text: str, default_port: int) -> tuple[str, int]:
    """Split `host`, `host:port`, `[v6]:port` or a bare IPv6 address, and check both parts."""
    host, port = text, default_port
    if isinstance(text, str) and ("]:" in text or text.count(":") == 1) and "/" not in text:
        host, _, digits = text.rpartition(":")
        if not (re.fullmatch(r"[0-9]{1,5}", digits) and 0 < int(digits) < 65536):
            raise UsageError(f"the port in {quoted(text)} must be a number from 1 to 65535")
        port = int(digits)
    return parse_host(host)[0], port


def join_host_port(host: str, port: int) -> str:
    """The reverse of `split_host_port`."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
