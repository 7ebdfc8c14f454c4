"""Asks the policy for the order of the masters, and does without it if it fails or hangs."""

import logging
import math
import random
from collections.abc import Callable, Iterable, Sequence

import attrs

from minionkit.errors import UsageError
from minionkit.masters._endpoints import Master
from minionkit.masters._policies import AllActive, Distributed, Failover, Policy, Shuffled

log = logging.getLogger("minionkit.masters")

_BUILT_IN = (AllActive, Distributed, Failover, Shuffled)
_POLICY_TIMEOUT = 2.0


@attrs.define(eq=False)
class Ordering:
    """The masters, best first.

    The application's own policy may block. So a connector supplies `in_background`, which makes
    a call in another thread, and then has the selector's `due()` called.
    """

    policy: Policy
    agent_id: str
    rng: random.Random
    label: str
    in_background: Callable[[Callable[[], None]], None] | None = None
    order: Sequence[Master] = ()
    deadline: float = math.inf  # of the call that is awaited
    # From the call in the background: the masters that it was given, and their order.
    result: tuple[Sequence[Master], Sequence[Master]] | None = None
    _masters: Sequence[Master] = ()
    _asked_at: float | None = None  # when the call in the background began

    def ask(self, masters: Sequence[Master]) -> Sequence[Master]:
        """Call the policy and check its result. Changes nothing, so any thread may call it."""
        if not masters:
            return []
        order = self.policy.order(list(masters), self.agent_id, self.rng)
        order = list(order) if isinstance(order, Iterable) else []
        if not order or any(master not in masters for master in order):
            name = type(self.policy).__name__
            raise UsageError(f"{name}.order must return one or more of the masters it was given")
        return list(dict.fromkeys(order))

    def accept(self, masters: Sequence[Master], order: Sequence[Master]) -> None:
        self._masters, self.order, self.deadline = masters, order, math.inf

    def update(self, masters: Sequence[Master], now: float) -> None:
        """Bring `order` up to date with `masters`, or set the `deadline` by which it will be."""
        if self.result:
            (asked, order), self.result, self._asked_at = self.result, None, None
            if asked is masters:
                self.accept(masters, order)
            else:
                self._masters = ()
        if masters is not self._masters:
            self._masters = masters
            self._begin(masters, now)
        if self.deadline <= now:
            log.error("%sthe policy has not returned, so the order listed is used", self.label)
            self.accept(masters, masters)

    def _begin(self, masters: Sequence[Master], now: float) -> None:
        def work() -> None:
            self.result = masters, self._ask_or_keep(masters, catch=BaseException)

        if self.in_background is None or type(self.policy) in _BUILT_IN:
            self.accept(masters, self._ask_or_keep(masters, catch=Exception))
            return
        if self._asked_at is None:
            self._asked_at = now
            self.in_background(work)
        self.deadline = self._asked_at + _POLICY_TIMEOUT

    def _ask_or_keep(
        self, masters: Sequence[Master], *, catch: type[BaseException]
    ) -> Sequence[Master]:
        try:
            return self.ask(masters)
        except catch:
            log.exception("%sthe policy failed, so the order listed is used", self.label)
            return masters
