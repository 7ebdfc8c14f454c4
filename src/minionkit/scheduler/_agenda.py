"""A queue of things by the time at which they come due."""

from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from typing import Generic, TypeVar

from minionkit.scheduler._timeline.filters import NEVER

T = TypeVar("T")


class Agenda(Generic[T]):
    """A priority queue by time. Things that are due together share an entry, in order."""

    def __init__(self, time_of: Callable[[T], float]) -> None:
        self._time_of = time_of
        self.times = [NEVER]  # a heap, so times[0] is the earliest; bare floats compare fast
        self._due_at: dict[float, list[T]] = {}

    def add(self, things: Iterable[T]) -> None:
        due_at, time_of = self._due_at, self._time_of
        for thing in things:
            if (at := time_of(thing)) in due_at:
                due_at[at].append(thing)
            elif at < NEVER:
                due_at[at] = [thing]
                heappush(self.times, at)

    def pop_through(self, now: float) -> list[T]:
        due: list[T] = []
        while self.times[0] <= now:
            due += self._due_at.pop(heappop(self.times))
        return due
