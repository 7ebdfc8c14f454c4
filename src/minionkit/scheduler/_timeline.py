"""One job's future. Real firing and previews both consume it, so they cannot disagree."""

import copy
from typing import NamedTuple

import attrs

from minionkit.jobs import Cron, Every, Job, Once, When
from minionkit.scheduler._records import History, Run, Skip, SkipReason, to_datetime
from minionkit.scheduler._rules import INSTANT, NEVER, Block, Rules, instants
from minionkit.scheduler._track import Grid, Shots, Slots, Track

_OVERDUE_SKIPS = 16  # after a stall, the search for a run to make up gives up here
_SAME_SLOT = 1e-3  # steps of the clock round an interval's slots a little


class Extra(NamedTuple):
    """A start-up, postponed or make-up run."""

    at: float
    slot: float
    is_relative: bool  # counted from a moment, and not read off the calendar


@attrs.define(eq=False, weakref_slot=False)
class Timeline:
    """A job's runs come from three places: slots that repeat, slots with a date, and extras.

    All times are on the wall clock. `_steps` keeps them true when that clock jumps.
    """

    job: Job
    rules: Rules
    history: History
    regular: Track
    began: float
    floats: bool  # the regular slots count elapsed time, and do not stand on the calendar
    shots: Track | None = None
    extras: tuple[Extra, ...] = ()
    dropped: tuple[float, ...] = ()  # slots to skip on request
    enabled: bool = True
    at: float = NEVER  # when `take` next has something to do
    is_plain: bool = False  # the regular slots are all there is, and each simply fires
    seen_ahead: float | None = None  # how far things had got before the clock went back

    @classmethod
    def begin(
        cls, job: Job, rules: Rules, history: History, now: float, *, aligned: bool
    ) -> "Timeline":
        """A timeline with no past. It has no future either, until `configure` is called."""
        if not isinstance(job.trigger, Every):
            return cls(job, rules, history, Track(_repeating(job.trigger), rules), now, False)
        period = job.trigger.seconds
        # Replicas share the start-up run: it is the occurrence that is under way.
        began = now // period * period if aligned else now
        track = Track(Grid(period, 0.0 if aligned else now), rules, start_up=began)
        if job.run_on_start is False:
            track.done = began
        return cls(job, rules, history, track, began, not aligned)

    @property
    def tracks(self) -> tuple[Track, ...]:
        return (self.regular, self.shots) if self.shots else (self.regular,)

    @property
    def done(self) -> float:
        return max(self.regular.done, self.shots.done) if self.shots else self.regular.done

    def copy(self) -> "Timeline":
        twin = copy.copy(self)
        twin.regular, twin.shots = copy.copy(self.regular), copy.copy(self.shots)
        return twin

    def configure(self, job: Job, rules: Rules, since: float) -> None:
        """Take a job with the same trigger, and plan what is not done from `since` on."""
        self.job, self.rules = job, rules
        if (dated := _dated(job, rules)) or self.shots:
            self.shots = Track(Shots(dated), rules, self.shots.done if self.shots else -NEVER)
        for track in self.tracks:
            track.rules = rules
            track.seek(since)
        self.refresh()

    def first_open_slot(self, now: float) -> float:
        """Where to plan from, so as not to lose a run that is due or held by splay."""
        return min(now, *(track.slot for track in self.tracks))

    def is_waiting(self, now: float) -> bool:
        """Whether this is an interval that is due, and waits for its range to open."""
        grid = self.regular.slots
        return isinstance(grid, Grid) and grid.origin - INSTANT > max(now, self.regular.done)

    def wait_anew(self, now: float) -> None:
        """Look again at what an interval waits for, after its range or the clock has changed."""
        block = self.rules.block(now)
        waits = block and block.reason is SkipReason.OUTSIDE_RANGE and block.until != NEVER
        self._wait_for_range(block.until or now if block and waits else now)
        self.refresh()

    def add_extra(self, slot: float, *, is_relative: bool) -> None:
        """A relative run keeps its exact time. Any other is splayed."""
        if slot < NEVER and all(extra.slot != slot for extra in self.extras):
            at = slot if is_relative else slot + self.rules.delay(slot, key=slot, gap=NEVER)
            self.extras = tuple(sorted([*self.extras, Extra(at, slot, is_relative)]))
            self.refresh()

    def drop(self, slot: float) -> None:
        self.dropped += (slot,)
        self.refresh()

    def refresh(self) -> None:
        """Bring `at` and `is_plain` up to date."""
        shot = self.shots.at if self.shots else NEVER
        self.at = min(self.regular.at, shot, self.extras[0].at if self.extras else NEVER)
        self.is_plain = shot == NEVER and not (self.extras or self.dropped) and self.rules.are_plain

    def take_plain(self, now: float) -> Run | None:
        """The fast way to `take` a plain timeline's run. None if more than one is due."""
        track, rules = self.regular, self.rules
        slot = track.slot
        following = track.slots.next_after(slot, rules.zone, rules.seed)
        if following is None or following <= now:
            return None
        track.done = slot
        self.at = track.at = track.slot = following
        return Run(self.job, slot, now, rules.zone)

    def take(self, now: float) -> list[Run | Skip]:
        """Deal with all that is due by `now`: at most one run, and skips for the rest."""
        events: list[Run | Skip] = []
        stand_in = None
        while self.at <= now and len(events) < _OVERDUE_SKIPS:
            slot, is_regular = self._pop()
            block = self._block(slot, now)
            if block is None:
                return events + self._launch(slot, now, is_regular=is_regular)
            if job := self.rules.stand_in_for(block.reason):
                stand_in = Run(job, slot, now, self.rules.zone)
            until = self._sit_out(block, now, is_regular=is_regular)
            events.append(self.skip(block.reason, slot, now, until))
            self.refresh()
        events += self.skip_through(now, now, SkipReason.MISSED)
        return [*events, stand_in] if stand_in else events

    def skip_through(self, limit: float, now: float, reason: SkipReason) -> list[Skip]:
        """Give up every launch that is due by `limit`."""
        slots = self._drop_through(limit)
        return [self.skip(reason, min(slots), now, max(slots))] if slots else []

    def skip(self, reason: SkipReason, slot: float, now: float, until: float = NEVER) -> Skip:
        zone = self.rules.zone
        return Skip(
            job=self.job,
            reason=reason,
            slot=to_datetime(slot, zone),
            at=to_datetime(now, zone),
            until=to_datetime(until, zone) if slot + INSTANT < until < NEVER else None,
        )

    def _pop(self) -> tuple[float, bool]:
        """The next slot, and whether it is only a regular one. All that name it get one run."""
        slot = next((t.slot for t in self.tracks if t.at == self.at), None)
        slot = self.extras[0].slot if slot is None else slot
        popped = [track for track in self.tracks if abs(track.slot - slot) <= INSTANT]
        for track in popped:
            track.pop()
        if self.extras:
            self.extras = tuple(e for e in self.extras if abs(e.slot - slot) > INSTANT)
        return slot, self.regular in popped

    def _block(self, slot: float, now: float) -> Block | None:
        if any(abs(slot - dropped) < _SAME_SLOT for dropped in self.dropped):
            self.dropped = tuple(later for later in self.dropped if later > slot + _SAME_SLOT)
            return Block(SkipReason.REQUESTED)
        if self.rules.is_listed(slot):
            return Block(SkipReason.SKIP_EXPLICIT)
        return self.rules.block(slot) or self.rules.block(now)

    def _sit_out(self, block: Block, now: float, *, is_regular: bool) -> float:
        """Pass over the slots that a window blocks. Returns the end of that stretch."""
        reason, until = block
        if until is None:
            return NEVER
        if reason is SkipReason.IN_SKIP_RANGE and self.job.run_after_skip_range:
            self.add_extra(until + 1, is_relative=False)  # a second later, as in Salt
        if not is_regular:
            return NEVER
        is_interval = isinstance(self.regular.slots, Grid)
        if is_interval and reason is SkipReason.OUTSIDE_RANGE and until < NEVER:
            return self._wait_for_range(until)
        if self.rules.stand_in_for(reason) and until > now:  # each slot ahead needs a stand-in
            self.regular.seek(now)
            return NEVER
        self.regular.seek(until)
        return until

    def _wait_for_range(self, opens: float) -> float:
        grid = self.regular.slots
        if isinstance(grid, Grid) and self.job.range:
            opens = self.rules.restart_in(self.job.range, opens, grid.period)
        if isinstance(grid, Grid) and self.floats:
            self.regular.slots = Grid(grid.period, opens)
            self.regular.done = min(self.regular.done, opens - 4 * INSTANT)
        else:  # replicas cannot move their grid, so they agree on one more run
            self.add_extra(opens, is_relative=False)
        self.regular.seek(opens)
        return opens

    def _launch(self, slot: float, now: float, *, is_regular: bool) -> list[Run | Skip]:
        """One run for `slot` and all else that is overdue, named after the latest of them."""
        missed = [slot, *self._drop_through(now)]
        first, latest = min(missed), max(missed)
        if first == latest:
            if not is_regular:
                self._restart(slot, now)
            return [Run(self.job, slot, now, self.rules.zone)]
        self._restart(now, now)
        run = Run(self.job, slot if self._block(latest, now) else latest, now, self.rules.zone)
        return [self.skip(SkipReason.MISSED, first, now, latest), run]

    def _restart(self, slot: float, now: float) -> None:
        """As in Salt, an interval starts again from an extra run, and from one after a stall."""
        track = self.regular
        if isinstance(track.slots, Grid) and self.floats:
            track.slots, track.done = Grid(track.slots.period, slot), slot
            track.seek(slot)
            track.drop_through(now)
            self.refresh()

    def _drop_through(self, limit: float) -> list[float]:
        slots = [slot for track in self.tracks for slot in track.drop_through(limit)]
        if self.extras:
            slots += [extra.slot for extra in self.extras if extra.at <= limit]
            self.extras = tuple(extra for extra in self.extras if extra.at > limit)
        self.refresh()
        return slots


_NO_SLOTS = Shots(())


def _repeating(trigger: Cron | When | Once) -> Slots:
    if isinstance(trigger, When):
        moments = [moment for moment in trigger.moments if not moment.dated]
        return When(*moments) if moments else _NO_SLOTS
    return trigger if isinstance(trigger, Cron) else _NO_SLOTS


def _dated(job: Job, rules: Rules) -> tuple[float, ...]:
    moments = job.run_explicit
    if isinstance(job.trigger, When):
        moments += tuple(moment for moment in job.trigger.moments if moment.dated)
    elif isinstance(job.trigger, Once):
        moments += (job.trigger.moment,)
    return instants(moments, rules.zone) if moments else ()
