"""The HTTP connections to a cluster's members, and one request over them."""

import encodings.idna  # noqa: F401 - or a fork during the first request finds it half imported
import io
import os
import socket
import ssl
import threading
import time
from contextlib import suppress
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from minionkit._addresses import join_host_port, parse_host
from minionkit._messages import printable
from minionkit.errors import UsageError
from minionkit.etcd._answers import Answer, read_answer
from minionkit.etcd._errors import EtcdUnavailable, MissingExtra, NoAnswer

try:
    import certifi
    import urllib3
except ImportError as error:
    hint = "minionkit.etcd needs the etcd extra: pip install 'minionkit[etcd]'"
    raise MissingExtra(hint, name=error.name) from error

File = str | os.PathLike[str] | None

_MAX_IN_FLIGHT = 16  # requests of one Etcd; more only queue inside the server
_PUBLIC_CAS = certifi.where()  # now, since it imports modules, and a fork could cut that short
_CHUNK = 16_384  # bytes
_SLOWEST_ANSWER = 1_000  # bytes a second
_SLOWEST_UPLOAD = 16_000  # bytes a second
_LARGEST_ANSWER = 2**28  # bytes; stops a server that is not etcd from sending without end
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_SNDBUF, 65_536),  # a large buffer would hide an upload's progress
]


class Member(NamedTuple):
    """One client URL."""

    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{join_host_port(self.host, self.port)}"


class Connections:
    """Those of one process: on an inherited socket, a child might read its parent's answer."""

    def __init__(self, tls: dict[str, str], timeout: float) -> None:
        self.turn = threading.Semaphore(_MAX_IN_FLIGHT)  # held for each request
        self._timeout = min(timeout, 86_400)  # sockets overflow on a huge one
        options: Any = {"ca_certs": _PUBLIC_CAS, "socket_options": _SOCKET_OPTIONS, **tls}
        self.pools = urllib3.PoolManager(maxsize=_MAX_IN_FLIGHT, **options)

    def post(self, member: Member, address: str, path: str, body: bytes) -> Answer:
        """Return the answer from one address of a member, or raise EtcdError."""
        upload = io.BytesIO(body)  # sent in chunks, so that the timeout applies to each
        # What was sent may still be in buffers along the way.
        patience = self._timeout + min(len(body) / _SLOWEST_UPLOAD, 4 * self._timeout)
        headers = {
            "Host": join_host_port(member.host, member.port),
            "Content-Length": str(len(body)),
            "Content-Type": "application/json",
            # A member that is cut off from its cluster then says so, instead of keeping us waiting.
            "Grpc-Metadata-hasleader": "true",
        }
        try:
            url, name = str(member._replace(host=address)), {"server_hostname": member.host}
            with self.pools.connection_from_url(url, name).urlopen(
                "POST",
                f"/v3/{path}",
                body=upload,
                headers=headers,
                retries=False,
                redirect=False,
                timeout=urllib3.Timeout(connect=self._timeout, read=patience),
                preload_content=False,
            ) as response:
                content = self._read(response)
        except (urllib3.exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
            raise _failure_from(error, sent=upload.tell() > 0) from None
        return read_answer(response.status, response.headers.get("Date", ""), content)

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        """An answer's body. A socket's timeout alone would wait for ever for one that trickles."""
        content, deadline = bytearray(), time.monotonic() + self._timeout
        while len(content) < _LARGEST_ANSWER and (chunk := response.read1(_CHUNK, False)):
            content += chunk
            if time.monotonic() > deadline + len(content) / _SLOWEST_ANSWER:
                raise TimeoutError
        return bytes(content)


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


def parse_member(url: object) -> Member:
    with suppress(ValueError, UsageError):  # refused below, without the text: it may be a password
        parts = urlsplit(url if isinstance(url, str) and url.isprintable() else "")
        extras = "@" in parts.netloc or parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not extras:
            return Member(parts.scheme, parse_host(parts.hostname)[0], parts.port or 2379)
    raise UsageError(
        "each endpoint must be one URL like https://etcd-1:2379, with no user, password or path"
    )
