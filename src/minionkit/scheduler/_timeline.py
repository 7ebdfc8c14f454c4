"""One job's future. Real firing and previews both consume it, so they cannot disagree."""

import copy
import enum
import math
from datetime import tzinfo
from heapq import heappop, heappush

import attrs

from minionkit.jobs import Cron, Every, Job, Once, Settings, When
from minionkit.scheduler._records import LAST_INSTANT, History, Run, Skip, SkipReason, to_datetime
from minionkit.scheduler._rules import INSTANT, Block, Rules, instants, rules_for

NEVER = math.inf
CORRECTION = 3 * 3600  # Debian cron takes a step this large as a correction of the clock
_JITTER = 60  # a smaller step back repeats nothing, not even `* * * * *`
_UNSET_CLOCK = 365 * 86400  # a step this large means that the clock had never been set
_LOOKAHEAD = 64  # slots planned at a time, where splay lets a run overtake earlier ones
_OVERDUE_SKIPS = 16  # after a stall, the search for a run to make up gives up here


class _Kind(enum.IntEnum):
    REGULAR = enum.auto()
    START = enum.auto()
    POSTPONED = enum.auto()
    EXPLICIT = enum.auto()
    MAKE_UP = enum.auto()


_RELATIVE = (_Kind.START, _Kind.POSTPONED)  # counted from a moment, not read off the calendar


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
        return self.origin + (instant - self.origin + INSTANT) // self.period * self.period


@attrs.frozen
class Context:
    """What all of a scheduler's timelines have in common."""

    agent_id: str
    aligned: bool


