"""Decides when a minion should sign in again because its master's name has moved. No I/O."""

import math
from collections import deque
from collections.abc import Iterable

# A working link is left only once the new answer has held for this long, in seconds. That is time
# for a pool to show itself, if it rotates with each query or has the common TTL of 5 s.
SETTLE = 6
# A drop is an answer that lacks an address of the one before. It is quick if it comes within this
# many TTLs of the last. One quick drop may be an operator's correction, unless it brings back the
# minion's own address. That, or two quick drops in a row, marks the name as a rotating pool.
_QUICK_TTLS = 3
# So do this many drops in an hour.
_DROPS_AN_HOUR = 6
# It is an ordinary name again once it has been still for this many of its own periods.
_STILL_PERIODS = 20
# Seconds between attempts to move. The first outlasts the 5 s that Salt may take to close a link,
# and each is twice the last until the minion is where the name points.
_FIRST_WAIT, _LONGEST_WAIT = 8, 120


class Follower:
    """What is known of one master name: its answers over time, and the minion's link to it."""

    def __init__(self) -> None:
        self.known: set[str] = set()  # every address that the name has had
        self.address: str | None = None  # where the minion is, or last was, connected
        self.is_linked = False
        self.answer: set[str] = set()
        self._ttl = 0.0
        self._drops: deque[float] = deque(maxlen=_DROPS_AN_HOUR)
        self._was_quick = False
        self._pool_until = self._next_attempt = -math.inf
        self._wait: float = _FIRST_WAIT

    def observe(
        self, now: float, addresses: Iterable[str], ttl: float, links: Iterable[str]
    ) -> None:
        """Record a fresh DNS answer, and the addresses that the minion is connected to."""
        answer, links = set(addresses), set(links)
        # A cache hands out what is left of a TTL, so the largest is the nearest to the real one.
        self._ttl = max(self._ttl, ttl)
        # Before the first answer, the link stands for the one that Salt was given.
        if (self.answer or links) - answer:
            self._note_drop(now, is_return=self.address in answer)
            self._ttl = max(ttl, self._ttl / 2)  # so that a lowered TTL is learnt in the end
        self.answer = answer
        self.known |= answer
        self.is_linked = bool(links)
        if links:
            # Two names can share an address, so prefer the link that fits this one best.
            self.address = min(links, key=lambda each: (each not in answer, each != self.address))
        if links & answer:
            self._wait, self._next_attempt = _FIRST_WAIT, -math.inf

    def _note_drop(self, now: float, *, is_return: bool) -> None:
        drops = self._drops
        is_quick = bool(drops) and now - drops[-1] <= _QUICK_TTLS * self._ttl
        if is_quick and (is_return or self._was_quick):
            self._hold(now, period=max(now - drops[-1], self._ttl))
        self._was_quick = is_quick
        drops.append(now)
        if len(drops) == _DROPS_AN_HOUR and now - drops[0] <= 3600:
            self._hold(now, period=(now - drops[0]) / (len(drops) - 1))
        elif now < self._pool_until:
            self._hold(now, period=self._ttl)

    def _hold(self, now: float, period: float) -> None:
        self._pool_until = max(self._pool_until, now + _STILL_PERIODS * period)

    def is_misplaced(self) -> bool:
        """Whether the minion has signed in before, and has no link to an address of the answer."""
        return self.address is not None and not (self.is_linked and self.address in self.answer)

    def is_settling(self, now: float) -> bool:
        """Whether the name seems to be re-pointed, and a few more samples will tell."""
        is_recent = bool(self._drops) and now - self._drops[-1] < SETTLE
        return self.is_misplaced() and is_recent and now >= self._pool_until

    def is_repointed(self, now: float) -> bool:
        """Whether the name has really left the minion's address, so that a good link should go."""
        is_steady = now >= self._pool_until and not self.is_settling(now)
        return self.address not in self.answer and is_steady

    def may_attempt(self, now: float) -> bool:
        """Whether the wait after the last attempt to move is over."""
        return now >= self._next_attempt

    def attempted(self, now: float) -> None:
        """Record an attempt to move, whatever came of it."""
        self._next_attempt = now + self._wait
        self._wait = min(2 * self._wait, _LONGEST_WAIT)
