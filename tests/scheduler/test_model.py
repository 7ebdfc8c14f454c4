"""The rule, on random jobs and random lives: every slot ends as exactly one run or one skip."""

import random
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest

from minionkit import UsageError
from minionkit.jobs import Every, parse_schedule
from minionkit.scheduler import Runner, Scheduler
from minionkit.testing import FakeClock
from tests.scheduler.rig import DAY, HOUR, MINUTE, Rig

START = datetime(2027, 6, 8, 9, 0, 30, tzinfo=timezone.utc)
# A stretch that a window blocks ends just before `until`. Any other includes it.
WINDOWS = {"outside_range", "in_skip_range", "before_after", "past_until"}


def random_window(rng):
    start = rng.randrange(24)
    return {"start": f"{start}:07", "end": f"{(start + rng.randint(1, 14)) % 24}:07"}


def random_date(rng):
    days = rng.choice([1, 1, 1, 3, 365 * 900])
    return f"{START + timedelta(minutes=rng.randrange(1, days * 1440)):%Y-%m-%d %H:%M}:20"


def random_spec(rng, *, fixed_slots):
    """With `fixed_slots`, a job whose slots can be listed without knowing what happened to it."""
    trigger = rng.choice(
        [
            {"minutes": rng.choice([45, 200, 1440])},
            {"cron": rng.choice(["*/40 * * * *", "15 */3 * * *", "0 3 * * *"])},
            {"when": [f"{hour}:30" for hour in rng.sample(range(24), 3)]},
            {"once": random_date(rng)},
            {"when": [random_date(rng), "11:10"]},
        ]
    )
    options = {
        "splay": rng.choice([5, 1800, {"start": 600, "end": 4000}]),
        "catch_up": True,
        "range": random_window(rng),
        "skip_during_range": random_window(rng),
        "max_late": rng.choice([120, 2 * HOUR]),
        "run_on_start": False,
        "until": "2027-06-10 00:07",
    }
    if not fixed_slots:
        options |= {"run_after_skip_range": True, "run_explicit": [random_date(rng)], "retries": 2}
    elif "minutes" in trigger:
        del options["range"]  # an interval gets an extra slot when its range opens
    return {"function": "t.work", **trigger} | {
        key: value for key, value in options.items() if rng.random() < 0.35
    }


def random_specs(rng, *, fixed_slots):
    specs = {f"j{n}": random_spec(rng, fixed_slots=fixed_slots) for n in range(6)}
    return {name: specs[name] for name in parse_schedule(specs).jobs}


class Agent:
    """A process that can be stopped, killed and started again on one state file."""

    def __init__(self, path, specs, *, aligned):
        self.clock = FakeClock(START)
        self.path, self.specs, self.aligned = path, specs, aligned
        self.started = []
        self.records = {}
        self.boot()

    def boot(self):
        self.scheduler = Scheduler(
            agent_id="web-1",
            timezone="UTC",
            clock=self.clock,
            state_file=self.path,
            aligned=self.aligned,
        )
        self.follow(self.specs)
        assert self.scheduler.state_problem is None

    def follow(self, specs):
        self.scheduler.update(parse_schedule(specs))

    def start_due(self):
        runs = self.scheduler.due()
        self.started += [(run.job.name, run.slot, run.attempt, run.at) for run in runs]
        return runs

    def live(self, seconds):
        end = self.clock.monotonic() + seconds
        while True:
            for run in self.start_due():
                self.scheduler.finish(run, error=OSError() if run.slot.hour % 3 == 0 else None)
            wait, left = self.scheduler.next_wakeup(), end - self.clock.monotonic()
            if left <= 0:
                return
            assert wait != 0, "the scheduler spins"
            self.clock.advance(min(wait or left, left))

    def live_with_a_full_runner(self, seconds):
        """One place, and runs that take an hour. The stop leaves others waiting."""

        def note(run):
            self.started.append((run.job.name, run.slot, run.attempt, run.at))

        functions = {"t.work": lambda: self.clock.sleep(HOUR)}
        with Runner(self.scheduler, functions, max_running=1, grace=HOUR + 1, on_start=note):
            self.clock.advance(seconds)

    def read_history(self):
        self.records |= {record.id: record for record in self.scheduler.history()}


