"""How long each address is left alone after it has failed."""

import math
import random

import attrs

# A relapse is the loss of a master that the agent had failed back to. One that comes at once is
# flapping. Later ones may be ordinary restarts, so only a run of them is.
_AT_ONCE = 4  # pings answered since the failback
_STEADY = 60  # the same; after this many, all is forgiven
_RUN_OF_RELAPSES = 4
_MOST_PROBES = 360


@attrs.define
class Record:
    """The history of one address. An address that is new has none."""

    failures: int = 0
    error: BaseException | None = None
    tried: float = -math.inf
    jitter: float = 1.0
    false_starts: int = 0  # links in a row that died after a single answer
    relapses: int = 0
    least_probes: int = 0

    def retry_at(self, first: float, cap: float) -> float:
        """The wait counts from the start of the attempt, so a hang is not paid for twice."""
        return self.tried + self.jitter * min(first * (1 << min(self.failures, 40)) / 2, cap)

    def answered(self, answers: int) -> None:
        """One answer ends an outage. It takes two to clear a master that answers and then dies."""
        if answers > 1:
            self.false_starts = 0
        self.failures, self.error = self.false_starts, None

    def judge(self, answers: int, answers_in_use: int, *, after_failback: bool) -> None:
        """Note the loss of a link in use. A master that flaps must next outlast this life."""
        if answers_in_use >= _STEADY:
            self.relapses = self.least_probes = 0
        elif after_failback:
            self.relapses += 1
            if answers_in_use < _AT_ONCE or self.relapses >= _RUN_OF_RELAPSES:
                longer = answers + 1 if self.relapses == 1 else 2 * answers
                self.least_probes = min(longer, _MOST_PROBES)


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
