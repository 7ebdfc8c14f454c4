"""Decides when each name is looked up, and takes in the answers."""

import math
from collections.abc import Collection
from typing import Any

from minionkit.masters._links import Links
from minionkit.masters._names import Directory, Name
from minionkit.masters._records import AttemptFailed, Cancel, Lookup, Master, describe
from minionkit.masters._timings import Timings
from minionkit.resolver import ResolveError

# An answer from a cache can have next to no time left, and asking again at once would spin.
_MIN_REFRESH = 0.05


class Lookups:
    """The lookups of a directory's names. Actions and events go in the `steps` of `links`.

    A name is looked up when its TTL ends, and sooner while all its addresses are failing. A
    lookup has no deadline here, since the resolver has its own.
    """

    def __init__(self, directory: Directory, links: Links, timings: Timings) -> None:
        self._directory, self._links, self._timings = directory, links, timings
        self._running: dict[Lookup, Name] = {}

    def next_tick(self) -> float:
        return min(map(self._due_at, self._directory.names.values()))

    def tick(self, now: float) -> None:
        for name in self._directory.names.values():
            if self._due_at(name) <= now:
                self._start(name, now)

    def note_failing(self, failing: Collection[Name]) -> None:
        """Take note of the names that are needed, and of which every address has failed."""
        for name in self._directory.names.values():
            name.early_lookups = (name.early_lookups or 0) if name in failing else None

    def finish(self, lookup: Lookup, answer: Any, error: BaseException | None, now: float) -> None:
        if name := self._running.pop(lookup, None):
            name.lookup = None
            if error is None:
                self._answered(name, lookup, answer, now)
            else:
                self._failed(name, error, now)

    def cancel(self) -> None:
        self._links.steps += map(Cancel, self._running)
        self._running.clear()

    def _due_at(self, name: Name) -> float:
        if name.lookup:
            return math.inf
        if name.error or name.early_lookups is None:
            return name.refresh_at
        return min(name.refresh_at, name.asked + self._timings.early_lookup(name.early_lookups))

    def _start(self, name: Name, now: float) -> None:
        early = name.refresh_at > now
        if early:
            name.early_lookups = (name.early_lookups or 0) + 1
        if name.asked == -math.inf:
            name.first_asked = now
        name.asked = now
        name.lookup = Lookup(f"{name.text}." if name.absolute else name.text, name.srv, early=early)
        self._running[name.lookup] = name
        self._links.steps.append(name.lookup)

    def _answered(self, name: Name, lookup: Lookup, answer: Any, now: float) -> None:
        name.refresh_at = now + max(_MIN_REFRESH, answer.ttl)
        links = self._links.open.values()
        in_use = {link.master if name.srv else link.endpoint.address for link in links}
        values = (
            [Master(t.host, t.port, priority=t.priority, weight=t.weight) for t in answer.targets]
            if name.srv
            else answer.addresses
        )
        fresh = not lookup.early and not answer.stale
        self._directory.answered(name, values, now, fresh=fresh, in_use=in_use)

    def _failed(self, name: Name, error: BaseException, now: float) -> None:
        # A standby's name can be missing for months. Report only a new kind of failure.
        if name.error is None or describe(error) != describe(name.error):
            self._links.steps.append(AttemptFailed(name.text, None, error))
        self._directory.failed(name, error, now)
        wait = error.retry_after if isinstance(error, ResolveError) else self._timings.heartbeat
        name.refresh_at = now + max(_MIN_REFRESH, wait)
