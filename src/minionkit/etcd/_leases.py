"""Leases that keys, namespaces and processes share, so that their number stays small."""

import hashlib
import math
import time
from collections.abc import Callable

import attrs

from minionkit.etcd._answers import Answer
from minionkit.etcd._errors import EtcdUnavailable, NoAnswer, Rejected


@attrs.frozen
class Lease:
    """Stands in a request for the id of a lease, under which a key lasts at least `ttl` seconds.

    Without a `name`, it is one that all keys share, and they last at most a tenth longer. With
    one, each use renews it, and so all the keys that were ever put under it.
    """

    ttl: float
    name: str | None = None


class Leases:
    """Finds the id for each `Lease`, by requests that it makes with `call`."""

    def __init__(self, call: Callable[[str, object], Answer]) -> None:
        self._call = call
        self.shared: dict[float, tuple[int, float, str]] = {}  # by TTL: its period, since, its id

    def id_of(self, lease: Lease) -> str:
        if lease.name:
            return self._hold(lease.name, lease.ttl)
        period, now = lease.ttl / 10, time.monotonic()
        number = int(time.time() // period)
        held_number, since, held = self.shared.get(lease.ttl, (None, now, ""))
        if number != held_number or now - since > period:
            held = self._hold(f"minionkit {number}", lease.ttl + period)
            self.shared[lease.ttl] = number, now, held
        return held

    def _hold(self, name: str, seconds: float) -> str:
        """The id of a lease that lasts `seconds` from now. The same arguments give the same id."""
        ttl = math.ceil(seconds)
        lease = str(int(hashlib.sha256(f"{name} {ttl}".encode()).hexdigest()[:15], 16))
        try:
            if not self._call("lease/keepalive", {"ID": lease}).succeeded:
                self._call("lease/grant", {"ID": lease, "TTL": ttl})
        except NoAnswer as error:
            raise EtcdUnavailable(str(error)) from None  # no key was written
        except Rejected as error:
            if "lease already exists" not in str(error):  # someone else has just granted it
                raise
        return lease
