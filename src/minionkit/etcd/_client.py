"""The connection to a cluster: requests go to whichever member answers."""

import itertools
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from minionkit import _checks
from minionkit.errors import UsageError
from minionkit.etcd._answers import Answer
from minionkit.etcd._errors import EtcdError, EtcdUnavailable, NoAnswer, Rejected
from minionkit.etcd._http import Connections, File, Member, parse_member, tls_files
from minionkit.etcd._leases import Leases
from minionkit.resolver import ResolveError, Resolver

T = TypeVar("T")
_Target = tuple[Member, str]  # with one of its addresses

_REQUEST_OVERHEAD = 1024  # bytes of a request that are reserved for all but its value
_ELECTION_POLL = 0.1  # seconds


class Etcd:
    """A cluster, by its members' client URLs. Safe across threads; connects when first used.

    Requests go 16 at a time to the member that last answered, and to the next if it fails. If none
    answers, those that may be electing a leader get one more timeout. Neither queueing nor a slow
    transfer counts as silence. Redirects are ignored, as are proxy and CA settings in the
    environment. A `with` block closes the connections at its end.

    Args:
        endpoints: One URL or several, like `https://etcd-1:2379`.
        timeout: Seconds that one member may stay silent. After a large upload, it gets up to five
            times as long.
        ca: The PEM file of the authority to trust, in place of the public ones.
        cert: The PEM file of this client's certificate. It may hold the key too.
        key: The PEM file of this client's key, with no passphrase.
        max_request_bytes: The servers' `--max-request-bytes`.
        resolver: Looks up the members' names, in place of a default `Resolver`.
    """

    def __init__(
        self,
        endpoints: str | Iterable[str],
        *,
        timeout: float = 2.0,
        ca: File = None,
        cert: File = None,
        key: File = None,
        max_request_bytes: int = 1_572_864,
        resolver: Resolver | None = None,
    ) -> None:
        self._timeout = _checks.seconds("timeout", timeout)
        self._room = _checks.count("max_request_bytes", max_request_bytes) - _REQUEST_OVERHEAD
        if not isinstance(resolver, Resolver | None):
            raise UsageError("resolver must be a minionkit.resolver.Resolver")
        self._tls, self._resolver = tls_files(ca, cert, key), resolver or Resolver()
        many = isinstance(endpoints, Iterable) and not isinstance(endpoints, str)
        self._members = list(map(parse_member, endpoints if many else [endpoints]))
        if not self._members:
            raise UsageError("endpoints must list at least one URL, like https://etcd-1:2379")
        if self._tls and any(member.scheme == "http" for member in self._members):
            raise UsageError("certificates were given, so every endpoint must begin with https://")
        self._last: _Target = self._members[0], ""  # to answer
        self._answered_at = -math.inf
        self._outage: tuple[float, str] | None = None  # when a failed request began, and its error
        self._parts: dict[object, Any] = {}
        self._leases = Leases(self._call)

    def __repr__(self) -> str:
        return f"<Etcd {' '.join(map(str, self._members))}>"

    def __enter__(self) -> "Etcd":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self._shared(_connections).pools.clear()

    def _check_size(self, what: str, size: int, remedy: str) -> None:
        if size > self._room:
            raise EtcdError(
                f"{what} takes {size:,} bytes, and an etcd request has room for {self._room:,}; "
                f"{remedy}, or raise max_request_bytes both here and on the servers"
            )

    def _shared(self, make: Callable[["Etcd"], T]) -> T:
        """The one `make(self)` of this process. A forked child must not inherit locks or queues."""
        key = os.getpid(), make
        part: T = self._parts.get(key) or self._parts.setdefault(key, make(self))
        return part

    def _transact(self, **request: object) -> Answer:
        """Send a transaction: the `success` steps if all of `compare` holds, or else `failure`."""
        try:
            return self._call("kv/txn", request)
        except Rejected as error:
            if "lease not found" not in str(error):
                raise
        self._leases.shared.clear()  # revoked by hand, or the cluster was built anew
        return self._call("kv/txn", request)

    def _call(self, path: str, request: object) -> Answer:
        """The first answer that a member gives. `request` must be safe to repeat."""
        body, queued_at = json.dumps(request, default=self._leases.id_of), time.monotonic()
        with self._shared(_connections).turn:
            self._check_outage(queued_at)
            return self._ask_members(path, body.encode())

    def _check_outage(self, queued_at: float) -> None:
        """Fail work that has waited in a queue through the whole of another request's timeouts.

        Otherwise a long queue would wait out the same outage again and again.
        """
        if (outage := self._outage) and queued_at <= outage[0]:
            raise EtcdUnavailable(outage[1])

    def _ask_members(self, path: str, body: bytes) -> Answer:
        began = time.monotonic()
        failures: dict[_Target, str] = {}
        in_doubt = False
        for member, address in self._targets(failures):
            try:
                answer = self._shared(_connections).post(member, address, path, body)
            except Rejected as error:
                raise (NoAnswer(str(error)) if in_doubt else error) from None
            except EtcdUnavailable as error:
                failures[member, address] = str(error)
                in_doubt = in_doubt or isinstance(error, NoAnswer)
            else:
                self._last = member, address
                self._answered_at, self._outage = time.monotonic(), None
                return answer
        reasons = sorted({f"{member}: {why}" for (member, _), why in failures.items()})
        message = f"etcd is unavailable ({'; '.join(reasons)})"
        if self._answered_at < began < time.monotonic() - self._timeout:
            self._outage = began, message
        raise (NoAnswer if in_doubt else EtcdUnavailable)(message)

    def _targets(self, failures: dict[_Target, str]) -> Iterator[_Target]:
        """Each member, from the last that answered. Then again, while an election may end."""
        last, last_address = self._last
        first = self._members.index(last)
        for member in self._members[first:] + self._members[:first]:
            try:
                addresses = self._resolver.resolve(member.host).addresses
            except ResolveError as error:
                failures[member, ""] = str(error)
                continue
            for address in sorted(addresses, key=lambda each: each != last_address):
                yield member, address
            self._resolver.expire(member.host)  # none was any use, so the member may have moved
        # When the leader dies, the others first keep us waiting, and then say that they have none.
        leaderless = [target for target, why in failures.items() if target[1] and "leader" in why]
        silent = [target for target, why in failures.items() if target[1] and "timed out" in why]
        deadline = time.monotonic() + self._timeout
        for target in itertools.cycle(leaderless or silent):
            time.sleep(_ELECTION_POLL)
            if time.monotonic() > deadline:
                return
            yield target


def _connections(etcd: Etcd) -> Connections:
    return Connections(etcd._tls, etcd._timeout)
