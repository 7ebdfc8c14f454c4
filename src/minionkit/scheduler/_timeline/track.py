"""A cursor over a series of slots. A slot is when to run; its launch may be later, by splay."""

from bisect import bisect_right
from datetime import tzinfo
from typing import Protocol

import attrs

from minionkit.scheduler._records import LAST_INSTANT
from minionkit.scheduler._timeline.filters import INSTANT, MARGIN, NEVER, Rules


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
class Dates:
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
    """A position in a series of slots. Their launches are in the same order as the slots."""

    slots: Slots
    rules: Rules
    done: float = -NEVER  # the latest slot that was launched or skipped
    slot: float = NEVER  # the next one
    at: float = NEVER  # and its launch
    start_up: float = -NEVER  # the slot that is an interval's start-up run, and so has no splay

    def seek(self, since: float) -> None:
        """Go to the first slot at or after `since` that is not done."""
        after = max(since - MARGIN, self.done)
        self._move_to(self.after(after) if after < NEVER else NEVER)

    def pass_through(self, slot: float) -> None:
        """Count every slot up to `slot` as done, without walking them."""
        self.done = slot
        self._move_to(self.after(slot))

    def latest_due(self, limit: float) -> float:
        """The latest slot that launches by `limit`. The next one must be such a slot."""
        least = self.rules.splay.start if self.rules.splay else 0
        # Splay never carries a launch past the next, so every slot before this one is due.
        slot = max(self.before(self._last_until(limit - least)), self.slot)
        while self.launch_of(following := self.after(slot)) <= limit:
            slot = following
        return slot

    def launch_of(self, slot: float) -> float:
        if not self.rules.splay or slot == NEVER or abs(slot - self.start_up) <= INSTANT:
            return slot
        # An interval's slots are known by number, since a step of the clock moves them.
        key = self.slots.number(slot) if isinstance(self.slots, Grid) else slot
        return slot + self.rules.delay(slot, key=key, gap=self.after(slot) - slot)

    def after(self, instant: float) -> float:
        slot = self.slots.next_after(instant, self.rules.zone, self.rules.seed)
        return NEVER if slot is None else slot

    def before(self, instant: float) -> float:
        return self._last_until(instant - MARGIN) if instant > -NEVER else instant

    def _last_until(self, instant: float) -> float:
        slot = self.slots.last_until(instant, self.rules.zone, self.rules.seed)
        return -NEVER if slot is None else slot

    def _move_to(self, slot: float) -> None:
        self.slot, self.at = slot, self.launch_of(slot)
