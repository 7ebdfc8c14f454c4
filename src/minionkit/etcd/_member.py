"""One member of a cluster: how to reach it, and what each of its failures means."""

import json
import os
import ssl
import time
from concurrent import futures
from typing import Any
from urllib.parse import urlsplit

from minionkit._messages import printable
from minionkit._threads import call_in_thread
from minionkit.errors import UsageError
from minionkit.etcd._errors import MissingExtra

try:
    from etcd3gw.client import Etcd3Client
    from etcd3gw.exceptions import Etcd3Exception
    from requests import Session
    from requests.adapters import HTTPAdapter
    from urllib3.exceptions import ConnectTimeoutError
except ImportError as error:
    hint = "minionkit.etcd needs the etcd extra: pip install 'minionkit[etcd]'"
    raise MissingExtra(hint, name=error.name) from error

File = str | os.PathLike[str] | None

# The gRPC codes for a request that was rejected with no effect, as every member would reject it.
_REJECTION_CODES = (3, 5, 7, 9, 11, 16)


class MemberFailure(Exception):
    """Why a member gave no result, whether it may have acted, and whether to ask another."""

    def __init__(self, why: str, *, in_doubt: bool = True, final: bool = False) -> None:
        super().__init__(why)
        self.in_doubt, self.final = in_doubt, final


class Member:
    """One client URL, with its own pool of connections."""

    def __init__(self, url: object, ca: File, cert: File, key: File, timeout: float) -> None:
        scheme, host, port = _split(url)
        if scheme == "http" and (ca or cert):
            raise UsageError("certificates were given, so every endpoint must begin with https://")
        self._session = session = Session()
        session.trust_env = False  # no proxy, .netrc or CA bundle from the environment
        session.verify = os.path.abspath(ca) if ca else True
        session.cert = (os.path.abspath(cert), os.path.abspath(key or cert)) if cert else None
        # A member that is cut off from its cluster then says so, instead of keeping us waiting.
        session.headers["Grpc-Metadata-hasleader"] = "true"
        session.mount(f"{scheme}://", HTTPAdapter(pool_maxsize=64))
        self._client = Etcd3Client(
            host, port, scheme, timeout=timeout, api_path="/v3/", session=session
        )
        self.url = self._client.base_url
        self._timeout, self._process = timeout, os.getpid()

    def close(self) -> None:
        self._session.close()

    def post(self, path: str, body: object) -> dict[str, Any]:
        """Return etcd's answer. Uses a thread, as a socket's timeout misses DNS and slow reads."""
        if self._process != os.getpid():  # on an inherited socket, we might read another's answer
            self.close()
            self._process = os.getpid()
        call = call_in_thread(time, lambda: self._post(path, body), name="minionkit-etcd")
        if not futures.wait([call], self._timeout).done:
            raise MemberFailure("timed out")
        return call.result()

    def _post(self, path: str, body: object) -> dict[str, Any]:
        try:
            answer = self._client.post(self._client.get_url(path), json=body, allow_redirects=False)
        except (Etcd3Exception, OSError, ValueError) as error:
            raise _failure_from_error(error) from None
        match answer:
            case {"header": _}:
                return dict(answer)
            case {"result": {"header": _}}:  # the one answer of a stream
                return dict(answer["result"])
        raise _failure_from_answer(answer)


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


def _failure_from_error(error: BaseException) -> MemberFailure:
    """Describe an error by its root cause, and work out whether the request was sent."""
    unsent = False
    cause = error
    while earlier := cause.__cause__ or cause.__context__:
        unsent = unsent or isinstance(cause, ConnectTimeoutError)  # a refused connection is one too
        cause = earlier
    if isinstance(cause, OSError):
        return MemberFailure(printable(str(cause)), in_doubt=not unsent)
    try:
        return _failure_from_answer(json.loads(getattr(error, "detail_text", None) or ""))
    except ValueError:
        return _failure_from_answer(None)


def _failure_from_answer(answer: object) -> MemberFailure:
    """Classify an error answer. Only etcd's text is shown: another server's may hold secrets."""
    match answer:
        case {"error": dict(of_stream)}:
            return _failure_from_answer({"code": of_stream.get("grpc_code"), **of_stream})
        case {"code": code, "message": str(why)} if why.startswith(("etcdserver: ", "grpc: ")):
            final = code in _REJECTION_CODES or "larger than max" in why
            in_doubt = not (final or why == "etcdserver: no leader")
            return MemberFailure(printable(why[:200]), in_doubt=in_doubt, final=final)
    return MemberFailure("no usable answer; is this the client port of etcd 3.4 or later?")
