"""What a run needs from the other replicas: its slot, and a place under its job's `maxrunning`.

One transaction takes both or neither. `_slots.py` and `_places.py` have the rules for each.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import attrs

from minionkit import _checks
from minionkit._log import Log
from minionkit._messages import quoted
from minionkit.clock import Clock
from minionkit.etcd import _requests as kv
from minionkit.etcd._answers import Answer
from minionkit.etcd._batches import Batcher
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError, EtcdUnavailable
from minionkit.etcd._places import HEARTBEAT, Place, removal
from minionkit.etcd._slots import SlotClaim
from minionkit.scheduler import Run, SkipReason

_log = Log("minionkit.etcd")

_PAUSE = 0.5  # seconds between the attempts at a claim
_LEAST_WAIT = 2  # seconds for the first answer, however near the next slot is
_RELEASE_WAIT = 1  # seconds; the request goes on after that

_Outcome = SkipReason | EtcdUnavailable | None  # of one attempt at a claim; None if it was won


class EtcdClaims:
    """A runner's `claim`: of the replicas in one `namespace`, at most one starts each slot's run.

    Claims that are made together through one `Etcd` share requests, whatever their namespaces.
    A runner uses `hold`, unless you wrap this in a function or override `__call__`.

    Args:
        etcd: The cluster.
        namespace: The agent's name, the same for all its replicas.
        tolerance: Seconds by which the replicas' clocks may differ, the same on all, and the
            longest that a claim waits for etcd. A run that is later than this, by the replica's
            clock or etcd's, starts only if no later run of its job has been claimed.
        clock: The scheduler's clock.

    Raises:
        EtcdError: From a claim, if etcd does not answer, the run is over 35 days late, or a clock
            is wrong. A wrong clock shows when a run between `tolerance` and 35 days in the future
            has been claimed, or when a later run's claim has expired.
    """

    def __init__(
        self, etcd: Etcd, namespace: str, *, tolerance: float = 900, clock: Clock = time
    ) -> None:
        self._folder = kv.folder_of(etcd, namespace)
        self._tolerance = _checks.seconds("tolerance", tolerance)
        self._etcd, self._clock = etcd, clock
        self._id = os.urandom(8).hex()
        self._held: set[str] = set()  # the keys of this replica's places

    def __init_subclass__(cls) -> None:
        if "__call__" in vars(cls) and "hold" not in vars(cls):  # `hold` would bypass its rule
            cls.hold = None  # type: ignore[assignment]

    def __call__(self, run: Run) -> bool:
        """Whether this replica won the run's slot. It asks once, and ignores `maxrunning`."""
        slot = SlotClaim(run, self._folder, self._tolerance, self._clock)
        batcher, won = self._etcd._shared(Batcher), None
        while won is None:
            won = slot.judge(batcher.submit(self._places(run), slot.request(), time).result())
        if won:
            slot.check_delay()
        return won

    @asynccontextmanager
    async def hold(self, run: Run, *, within: float) -> AsyncIterator[SkipReason | None]:
        """Claim a run, and count it against `maxrunning` on every replica until the block ends.

        Args:
            run: The run. A retry needs only a place, and waits for one.
            within: The seconds for which to keep trying, if `tolerance` allows.

        Yields:
            Why the run must not start, or None if it may.
        """
        is_retry, tolerance = run.attempt > 1, self._tolerance
        slot = None if is_retry else SlotClaim(run, self._folder, tolerance, self._clock)
        replica = f"{self._id}-{os.getpid()}-"  # a fork is another replica
        place = Place(self._places(run), replica, self._held, run.job.maxrunning, 3 * tolerance)
        claim = _Claim(run, slot, place, self._etcd._shared(Batcher), self._clock)
        self._held.add(place.key)
        try:
            if reason := await claim.take(min(within, tolerance)):
                yield reason
                return
            if slot:
                slot.check_delay()
            renewals = asyncio.create_task(claim.renew())
            try:
                yield None
            finally:
                renewals.cancel()
            # Not after an exception: the job may still be running, so its place must expire.
            await claim.release()
        finally:
            self._held.discard(place.key)

    def _places(self, run: Run) -> str:
        return f"{self._folder}running/{kv.escape(run.job.group or run.job.name)}/"


@attrs.define
class _Claim:
    """The requests of one run: for a place and, until the run owns it, a slot."""

    run: Run
    slot: SlotClaim | None
    place: Place
    batcher: Batcher
    clock: Clock

    async def take(self, seconds: float) -> SkipReason | None:
        """Stop early enough to leave the next slot free. With no time left at all, try once."""
        now = asyncio.get_running_loop().time
        deadline = now() + seconds - _PAUSE
        patience = max(seconds - _PAUSE, _LEAST_WAIT) if seconds > 0 else None
        outcome: _Outcome = EtcdUnavailable("etcd is unavailable (timed out)")
        with suppress(asyncio.TimeoutError):
            outcome = await self._attempt(patience)
            if isinstance(outcome, EtcdUnavailable) and now() < deadline:
                self._warn("waits for its claim", outcome)
            while self._may_change(outcome) and now() + _PAUSE < deadline:
                await asyncio.sleep(_PAUSE)
                outcome = await asyncio.wait_for(self._attempt(), deadline - now())
        if isinstance(outcome, EtcdUnavailable):
            raise outcome
        return outcome

    async def renew(self) -> None:
        is_failing = False
        while True:
            await asyncio.sleep(_PAUSE if is_failing else HEARTBEAT)
            try:
                await self._ask({"success": self.place.renewal()})
                is_failing = False
            except EtcdError as error:
                if not is_failing:
                    self._warn("cannot renew its place, so its runs may soon overlap", error)
                is_failing = True

    async def release(self) -> None:
        request = {"success": [removal(self.place.key)]}
        try:
            await self._ask(request, _RELEASE_WAIT)
        except (EtcdError, asyncio.TimeoutError):
            with suppress(EtcdError):  # if this fails too, the place expires
                self.batcher.submit(self.place.folder, request, self.clock)

    async def _attempt(self, patience: float | None = None) -> _Outcome:
        """Ask until the run has both, or one of them is certainly another's."""
        self.place.doubted = set()  # during an outage, nobody could write a heartbeat
        while True:
            slot, place = self.slot.request() if self.slot else {}, self.place.request()
            try:
                answer = await self._ask({k: slot.get(k, []) + place[k] for k in place}, patience)
            except EtcdUnavailable as error:
                return error
            if answer.succeeded:
                return None
            if self.slot and (is_ours := self.slot.judge(answer)) is not None:
                if not is_ours:
                    return SkipReason.CLAIMED_ELSEWHERE
                self.slot = None  # won by a request whose answer was lost; the place may be gone
            if not self.place.has_room(answer):
                if not self.place.doubted:
                    return SkipReason.MAXRUNNING
                await asyncio.sleep(HEARTBEAT + 2 * _PAUSE)  # for them to show that they are alive

    def _may_change(self, outcome: _Outcome) -> bool:
        """Whether to try again. Only a run that owns its slot waits for a place."""
        is_waiting = outcome is SkipReason.MAXRUNNING and self.slot is None
        return is_waiting or isinstance(outcome, EtcdUnavailable)

    async def _ask(self, request: kv.Json, timeout: float | None = None) -> Answer:
        answer = self.batcher.submit(self.place.folder, request, self.clock)
        return await asyncio.wait_for(asyncio.wrap_future(answer), timeout)

    def _warn(self, what: str, error: EtcdError) -> None:
        job, agent = quoted(self.run.job.name), quoted(self.run.agent_id)
        _log.warning("job %s of %s %s: %s", job, agent, what, error)
