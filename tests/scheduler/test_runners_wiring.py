"""`schedule=`, `problems()`, `SharedLimit` and `Claim`."""

import asyncio
import gc
import logging
import sqlite3
import threading
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial

import pytest

from minionkit import UsageError
from minionkit.jobs import parse_schedule
from minionkit.scheduler import AsyncRunner, Runner, Scheduler, SharedLimit, SkipReason, current_run
from minionkit.testing import FakeClock, FaultyStore
from tests.scheduler.bench import Bench, sleeper
from tests.scheduler.rig import HOUR, MINUTE, Rig, schedule

PING = {"function": "test.ping", "seconds": 10}


def test_a_runner_follows_its_store_and_runs_on_through_a_fault(bench, caplog):
    store = FaultyStore()
    store.put("a", PING)

    def script():
        assert list(bench.scheduler.schedule.jobs) == ["a"]
        store.put("b", PING)
        yield 1.5
        assert (bench.started("b"), bench.runner.problems()) == (["09:00:01"], [])
        store.fail_reads()
        yield 20
        [problem] = bench.runner.problems()
        assert problem.startswith("the schedule cannot be read (StoreError")
        assert (len(bench.started("a")), caplog.messages) == (3, [f"web-1: {problem}"])
        store.clear_faults()
        yield 1
        assert bench.runner.problems() == []

    bench.play(schedule(old={"hours": 1}), script(), schedule=store.read)
    assert bench.started("old") == []


def test_a_store_that_hangs_shows_and_stops_no_job(bench):
    jobs = schedule(job={"seconds": 10})

    def read():
        if bench.clock.monotonic():
            bench.clock.sleep(HOUR)
        return jobs

    def script():
        yield 45
        assert "no answer" in bench.runner.problems()[0]

    bench.play(jobs, script(), schedule=read)
    assert len(bench.started("job")) == 5
    bench.clock.advance(HOUR)


@pytest.mark.parametrize("hung", [0, 99])
def test_the_stores_of_one_loop_share_a_thread_and_those_that_hang_hold_up_no_other(hung):
    clock, jobs, reads = FakeClock(), schedule(), []

    def read(number):
        if clock.monotonic() and number < hung:
            clock.sleep(HOUR)
        elif clock.monotonic():
            reads.append((clock.monotonic(), threading.current_thread()))
        return jobs

    async def main():
        async with AsyncExitStack() as stack:
            for number in range(100):
                runner = AsyncRunner(Scheduler(clock=clock), {}, schedule=partial(read, number))
                await stack.enter_async_context(runner)
            await asyncio.sleep(1.9)

    clock.run(main())
    assert (len(reads), len(set(reads))) == (100 - hung, 1)
    clock.advance(HOUR)  # let the threads end


def test_problems_names_what_can_never_run_at_once_and_until_it_is_mended(bench, caplog):
    def lists():
        yield

    monthly = {"cron": "0 3 1 * *"}
    specs = {name: {"function": f"test.{name}", **monthly} for name in ("ping", "pnig", "lists")}
    bench.functions["test.lists"] = lists

    def script():
        invalid, missing, generator = bench.runner.problems()
        assert "'bad'" in invalid
        assert missing.startswith("job 'pnig' cannot run: there is no function 'test.pnig'")
        assert generator.startswith("job 'lists' cannot run: a generator")
        assert [caplog.text.count(text) for text in (missing, generator)] == [1, 1]
        status = bench.scheduler.status("pnig")
        assert (status.next_run, status.why_idle in missing) == (None, True)
        bench.scheduler.run_now("pnig")
        yield 1
        assert "no function 'test.pnig'" in str(bench.outcomes[0].error)
        bench.scheduler.update(parse_schedule({"ping": specs["ping"]}))
        assert bench.runner.problems() == []

    bench.play(parse_schedule({**specs, "bad": {"function": "test.ping"}}), script())


