"""Tells a name that was re-pointed from a pool that answers with a changing part of itself.

One answer cannot tell the two apart, so a name is believed at first: what leaves its answer is
gone. Each change that is typical of a pool adds to the *evidence*. With enough of it the name is
*rotating*, and what leaves the answer stays a member until one of these happens:

- The answer *settles*: it stays the same for far longer than it has lately.
- An answer is all new, long after the pool last showed a new member: the pool was re-pointed.
- The member is missing from so many answers that chance cannot explain it.
"""

from collections.abc import Container, Sequence
from typing import Generic, TypeVar

import attrs

T = TypeVar("T")

# Evidence. Each move of a link adds to it, so a pool is recognised after 8 to 16 moves.
_STRONG, _WEAK = 2, 1
_ROTATING = 16
_MAX_EVIDENCE = 24
_BRIEF = 4  # an answer that lasted for more lookups than this may have been changed on purpose
# Each stretch of this many seconds and answers with no change cancels one piece of strong evidence.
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
    _repeats: int = 0  # members seen again since the last new one
    # A pool is fully known once `_repeats` is this many times its size. The factor grows each
    # time it is relied on, since a pool that keeps gaining members would keep moving links.
    _known_factor: int = 4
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
            self._note_change(set(answer), in_use)
            self._note_departures(set(answer), now, in_use)
            self._latest, self._run = tuple(answer), 1
            self._calm_since, self._calm_answers = now, 0
        elif fresh:
            self._run, self._calm_answers = self._run + 1, self._calm_answers + 1
            if self._calm_answers >= _CALM_ANSWERS and now - self._calm_since >= _CALM_SECONDS:
                self._calm_since, self._calm_answers = now, 0
                self._evidence = max(self._evidence - _STRONG, 0)
                if not self._evidence:
                    self._departed.clear()

    def _is_settled(self) -> bool:
        return self._run >= max(_MIN_SETTLED, 3 * self._long_run)

    def _note_change(self, answer: set[T], in_use: Container[T]) -> None:
        known = {*self._latest, *self._departed}
        self._evidence = min(self._evidence + self._weight(answer, in_use), _MAX_EVIDENCE)
        if self._evidence >= _ROTATING and answer.isdisjoint(known):
            if self._is_settled():  # a former pool has been re-pointed
                self._evidence, self._departed = _ROTATING // 2, {}
            elif self._repeats >= self._known_factor * len(known):  # perhaps to another pool
                self._latest, self._departed = (), {}
                self._known_factor *= 4
        self._repeats = self._repeats + len(answer) if answer <= known else 0
        self._long_run = max(min(self._run, _MAX_RUN), 0.9 * self._long_run)

    def _weight(self, answer: set[T], in_use: Container[T]) -> int:
        """How typical of a pool it is that `answer` replaces the latest."""
        if not answer.isdisjoint(self._departed):
            return _STRONG if self._run <= _BRIEF else _WEAK
        left = set(self._latest) - answer
        return _WEAK if any(self._run <= _BRIEF or each in in_use for each in left) else 0

    def _note_departures(self, answer: set[T], now: float, in_use: Container[T]) -> None:
        self._changes += 1
        departed = self._departed | dict.fromkeys(self._latest, (self._changes, now))
        oldest = self._changes - _ABSENCE * len(departed.keys() | answer)
        kept = [each for each, (at, _) in departed.items() if at > oldest and each not in answer]
        # Lack of room is no reason to move a link.
        kept = [each for each in kept[:-_MAX_DEPARTED] if each in in_use] + kept[-_MAX_DEPARTED:]
        self._departed = {each: departed[each] for each in kept}
