"""Runs each link: dialling, heartbeats, deadlines and closing. The planner chooses the links."""

import asyncio
import concurrent.futures
import functools
import math
import random
from collections import defaultdict
from typing import Any, TypeVar

import attrs

from minionkit.masters._actions import Cancel, Close, Dial, Ping, Step, Watch
from minionkit.masters._backoff import History, RetryAfter
from minionkit.masters._endpoints import Endpoint, Master, Socket, socket_of
from minionkit.masters._events import AttemptFailed, Connected, Disconnected, PingMissed, Reason
from minionkit.masters._timings import Timings

# Three distinct classes before Python 3.11.
TIMEOUTS = (TimeoutError, asyncio.TimeoutError, concurrent.futures.TimeoutError)
# Calls that never return each hold a thread, so an address with this many gets no more.
MAX_STUCK_CALLS = 8
# The same for all the addresses of a master, since a name can give new ones without end.
MAX_CALLS_PER_MASTER = 128

LinkCall = Dial | Ping | Close | Watch
C = TypeVar("C", bound=LinkCall)


@attrs.define(eq=False)
class Link:
    """One connection, from its dial on. It is a trial until it has a `reason` to be in use."""

    endpoint: Endpoint
    master: Master  # starts as the endpoint's, and follows the address if that is renamed
    started: float
    deadline: float  # of the dial and first ping together; after that, the next heartbeat
    handle: Any = None  # what the application's dial returned
    dialled: bool = False
    call: Dial | Ping | None = None  # never two at once
    watch: Watch | None = None
    overdue: bool = False  # the call belongs to an earlier heartbeat
    unanswered: bool = True  # this heartbeat has had no answer
    extended: bool = False  # the deadline was put off, since the agent itself was late
    extended_call: Dial | Ping | None = None  # the call that was running then
    answers: int = 0
    answers_on_trial: int = 0
    misses: int = 0
    reason: Reason | None = None
    unlisted: bool = False  # set_masters() has removed its master
    pinged_at: float = 0.0
    first_answer_at: float = 0.0
    rtt: float | None = None


