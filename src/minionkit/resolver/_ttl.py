"""Cache entries, and the rules for when they expire. No I/O."""

from collections.abc import Mapping
from typing import Any

import attrs

from minionkit.resolver._records import PROVISIONAL_TTL, Origin, Question, Records, Reply

RETRY_AFTER_FAILURE = 1.0  # short, so that the end of an outage is noticed at once
# After this many failed lookups in a row, the wait doubles. A restart or a change of records is
# over by then, so those are noticed at once.
QUICK_RETRIES = 60
MAX_DOUBLINGS = 3  # 8 s: a name that comes back is still found soon
# Timers can fire slightly early. A caller that slept for a TTL must find the entry expired.
EARLY = 0.001


@attrs.frozen(kw_only=True)
class Limits:
    min_ttl: float
    max_ttl: float
    max_negative_ttl: float
    max_stale: float

    def expiry(self, records: Records, asked: float, now: float) -> float:
        cap = self.max_ttl if records.values else self.max_negative_ttl
        # A TTL runs from the question, so a slow reply does not stretch it.
        return max(asked + min(records.ttl, cap), now + min(self.min_ttl, cap))

    def cached(self, records: Records, asked: float, now: float) -> "CachedRecords":
        expires = self.expiry(records, asked, now)
        return CachedRecords(records.values, expires, expires + self.max_stale)


@attrs.frozen
class CachedRecords:
    values: tuple[Any, ...]
    expires: float
    discard_at: float


@attrs.frozen
class Entry:
    held: Mapping[str, CachedRecords]  # by record type; none is empty
    origin: Origin | None
    refresh_at: float
    failure: str | None
    asked: float  # when its lookup began
    updated_at: float
    failed_lookups: int  # in a row, each with no records
    early_lookups: int  # in a row, each brought forward by `expired`
    expired_early: bool = False

    def expired(self) -> "Entry":
        """This entry, due as soon as the limit on early lookups allows."""
        allowed = self.updated_at + _backoff(self.early_lookups)
        if self.failed_lookups or allowed >= self.refresh_at:
            return self
        return attrs.evolve(self, refresh_at=allowed, expired_early=True)

    def due(self, now: float) -> bool:
        return now >= self.refresh_at - EARLY

    def usable(self, now: float) -> dict[str, CachedRecords]:
        return {kind: held for kind, held in self.held.items() if now < held.discard_at}

    def view(self, now: float, ttl: float | None = None) -> "CachedAnswer":
        usable = self.usable(now).values()
        return CachedAnswer(
            values=tuple(value for held in usable for value in held.values),
            ttl=self.refresh_at - now if ttl is None else ttl,
            stale=any(now >= held.expires - EARLY for held in usable),
            origin=self.origin,
            failure=self.failure,
        )


@attrs.frozen
class CachedAnswer:
    """An entry as it stands at one moment."""

    values: tuple[Any, ...]
    ttl: float
    stale: bool
    origin: Origin | None
    failure: str | None


def updated(
    old: Entry | None, question: Question, reply: Reply, limits: Limits, asked: float, now: float
) -> Entry:
    """The entry after a lookup: what was answered is replaced, and the rest is kept."""
    # Addresses that came from two places may belong to two machines, so they are never mixed.
    kept = old.usable(now) if old and (not reply.found or reply.origin == old.origin) else {}
    held, expiries = {}, []
    for kind in question.types:
        records = reply.records.get(kind)
        if records is None and kind in kept:
            held[kind] = kept[kind]
        elif records is not None and records.values:
            held[kind] = limits.cached(records, asked, now)
            expiries.append(held[kind].expires)

    if reply.failure:
        expiries.append(now + (PROVISIONAL_TTL if reply.found else RETRY_AFTER_FAILURE))
    elif not reply.found:
        expiries += [limits.expiry(none, asked, now) for none in reply.records.values()]
    origin = reply.origin if reply.found else old.origin if old and held else None
    failed = 0 if reply.found else 1 + (old.failed_lookups if old else 0)
    early = old.early_lookups + 1 if old and old.expired_early else 0
    refresh_at = min(expiries)
    if failed > QUICK_RETRIES:
        refresh_at = max(refresh_at, now + min(_backoff(failed - QUICK_RETRIES), limits.max_ttl))
    return Entry(held, origin, refresh_at, reply.failure, asked, now, failed, early)


def revised(entry: Entry, late: Reply, limits: Limits, asked: float) -> Entry:
    """The entry with a lookup's late reply. A newer lookup's entry gains only what it lacks."""
    is_newer = entry.asked != asked
    is_partial = entry.failure and not entry.failed_lookups and entry.origin == late.origin
    if late.failure or (is_newer and not is_partial):
        return entry
    now = entry.updated_at  # the floor on TTLs must not give old records a new life
    held = {
        kind: limits.cached(new, asked, now) for kind, new in late.records.items() if new.values
    }
    if is_newer:
        held |= {kind: each for kind, each in entry.held.items() if each.expires > entry.asked}
    refresh_at = min((each.expires for each in held.values()), default=now)
    if entry.expired_early:
        refresh_at = min(refresh_at, entry.refresh_at)
    return attrs.evolve(entry, held=held, refresh_at=refresh_at, failure=None)


def _backoff(doublings: int) -> float:
    return RETRY_AFTER_FAILURE * 2.0 ** min(doublings, MAX_DOUBLINGS)
