"""A queue of things by the time at which they come due."""

from heapq import heappop, heappush
from typing import Generic, TypeVar

from minionkit.scheduler._timeline.filters import NEVER

T = TypeVar("T")


class Agenda(Generic[T]):
    """A priority queue by time. Things that are due together share an entry, in order."""

    def __init__(self) -> None:
        self.times = [NEVER]  # a heap, so times[0] is the earliest; bare floats compare fast
        self._due_at: dict[float, list[T]] = {}

    def add(self, at: float, thing: T) -> None:
        if at in self._due_at:
            self._due_at[at].append(thing)
        elif at < NEVER:
            self._due_at[at] = [thing]
            heappush(self.times, at)

    def pop_through(self, now: float) -> list[T]:
        due: list[T] = []
        while self.times[0] <= now:
            due += self._due_at.pop(heappop(self.times))
        return due
