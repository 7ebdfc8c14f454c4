"""A cursor over a series of slots. A slot is when to run; its launch may be later, by splay."""

from bisect import bisect_right
from datetime import tzinfo
from typing import Protocol

import attrs

from minionkit.scheduler._records import LAST_INSTANT
from minionkit.scheduler._rules import INSTANT, NEVER, Rules


class Slots(Protocol):
    def next_after(self, instant: float, zone: tzinfo, seed: str, /) -> float | None: ...
    def last_until(self, instant: float, zone: tzinfo, seed: str, /) -> float | None: ...


@attrs.frozen(weakref_slot=False)
class Grid:
    """An interval's slots, computed from the origin so that rounding never adds up."""

    period: float
    origin: float

    def next_after(self, instant: float, zone: tzinfo, seed: str) -> float | None:
        passed = (instant - self.origin + INSTANT) // self.period
        slot = self.origin + (passed + 1) * self.period if passed >= 0 else self.origin
        return slot if slot < LAST_INSTANT else None

    def last_until(self, instant: float, zone: tzinfo, seed: str) -> float | None:
        return self.origin + self.number(instant) * self.period

    def number(self, instant: float) -> float:
        return (instant - self.origin + INSTANT) // self.period


@attrs.frozen
class Shots:
    """The slots that have a date, in order."""

    instants: tuple[float, ...]

    def next_after(self, instant: float, zone: tzinfo, seed: str) -> float | None:
        index = bisect_right(self.instants, instant)
        return self.instants[index] if index < len(self.instants) else None

    def last_until(self, instant: float, zone: tzinfo, seed: str) -> float | None:
        index = bisect_right(self.instants, instant)
        return self.instants[index - 1] if index else None


@attrs.define(eq=False, weakref_slot=False)
class Track:
    slots: Slots
    rules: Rules
    done: float = -NEVER  # the latest slot that was launched or skipped
    slot: float = NEVER  # the next one
    at: float = NEVER  # and its launch
    start_up: float = -NEVER  # the slot that is an interval's start-up run, and so has no splay

    def seek(self, since: float) -> None:
        """Go to the first slot at or after `since` that is not done."""
        after = max(since - 2 * INSTANT, self.done)
        self._move_to(self._after(after) if after < NEVER else NEVER)

    def pop(self) -> float:
        self.done = self.slot
        self._move_to(self._after(self.slot))
        return self.done

    def drop_through(self, limit: float) -> list[float]:
        """Discard the launches due by `limit` without walking them. Returns the first and last."""
        if self.at > limit:
            return []
        first, rules = self.slot, self.rules
        least = rules.splay.start if rules.splay else 0
        # Launches keep their order, so every slot before this one is due.
        last = self.slots.last_until(limit - least, rules.zone, rules.seed)
        if last is not None and last > first:
            self.done = self.slots.last_until(last - 2 * INSTANT, rules.zone, rules.seed) or first
            self._move_to(last)
        while self.at <= limit:
            self.pop()
        return [first, self.done]

    def _move_to(self, slot: float) -> None:
        self.slot = self.at = slot
        if self.rules.splay and slot < NEVER and abs(slot - self.start_up) > INSTANT:
            # An interval's slots are known by number, since a step of the clock moves them.
            key = self.slots.number(slot) if isinstance(self.slots, Grid) else slot
            self.at += self.rules.delay(slot, key=key, gap=self._after(slot) - slot)

    def _after(self, instant: float) -> float:
        slot = self.slots.next_after(instant, self.rules.zone, self.rules.seed)
        return NEVER if slot is None else slot