def test_a_job_that_its_filters_never_let_run_is_a_problem(bench):
    def script():
        [problem] = bench.runner.problems()
        assert ("'night'" in problem, "stay idle" in problem) == (True, True)
        yield 0

    night = {"cron": "0 3 * * *", "range": {"start": "9am", "end": "5pm"}}
    bench.play(schedule(night=night), script())


def test_a_run_that_ignores_its_timeout_is_a_problem_until_it_returns(bench, caplog):
    bench.functions["test.sleep"] = bench.clock.sleep

    def script():
        yield 5.5
        assert bench.runner.problems() == []  # it may be cleaning up
        yield MINUTE
        [problem] = bench.runner.problems()
        assert problem.startswith("job 'hung' was told to stop but has not returned")
        assert caplog.text.count(problem) == 1
        yield MINUTE
        assert bench.runner.problems() == []

    bench.play(schedule(hung=sleeper(100, timeout=5)), script())


@pytest.mark.parametrize("remedy", ["mended", "removed"])
def test_an_outcome_that_could_not_be_passed_on_is_a_problem_of_that_job(bench, remedy):
    refused = {"a"}

    def on_outcome(outcome):
        if outcome.run.job.name in refused:
            raise ValueError("a secret")

    def script():
        yield 5
        [problem] = bench.runner.problems()
        assert problem.startswith("on_outcome failed for job 'a': ValueError")
        assert "secret" not in problem
        if remedy == "mended":
            refused.clear()
        else:
            bench.scheduler.update(schedule(b={"seconds": 1}))
        yield 10
        assert bench.runner.problems() == []

    bench.play(schedule(a={"seconds": 10}, b={"seconds": 1}), script(), on_outcome=on_outcome)


@pytest.mark.parametrize("misbehaviour", ["raises", "blocks"])
def test_a_log_handler_stops_no_job(bench, misbehaviour, monkeypatch, capsys):
    class Handler(logging.Handler):
        def handle(self, record):
            bench.clock.sleep(HOUR) if misbehaviour == "blocks" else 1 / 0

    monkeypatch.setattr(logging.getLogger("minionkit"), "handlers", [Handler()])
    bench.functions["test.ping"] = lambda: int("x")
    bench.play(schedule(job={"seconds": 1}), [9.5])
    assert (len(bench.outcomes), bench.clock.monotonic() < 15) == (10, True)
    monkeypatch.undo()
    bench.clock.advance(HOUR)
    assert ("ZeroDivisionError" in capsys.readouterr().err) == (misbehaviour == "raises")


class Fleet:
    """Devices whose job takes ten seconds in a thread."""

    def __init__(self, count, **spec):
        self.clock, self.starts, self.outcomes = FakeClock(), [], []
        jobs = schedule(job={"hours": 1, **spec})
        self.rigs = [Rig(jobs, clock=self.clock, agent_id=str(n)) for n in range(count)]

    def work(self):
        self.starts.append((current_run().agent_id, round(self.clock.monotonic())))
        self.clock.sleep(10)

    def runners(self, kind, **options):
        options["on_outcome"] = self.outcomes.append
        return [kind(rig.scheduler, {"test.ping": self.work}, **options) for rig in self.rigs]


