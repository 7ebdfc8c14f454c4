"""Runs each link: dialling, heartbeats, deadlines and closing. The planner chooses the links."""

import asyncio
import concurrent.futures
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
Error = BaseException | None
C = TypeVar("C", bound=LinkCall)


@attrs.define(eq=False)
class Link:
    """One connection, from its dial on. It is a trial until it has a `reason` to be in use."""

    endpoint: Endpoint
    master: Master  # starts as the endpoint's, and follows the address if that is renamed
    socket: Socket
    history: History  # of that address
    started: float
    deadline: float  # of the dial and first ping together; after that, the next heartbeat
    handle: Any = None  # what the application's dial returned
    dialled: bool = False
    is_open: bool = True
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
        self.timings, self.rng = timings, rng
        # Addresses that fail in step share their jitter, and so stay in step. Listing more masters
        # then does not make more of a fleet dial in any one second.
        self._jitter = 0, 1.0  # after how many failures in a row, and the factor

    def dial(self, endpoint: Endpoint, master: Master, now: float) -> Link:
        timeout, socket = self.timings.connect_timeout, socket_of(endpoint)
        history = self.histories[socket]
        history.tried, history.waived = now, False
        link = self.open[socket] = Link(endpoint, master, socket, history, now, now + timeout)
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

    def drop(self, link: Link, reason: Reason = Reason.STOPPED, error: Error = None) -> None:
        """Close a link without counting a failure against its address."""
        del self.open[link.socket]
        link.is_open, self.changed = False, True
        if link.reason:
            self.steps.append(Disconnected(link.endpoint, link.handle, reason, error))
        if link.call and not link.overdue:
            self.steps.append(Cancel(link.call))
        if link.watch:
            link.watch.is_closed = True
            self.steps.append(Cancel(link.watch))
        if link.dialled:
            self._start(link, Close(link.endpoint, link.handle))

    def fail(self, link: Link, error: Error, now: float, reason: Reason = Reason.BROKEN) -> None:
        """Close a link, and back off from its address."""
        error = ConnectionError("the link has ended") if error is None else error
        history = link.history
        history.failures, history.error = history.failures + 1, error
        if self._jitter[0] != history.failures:
            self._jitter = history.failures, self.rng.uniform(2 / 3, 1)
        history.failed_as, history.jitter = link.endpoint, self._jitter[1]
        if isinstance(error, RetryAfter):
            history.send_away(error, now, self.rng)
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

    def next_tick(self) -> float:
        return min([link.deadline for link in self.open.values()], default=math.inf)

    def tick(self, now: float) -> None:
        for link in [link for link in self.open.values() if link.deadline <= now]:
            grace = self.timings.grace(late=now - link.deadline)
            if grace and link.unanswered and not link.extended:
                self._extend(link, now, grace)
            elif not link.unanswered or self._count_miss(link, now):
                self._heartbeat(link, now)

    def finish(self, call: LinkCall, result: Any, error: Error, now: float) -> None:
        link = self._running.pop(call, None)
        if link is None or isinstance(call, Close):
            return
        if call is link.call:
            link.call = None
        if isinstance(call, Dial) and error is None:
            self._dialled(link, result, now)
        elif not link.is_open:
            if isinstance(error, RetryAfter):  # late, but the master still means it
                self.histories[link.socket].send_away(error, now, self.rng)
                self.changed = True
        elif isinstance(call, Ping):
            self._pinged(link, call, result, error, now)
        elif not isinstance(error, asyncio.CancelledError):
            self.fail(link, error, now)

    def _dialled(self, link: Link, handle: Any, now: float) -> None:
        link.handle, link.dialled, link.extended = handle, True, False
        if not link.is_open:
            self._start(link, Close(link.endpoint, handle))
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
        link.unanswered, link.extended, link.deadline = True, False, now + self.timings.heartbeat
        if link.call is None:
            self._ping(link, now)
        elif not link.overdue:
            link.overdue = True
            self.steps.append(Cancel(link.call))

    def _count_miss(self, link: Link, now: float) -> bool:
        """Count an unanswered heartbeat, and return whether the link stays open."""
        link.misses += 1
        if link.reason is None:
            limit = self.timings.heartbeat if link.answers else self.timings.connect_timeout
            silent = "no answer to a ping" if link.dialled else "the dial did not finish"
            self.fail(link, TimeoutError(f"{silent} within {limit:g} s"), now)
        else:
            self.steps.append(PingMissed(link.endpoint, link.misses))
            if link.misses >= self.timings.misses:
                error = TimeoutError(f"no answer to {link.misses} pings in a row")
                self.fail(link, error, now, Reason.SILENT)
        return link.is_open

    def _pinged(self, link: Link, ping: Ping, result: Any, error: Error, now: float) -> None:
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
            link.deadline = now + self.timings.heartbeat
        link.history.answered(link.answers)
        self.changed |= link.reason is None

    def _ping(self, link: Link, now: float) -> None:
        if link.deadline > now:
            link.pinged_at = now
            link.call = self._start(link, Ping(link.endpoint, link.handle, link.deadline - now))

    def _start(self, link: Link, call: C) -> C:
        self._running[call] = link
        self.steps.append(call)
        return call

    def _too_many_calls(self, endpoint: Endpoint) -> int:
        """The limit on unfinished calls that a dial of `endpoint` would pass, or 0."""
        # A reader may go on until its peer notices the close, so it counts only for the master.
        stuck = [call.endpoint for call in self._running if not isinstance(call, Watch)]
        if sum(socket_of(each) == socket_of(endpoint) for each in stuck) >= MAX_STUCK_CALLS:
            return MAX_STUCK_CALLS
        of_master = sum(call.endpoint.master == endpoint.master for call in self._running)
        return MAX_CALLS_PER_MASTER if of_master >= MAX_CALLS_PER_MASTER else 0
