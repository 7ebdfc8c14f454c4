"""Leases that keys, namespaces and processes share, so that their number stays small."""

import hashlib
import math
import time
from collections.abc import Callable

from minionkit.etcd._answers import Answer
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdUnavailable, NoAnswer, Rejected
from minionkit.etcd._requests import Json

LeaseFor = Callable[[float], str]  # gives the id of a lease for a TTL


def hold_lease(etcd: Etcd, name: str, seconds: float) -> str:
    """The id of a lease that lasts `seconds` from now. The same arguments give the same id."""
    ttl = math.ceil(seconds)
    lease = str(int(hashlib.sha256(f"{name} {ttl}".encode()).hexdigest()[:15], 16))
    try:
        if not etcd._call("lease/keepalive", {"ID": lease}).succeeded:
            etcd._call("lease/grant", {"ID": lease, "TTL": ttl})
    except NoAnswer as error:
        raise EtcdUnavailable(str(error)) from None  # no key was written
    except Rejected as error:
        if "lease already exists" not in str(error):  # someone else has just granted it
            raise
    return lease


class Leases:
    """Shared leases, under which a key lasts at least its TTL and at most a tenth more."""

    def __init__(self, etcd: Etcd) -> None:
        self._etcd = etcd
        self._held: dict[float, tuple[int, float, str]] = {}

    def transact(self, build: Callable[[LeaseFor], Json]) -> Answer:
        """Send the transaction that `build` makes."""
        try:
            return self._etcd._call("kv/txn", build(self._lease))
        except Rejected as error:
            if "lease not found" not in str(error):
                raise
        self._held.clear()  # revoked by hand, or the cluster was built anew
        return self._etcd._call("kv/txn", build(self._lease))

    def _lease(self, ttl: float) -> str:
        period, now = ttl / 10, time.monotonic()
        number = int(time.time() // period)
        held_number, since, lease = self._held.get(ttl, (None, now, ""))
        if number != held_number or now - since > period:
            lease = hold_lease(self._etcd, f"minionkit {number}", ttl + period)
            self._held[ttl] = number, now, lease
        return lease
