"""Which replica starts a run: the one whose transaction creates the occurrence's key.

Those keys must expire soon, or frequent jobs would fill etcd. Yet a replica may offer an occurrence
days late, or have a wrong clock. So each job also has a lasting mark at its latest claimed slot.
A run beyond the mark has never been claimed. A run before the mark, as splay produces, may start
only if it is so recent that a claim on it could not have expired.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future

from minionkit import _checks
from minionkit.clock import Clock
from minionkit.etcd import _requests as kv
from minionkit.etcd._answers import Answer
from minionkit.etcd._batches import Batcher
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError
from minionkit.scheduler import Run

_RETENTION_DAYS = 35  # enough to make up a monthly job
_RETENTION = _RETENTION_DAYS * 86_400


class EtcdClaims:
    """A runner's `claim`: of the replicas in one `namespace`, at most one starts each occurrence.

    Claims that are made together through one `Etcd` share requests, whatever their namespaces.
    Under an `AsyncRunner` they hold no threads, unless you wrap or subclass this.

    Args:
        etcd: The cluster.
        namespace: The agent's name, the same for all its replicas.
        tolerance: Seconds by which the replicas' clocks may differ, the same on all. A run that
            is later than this, by the replica's clock or etcd's, starts only if no later run of
            its job has been claimed.
        clock: The scheduler's clock.

    Raises:
        EtcdError: From a call, if etcd does not answer, the run is over 35 days late, or a clock
            is wrong. A wrong clock shows when a run between `tolerance` and 35 days in the future
            has been claimed, or when a later run's claim has expired.
    """

    def __init__(
        self, etcd: Etcd, namespace: str, *, tolerance: float = 900, clock: Clock = time
    ) -> None:
        self._folder = kv.folder_of(etcd, namespace)
        self._tolerance = _checks.seconds("tolerance", tolerance)
        self._etcd, self._clock = etcd, clock

    def __call__(self, run: Run) -> bool:
        """Whether this replica won the run. Raises EtcdError if that cannot be confirmed."""
        claim = self._claim(run)
        return claim.confirm(self._submit(claim).result())

    async def _call_async(self, run: Run) -> bool:
        """The form that an `AsyncRunner` uses, so that a waiting claim holds no thread."""
        import asyncio  # slow to import, and already loaded if we get here

        claim = self._claim(run)
        return claim.confirm(await asyncio.wrap_future(self._submit(claim)))

    def _claim(self, run: Run) -> "_Claim":
        return _Claim(run, self._folder, self._tolerance, self._clock)

    def _submit(self, claim: "_Claim") -> "Future[bool]":
        return self._etcd._shared(Batcher).submit(claim)


class _Claim:
    """One attempt on one occurrence. It takes a second round if the job has a later mark."""

    def __init__(self, run: Run, folder: str, tolerance: float, clock: Clock) -> None:
        self._began, self._slot = clock.time(), run.slot.timestamp()
        if self._began - self._slot > _RETENTION:
            raise EtcdError(
                f"it is over {_RETENTION_DAYS} days late, too late to tell if it has run"
            )
        self._tolerance, self._clock = tolerance, clock
        job = kv.escape(run.job.name)
        self.subject = self._marks = f"{folder}latest/{job}/"
        self._claims = f"{folder}claims/{job}/"
        self._token = os.urandom(16).hex().encode()
        self._later: list[float] | None = None  # the slots of later marks, after the first round

    def request(self, lease: Callable[[float], str]) -> kv.Json:
        stamp, end = _stamp(self._slot), kv.end_of(self._marks)
        claim, mark = self._claims + stamp, self._marks + stamp
        unmarked = kv.is_absent(kv.span(mark, end if self._later is None else None))
        # If the claim of a later run has expired, this one's may have too.
        recent = [kv.exists(self._claims + _stamp(slot)) for slot in (self._later or [])[-1:]]
        # A key must outlast the allowed lateness, plus another replica's clock skew and delay.
        margin = 2 * self._tolerance
        return {
            "compare": [kv.is_absent(kv.span(claim)), unmarked, *recent],
            "success": [
                kv.put(claim, self._token, lease(self._tolerance + margin)),
                kv.put(mark, self._token, lease(_RETENTION + margin)),
                kv.delete(self._marks, mark),
            ],
            "failure": [kv.get(claim), kv.get(mark, end)],
        }

    def judge(self, answer: Answer) -> bool | None:
        if answer.succeeded:
            return True
        stamp = _stamp(self._slot)
        for entry in answer.entries:
            if entry.key in (self._claims + stamp, self._marks + stamp):
                return entry.value == self._token  # a repeated request finds its own token
        self._check_delay()
        if self._later is not None:
            raise self._clocks_differ("a later run was claimed so long ago that its claim expired")
        if self._began - self._slot > self._tolerance:
            raise EtcdError("a later run was claimed, so it is too late to tell if this one was")
        if (age := answer.time - self._slot) > self._tolerance:
            raise self._clocks_differ(
                f"a later run was claimed, and by etcd's clock this one was due {age:,.0f} s ago"
            )
        # etcd does not say that we are behind, so a mark that is months ahead comes from a clock
        # gone wrong. Respecting it would stop the job on every replica.
        now = self._clock.time()
        stamps = (entry.key.removeprefix(self._marks) for entry in answer.entries)
        slots = (int(stamp) / 1000 for stamp in stamps if stamp.isdecimal())
        self._later = [slot for slot in slots if slot - now <= _RETENTION]
        if self._later and (lead := self._later[-1] - now) > self._tolerance:
            raise self._clocks_differ(f"a run {lead:,.0f} s in the future has been claimed")
        return None

    def confirm(self, won: bool) -> bool:
        """The last check, made by the caller just before the run starts."""
        if won:
            self._check_delay()
        return won

    def _check_delay(self) -> None:
        if self._clock.time() - self._began > self._tolerance:
            raise EtcdError("this process was held up for so long that a claim may have expired")

    def _clocks_differ(self, evidence: str) -> EtcdError:
        return EtcdError(
            f"{evidence}, so this one may have run: this replica's clock is behind, or another's "
            f"is ahead; set the clocks to within the tolerance of {self._tolerance:g} s"
        )


def _stamp(slot: float) -> str:
    return f"{round(slot * 1000):015d}"  # fixed width, so that keys sort by time
