"""A job's filters and splay, with the schedule's defaults filled in."""

import hashlib
import math
from bisect import bisect_right
from datetime import tzinfo
from typing import NamedTuple

import attrs

from minionkit.jobs import Job, Settings, Splay, Window
from minionkit.jobs._moments import Moment
from minionkit.scheduler._records import SkipReason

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
    gates: tuple[_Gate, ...]
    skip_explicit: tuple[float, ...]
    splay: Splay | None
    stand_in: Job | None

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
        if self.stand_in is None or reason is not SkipReason.OUTSIDE_RANGE:
            wanted = reason in (SkipReason.IN_SKIP_RANGE, SkipReason.SKIP_EXPLICIT)
        else:
            wanted = not (self.stand_in.range and self.stand_in.range.invert)
        return self.stand_in if wanted else None

    def delay(self, slot: float, seed: str) -> float:
        """The splay of one run. A blocked run has none, and no run leaves its window."""
        if self.splay is None or self.block(slot) or self.is_listed(slot):
            return 0.0
        closes = min(
            (self._next_change(gate.window, slot) for gate in self.gates), default=math.inf
        )
        room = max(closes - slot - 1, 0)  # a second to spare, for a runner that wakes late
        most = min(self.splay.end, room)
        # Drawing anew from what is left keeps a fleet from piling up at the window's end.
        least = self.splay.start if self.splay.start <= most else 0
        digest = hashlib.sha256(f"{seed}\0{slot:.3f}".encode(errors="replace")).digest()
        draw = int.from_bytes(digest[:6], "big")
        if most - least >= 1 and not (self.splay.start % 1 or self.splay.end % 1):
            return least + draw % (int(most - least) + 1)
        return least + (most - least) * draw / 2**48

    def _next_change(self, window: Window, instant: float) -> float:
        change = window.next_change(instant, self.zone)
        return math.inf if change is None else change


def rules_for(job: Job, settings: Settings, zone: tzinfo) -> Rules | None:
    """The job's rules, or None if every slot simply fires."""
    splay = job.splay if job.splay is not None else settings.splay
    splay = splay if splay and splay.end else None
    quiet = job.skip_during_range or settings.skip_during_range
    if not (splay or quiet or job.range or job.after or job.until or job.skip_explicit):
        return None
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
    return Rules(zone, gates, instants(job.skip_explicit, zone), splay, stand_in)


def instants(dated: tuple[Moment, ...], zone: tzinfo) -> tuple[float, ...]:
    found = (moment.next_after(-math.inf, zone) for moment in dated)
    return tuple(sorted(instant for instant in found if instant is not None))
