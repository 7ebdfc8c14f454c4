"""The connection to a cluster: requests go to whichever member answers."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any

from minionkit import _checks
from minionkit.errors import UsageError
from minionkit.etcd._errors import EtcdError, NoAnswer
from minionkit.etcd._member import File, Member, MemberFailure, check_certificates

_REQUEST_OVERHEAD = 1024  # bytes of a request that are reserved for all but its value
_ELECTION_POLL = 0.1  # seconds


class Etcd:
    """A cluster, by its members' client URLs. Safe across threads; connects when first used.

    `timeout` is how long one member may take. `ca` is the file of the authority to trust, and
    `cert` and `key` are this client's. `max_request_bytes` is the servers' setting of that name.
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
    ) -> None:
        self._timeout = _checks.seconds("timeout", timeout)
        self._room = _checks.count("max_request_bytes", max_request_bytes) - _REQUEST_OVERHEAD
        check_certificates(ca, cert, key)
        many = isinstance(endpoints, Iterable) and not isinstance(endpoints, str)
        urls = endpoints if many else [endpoints]
        self._members = [Member(url, ca, cert, key, self._timeout) for url in urls]
        if not self._members:
            raise UsageError("endpoints must list at least one URL, like https://etcd-1:2379")
        self._first = 0

    def __repr__(self) -> str:
        return f"<Etcd {' '.join(member.url for member in self._members)}>"

    def __enter__(self) -> "Etcd":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        for member in self._members:
            member.close()

    def _check_size(self, what: str, size: int, remedy: str) -> None:
        if size > self._room:
            raise EtcdError(
                f"{what} takes {size:,} bytes, and an etcd request has room for {self._room:,}; "
                f"{remedy}, or raise max_request_bytes both here and on the servers"
            )

    def _call(self, path: str, body: object) -> dict[str, Any]:
        """The first answer that a member gives. `body` must be safe to repeat."""
        faults: dict[Member, str] = {}
        error_type = EtcdError
        for member in self._members_to_try(faults):
            try:
                answer = member.post(path, body)
            except MemberFailure as failure:
                faults[member] = str(failure)
                if failure.in_doubt:
                    error_type = NoAnswer
                if failure.final:
                    raise error_type(str(failure)) from None
            else:
                self._first = self._members.index(member)
                return answer
        reasons = "; ".join(sorted(f"{member.url}: {why}" for member, why in faults.items()))
        raise error_type(f"etcd is unavailable ({reasons})")

    def _members_to_try(self, faults: dict[Member, str]) -> Iterator[Member]:
        """Each member, from the last that answered. Then again, while an election may end."""
        first = self._first
        yield from self._members[first:] + self._members[:first]
        # When the leader dies, the others first keep us waiting, and then say that they have none.
        leaderless = [member for member, why in faults.items() if "leader" in why]
        silent = [member for member, why in faults.items() if "timed out" in why]
        deadline = time.monotonic() + self._timeout
        for member in itertools.cycle(leaderless or silent):
            time.sleep(_ELECTION_POLL)
            if time.monotonic() > deadline:
                return
            yield member