@attrs.define(eq=False, weakref_slot=False)
class Timeline:
    """A cursor over a trigger's slots, and the launches planned from them.

    A slot is when the trigger says to run; its launch may be later, by splay. All times are on
    the wall clock, and `clock_stepped` keeps intervals true when that clock jumps.
    """

    job: Job
    zone: tzinfo
    context: Context
    history: History
    slots: Grid | Cron | When | Once
    began: float
    rules: Rules | None = None
    seed: str = ""
    enabled: bool = True
    at: float = NEVER  # when `take` next has something to do
    done: float = -NEVER  # the latest slot that was launched or skipped
    _forgotten: float = -NEVER  # `done` before the clock went back, in case it returns
    _cursor: float = NEVER  # the first slot that is not planned yet
    _planned: list[tuple[float, float, _Kind]] | None = None  # a heap of (launch, slot, kind)
    dropped: tuple[float, ...] = ()  # slots to skip on request

    @classmethod
    def begin(
        cls, job: Job, zone: tzinfo, context: Context, history: History, now: float
    ) -> "Timeline":
        """A timeline with no past. It has no future either, until `configure` is called."""
        if not isinstance(job.trigger, Every):
            return cls(job, zone, context, history, job.trigger, now)
        period = job.trigger.seconds
        grid = Grid(period, 0.0 if context.aligned else now)
        # Replicas share the start-up run: it is the occurrence that is under way.
        began = now // period * period if context.aligned else now
        timeline = cls(job, zone, context, history, grid, began)
        if job.run_on_start is False:
            timeline.done = began
        return timeline

    @property
    def floats(self) -> bool:
        """Whether the slots count elapsed time, instead of standing on the calendar."""
        return isinstance(self.slots, Grid) and not self.context.aligned

    @property
    def dated(self) -> bool:
        """Whether each slot is a one-shot."""
        if isinstance(self.slots, When):
            return all(moment.dated for moment in self.slots.moments)
        return isinstance(self.slots, Once)

    @property
    def fixed_time(self) -> bool:
        """Whether a slot must not repeat when the clock is set back a little."""
        return self.context.aligned if isinstance(self.slots, Grid) else self.slots.fixed_time

    @property
    def owed(self) -> list[float]:
        """The postponed and make-up runs, which the job's spec alone does not show."""
        kinds = (_Kind.POSTPONED, _Kind.MAKE_UP)
        return sorted(slot for _, slot, kind in self._planned or () if kind in kinds)

    def copy(self) -> "Timeline":
        twin = copy.copy(self)
        twin._planned = copy.copy(self._planned)
        return twin

    def configure(self, job: Job, settings: Settings, since: float) -> None:
        """Take a job with the same trigger, and plan what is not done from `since` on."""
        self.job = job
        self.enabled = job.enabled and settings.enabled
        self.rules = rules_for(job, settings, self.zone)
        if self.rules or (isinstance(self.slots, Cron) and self.slots.hashed):
            self.seed = f"{self.context.agent_id}\0{job.name}"
        extras = [extra for extra in self._extras() if extra[1] is not _Kind.EXPLICIT]
        if job.run_explicit:
            floor = max(since - 2 * INSTANT, self.done)
            times = instants(job.run_explicit, self.zone)
            extras += [(slot, _Kind.EXPLICIT) for slot in times if slot > floor]
        self._replan(since, extras)

    def reconfigure(self, job: Job, settings: Settings, now: float) -> None:
        """Change the job, but neither its rhythm nor a run that is already due."""
        self.configure(job, settings, self._reopen(now, self._first_open_slot()))

    def resume(self, done: float, origin: float | None, settings: Settings, now: float) -> None:
        """Configure a new timeline to go on from an earlier process's progress."""
        self.done = done
        if isinstance(self.slots, Grid) and origin is not None:
            self.slots = Grid(self.slots.period, origin)
        self.began = -NEVER
        self.forget_future(now, setback=done - now)
        since = done if done <= now else now
        self.configure(self.job, settings, self._reopen(now, since))

    def succeed(self, old: "Timeline", now: float) -> None:
        """A time that the job's old and new calendars share is neither repeated nor lost."""
        if not isinstance(self.slots, Grid) and not isinstance(old.slots, Grid):
            self.began = min(old._first_open_slot(), now)
            if abs(old.done - now) <= INSTANT:
                self.began = now + 4 * INSTANT

    def add_start_run(self, now: float) -> None:
        self._add(now, _Kind.START)

    def add_postponed_run(self, slot: float) -> None:
        self._add(slot, _Kind.POSTPONED)

    def take_plain(self, now: float) -> float | None:
        """The fast way to take a slot that is due: None unless it is the only thing to do."""
        if self.rules or self._planned or self.dropped:
            return None
        slot = self._cursor
        following = self.slots.next_after(slot, self.zone, self.seed)
        if following is None or following <= now:
            return None
        self.done = slot
        self.at = self._cursor = following
        return slot

    def take(self, now: float) -> list[Run | Skip]:
        """Deal with all that is due by `now`: at most one run, and skips for the rest."""
        events: list[Run | Skip] = []
        while self.at <= now:
            if not self._planned or self._planned[0][0] > now:
                self._plan_cursor()
            elif len(events) >= _OVERDUE_SKIPS:
                events += self.skip_through(now, now, SkipReason.MISSED)
            else:
                _, slot, kind = heappop(self._planned)
                events += self._decide(slot, kind, now)
            self._look_ahead()
        return events

    def skip_through(self, limit: float, now: float, reason: SkipReason) -> list[Skip]:
        """Give up every launch that is due by `limit`, without walking through them."""
        slots = self._drop_through(limit)
        if not slots:
            return []
        return [self.skip(reason, min(slots), now, max(slots))]

    def skip(self, reason: SkipReason, slot: float, now: float, until: float | None = None) -> Skip:
        spans = until is not None and slot + INSTANT < until < NEVER
        return Skip(
            job=self.job,
            reason=reason,
            slot=to_datetime(slot, self.zone),
            at=to_datetime(now, self.zone),
            until=to_datetime(until, self.zone) if until and spans else None,
        )

    def clock_stepped(self, step: float, now: float) -> list[Skip]:
        """The wall clock jumped by `step` seconds, while no time passed."""
        was_unset = step >= _UNSET_CLOCK
        extras = [
            (slot + step if kind in _RELATIVE else slot, kind)
            for slot, kind in self._extras()
            if kind in _RELATIVE or slot >= now or not was_unset
        ]
        since = self._first_open_slot()
        if isinstance(self.slots, Grid) and self.floats:
            self.slots = Grid(self.slots.period, self.slots.origin + step)
            self.began += step
            self.done += step
            self.dropped = tuple(slot + step for slot in self.dropped)
            self._replan(self._reopen(now, since + step), extras)
            return []
        self.forget_future(now, setback=-step)
        came_back = -NEVER < self._forgotten < now + CORRECTION and step > 0
        if came_back:
            self.done, self._forgotten = max(self.done, self._forgotten), -NEVER
        since = self._slot_after(max(min(since, now) - 2 * INSTANT, self.done))
        makes_up = (self.job.catch_up and came_back) or (
            (self.job.catch_up or self.dated) and not was_unset
        )
        passed_over = step >= CORRECTION and since < now and not makes_up
        self._replan(now if passed_over else since, extras)
        return [self.skip(SkipReason.CLOCK_STEP, since, now, now)] if passed_over else []

    def forget_future(self, now: float, *, setback: float) -> None:
        """After the clock went back, let slots come again unless that would repeat a run."""
        tolerated = CORRECTION if self.fixed_time else _JITTER
        if self.done > now and setback >= tolerated and not self.dated:
            self._forgotten, self.done = self.done, -NEVER

    def _decide(self, slot: float, kind: _Kind, now: float) -> list[Run | Skip]:
        self.done = max(self.done, slot)
        block = self._block(slot, now)
        if block is None:
            if kind is not _Kind.REGULAR:
                self._restart_at(slot)
            return self._launch(self.job, slot, now)
        stand_in = self.rules.stand_in_for(block.reason) if self.rules else None
        until = None
        if block.until is not None:
            if block.reason is SkipReason.IN_SKIP_RANGE and self.job.run_after_skip_range:
                self._add(block.until + 1, _Kind.MAKE_UP)  # a second later, as in Salt
            if kind is _Kind.REGULAR:
                until = self._wait_out(block.reason, block.until, each_run=stand_in is not None)
        skip = self.skip(block.reason, slot, now, until)
        return [skip, *self._launch(stand_in, slot, now)] if stand_in else [skip]

    def _block(self, slot: float, now: float) -> Block | None:
        if any(abs(slot - dropped) < 100 * INSTANT for dropped in self.dropped):
            self.dropped = tuple(other for other in self.dropped if other > slot + 100 * INSTANT)
            return Block(SkipReason.REQUESTED)
        if self.rules is None:
            return None
        if self.rules.is_listed(slot):
            return Block(SkipReason.SKIP_EXPLICIT)
        return self.rules.block(slot) or self.rules.block(now)

    def _wait_out(self, reason: SkipReason, until: float, *, each_run: bool) -> float | None:
        """Pass over the slots that a window blocks, unless each needs a stand-in."""
        if isinstance(self.slots, Grid) and reason is SkipReason.OUTSIDE_RANGE and until < NEVER:
            if self.floats:
                self.slots = Grid(self.slots.period, until)
            else:
                self._add(until, _Kind.MAKE_UP)
        elif each_run:
            return None
        self._replan(until, self._extras())
        return until

    def _launch(self, job: Job, slot: float, now: float) -> list[Run | Skip]:
        """One run for `slot` and all else that is overdue, named after the latest of them."""
        missed = sorted({slot, *self._drop_through(now)})
        if missed[-1] - missed[0] <= INSTANT:
            return [Run(job, slot, now, self.zone)]
        latest = slot if self._block(missed[-1], now) else missed[-1]
        skip = self.skip(SkipReason.MISSED, missed[0], now, missed[-1])
        return [skip, Run(job, latest, now, self.zone)]

    def _drop_through(self, limit: float) -> list[float]:
        """Discard the launches due by `limit`. Their first and last slots are in the result."""
        slots = []
        surely_due = limit - (self.rules.splay.end if self.rules and self.rules.splay else 0)
        if self._cursor <= surely_due:
            last = self.slots.last_until(surely_due, self.zone, self.seed) or self._cursor
            slots += [self._cursor, last]
            self._cursor = self._slot_after(max(last, surely_due))
        while self._cursor <= limit:
            self._plan_cursor()
        while self._planned and self._planned[0][0] <= limit:
            slots.append(heappop(self._planned)[1])
        self.done = max([self.done, *slots])
        self._look_ahead()
        return slots

    def _restart_at(self, slot: float) -> None:
        """As in Salt, an interval starts again from an extra run."""
        if isinstance(self.slots, Grid) and self.floats:
            self.slots = Grid(self.slots.period, slot)
            self._replan(slot, self._extras())

    def _reopen(self, now: float, since: float) -> float:
        """Undo any waiting for a window, which may have moved. Returns where to plan from."""
        if isinstance(self.slots, Grid) and self.slots.origin > now:
            self.slots = Grid(self.slots.period, now)
            self.done = min(self.done, now - 2 * INSTANT)
        return min(since, now)

    def _first_open_slot(self) -> float:
        return min([self._cursor, *(slot for _, slot, _ in self._planned or ())])

    def _extras(self) -> list[tuple[float, _Kind]]:
        return [(slot, kind) for _, slot, kind in self._planned or () if kind is not _Kind.REGULAR]

    def _replan(self, since: float, extras: list[tuple[float, _Kind]]) -> None:
        self._planned = None
        for slot, kind in extras:
            self._plan(slot, kind)
        after = max(since - 2 * INSTANT, self.done)
        self._cursor = self._slot_after(after) if after < NEVER else NEVER
        self._look_ahead()

    def _add(self, slot: float, kind: _Kind) -> None:
        if slot < NEVER and (slot, kind) not in self._extras():
            self._plan(slot, kind)
            self._look_ahead()

    def _look_ahead(self) -> None:
        """Plan splayed slots until the earliest launch is known, and set `at`."""
        if self.rules and self.rules.splay:
            for _ in range(_LOOKAHEAD):
                if self._cursor >= (self._planned[0][0] if self._planned else NEVER):
                    break
                self._plan_cursor()
        self.at = min(self._cursor, self._planned[0][0]) if self._planned else self._cursor

    def _plan_cursor(self) -> None:
        self._plan(self._cursor, _Kind.REGULAR)
        self._cursor = self._slot_after(self._cursor)

    def _plan(self, slot: float, kind: _Kind) -> None:
        starts_interval = slot == self.began and isinstance(self.slots, Grid)
        exact = starts_interval or kind in _RELATIVE
        delay = self.rules.delay(slot, self.seed) if self.rules and not exact else 0.0
        self._planned = self._planned or []
        heappush(self._planned, (slot + delay, slot, kind))

    def _slot_after(self, instant: float) -> float:
        slot = self.slots.next_after(instant, self.zone, self.seed)
        return NEVER if slot is None else slot
