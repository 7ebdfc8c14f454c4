"""Timelines in the order in which they come due."""

from collections.abc import Iterable
from heapq import heappop, heappush

from minionkit.scheduler._rules import NEVER
from minionkit.scheduler._timeline import Timeline


class Agenda:
    """A heap of bare times compares fast, and jobs that are due together share one entry."""

    def __init__(self, timelines: Iterable[Timeline] = ()) -> None:
        self._times = [NEVER]
        self._due_at: dict[float, list[Timeline]] = {}
        self.add(timeline for timeline in timelines if timeline.enabled)

    @property
    def first(self) -> float:
        return self._times[0]

    def add(self, timelines: Iterable[Timeline]) -> None:
        due_at = self._due_at
        for timeline in timelines:
            at = timeline.at
            if at in due_at:
                due_at[at].append(timeline)
            elif at < NEVER:
                due_at[at] = [timeline]
                heappush(self._times, at)

    def pop_through(self, now: float) -> list[Timeline]:
        due: list[Timeline] = []
        while self._times[0] <= now:
            due += self._due_at.pop(heappop(self._times))
        return due
