"""What the cache knows of one name, and the rules for when that expires. No I/O and no lock."""

import math
from typing import Any, NamedTuple

import attrs

from minionkit.resolver._answers import Answer, ResolveError
from minionkit.resolver._records import PROVISIONAL_TTL, Origin, Question, Reply

RETRY_AFTER_FAILURE = 1.0  # short, so that the end of an outage is noticed at once
# After this many failed lookups in a row, the wait doubles. A restart or a change of records is
# over by then, so those are noticed at once.
QUICK_RETRIES = 60
MAX_DOUBLINGS = 3  # 8 s: a name that comes back is still found soon
STALE_WAIT = 0.5  # how long callers wait for a lookup before they get an expired answer
# Timers can fire slightly early. A caller that slept for a TTL must find the entry expired.
EARLY = 0.001

_WANTED = {"A": "IPv4 address", "AAAA": "IPv6 address", "SRV": "SRV target"}


@attrs.frozen(kw_only=True)
class Limits:
    min_ttl: float
    max_ttl: float
    max_negative_ttl: float
    max_stale: float


class Held(NamedTuple):
    values: tuple[Any, ...]
    expires: float


@attrs.define(eq=False)
class Entry:
    """A name's records. A reply replaces those of the types that it has, and keeps the rest."""

    question: Question
    limits: Limits
    origin: Origin | None = None  # of the records, if there are any
    reply: Reply = attrs.Factory(Reply)  # of the latest lookup
    _held: dict[str, Held] = attrs.Factory(dict)  # by type
    _asked: float = -math.inf  # when the latest lookup began
    answered: float = -math.inf
    refresh_at: float = -math.inf
    _failed_lookups: int = 0  # in a row, each with no records
    _early_lookups: int = 0  # in a row, each brought forward by `expire`
    _is_expired: bool = False

    def record(self, reply: Reply, asked: float, now: float) -> None:
        """Take the reply to a new lookup."""
        self._failed_lookups = 0 if reply.found else self._failed_lookups + 1
        self._early_lookups = self._early_lookups + 1 if self._is_expired else 0
        self.reply, self._asked, self.answered, self._is_expired = reply, asked, now, False
        self._hold(reply, asked)
        self._schedule()

    def revise(self, late: Reply, asked: float) -> None:
        """Take a fuller reply to a lookup. That of a newer lookup still outranks it."""
        if late.failure:
            return
        if asked == self._asked:
            self.reply = late
        self._hold(late, asked)
        self._hold(self.reply, self._asked)
        self._schedule()

    def expire(self) -> None:
        """Make the entry due as soon as the limit on early lookups allows."""
        allowed = self.answered + _backoff(self._early_lookups)
        if not self._failed_lookups and allowed < self.refresh_at:
            self.refresh_at, self._is_expired = allowed, True

    def is_due(self, now: float) -> bool:
        return now >= self.refresh_at - EARLY

    def usable(self, now: float) -> list[Held]:
        oldest = now - self.limits.max_stale
        return [held for held in self._held.values() if held.values and held.expires > oldest]

    def answer(self, now: float) -> Answer:
        """The records of all types, which for a service are its targets. Raises ResolveError."""
        ttl = self.refresh_at - now if now < self.refresh_at else STALE_WAIT
        if self.origin and (usable := self.usable(now)):
            values = tuple(value for held in usable for value in held.values)
            is_stale = any(now >= held.expires - EARLY for held in usable)
            return Answer(values, ttl, is_stale, self.origin.source)
        name, failure = self.question.name, self.reply.failure
        wanted = _WANTED.get("".join(self.question.types), "address")
        message = f"{name} has no {wanted}; check its spelling and its DNS records"
        if failure:
            message = f"cannot look up {name}: {failure}; check the name servers"
        raise ResolveError(message, retry_after=ttl, not_found=not failure)

    def _hold(self, reply: Reply, asked: float) -> None:
        limits = self.limits
        if reply.found and reply.origin != self.origin:
            # Addresses that came from two places may belong to two machines, so are never mixed.
            self.origin, self._held = reply.origin, {}
        for kind, records in reply.records.items():
            cap = limits.max_ttl if records.values else limits.max_negative_ttl
            # A TTL runs from the question, so a slow reply does not stretch it.
            expires = max(asked + min(records.ttl, cap), self.answered + min(limits.min_ttl, cap))
            self._held[kind] = Held(records.values, expires)
        if not self.usable(self.answered):
            self.origin = None

    def _schedule(self) -> None:
        reply = self.reply
        times = [self._held[kind].expires for kind, each in reply.records.items() if each.values]
        if reply.failure:
            times.append(self.answered + (PROVISIONAL_TTL if times else RETRY_AFTER_FAILURE))
        self.refresh_at = min(times or [self._held[kind].expires for kind in reply.records])
        if self._failed_lookups > QUICK_RETRIES:
            wait = min(_backoff(self._failed_lookups - QUICK_RETRIES), self.limits.max_ttl)
            self.refresh_at = max(self.refresh_at, self.answered + wait)
        if self._is_expired:
            self.expire()


def _backoff(doublings: int) -> float:
    return RETRY_AFTER_FAILURE * 2.0 ** min(doublings, MAX_DOUBLINGS)
