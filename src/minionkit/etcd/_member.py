"""One member of a cluster: its addresses, its connections, and one request to it."""

import encodings.idna  # noqa: F401 - or a fork during the first request finds it half imported
import io
import os
import socket
import ssl
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from minionkit._addresses import join_host_port, parse_host
from minionkit._messages import printable
from minionkit.errors import UsageError
from minionkit.etcd._answers import Answer, read_answer
from minionkit.etcd._errors import EtcdUnavailable, MissingExtra, NoAnswer
from minionkit.resolver import Resolver

try:
    import certifi
    import urllib3
except ImportError as error:
    hint = "minionkit.etcd needs the etcd extra: pip install 'minionkit[etcd]'"
    raise MissingExtra(hint, name=error.name) from error

File = str | os.PathLike[str] | None

MAX_IN_FLIGHT = 16  # requests of one Etcd; more only queue inside the server

_PUBLIC_CAS = certifi.where()  # now, since it imports modules, and a fork could cut that short
_CHUNK = 16_384  # bytes
_SLOWEST_ANSWER = 1_000  # bytes a second
_SLOWEST_UPLOAD = 16_000  # bytes a second
_LARGEST_ANSWER = 2**28  # bytes; stops a server that is not etcd from sending without end
_SOCKET_OPTIONS: list[tuple[int, int, int | bytes]] = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_SNDBUF, 65_536),  # a large buffer would hide an upload's progress
]
_HEADERS = {
    "Content-Type": "application/json",
    # A member that is cut off from its cluster then says so, instead of keeping us waiting.
    "Grpc-Metadata-hasleader": "true",
}


class Member:
    """One client URL, with connections for each process that uses it."""

    def __init__(
        self, url: object, tls: dict[str, Any], timeout: float, resolver: Resolver
    ) -> None:
        self._scheme, self._host, self._port = _split(url)
        if self._scheme == "http" and tls:
            raise UsageError("certificates were given, so every endpoint must begin with https://")
        self._authority = join_host_port(self._host, self._port)
        self.url = f"{self._scheme}://{self._authority}"
        self._timeout = min(timeout, 86_400)  # sockets overflow on a huge one
        self._tls, self._resolver = tls, resolver
        self._answered = ""  # the address that did so last
        # By process id: on a socket inherited by fork, we might read the parent's answer.
        self._pools: dict[int, urllib3.PoolManager] = defaultdict(self._new_pools)

    def close(self) -> None:
        self._pools[os.getpid()].clear()

    def addresses(self) -> Iterator[str]:
        """The addresses to try, from the last that answered. Raises ResolveError."""
        found = self._resolver.resolve(self._host).addresses
        yield from sorted(found, key=lambda each: each != self._answered)
        self._resolver.expire(self._host)  # none was any use, so the member may have moved

    def post(self, address: str, path: str, body: bytes) -> Answer:
        """Return the answer from one address, or raise EtcdError."""
        upload = io.BytesIO(body)  # sent in chunks, so that the timeout applies to each
        # What was sent may still be in buffers along the way.
        patience = self._timeout + min(len(body) / _SLOWEST_UPLOAD, 4 * self._timeout)
        headers = {"Host": self._authority, "Content-Length": str(len(body))}
        try:
            with self._pools[os.getpid()].urlopen(
                "POST",
                f"{self._scheme}://{join_host_port(address, self._port)}/v3/{path}",
                body=upload,
                headers=_HEADERS | headers,
                retries=False,
                redirect=False,
                timeout=urllib3.Timeout(connect=self._timeout, read=patience),
                preload_content=False,
            ) as response:
                content = self._read(response)
        except (urllib3.exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
            raise _failure_from(error, sent=upload.tell() > 0) from None
        answer = read_answer(response.status, response.headers.get("Date", ""), content)
        self._answered = address
        return answer

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        """An answer's body. A socket's timeout alone would wait for ever for one that trickles."""
        content, deadline = bytearray(), time.monotonic() + self._timeout
        while len(content) < _LARGEST_ANSWER and (chunk := response.read1(_CHUNK, False)):
            content += chunk
            if time.monotonic() > deadline + len(content) / _SLOWEST_ANSWER:
                raise TimeoutError
        return bytes(content)

    def _new_pools(self) -> urllib3.PoolManager:
        return urllib3.PoolManager(
            maxsize=MAX_IN_FLIGHT,
            socket_options=_SOCKET_OPTIONS,
            server_hostname=self._host,
            **{"ca_certs": _PUBLIC_CAS, **self._tls},
        )


def _failure_from(error: BaseException, *, sent: bool) -> EtcdUnavailable:
    """Describe an error by its root cause. A server's text is never shown."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    if sent and not isinstance(error, OSError):
        return NoAnswer("no usable answer; is this the client port, and is it http or https?")
    why = "timed out" if isinstance(error, TimeoutError) else printable(str(error))
    return NoAnswer(why) if sent else EtcdUnavailable(why)


def tls_files(ca: File, cert: File, key: File) -> dict[str, str]:
    """urllib3's options for the files. Refuses what would always fail, or need a passphrase."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca is not None:
            context.load_verify_locations(ca)
        if cert is not None or key is not None:
            context.load_cert_chain(cert or "", key, password="")
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(  # without the values: one may be a key's text, in place of its path
            "ca, cert and key must be paths of PEM files, and the key must match the certificate "
            f"and have no passphrase ({getattr(error, 'strerror', None) or 'not a path'})"
        ) from None
    # Paths and not a loaded context, so that a new connection picks up renewed certificates.
    files = {"ca_certs": ca, "cert_file": cert, "key_file": key}
    return {option: os.path.abspath(path) for option, path in files.items() if path}


def _split(url: object) -> tuple[str, str, int]:
    with suppress(ValueError, UsageError):  # refused below, without the text: it may be a password
        parts = urlsplit(url if isinstance(url, str) and url.isprintable() else "")
        extras = "@" in parts.netloc or parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not extras:
            return parts.scheme, parse_host(parts.hostname)[0], parts.port or 2379
    raise UsageError(
        "each endpoint must be one URL like https://etcd-1:2379, with no user, password or path"
    )
