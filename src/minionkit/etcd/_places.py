"""Counts a job's runs on all replicas: each holds a place, of which there are `maxrunning`.

A place is a lasting key and a heartbeat key, which expires unless its replica keeps writing it. An
outage of etcd expires the heartbeats of live replicas too. So a place that has none is taken over
only after its replica has had the time to write another.
"""

import os

from minionkit.etcd import _requests as kv
from minionkit.etcd._answers import Answer
from minionkit.etcd._leases import Lease

HEARTBEAT = 5  # seconds between the writes of a place
_HEARTBEAT_TTL = 20
_ALIVE = "/alive"
_MAX_REMOVED = 16  # by one request, since etcd limits its operations


class Place:
    """One run's place in a folder of places.

    Args:
        folder: That of the job's group.
        replica: What the names of this replica's places begin with.
        held: The keys of this replica's places whose runs are not over.
        limit: The job's `maxrunning`.
        ttl: The seconds that the lasting key lasts.
    """

    def __init__(self, folder: str, replica: str, held: set[str], limit: int, ttl: float) -> None:
        self.folder, self._own, self._held = folder, folder + replica, held
        self.key = self._own + os.urandom(8).hex()
        self._limit, self._ttl = limit, ttl
        self._counted = 0  # etcd's revision, up to which the places are known to leave room
        self.doubted: set[str] = set()  # in the way, but with no heartbeat at the last count
        self._dead: list[str] = []

    def request(self) -> kv.Json:
        return {
            "compare": [kv.all_created_before(self.folder, self._counted + 1)],
            "success": [*self.renewal(), *map(removal, self._dead)],
            "failure": [kv.get(self.folder, kv.end_of(self.folder))],
        }

    def has_room(self, answer: Answer) -> bool:
        """Count the places after a request has failed. If there is room, the next may succeed."""
        found = {e.key: e.revision for e in answer.entries if e.key.startswith(self.folder)}
        others = {key.removesuffix(_ALIVE) for key in found} - {self.key}
        # An outage can keep us from releasing our own, but we know that their runs are over.
        ended = {key for key in others - self._held if key.startswith(self._own)}
        live = {key for key in others - ended if key + _ALIVE in found}
        dead = ended | ((others - live) & self.doubted)
        if len(others - dead) >= self._limit:
            self.doubted = others - live if len(live) < self._limit else set()
            return False
        self._counted, self._dead = max(found.values(), default=0), sorted(dead)[:_MAX_REMOVED]
        return True

    def renewal(self) -> list[kv.Json]:
        ttls = {self.key: self._ttl, self.key + _ALIVE: _HEARTBEAT_TTL}
        return [kv.put(key, b"", Lease(ttl)) for key, ttl in ttls.items()]


def removal(key: str) -> kv.Json:
    return kv.delete(key, kv.end_of(key + "/"))
