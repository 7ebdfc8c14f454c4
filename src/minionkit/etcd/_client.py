"""The connection to a cluster: requests go to whichever member answers."""

import time
from collections.abc import Iterable
from typing import Any

from minionkit import _checks
from minionkit.errors import UsageError
from minionkit.etcd._errors import EtcdError, NoAnswer
from minionkit.etcd._member import Failure, File, Member, check_certificates

_ENVELOPE = 1024  # bytes of a request that are kept for all but its value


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
        self._room = _checks.count("max_request_bytes", max_request_bytes) - _ENVELOPE
        check_certificates(ca, cert, key)
        many = isinstance(endpoints, Iterable) and not isinstance(endpoints, str)
        urls = endpoints if many else [endpoints]
        self._members = [Member(url, ca, cert, key, self._timeout) for url in urls]
        if not self._members:
            raise UsageError("endpoints must list at least one URL, like https://etcd-1:2379")
        self._current = 0

    def __repr__(self) -> str:
        return f"<Etcd {' '.join(member.url for member in self._members)}>"

    def __enter__(self) -> "Etcd":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        for member in self._members:
            member.session.close()

    def _check_size(self, what: str, size: int, remedy: str) -> None:
        if size > self._room:
            raise EtcdError(
                f"{what} takes {size:,} bytes, and an etcd request has room for {self._room:,}; "
                f"{remedy}, or raise max_request_bytes both here and on the servers"
            )

    def _call(self, path: str, body: object) -> dict[str, Any]:
        """Ask each member in turn, from the last that answered. `body` must be safe to repeat."""
        count, first = len(self._members), self._current
        deadline = time.monotonic() + (count + 1) * self._timeout
        faults: dict[str, str] = {}
        in_doubt, electing, turn = False, None, 0
        while (left := deadline - time.monotonic()) > 0:
            index = (first + turn) % count
            member = self._members[index]
            try:
                answer = member.post(path, body, min(left, self._timeout))
            except Failure as failure:
                faults[member.url] = str(failure)
                in_doubt = in_doubt or failure.in_doubt
                if failure.final:
                    raise (NoAnswer if in_doubt else EtcdError)(str(failure)) from None
            else:
                self._current = index
                return answer
            if self._current == index:
                self._current = (index + 1) % count
            if electing is None and "leader" in faults[member.url]:
                electing = time.monotonic()
            turn += 1
            if turn % count == 0:  # another round is worthwhile only while an election may end
                if electing is None or time.monotonic() > electing + self._timeout:
                    break
                time.sleep(0.1)
        told = "; ".join(f"{url}: {why}" for url, why in sorted(faults.items()))
        raise (NoAnswer if in_doubt else EtcdError)(f"etcd is unavailable ({told})")
