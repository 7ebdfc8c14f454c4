"""Leases that keys and processes share, so that neither runs nor restarts pile them up."""

import hashlib
import math
import time
from collections.abc import Callable

from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError, NoAnswer
from minionkit.etcd._requests import Json


def hold_lease(etcd: Etcd, name: str, seconds: float) -> str:
    """The id of a lease that lasts `seconds` from now. Whoever gives these arguments shares it."""
    ttl = math.ceil(seconds)
    lease = str(int(hashlib.sha256(f"{name} {ttl}".encode()).hexdigest()[:15], 16))
    try:
        if "TTL" not in etcd._call("lease/keepalive", {"ID": lease}):
            etcd._call("lease/grant", {"ID": lease, "TTL": ttl})
    except EtcdError as error:
        if "lease already exists" not in str(error):  # someone else has just granted it
            raise EtcdError(str(error)) from None  # not NoAnswer: no key was written
    return lease


class Leases:
    """Gives keys a life of at least so many seconds, and at most a tenth more."""

    def __init__(self, etcd: Etcd, folder: str, *lives: float) -> None:
        self._etcd, self._folder, self._lives = etcd, folder, lives
        self._held: dict[float, tuple[int, float, str]] = {}

    def transact(self, build: Callable[..., Json]) -> Json:
        """Send the transaction that `build` makes of a lease for each life."""
        try:
            return self._etcd._call("kv/txn", build(*map(self._lease, self._lives)))
        except EtcdError as error:
            if isinstance(error, NoAnswer) or "lease not found" not in str(error):
                raise
        self._held.clear()  # revoked by hand, or the cluster was built anew
        return self._etcd._call("kv/txn", build(*map(self._lease, self._lives)))

    def _lease(self, life: float) -> str:
        shift, now = life / 10, time.monotonic()
        number = int(time.time() // shift)
        held_number, since, lease = self._held.get(life, (None, now, ""))
        if number != held_number or now - since > shift:
            lease = hold_lease(self._etcd, f"{self._folder}{number}", life + shift)
            self._held[life] = number, now, lease
        return lease