@pytest.mark.parametrize("timeout", [11, 1])
@pytest.mark.parametrize("kind", [Runner, AsyncRunner])
def test_a_shared_limit_is_fair_costs_no_timeout_and_lasts_until_the_return(kind, timeout):
    fleet = Fleet(6, timeout=timeout)
    runners = fleet.runners(kind, limit=SharedLimit(2))

    async def main():
        async with AsyncExitStack() as stack:
            for runner in runners:
                await stack.enter_async_context(runner)
                await asyncio.sleep(0.01)
            await asyncio.sleep(MINUTE)

    if kind is AsyncRunner:
        fleet.clock.run(main())
    else:
        with ExitStack() as stack:
            for runner in runners:
                stack.enter_context(runner)
                fleet.clock.advance(0.01)
            fleet.clock.advance(MINUTE)
    assert fleet.starts == [(str(n), n // 2 * 10) for n in range(6)]
    assert [outcome.error is None for outcome in fleet.outcomes] == [timeout > 10] * 6


def test_a_stop_gives_up_a_wait_for_the_limit_but_not_a_place_that_a_thread_holds():
    fleet = Fleet(3, timeout=1)
    holder, leaver, stayer = runners = fleet.runners(Runner, limit=SharedLimit(1), grace=0)
    for runner in runners:
        runner.start()
        fleet.clock.advance(1)
    assert "shared limit" in stayer.problems()[0]
    holder.stop()
    leaver.stop()
    fleet.clock.advance(MINUTE)
    assert stayer.problems() == []
    stayer.stop()
    assert (fleet.starts, fleet.rigs[1].reasons) == ([("0", 0), ("2", 10)], ["shutdown"])
    assert fleet.rigs[0].scheduler.status("job").running == 0


def test_a_run_that_heeds_its_timeout_does_not_make_the_limit_look_stuck(bench, caplog):
    bench.functions["test.sleep"] = bench.clock.sleep
    bench.play(schedule(a=sleeper(1.5, timeout=1), b={"hours": 1}), [3], limit=SharedLimit(1))
    assert (bench.started("b"), "shared limit" in caplog.text) == (["09:00"], False)


def test_an_internal_job_needs_no_place_of_the_limit(bench, caplog):
    bench.play(schedule(slow=sleeper(30), __alive={"seconds": 10}), [25], limit=SharedLimit(1))
    assert len(bench.started("__alive")) == 3
    assert "shared limit" not in caplog.text


class Recorder:
    def __init__(self, clock, *, delay=0, answer=None):
        self.clock, self.delay, self.answer, self.events = clock, delay, answer, []

    @asynccontextmanager
    async def hold(self, run, *, within):
        self.events.append((f"attempt {run.attempt}", round(within)))
        await asyncio.sleep(self.delay)
        if isinstance(self.answer, Exception):
            raise self.answer
        yield self.answer
        self.events.append(("left", round(self.clock.monotonic())))


@pytest.mark.parametrize("flavour", ["threads", "threads-on-asyncio"])
def test_a_claim_is_held_for_each_attempt_until_it_returns_and_costs_no_timeout(flavour):
    bench = Bench(flavour, aligned=True)
    claim = Recorder(bench.clock, delay=8)
    job = sleeper(20, timeout=5, retries=1, retry_delay=1, max_late=600)
    bench.play(schedule(job=job), [2 * MINUTE], claim=claim)
    assert claim.events == [("attempt 1", 600), ("left", 28), ("attempt 2", 586), ("left", 56)]
    assert [round(outcome.seconds) for outcome in bench.outcomes] == [5, 5]


@pytest.mark.parametrize(
    ("answer", "reason"), [(SkipReason.MAXRUNNING, "maxrunning"), (OSError(), "unclaimed")]
)
def test_a_claim_may_refuse_a_run_and_may_try_until_the_next(flavour, answer, reason):
    bench = Bench(flavour, aligned=True)
    claim = Recorder(bench.clock, answer=answer)
    bench.play(schedule(job={"minutes": 1}), [61], claim=claim, max_running=1)
    assert (bench.reasons, bench.outcomes) == ([reason] * 2, [])
    assert claim.events[0] == ("attempt 1", 60)


def test_replicas_must_name_their_zone():
    with pytest.raises(UsageError, match="timezone='UTC'"):
        Runner(Scheduler(aligned=True), {}, claim=Recorder(None))


@pytest.mark.parametrize(("option", "value"), [("limit", 8), ("schedule", parse_schedule({}))])
def test_the_wrong_kind_of_option_is_refused(option, value):
    with pytest.raises(UsageError, match=f"{option} must be"):
        Runner(Scheduler(), {}, **{option: value})


@pytest.mark.parametrize("caller", ["follower", "job"])
def test_a_blocked_log_handler_holds_up_no_change_of_the_schedule(bench, caller, monkeypatch):
    class Handler(logging.Handler):
        def handle(self, record):
            bench.clock.sleep(HOUR)

    def read():
        second = round(bench.clock.monotonic())
        return parse_schedule({"a": {**PING, "seconds": 1}, f"bad{second}": {"function": "x"}})

    def update():
        bench.scheduler.update(read())

    async def update_in_task():
        update()

    monkeypatch.setattr(logging.getLogger("minionkit"), "handlers", [Handler()])
    if caller == "job":
        bench.functions["test.ping"] = update_in_task if bench.flavour == "tasks" else update
    first = schedule(a={"seconds": 1})
    bench.play(first, [5.2], schedule=read if caller == "follower" else None)
    assert [problem.job for problem in bench.scheduler.schedule.problems][:1] in (
        ["bad5"],
        ["bad6"],
    )
    assert [outcome.error for outcome in bench.outcomes] == [None] * 6
    monkeypatch.undo()
    bench.clock.advance(HOUR)


def test_a_schedule_function_must_be_plain_and_return_a_schedule(bench):
    def script():
        assert "must return a Schedule" in bench.runner.problems()[0]
        yield 0

    bench.play(schedule(), script(), schedule=dict)
    with pytest.raises(UsageError, match="plain function"):
        AsyncRunner(Scheduler(), {}, schedule=asyncio.sleep)


def test_a_stalled_disk_holds_up_a_fleet_on_one_loop_only_briefly(tmp_path, monkeypatch):
    fleet, connect = Fleet(0), sqlite3.connect
    for n in range(40):
        fleet.rigs.append(Rig(clock=fleet.clock, agent_id=str(n), state_file=tmp_path / str(n)))

    def stall(*args, **kwargs):
        fleet.clock.sleep(HOUR if fleet.clock.monotonic() < HOUR else 0)
        return connect(*args, **kwargs)

    async def main():
        runners = fleet.runners(AsyncRunner)
        for runner, rig in zip(runners, fleet.rigs, strict=True):
            await runner.start()
            rig.scheduler.update(schedule(job={"hours": 9}))
        await asyncio.sleep(15)
        assert len(fleet.starts) == 40
        await asyncio.sleep(HOUR)
        await asyncio.gather(*(runner.stop() for runner in runners))

    monkeypatch.setattr(sqlite3, "connect", stall)
    fleet.clock.run(main())


def test_runners_of_both_kinds_share_a_limit():
    fleet, limit = Fleet(2), SharedLimit(1)

    async def main():
        async with fleet.runners(AsyncRunner, limit=limit)[1]:
            await asyncio.sleep(MINUTE)

    with fleet.runners(Runner, limit=limit)[0]:
        fleet.clock.advance(1)
        fleet.clock.run(main())
    assert fleet.starts == [("0", 0), ("1", 10)]


def test_a_run_that_a_stop_took_from_the_limits_queue_is_called_after_a_restart(tmp_path):
    rig, calls = Rig(schedule(hog=sleeper(5), job={"days": 1}), state_file=tmp_path / "state"), []
    functions = {"test.sleep": rig.clock.sleep, "test.ping": lambda: calls.append(current_run())}
    runner = Runner(rig.scheduler, functions, limit=SharedLimit(1), grace=0)
    for seconds in (1, MINUTE):
        with runner:
            rig.clock.advance(seconds)
    assert [run.stop_reason for run in calls] == [None]
    assert [record.outcome for record in rig.scheduler.history("job")] == ["ok"]


def test_a_stop_while_a_start_waits_for_the_disk_leaves_the_run_owed(tmp_path, monkeypatch):
    rig = Rig(schedule(job={"days": 1}), state_file=tmp_path / "state")
    connect, calls = sqlite3.connect, []
    rig.scheduler.save_state()
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: rig.clock.sleep(2) or connect(*a, **k))
    runner = Runner(rig.scheduler, {"test.ping": lambda: calls.append(1)}, grace=0)
    for seconds in (1, MINUTE):
        with runner:
            rig.clock.advance(seconds)
    monkeypatch.undo()
    assert (calls, [record.outcome for record in rig.scheduler.history()]) == ([1], ["ok"])


def test_a_stop_during_the_first_read_is_clean(caplog):
    clock = FakeClock()
    runner = AsyncRunner(Scheduler(clock=clock), {}, schedule=lambda: clock.sleep(2) or schedule())

    async def main():
        starting = asyncio.create_task(runner.start())
        await asyncio.sleep(1)
        await runner.stop()
        await starting

    clock.run(main())
    gc.collect()  # asyncio logs a task's lost exception only now
    assert caplog.messages == []


def test_a_stop_gets_past_a_timeout_that_is_a_rounding_error_ahead():
    bench = Bench("tasks")
    bench.play(schedule(a=sleeper(0.3), b=sleeper(9, timeout=0.1 + 0.2)), [0.1])
    assert [outcome.error is None for outcome in bench.outcomes] == [True, False]


def test_slow_stores_delay_no_other_runners_commits(tmp_path):
    bench, empty = Bench("tasks", state_file=tmp_path / "state"), schedule()
    bench.scheduler.update(schedule(job={"seconds": 0.25}))

    def read():
        bench.clock.sleep(0.9 if bench.outcomes else 0)
        return empty

    async def main():
        async with AsyncExitStack() as stack:
            for _ in range(50):
                runner = AsyncRunner(Scheduler(clock=bench.clock), {}, schedule=read)
                await stack.enter_async_context(runner)
            runner = AsyncRunner(bench.scheduler, bench.functions, on_outcome=bench.outcomes.append)
            await stack.enter_async_context(runner)
            await asyncio.sleep(3.1)

    bench.clock.run(main())
    assert (len(bench.outcomes), bench.skips) == (13, [])
    bench.clock.advance(1)  # let the threads end


def test_a_claim_that_hangs_in_the_shared_limit_shows():
    clock, limit = FakeClock(), SharedLimit(1)
    hung, other = (Rig(schedule(job={"hours": 1}), clock=clock, aligned=True) for _ in range(2))
    options = {"limit": limit, "timeout": 5, "claim": lambda run: clock.sleep(HOUR)}
    with Runner(hung.scheduler, {"test.ping": int}, **options):
        clock.advance(1)
        with Runner(other.scheduler, {"test.ping": int}, limit=limit) as runner:
            clock.advance(MINUTE)
            assert "shared limit" in runner.problems()[0]
    clock.advance(HOUR)


def test_a_retry_that_waits_for_the_shared_limit_gives_way_to_the_next_run(bench):
    bench.functions["test.ping"] = lambda: int("x")
    jobs = schedule(job={"minutes": 1, "retries": 1, "retry_delay": 10}, hog=sleeper(70))
    bench.play(jobs, [75], limit=SharedLimit(1))
    attempts = [outcome.run.attempt for outcome in bench.outcomes if outcome.error]
    assert (attempts, bench.reasons) == ([1, 1], ["superseded"])


def test_a_claim_is_left_before_the_jobs_next_run_enters_it():
    bench, events = Bench("threads", aligned=True), []

    class SlowToLeave:
        @asynccontextmanager
        async def hold(self, run, *, within):
            events.append("in")
            yield None
            await asyncio.sleep(1)
            events.append("out")

    job = sleeper(10, timeout=5, retries=1, retry_delay=1)
    bench.play(schedule(job=job), [MINUTE], claim=SlowToLeave())
    assert events == ["in", "out", "in", "out"]


def test_a_coroutine_that_a_thread_returns_after_the_stop_is_closed():
    bench, pending = Bench("tasks"), asyncio.sleep(0)
    bench.functions["test.ping"] = lambda: bench.clock.sleep(5) or pending
    bench.play(schedule(job={"hours": 1}), [1], grace=0)
    bench.clock.advance(MINUTE)
    assert (pending.cr_frame, bench.scheduler.status("job").running) == (None, 0)
