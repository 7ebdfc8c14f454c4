"""Which replica starts a slot's run: the one whose transaction creates the slot's key.

Those keys must expire soon, or frequent jobs would fill etcd. Yet a replica may offer a slot days
late, or have a wrong clock. So each job also has a lasting mark at its latest claimed slot. A run
beyond the mark has never been claimed. A run before the mark, as splay produces, may start only if
it is so recent that a claim on it could not have expired.
"""

import os

from minionkit.clock import Clock
from minionkit.etcd import _requests as kv
from minionkit.etcd._answers import Answer
from minionkit.etcd._errors import EtcdError
from minionkit.etcd._leases import Lease
from minionkit.scheduler import Run

_DAYS_KEPT = 35  # enough to make up a monthly job
_RETENTION = _DAYS_KEPT * 86_400


class SlotClaim:
    """One replica's claim on one slot. It takes a second round if the job has a later mark."""

    def __init__(self, run: Run, folder: str, tolerance: float, clock: Clock) -> None:
        self._began, self._slot = clock.time(), run.slot.timestamp()
        if self._began - self._slot > _RETENTION:
            raise EtcdError(f"it is over {_DAYS_KEPT} days late, too late to tell if it has run")
        self._tolerance, self._clock = tolerance, clock
        job, stamp = kv.escape(run.job.name), _stamp(self._slot)
        self._claims, self._marks = f"{folder}claims/{job}/", f"{folder}latest/{job}/"
        self._key, self._mark = self._claims + stamp, self._marks + stamp
        self._token = os.urandom(16).hex().encode()
        # Once later marks have been seen: the claim of the last, which must not have expired.
        self._witnesses: list[str] | None = None

    def request(self) -> kv.Json:
        end, witnesses = kv.end_of(self._marks), self._witnesses or []
        unmarked = kv.is_at(self._mark, 0, end if self._witnesses is None else None)
        # A key must outlast the allowed lateness, plus another replica's clock skew and delay.
        margin = 2 * self._tolerance
        return {
            "compare": [kv.is_at(self._key, 0), unmarked, *map(kv.exists, witnesses)],
            "success": [
                kv.put(self._key, self._token, Lease(self._tolerance + margin)),
                kv.put(self._mark, self._token, Lease(_RETENTION + margin)),
                kv.delete(self._marks, self._mark),
            ],
            "failure": [kv.get(self._key), kv.get(self._mark, end), *map(kv.get, witnesses)],
        }

    def judge(self, answer: Answer) -> bool | None:
        """Whether the slot is ours, or None if it is still free. Raises if that is unknowable."""
        if answer.succeeded:
            return True
        found = {entry.key: entry.value for entry in answer.entries}
        if token := found.get(self._key) or found.get(self._mark):
            return token == self._token  # a repeated request finds its own token
        self.check_delay()
        if not found.keys() >= set(self._witnesses or ()):
            raise self._clocks_differ("a later run was claimed so long ago that its claim expired")
        stamps = [key.removeprefix(self._marks) for key in found if key.startswith(self._marks)]
        if stamps and self._witnesses is None:
            self._witnesses = self._check_later_marks(stamps, answer.time)
        return None

    def check_delay(self) -> None:
        """The last check, made just before the run starts."""
        if self._clock.time() - self._began > self._tolerance:
            raise EtcdError("this process was held up for so long that a claim may have expired")

    def _check_later_marks(self, stamps: list[str], etcd_time: float) -> list[str]:
        """Check that the slot is recent, and return the witnesses."""
        if self._began - self._slot > self._tolerance:
            raise EtcdError("a later run was claimed, so it is too late to tell if this one was")
        if (age := etcd_time - self._slot) > self._tolerance:
            raise self._clocks_differ(
                f"a later run was claimed, and by etcd's clock this one was due {age:,.0f} s ago"
            )
        # etcd does not say that we are behind, so a mark that is months ahead comes from a clock
        # gone wrong. Respecting it would stop the job on every replica.
        now = self._clock.time()
        slots = (int(stamp) / 1000 for stamp in stamps if stamp.isdecimal())
        later = [slot for slot in slots if slot - now <= _RETENTION]
        if later and (lead := later[-1] - now) > self._tolerance:
            raise self._clocks_differ(f"a run {lead:,.0f} s in the future has been claimed")
        return [self._claims + _stamp(slot) for slot in later[-1:]]

    def _clocks_differ(self, evidence: str) -> EtcdError:
        return EtcdError(
            f"{evidence}, so this one may have run: this replica's clock is behind, or another's "
            f"is ahead; set the clocks to within the tolerance of {self._tolerance:g} s"
        )


def _stamp(slot: float) -> str:
    return f"{round(slot * 1000):015d}"  # fixed width, so that keys sort by time
