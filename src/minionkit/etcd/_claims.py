"""What a run needs from the other replicas: its slot, and a place under its job's `maxrunning`.

One transaction takes both or neither. `_slots.py` and `_places.py` have the rules for each.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

from minionkit import _checks
from minionkit._log import Log
from minionkit._messages import quoted
from minionkit.clock import Clock
from minionkit.etcd import _requests as kv
from minionkit.etcd._answers import Answer
from minionkit.etcd._batches import Batcher, Transaction
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError, EtcdUnavailable
from minionkit.etcd._leases import LeaseFor
from minionkit.etcd._places import HEARTBEAT, Place
from minionkit.etcd._slots import SlotClaim
from minionkit.scheduler import Run, SkipReason

_log = Log("minionkit.etcd")

_PAUSE = 0.5  # seconds between the attempts at a claim
_LEAST_WAIT = 2  # seconds for the first answer, however near the next slot is
_RELEASE_WAIT = 1  # seconds; the request goes on after that

_Verdict = Literal[True] | SkipReason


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
        transaction = Transaction(self._places(run), slot.request, slot.judge)
        if won := bool(self._etcd._shared(Batcher).submit(transaction, time).result()):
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
        slot = None
        if run.attempt == 1:
            slot = SlotClaim(run, self._folder, self._tolerance, self._clock)
        replica = f"{self._id}-{os.getpid()}-"  # a fork is another replica
        place = Place(
            self._places(run), replica, self._held, run.job.maxrunning, self._tolerance * 3
        )
        self._held.add(place.key)
        try:
            verdict = await self._keep_trying(
                run, _Claim(slot, place), min(within, self._tolerance)
            )
            if verdict is not True:
                yield verdict
                return
            if slot:
                slot.check_delay()
            renewals = asyncio.create_task(self._renew(run, place))
            try:
                yield None
            finally:
                renewals.cancel()
            # Not after an exception: the job may still be running, so its place must expire.
            await self._release(run, place)
        finally:
            self._held.discard(place.key)

    async def _keep_trying(self, run: Run, claim: "_Claim", seconds: float) -> _Verdict:
        """Stop early enough to leave the next slot free. With no time left at all, try once."""
        now = asyncio.get_running_loop().time
        deadline = now() + seconds - _PAUSE
        patience = max(seconds - _PAUSE, _LEAST_WAIT) if seconds > 0 else None
        outcome: _Verdict | EtcdUnavailable = EtcdUnavailable("etcd is unavailable (timed out)")
        with suppress(asyncio.TimeoutError):
            outcome = await self._attempt(run, claim, patience)
            if isinstance(outcome, EtcdUnavailable) and now() < deadline:
                _warn(run, "waits for its claim", outcome)
            while claim.may_change(outcome) and now() + _PAUSE < deadline:
                await asyncio.sleep(_PAUSE)
                outcome = await asyncio.wait_for(self._attempt(run, claim), deadline - now())
        if isinstance(outcome, EtcdUnavailable):
            raise outcome
        return outcome

    async def _attempt(
        self, run: Run, claim: "_Claim", patience: float | None = None
    ) -> _Verdict | EtcdUnavailable:
        """Ask, and again if only places with no heartbeat are in the way."""
        claim.place.doubted = set()  # during an outage, nobody could write a heartbeat
        while True:
            try:
                answer = self._ask(run, claim.request, claim.judge)
                verdict: _Verdict = await asyncio.wait_for(answer, patience)
            except EtcdUnavailable as error:
                return error
            if verdict is not SkipReason.MAXRUNNING or not claim.place.doubted:
                return verdict
            await asyncio.sleep(HEARTBEAT + 2 * _PAUSE)

    async def _renew(self, run: Run, place: Place) -> None:
        is_failing = False
        while True:
            await asyncio.sleep(_PAUSE if is_failing else HEARTBEAT)
            try:
                await self._ask(run, place.renewal)
                is_failing = False
            except EtcdError as error:
                if not is_failing:
                    _warn(run, "cannot renew its place, so its runs may soon overlap", error)
                is_failing = True

    async def _release(self, run: Run, place: Place) -> None:
        try:
            await asyncio.wait_for(self._ask(run, place.release), _RELEASE_WAIT)
        except (EtcdError, asyncio.TimeoutError):
            self._submit(run, place.release)  # if this fails too, the place expires

    def _ask(self, run: Run, *steps: Callable[[Any], Any]) -> "asyncio.Future[Any]":
        return asyncio.wrap_future(self._submit(run, *steps))

    def _submit(self, run: Run, *steps: Callable[[Any], Any]) -> "Future[Any]":
        transaction = Transaction(self._places(run), *steps)
        return self._etcd._shared(Batcher).submit(transaction, self._clock)

    def _places(self, run: Run) -> str:
        return f"{self._folder}running/{kv.escape(run.job.group or run.job.name)}/"


def _warn(run: Run, what: str, error: EtcdError) -> None:
    _log.warning("job %s of %s %s: %s", quoted(run.job.name), quoted(run.agent_id), what, error)


class _Claim:
    """The transaction that takes a place and, if the run does not yet own it, a slot."""

    def __init__(self, slot: SlotClaim | None, place: Place) -> None:
        self._slot, self.place = slot, place

    def request(self, lease: LeaseFor) -> kv.Json:
        slot = self._slot.request(lease) if self._slot else {}
        return {key: slot.get(key, []) + steps for key, steps in self.place.request(lease).items()}

    def judge(self, answer: Answer) -> _Verdict | None:
        if answer.succeeded:
            return True
        if self._slot and (is_ours := self._slot.judge(answer)) is not None:
            if not is_ours:
                return SkipReason.CLAIMED_ELSEWHERE
            self._slot = None  # won by a request whose answer was lost; its place may have expired
        return None if self.place.has_room(answer) else SkipReason.MAXRUNNING

    def may_change(self, outcome: object) -> bool:
        """Whether to try again. Only a run that owns its slot waits for a place."""
        is_waiting = outcome is SkipReason.MAXRUNNING and self._slot is None
        return is_waiting or isinstance(outcome, EtcdUnavailable)
