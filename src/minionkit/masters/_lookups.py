"""Decides when each name is looked up, and keeps the deadlines of lookups."""

import asyncio
import math
from collections.abc import Collection, Sequence
from typing import Any

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.masters._actions import Cancel, Lookup
from minionkit.masters._endpoints import Master, describe
from minionkit.masters._events import AttemptFailed
from minionkit.masters._links import MAX_STUCK_CALLS, Links
from minionkit.masters._names import Directory, Name
from minionkit.masters._timings import Timings

# An answer from a cache can have no time left, and asking again at once would spin.
_MIN_REFRESH = 0.05


class Lookups:
    """The lookups of a directory's names. Actions and events go in the `steps` of `links`.

    A name is looked up when its TTL ends, and sooner while all its addresses are failing.
    """

    __slots__ = ("_directory", "_links", "_running", "_timings", "next_tick", "timeout")

    def __init__(self, directory: Directory, links: Links, timings: Timings) -> None:
        self._directory, self._links, self._timings = directory, links, timings
        self._running: dict[Lookup, Name] = {}
        self.next_tick = -math.inf
        self.timeout = math.inf  # a connector sets one; other drivers keep their own

    def tick(self, now: float) -> None:
        for name in list(self._directory.names.values()):
            if self._due_at(name) > now:
                continue
            if name.lookup and not name.overdue:
                self._links.steps.append(Cancel(name.lookup))
                name.overdue = True
                self._failed(name, TimeoutError(f"the lookup took over {self.timeout:g} s"), now)
            else:
                self._start(name, now)
        self.reschedule()

    def reschedule(self) -> None:
        self.next_tick = min(map(self._due_at, self._directory.names.values()))

    def note_failing(self, failing: Collection[Name]) -> None:
        """Take note of the names that are needed, and of which every address has failed."""
        for name in self._directory.names.values():
            if (name in failing) != (name.early_lookups is not None):
                name.early_lookups = 0 if name in failing else None
                self.reschedule()

    def finish(self, lookup: Lookup, answer: Any, error: BaseException | None, now: float) -> None:
        name = self._running.pop(lookup, None)
        if name is None or name.lookup is not lookup:
            return
        name.lookup = None
        if error is None:
            self._answered(name, lookup, answer, now)
        elif not name.overdue and isinstance(error, asyncio.CancelledError):
            name.refresh_at = now + self._timings.first_backoff
        elif not name.overdue:
            self._failed(name, error, now)
        self.reschedule()

    def cancel(self) -> None:
        self._links.steps += map(Cancel, self._running)
        self._running.clear()

    def _due_at(self, name: Name) -> float:
        if name.lookup or name.error or name.early_lookups is None:
            return name.refresh_at
        return min(name.refresh_at, name.asked + self._timings.early_lookup(name.early_lookups))

    def _start(self, name: Name, now: float) -> None:
        early = name.refresh_at > now
        if early:
            name.early_lookups = (name.early_lookups or 0) + 1
        if name.asked == -math.inf:
            name.first_asked = now
        name.asked = now
        if sum(other.text == name.text for other in self._running.values()) >= MAX_STUCK_CALLS:
            stuck = f"{MAX_STUCK_CALLS} earlier lookups have not returned"
            self._failed(name, TimeoutError(f"{stuck}: the resolver must keep to a timeout"), now)
            return
        name.lookup = Lookup(f"{name.text}." if name.absolute else name.text, name.srv, early=early)
        name.overdue, name.refresh_at = False, now + self.timeout
        self._running[name.lookup] = name
        self._links.steps.append(name.lookup)

    def _answered(self, name: Name, lookup: Lookup, answer: Any, now: float) -> None:
        try:
            values, ttl = _read(answer, srv=name.srv)
        except Exception as error:
            self._failed(name, error, now)
            return
        name.refresh_at = now + max(_MIN_REFRESH, ttl)
        links = self._links.open.values()
        in_use = {link.master if name.srv else link.endpoint.address for link in links}
        fresh = not lookup.early and not getattr(answer, "stale", False)
        self._directory.answered(name, values, now, fresh=fresh, in_use=in_use)

    def _failed(self, name: Name, error: BaseException, now: float) -> None:
        # A standby's name can be missing for months. Report only a new kind of failure.
        if name.error is None or describe(error) != describe(name.error):
            self._links.steps.append(AttemptFailed(name.text, None, error))
        self._directory.failed(name, error, now)
        advised = getattr(error, "retry_after", None)
        if not isinstance(advised, int | float) or not math.isfinite(advised):
            advised = self._timings.heartbeat
        name.refresh_at = now + max(_MIN_REFRESH, advised, self._timings.relookup(name.failures))


def _read(answer: Any, *, srv: bool) -> tuple[Sequence[Any], float]:
    """The values and TTL of an answer, which may come from a resolver of the application's."""
    if srv:
        values = [
            Master(t.host, t.port, priority=t.priority, weight=t.weight) for t in answer.targets
        ]
    else:
        values = list(answer.addresses)
    if not values or not all(isinstance(v.host if srv else v, str) for v in values):
        raise UsageError(f"a resolver must give addresses or raise, not return {quoted(answer)}")
    return values, float(answer.ttl)
