"""Tells a name that was re-pointed from a pool that answers with a changing part of itself.

One answer cannot tell the two apart, so a name is believed at first: what leaves its answer is
gone. Each change that is typical of a pool adds to the *evidence*. With enough of it the name is
*rotating*, and what leaves the answer stays a member until one of these happens:

- The answer *settles*: it stays the same for far longer than it has lately.
- The member is missing from so many answers that chance cannot explain it.
"""

from collections.abc import Container, Sequence
from typing import Generic, TypeVar

import attrs

T = TypeVar("T")

# Evidence. A pool moves a link 8 times (15 if it never repeats itself) before it is recognised,
# so an operator can switch back and forth a few times and be followed each time.
_RETURN = 2  # something that had left is back
_SHORT_LIVED = 1  # an answer was replaced after one or two lookups
_ROTATING = 16
_MAX_EVIDENCE = 24
# Each stretch of this many seconds and answers with no change cancels one return.
_CALM_SECONDS, _CALM_ANSWERS = 600, 12

_MIN_SETTLED = 16  # equal answers in a row; a pool of two gives that once in 30,000 changes
_MAX_RUN = 120
_ABSENCE = 8  # changes for each member; a fair pool skips one for that long once in 3,000 times
_MAX_DEPARTED = 64
_A_MOMENT = 60  # seconds


@attrs.define
class Samples(Generic[T]):
    """The recent answers for one name: its addresses, or its SRV targets."""

    _latest: tuple[T, ...] = ()
    # What has left the answer, oldest first: at which change, and at what time.
    _departed: dict[T, tuple[int, float]] = attrs.Factory(dict)
    _changes: int = 0
    _evidence: int = 0
    _run: int = 0  # equal answers in a row
    _long_run: float = 0  # the longest of the recent runs
    _calm_since: float = 0
    _calm_answers: int = 0

    @property
    def members(self) -> tuple[T, ...]:
        """What the name stands for, the most recently seen first."""
        if self._evidence < _ROTATING or self._is_settled():
            return self._latest
        return (*self._latest, *reversed(self._departed))

    def last_resorts(self, now: float) -> tuple[T, ...]:
        """The members, and then whatever else was in an answer a moment ago."""
        recent = [each for each, (_, at) in self._departed.items() if now - at <= _A_MOMENT]
        return tuple(dict.fromkeys([*self.members, *reversed(recent)]))

    def add(self, answer: Sequence[T], now: float, *, fresh: bool, in_use: Container[T]) -> None:
        """Record an answer. One that may be a cached copy of the last is not `fresh`."""
        if set(answer) != set(self._latest):
            self._weigh(set(answer))
            self._note_departures(set(answer), now, in_use)
            self._latest, self._run = tuple(answer), 1
            self._calm_since, self._calm_answers = now, 0
        elif fresh:
            self._run, self._calm_answers = self._run + 1, self._calm_answers + 1
            if self._calm_answers >= _CALM_ANSWERS and now - self._calm_since >= _CALM_SECONDS:
                self._calm_since, self._calm_answers = now, 0
                self._evidence = max(self._evidence - _RETURN, 0)
                if not self._evidence:
                    self._departed.clear()

    def _is_settled(self) -> bool:
        return self._run >= max(_MIN_SETTLED, 3 * self._long_run)

    def _weigh(self, answer: set[T]) -> None:
        if not answer.isdisjoint(self._departed):
            self._evidence += _RETURN
        elif self._run <= 2 and not answer.issuperset(self._latest):
            self._evidence += _SHORT_LIVED
        elif self._evidence >= _ROTATING and self._is_settled() and answer.isdisjoint(self._latest):
            self._evidence = 0  # a former pool has been re-pointed
            self._departed.clear()
        self._evidence = min(self._evidence, _MAX_EVIDENCE)
        self._long_run = max(min(self._run, _MAX_RUN), 0.9 * self._long_run)

    def _note_departures(self, answer: set[T], now: float, in_use: Container[T]) -> None:
        self._changes += 1
        departed = self._departed | dict.fromkeys(self._latest, (self._changes, now))
        oldest = self._changes - _ABSENCE * len(departed.keys() | answer)
        kept = [each for each, (at, _) in departed.items() if at > oldest and each not in answer]
        # Lack of room is no reason to move a link.
        kept = [each for each in kept[:-_MAX_DEPARTED] if each in in_use] + kept[-_MAX_DEPARTED:]
        self._departed = {each: departed[each] for each in kept}