def slots_of(job, end):
    """The job's slots up to `end`, from its trigger alone."""
    slot, trigger = START.timestamp(), job.trigger
    while True:
        if isinstance(trigger, Every):
            slot = (slot // trigger.seconds + 1) * trigger.seconds
        else:
            slot = trigger.next_after(slot, timezone.utc, "")
        if slot is None or slot > end:
            return
        yield datetime.fromtimestamp(slot, timezone.utc)


def covers(record, slot):
    if (record.slot.second == 20) != (slot.second == 20):
        return False  # a stretch holds either dated slots, at second 20, or repeating ones
    if record.until is None or record.slot == slot:
        return record.slot == slot
    is_end = slot == record.until and record.reason not in WINDOWS
    return is_end or record.slot < slot < record.until


def brief(record):
    return f"{record.slot} to {record.until}: {record.outcome} {record.reason}"


def live_at_random(agent, rng):
    gap = rng.choice([0, 7, 20 * MINUTE, 5 * HOUR, DAY]) + rng.choice([0, 0, 11 * MINUTE])
    match rng.choice(["restart", "kill", "kill in a run", "suspend", "step", "leave", "full"]):
        case "restart":
            agent.scheduler.save_state()
            agent.clock.advance(gap)
            agent.boot()
        case "kill":
            agent.clock.advance(gap)
            agent.boot()
        case "kill in a run":
            agent.clock.advance(min(agent.scheduler.next_wakeup() or 0, DAY))
            agent.start_due()
            agent.clock.advance(gap)
            agent.boot()
        case "suspend":
            agent.clock.suspend(gap)
        case "step":  # a larger step back repeats slots, by design
            agent.clock.step(rng.choice([gap, -45]))
        case "leave":
            agent.follow(dict(rng.sample(sorted(agent.specs.items()), len(agent.specs) // 2)))
            agent.live(gap)
            if rng.random() < 0.5:
                agent.boot()
            agent.follow(agent.specs)
        case "full":
            agent.live_with_a_full_runner(2 * HOUR)
            agent.clock.advance(gap)
            agent.boot()
    agent.live(rng.choice([0, MINUTE, 2 * HOUR, 7 * HOUR]))
    agent.read_history()


@pytest.mark.parametrize("seed", range(15))
def test_every_slot_is_accounted_for_exactly_once(seed, tmp_path):
    rng = random.Random(seed)
    agent = Agent(tmp_path / "state", random_specs(rng, fixed_slots=True), aligned=True)
    for _ in range(10):
        live_at_random(agent, rng)
    end = agent.clock.time()
    agent.live(3 * HOUR)  # for the runs that splay still holds
    agent.read_history()

    records = list(agent.records.values())
    assert not [record for record in records if record.outcome in ("waiting", "running")]
    recorded = Counter((record.job, record.slot) for record in records if record.started)
    assert recorded == Counter((name, slot) for name, slot, _, _ in agent.started)
    checked = 0
    for name, job in parse_schedule(agent.specs).jobs.items():
        own = [record for record in records if record.job == name]
        for slot in slots_of(job, end):
            checked += 1
            found = [record for record in own if covers(record, slot)]
            # Once `until` has passed, one skip stands for all the repeating slots that follow.
            ended = [r for r in own if r.reason == "past_until" and r.slot < slot]
            found = found or (ended[:1] if slot.second != 20 else [])
            assert len(found) == 1, f"{agent.specs[name]} at {slot}: {list(map(brief, found))}"
    assert checked


@pytest.mark.parametrize("seed", range(8))
def test_an_interval_that_moves_with_its_runs_never_repeats_one(seed, tmp_path):
    rng = random.Random(seed)
    agent = Agent(tmp_path / "state", random_specs(rng, fixed_slots=False), aligned=False)
    for _ in range(10):
        live_at_random(agent, rng)
    started = Counter(run[:3] for run in agent.started)
    assert set(started.values()) == {1}
    records = [record for record in agent.records.values() if record.started]
    assert Counter((record.job, record.slot, record.attempt) for record in records) == started


@pytest.mark.parametrize("seed", range(12))
def test_an_instant_restart_changes_nothing(seed, tmp_path):
    def life(restarts):
        rng = random.Random(seed)
        specs = random_specs(rng, fixed_slots=False)
        agent = Agent(tmp_path / f"state-{restarts}", specs, aligned=seed % 2 == 0)
        for _ in range(12):
            agent.live(rng.choice([1, 10 * MINUTE, 3 * HOUR, 9 * HOUR]))
            is_clean, held_up = rng.random() < 0.7, rng.choice([0, 0, 0, 5 * HOUR])
            if is_clean:
                agent.clock.suspend(held_up)
                agent.clock.step(rng.choice([0, 0, 0, -4 * HOUR, 0.5, 4 * HOUR]))
                agent.scheduler.save_state()
            if restarts:
                agent.boot()
        past = [(r.job, r.slot, r.until, r.outcome, r.started) for r in agent.scheduler.history()]
        return sorted(agent.started), Counter(past)

    assert life(restarts=True) == life(restarts=False)


WRONG_CLOCKS = {
    "1970": lambda real, stopped: 10,
    "far ahead": lambda real, stopped: real + 18 * 365 * DAY,
    "slow": lambda real, stopped: real - 2 * HOUR,
    "fast": lambda real, stopped: real + 2 * HOUR,
    "as at the shutdown": lambda real, stopped: stopped,
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", WRONG_CLOCKS)
def test_a_clock_that_is_wrong_for_the_first_minute_of_each_boot_changes_no_run(
    kind, seed, tmp_path
):
    def life(path, shown):
        rng = random.Random(f"{kind} {seed}")
        specs = random_specs(rng, fixed_slots=False)
        for spec in specs.values():
            if "max_late" in spec:
                spec["max_late"] = 2 * HOUR + 7 * MINUTE  # the wrong minute counts against it
        real, runs, stopped = START.timestamp(), [], None
        for _ in range(5):
            # Only a boot before can show that a credible clock is fast.
            start = shown(real, stopped) if stopped or kind == "fast" else real
            rig = Rig(parse_schedule(specs), start=start, state_file=path)
            first = rig.runs(rng.choice([5, 20, 59]))
            rig.clock.step(real - start)
            runs += first if stopped else []  # start-up runs, whose slots are on the wrong clock
            runs += rig.runs(rng.choice([10 * MINUTE, 3 * HOUR, 9 * HOUR]))
            with suppress(UsageError):  # it may have no next run
                rig.scheduler.skip_next(rng.choice(sorted(specs)))
            with suppress(UsageError):
                rig.scheduler.postpone(rng.choice(sorted(specs)), 7000)
            if rng.random() < 0.5:
                rig.scheduler.save_state()
            stopped = rig.clock.time()
            real = stopped + rng.choice([30, 10 * MINUTE, 4 * HOUR, 30 * HOUR])
        return Counter((run.job.name, round(run.slot.timestamp())) for run in runs)

    right = life(tmp_path / "right", lambda real, stopped: real)
    assert right
    wrong = life(tmp_path / "wrong", WRONG_CLOCKS[kind])
    if kind == "slow":  # it may look like a short downtime, and make up an older slot
        assert Counter(name for name, _ in wrong) >= Counter(name for name, _ in right)
        assert set(wrong.values()) == {1}
    else:
        assert wrong == right
