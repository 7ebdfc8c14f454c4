"""The backoff after an address fails, and the damping of a master that flaps."""

import math
import random

import attrs

from minionkit import _checks
from minionkit.errors import MinionkitError
from minionkit.masters._endpoints import Endpoint

# A relapse is the loss of a master that the agent had failed back to. A quick relapse counts as
# flapping. Slower ones may be ordinary restarts, so they count only when there are several.
_QUICK_RELAPSE = 4  # fewer pings than this were answered after the failback
_STEADY = 60  # after this many answered pings, earlier relapses are forgotten
_FLAPPING_RELAPSES = 4
_MAX_PROBES = 360
_MAX_RETRY_AFTER = 86_400.0  # so that a wrong number cannot strand an agent for good


class RetryAfter(MinionkitError):
    """Raise this from `dial`, `ping` or `watch` when a master asks the agent to stay away.

    The link is closed, and the other masters are tried at once.

    Args:
        seconds: How long that address is left alone, a day at most. Up to a fifth is added at
            random, so that a fleet does not return all at once.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = _checks.seconds("seconds", seconds, allow_zero=True)
        super().__init__(seconds)

    def __str__(self) -> str:
        return f"the master asked to be left alone for {self.seconds:g} s"


@attrs.define
class History:
    """The failures of one address."""

    failures: int = 0
    error: BaseException | None = None
    failed_as: Endpoint | None = None  # the name under which it had that error
    turn: int = 0  # picks the name to dial under, if several lead here
    tried: float = -math.inf
    waived: bool = False  # the next dial need not wait for the backoff
    away_until: float = -math.inf  # set by RetryAfter, and never waived
    jitter: float = 1.0
    false_starts: int = 0  # links in a row that died after a single answer
    relapses: int = 0
    min_probes: int = 0  # pings to answer before the next failback

    def retry_at(self, first: float, cap: float) -> float:
        """When to dial next. Counted from the last attempt's start, so a hang adds no delay."""
        backoff = self.jitter * min(first * (1 << min(self.failures, 40)) / 2, cap)
        return max(self.tried + (0 if self.waived else backoff), self.away_until)

    def start_afresh(self) -> None:
        """Clear the backoff. What the master asked for, and its record of flapping, stay."""
        self.failures, self.error, self.tried, self.false_starts = 0, None, -math.inf, 0

    def send_away(self, request: RetryAfter, now: float, rng: random.Random) -> None:
        seconds = min(request.seconds, _MAX_RETRY_AFTER) * rng.uniform(1, 1.2)
        self.away_until = max(self.away_until, now + seconds)

    def answered(self, answers: int) -> None:
        """Record a link's nth answer. The first clears the failures, the second false starts."""
        if answers > 1:
            self.false_starts = 0
        self.failures, self.error = self.false_starts, None

    def lost(self, answers: int, answers_in_use: int, *, after_failback: bool) -> None:
        """Record the loss of a link in use. If it flapped, probe it for longer than it lasted."""
        if answers_in_use >= _STEADY:
            self.relapses = self.min_probes = 0
        elif after_failback:
            self.relapses += 1
            if answers_in_use < _QUICK_RELAPSE or self.relapses >= _FLAPPING_RELAPSES:
                longer = answers + 1 if self.relapses == 1 else 2 * answers
                self.min_probes = min(longer, _MAX_PROBES)
