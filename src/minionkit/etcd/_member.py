"""One member of a cluster: its connections, and how long one request to it may take."""

import os
import socket
import ssl
import time
from collections.abc import Iterator
from concurrent import futures
from http.client import HTTPException
from urllib.parse import urlsplit

from minionkit._messages import printable
from minionkit._threads import call_in_thread
from minionkit.errors import UsageError
from minionkit.etcd._answers import Answer, Cause, MemberFailure, read_answer
from minionkit.etcd._errors import MissingExtra

try:
    import certifi
    import urllib3
except ImportError as error:
    hint = "minionkit.etcd needs the etcd extra: pip install 'minionkit[etcd]'"
    raise MissingExtra(hint, name=error.name) from error

File = str | os.PathLike[str] | None

MAX_IN_FLIGHT = 16  # requests of one Etcd; more only queue inside the server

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
    """One client URL, with a pool of connections for each process that uses it."""

    def __init__(self, url: object, ca: File, cert: File, key: File, timeout: float) -> None:
        scheme, host, port = _split(url)
        if scheme == "http" and (ca or cert):
            raise UsageError("certificates were given, so every endpoint must begin with https://")
        self.url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        # Paths and not a loaded context, so that a new connection picks up renewed certificates.
        files = {"ca_certs": ca or certifi.where(), "cert_file": cert, "key_file": key}
        files = {option: os.path.abspath(path) for option, path in files.items() if path}
        self._tls = files if scheme == "https" else {}
        self._timeout = min(timeout, 86_400)  # sockets and locks overflow on a huge one
        self._pools: dict[int, urllib3.HTTPConnectionPool] = {}

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def post(self, path: str, body: bytes) -> Answer:
        """Return etcd's answer, or raise MemberFailure.

        The request is made in a thread, since a socket's timeout does not cover the name lookup,
        and starts again at each byte that arrives.
        """
        deadline = _Deadline(self._timeout)
        try:
            call = call_in_thread(
                time, lambda: self._post(path, body, deadline), name="minionkit-etcd"
            )
        except RuntimeError as error:  # the process has run out of threads
            raise MemberFailure(str(error), in_doubt=False) from None
        while not futures.wait([call], min(deadline.left(), self._timeout)).done:
            if deadline.left() <= 0:
                raise MemberFailure("timed out", Cause.TIMED_OUT)
        return call.result()

    def _post(self, path: str, body: bytes, deadline: "_Deadline") -> Answer:
        try:
            response = self._pool().urlopen(
                "POST",
                f"/v3/{path}",
                _upload(body, deadline),
                {**_HEADERS, "Content-Length": str(len(body))},
                retries=False,
                redirect=False,
                timeout=deadline.allowance(len(body)),
                preload_content=False,
                decode_content=False,
            )
            with response:
                content = _download(response, deadline)
        except (urllib3.exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
            raise _failure_from(error, sent=deadline.sent > 0) from None
        return read_answer(response.status, response.headers.get("Date", ""), content)

    def _pool(self) -> urllib3.HTTPConnectionPool:
        process = os.getpid()  # on a socket inherited by fork, we might read the parent's answer
        return self._pools.get(process) or self._pools.setdefault(
            process,
            urllib3.connection_from_url(
                self.url, maxsize=MAX_IN_FLIGHT, socket_options=_SOCKET_OPTIONS, **self._tls
            ),
        )


class _Deadline:
    """When to give up on one request. It moves on for as long as the transfer does."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._at = timeout, time.monotonic() + timeout
        self.sent = 0

    def left(self) -> float:
        return self._at - time.monotonic()

    def allowance(self, sent: int) -> float:
        """How long a silence may last: what was sent may still be in buffers along the way."""
        return self._timeout + min(sent / _SLOWEST_UPLOAD, 4 * self._timeout)

    def sending(self, size: int) -> None:
        self._check()
        self.sent += size
        self._at = time.monotonic() + self.allowance(self.sent)

    def received(self, size: int) -> None:
        self._check()
        self._at = min(self._at + size / _SLOWEST_ANSWER, time.monotonic() + self._timeout)

    def _check(self) -> None:
        if self.left() <= 0:  # the caller has given up, so free the thread and the link
            raise TimeoutError


def _upload(body: bytes, deadline: _Deadline) -> Iterator[bytes]:
    for start in range(0, len(body), _CHUNK):
        chunk = body[start : start + _CHUNK]
        deadline.sending(len(chunk))
        yield chunk


def _download(response: urllib3.BaseHTTPResponse, deadline: _Deadline) -> bytes:
    content = bytearray()
    while chunk := response.read1(_CHUNK):
        content += chunk
        deadline.received(len(chunk))
        if len(content) > _LARGEST_ANSWER:
            raise ValueError("the answer is too large")
    return bytes(content)


def _failure_from(error: BaseException, *, sent: bool) -> MemberFailure:
    """Describe an error by its root cause. A server's text is never shown."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    if isinstance(error, TimeoutError):
        return MemberFailure("timed out", Cause.TIMED_OUT, in_doubt=sent)
    if isinstance(error, OSError) or not sent:
        return MemberFailure(printable(str(error)), in_doubt=sent)
    return MemberFailure("no usable answer; is this the client port, and is it http or https?")


def check_certificates(ca: File, cert: File, key: File) -> None:
    """Refuse now what would fail on every call, or would ask for a passphrase."""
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


def _split(url: object) -> tuple[str, str, int]:
    try:
        parts = urlsplit(url if isinstance(url, str) and url.isprintable() else "")
        extras = "@" in parts.netloc or parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not extras:
            return parts.scheme, parts.hostname, parts.port or 2379
    except ValueError:
        pass  # refused below, without the text: it may hold a password
    raise UsageError(
        "each endpoint must be one URL like https://etcd-1:2379, with no user, password or path"
    )
