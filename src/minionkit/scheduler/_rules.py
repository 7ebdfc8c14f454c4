"""A job's zone, filters and splay, with the schedule's defaults filled in."""

import hashlib
import math
from bisect import bisect_right
from datetime import tzinfo
from typing import NamedTuple

import attrs

from minionkit.jobs import Cron, Job, Moment, Settings, Splay, Window
from minionkit.jobs._internal import find_zone
from minionkit.scheduler._records import SkipReason

NEVER = math.inf
# Times closer than this are one instant: a float holds today's time only to 0.2 µs.
INSTANT = 1e-5


class Block(NamedTuple):
    reason: SkipReason
    until: float | None = None  # when it lifts, if it covers more than one run


class _Gate(NamedTuple):
    reason: SkipReason
    window: Window
    passes_inside: bool


@attrs.frozen
class Rules:
    zone: tzinfo
    seed: str = ""
    gates: tuple[_Gate, ...] = ()
    skip_explicit: tuple[float, ...] = ()
    splay: Splay | None = None
    stand_in: Job | None = None

    @property
    def are_plain(self) -> bool:
        """Whether every slot simply fires."""
        return not (self.gates or self.skip_explicit or self.splay)

    def block(self, instant: float) -> Block | None:
        """The first window that forbids a launch at `instant`."""
        for reason, window, passes_inside in self.gates:
            if window.contains(instant, self.zone) != passes_inside:
                return Block(reason, self._next_change(window, instant))
        return None

    def is_listed(self, slot: float) -> bool:
        """Whether skip_explicit names `slot`. People list seconds; an interval has fractions."""
        index = bisect_right(self.skip_explicit, slot + INSTANT)
        return index > 0 and slot + INSTANT < self.skip_explicit[index - 1] + 1

    def stand_in_for(self, reason: SkipReason) -> Job | None:
        """The job that runs skip_function in place of a blocked run, where Salt would."""
        job = self.stand_in
        if job and job.range and reason is SkipReason.OUTSIDE_RANGE:
            return None if job.range.invert else job
        return job if reason in (SkipReason.IN_SKIP_RANGE, SkipReason.SKIP_EXPLICIT) else None

    def restart_in(self, window: Window, opens: float, period: float) -> float:
        """Where an interval restarts once its range opens.

        That is the opening, unless the skip window would then swallow every run, day after day.
        """
        block = self.block(opens)
        if block and block.reason is SkipReason.IN_SKIP_RANGE and block.until:
            closes = self._next_change(window, opens)
            if block.until < closes <= opens - (opens - block.until) // period * period:
                return block.until
        return opens

    def delay(self, slot: float, *, key: float, gap: float) -> float:
        """The splay of the run at `slot`, drawn by `key`, with the next slot `gap` later."""
        if self.splay is None or self.block(slot) or self.is_listed(slot):
            return 0.0
        closes = min((self._next_change(gate.window, slot) for gate in self.gates), default=NEVER)
        # No run leaves its window or overtakes the next, with a second to spare for lateness.
        room = max(closes - slot - 1, 0)
        # Drawing anew from what is left keeps a fleet from piling up at the window's end.
        least = self.splay.start if self.splay.start <= room else 0
        width = min(self.splay.end - least, room - least, max(gap - 1, 0))
        digest = hashlib.sha256(f"{self.seed}\0{key:.3f}".encode(errors="replace")).digest()
        draw = int.from_bytes(digest[:6], "big")
        if width >= 1 and not (self.splay.start % 1 or self.splay.end % 1):
            return least + draw % (int(width + INSTANT) + 1)
        return least + width * draw / 2**48

    def _next_change(self, window: Window, instant: float) -> float:
        change = window.next_change(instant, self.zone)
        return NEVER if change is None else change


def rules_for(job: Job, settings: Settings, plain: Rules, agent_id: str) -> Rules:
    """`plain` holds just the scheduler's zone, and is shared by all jobs that need no more."""
    zone = find_zone(job.timezone) if job.timezone else plain.zone
    splay = job.splay if job.splay is not None else settings.splay
    splay = splay if splay and splay.end else None
    quiet = job.skip_during_range or settings.skip_during_range
    hashed = isinstance(job.trigger, Cron) and job.trigger.hashed
    if not (splay or quiet or hashed or job.range or job.after or job.until or job.skip_explicit):
        return Rules(zone) if job.timezone else plain
    # The skip window comes last: it books a make-up run, which the others must have allowed.
    windows = (
        (SkipReason.PAST_UNTIL, job.until and Window(None, job.until), True),
        (SkipReason.BEFORE_AFTER, job.after and Window(job.after, None), True),
        (SkipReason.OUTSIDE_RANGE, job.range, True),
        (SkipReason.IN_SKIP_RANGE, quiet, False),
    )
    gates = tuple(_Gate(reason, window, inside) for reason, window, inside in windows if window)
    stand_in = None
    if settings.skip_function:
        stand_in = attrs.evolve(job, function=settings.skip_function, args=(), kwargs={})
    seed = f"{agent_id}\0{job.name}"
    return Rules(zone, seed, gates, instants(job.skip_explicit, zone), splay, stand_in)


def instants(dated: tuple[Moment, ...], zone: tzinfo) -> tuple[float, ...]:
    found = {moment.next_after(-NEVER, zone) for moment in dated}
    return tuple(sorted(instant for instant in found if instant is not None))
