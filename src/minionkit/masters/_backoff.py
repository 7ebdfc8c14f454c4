"""How long each address is left alone after it has failed."""

import math
import random

import attrs

# A master that stays up for this many pings after a failback was not flapping.
_STEADY_PINGS = 60
_MOST_PROBES = 360


@attrs.define
class Record:
    """The history of one address. An address that is new has none."""

    failures: int = 0
    error: BaseException | None = None
    tried: float = -math.inf
    jitter: float = 1.0
    least_probes: int = 0

    def retry_at(self, first: float, cap: float) -> float:
        """The wait counts from the start of the attempt, so a hang is not paid for twice."""
        return self.tried + self.jitter * min(first * (1 << min(self.failures, 40)) / 2, cap)

    def judge(self, answers: int, answers_in_use: int, *, after_failback: bool) -> None:
        """A master that drew an agent back and soon died must next stay up for twice as long."""
        if answers_in_use >= _STEADY_PINGS:
            self.least_probes = 0
        elif after_failback:
            self.least_probes = min(2 * answers, _MOST_PROBES)


class Jitter:
    """Random factors for waits. Addresses that fail in step share one, and so stay in step.

    An agent then dials all its masters in one round, and listing more of them does not make
    more of a fleet dial in any one second.
    """

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._failures = 0
        self._factor = 1.0

    def after(self, failures: int) -> float:
        if failures != self._failures:
            self._failures, self._factor = failures, self._rng.uniform(2 / 3, 1)
        return self._factor
