"""Which replica starts a run: the one whose transaction creates the occurrence's key.

Those keys must expire soon, or frequent jobs would fill etcd. Yet a replica may offer an occurrence
days late. So each job also has a lasting mark at its latest claimed slot, and a late run may start
only if it is beyond the mark.
"""

import os
import time

from minionkit import _checks
from minionkit.clock import Clock
from minionkit.etcd import _requests as kv
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError
from minionkit.etcd._leases import Leases
from minionkit.scheduler import Run

_RETENTION_DAYS = 35  # enough to make up a monthly job
_RETENTION = _RETENTION_DAYS * 86_400


class EtcdClaims:
    """A runner's `claim`: of the replicas in one `namespace`, at most one starts each occurrence.

    Their clocks must agree to within `tolerance` seconds, and all must be given the same value.
    A run that is later than that starts only if no later run of its job has been claimed.
    """

    def __init__(
        self, etcd: Etcd, namespace: str, *, tolerance: float = 900, clock: Clock = time
    ) -> None:
        self._folder = kv.folder_of(etcd, namespace)
        self._tolerance = _checks.seconds("tolerance", tolerance)
        self._clock = clock
        # A key must outlast the allowed lateness, plus another replica's clock skew and delay.
        margin = 2 * self._tolerance
        self._leases = Leases(etcd, self._folder, self._tolerance + margin, _RETENTION + margin)

    def __call__(self, run: Run) -> bool:
        """Whether this replica won the run. Raises EtcdError if that cannot be confirmed."""
        began, slot = self._clock.time(), run.slot.timestamp()
        if began - slot > _RETENTION:
            raise EtcdError(
                f"it is over {_RETENTION_DAYS} days late, too late to tell if it has run"
            )
        token = os.urandom(16).hex().encode()
        holder = self._compete(run.job.name, slot, token, late=began - slot > self._tolerance)
        if holder is None:
            raise EtcdError("a later run was claimed, so it is too late to tell if this one was")
        if holder == token and self._clock.time() - began > self._tolerance:
            raise EtcdError("this process was held up for so long that a claim may have expired")
        return holder == token

    def _compete(self, job: str, slot: float, token: bytes, *, late: bool) -> bytes | None:
        """The token that holds the occurrence, or None if a later mark stands in the way."""
        stamp = f"{round(slot * 1000):015d}"  # fixed width, so that keys sort by time
        marks = f"{self._folder}latest/{kv.escape(job)}/"
        claim, mark = f"{self._folder}claims/{kv.escape(job)}/{stamp}", marks + stamp

        def request(brief_lease: str, long_lease: str) -> kv.Json:
            in_the_way = kv.span(mark, kv.end_of(marks) if late else None)
            return {
                "compare": [kv.is_absent(kv.span(claim)), kv.is_absent(in_the_way)],
                "success": [
                    kv.put(claim, token, brief_lease),
                    kv.put(mark, token, long_lease),
                    {"request_delete_range": kv.span(marks, mark)},
                ],
                "failure": [kv.get(claim), kv.get(mark)],  # a repeated request finds its own token
            }

        answer = self._leases.transact(request)
        if answer.get("succeeded"):
            return token
        return next((entry.value for entry in kv.entries(answer)), None)