class Links:
    """All of a selector's links, at most one to an address. Actions and events go in `steps`."""

    def __init__(self, timings: Timings, rng: random.Random) -> None:
        self.open: dict[Socket, Link] = {}
        self.histories: defaultdict[Socket, History] = defaultdict(History)
        self.steps: list[Step] = []
        self.changed = True  # the planner must run again
        self.watched = False  # whether each link gets a Watch
        self._running: dict[LinkCall, Link] = {}
        self._timings = timings
        self._rng = rng
        # Addresses that fail in step share their jitter, and so stay in step. Listing more masters
        # then does not make more of a fleet dial in any one second.
        self._jitter = functools.lru_cache(maxsize=1)(lambda failures: rng.uniform(2 / 3, 1))

    def dial(self, endpoint: Endpoint, master: Master, now: float) -> Link:
        timeout, socket = self._timings.connect_timeout, socket_of(endpoint)
        link = self.open[socket] = Link(endpoint, master, now, now + timeout)
        history = self.histories[socket]
        history.tried, history.waived = now, False
        if stuck := self._too_many_calls(endpoint):
            advice = "dial, ping and close must keep to a timeout, and close must end watch"
            self.fail(link, TimeoutError(f"{stuck} earlier calls have not returned: {advice}"), now)
        else:
            link.call = self._start(link, Dial(endpoint, timeout))
        return link

    def use(self, link: Link, reason: Reason) -> None:
        link.reason, link.answers_on_trial = reason, link.answers
        self.steps.append(Connected(link.endpoint, link.handle, reason))
        self.changed = True

    def drop(self, link: Link, reason: Reason, error: BaseException | None = None) -> None:
        """Close a link without counting a failure against its address."""
        del self.open[socket_of(link.endpoint)]
        self.changed = True
        if link.reason:
            self.steps.append(Disconnected(link.endpoint, link.handle, reason, error))
        if link.call and not link.overdue:
            self.steps.append(Cancel(link.call))
        if link.watch:
            link.watch.is_closed = True
            self.steps.append(Cancel(link.watch))
        if link.dialled:
            self._close(link)

    def fail(
        self, link: Link, error: BaseException | None, now: float, reason: Reason = Reason.BROKEN
    ) -> None:
        """Close a link, and back off from its address."""
        error = ConnectionError("the link has ended") if error is None else error
        history = self.histories[socket_of(link.endpoint)]
        history.failures, history.error = history.failures + 1, error
        history.failed_as, history.jitter = link.endpoint, self._jitter(history.failures)
        if isinstance(error, RetryAfter):
            history.send_away(error, now, self._rng)
            reason = Reason.RETRY_AFTER
        if link.answers:
            history.tried = now
        else:
            history.turn += 1
        if link.answers == 1:
            history.false_starts += 1
        if link.reason:
            in_use = link.answers - link.answers_on_trial
            history.lost(link.answers, in_use, after_failback=link.reason is Reason.FAILBACK)
        else:
            self.steps.append(AttemptFailed(link.endpoint.master.host, link.endpoint, error))
        self.drop(link, reason, error)

    def is_open(self, link: Link) -> bool:
        return self.open.get(socket_of(link.endpoint)) is link

    def next_tick(self) -> float:
        return min([link.deadline for link in self.open.values()], default=math.inf)

    def tick(self, now: float) -> None:
        for link in [link for link in self.open.values() if link.deadline <= now]:
            may_extend = link.unanswered and not link.extended
            if may_extend and (grace := self._timings.grace(late=now - link.deadline)):
                self._extend(link, now, grace)
            else:
                self._heartbeat(link, now)

    def finish(self, call: LinkCall, result: Any, error: BaseException | None, now: float) -> None:
        link = self._running.pop(call, None)
        if link is None or isinstance(call, Close):
            return
        if call is link.call:
            link.call = None
        if isinstance(call, Dial) and error is None:
            self._dialled(link, result, now)
        elif not self.is_open(link):
            if isinstance(error, RetryAfter):  # late, but the master still means it
                self.histories[socket_of(link.endpoint)].send_away(error, now, self._rng)
                self.changed = True
        elif isinstance(call, Ping):
            self._pinged(link, call, result, error, now)
        elif not isinstance(error, asyncio.CancelledError):
            self.fail(link, error, now)

    def _dialled(self, link: Link, handle: Any, now: float) -> None:
        link.handle, link.dialled, link.extended = handle, True, False
        if not self.is_open(link):
            self._close(link)
            return
        if self.watched:
            link.watch = self._start(link, Watch(link.endpoint, handle))
        self._ping(link, now)

    def _extend(self, link: Link, now: float, grace: float) -> None:
        """Extend the deadline, once per call: we were stalled, so a reply may be waiting unread."""
        link.extended, link.extended_call, link.deadline = True, link.call, now + grace
        if link.call is None and link.dialled:
            self._ping(link, now)

    def _heartbeat(self, link: Link, now: float) -> None:
        if link.unanswered and not self._count_miss(link, now):
            return
        link.unanswered, link.extended, link.deadline = True, False, now + self._timings.heartbeat
        if link.call is None:
            self._ping(link, now)
        elif not link.overdue:
            link.overdue = True
            self.steps.append(Cancel(link.call))

    def _count_miss(self, link: Link, now: float) -> bool:
        """Count an unanswered heartbeat, and return whether the link stays open."""
        link.misses += 1
        if link.reason is None:
            limit = self._timings.heartbeat if link.answers else self._timings.connect_timeout
            silent = "no answer to a ping" if link.dialled else "the dial did not finish"
            self.fail(link, TimeoutError(f"{silent} within {limit:g} s"), now)
            return False
        self.steps.append(PingMissed(link.endpoint, link.misses))
        if link.misses >= self._timings.misses:
            error = TimeoutError(f"no answer to {link.misses} pings in a row")
            self.fail(link, error, now, Reason.SILENT)
            return False
        return True

    def _pinged(
        self, link: Link, ping: Ping, result: Any, error: BaseException | None, now: float
    ) -> None:
        if error is not None and not isinstance(error, (*TIMEOUTS, asyncio.CancelledError)):
            self.fail(link, error, now)
        elif link.overdue:
            link.overdue = False
            self._ping(link, now)
        elif error is None and result is not False:
            self._answered(link, now)
        elif ping is link.extended_call:  # its own timeout was not extended
            self._ping(link, now)

    def _answered(self, link: Link, now: float) -> None:
        link.unanswered, link.misses, link.answers = False, 0, link.answers + 1
        link.rtt = now - link.pinged_at
        if link.answers == 1:
            link.first_answer_at = now
        if link.answers == 1 or link.extended:
            link.deadline = now + self._timings.heartbeat
        if link.answers <= 2:  # later answers tell the history nothing new
            self.histories[socket_of(link.endpoint)].answered(link.answers)
        if link.reason is None:
            self.changed = True

    def _ping(self, link: Link, now: float) -> None:
        if link.deadline > now:
            link.pinged_at = now
            link.call = self._start(link, Ping(link.endpoint, link.handle, link.deadline - now))

    def _start(self, link: Link, call: C) -> C:
        self._running[call] = link
        self.steps.append(call)
        return call

    def _close(self, link: Link) -> None:
        self._start(link, Close(link.endpoint, link.handle))

    def _too_many_calls(self, endpoint: Endpoint) -> int:
        """The limit on unfinished calls that a dial of `endpoint` would pass, or 0."""
        # A reader may go on until its peer notices the close, so it counts only for the master.
        stuck = [call.endpoint for call in self._running if not isinstance(call, Watch)]
        if sum(socket_of(each) == socket_of(endpoint) for each in stuck) >= MAX_STUCK_CALLS:
            return MAX_STUCK_CALLS
        of_master = sum(call.endpoint.master == endpoint.master for call in self._running)
        return MAX_CALLS_PER_MASTER if of_master >= MAX_CALLS_PER_MASTER else 0
