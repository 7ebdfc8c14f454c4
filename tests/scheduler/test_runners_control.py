"""current_run, cancel, the reasons to stop, and the runners' use of the journal."""

import asyncio
import contextvars
import sqlite3
import sys
import threading

import pytest

from minionkit import UsageError
from minionkit.scheduler import (
    AsyncRunner,
    RunCancelled,
    RunTimeout,
    SavedState,
    Scheduler,
    current_run,
)
from tests.scheduler.bench import Bench, sleeper
from tests.scheduler.rig import HOUR, MINUTE, schedule


def outcomes_of(bench, name):
    return [record.outcome for record in bench.scheduler.history(name)]


def test_jobs_and_all_hooks_know_their_run(flavour):
    bench, seen = Bench(flavour), []

    def note(place):
        def hook(*_):
            run = current_run()
            seen.append((place, run.agent_id, run.job.name))
            return True

        return hook

    bench.scheduler = Scheduler(agent_id="d", clock=bench.clock, aligned=True, on_skip=note("skip"))
    bench.functions["test.ping"] = note("job")
    jobs = schedule(a={"hours": 1}, b={"hours": 1, "dry_run": True}, c=sleeper(9, timeout=1))
    bench.play(jobs, [2], **{name: note(name) for name in ("claim", "on_start", "on_outcome")})
    assert sorted(seen) == sorted(
        [(place, "d", name) for place in ("claim", "on_start", "on_outcome") for name in "ac"]
        + [("job", "d", "a"), ("skip", "d", "b")]
    )
    assert current_run() is None


def test_a_context_variable_reaches_its_own_run_only(bench):
    variable = contextvars.ContextVar("variable")
    variable.set(("app",))
    bench.functions["test.ping"] = variable.get
    bench.play(
        schedule(a={"hours": 1}, b={"hours": 1}),
        on_start=lambda run: variable.set((*variable.get(), run.job.name)),
        max_running=1,
    )
    assert [outcome.result for outcome in bench.outcomes] == [("app", "a"), ("app", "b")]


@pytest.mark.parametrize(
    ("reason", "error", "outcome"),
    [
        ("timeout", RunTimeout, "timed out"),
        ("cancel", RunCancelled, "cancelled"),
        ("stop", RunTimeout, "interrupted"),
    ],
)
def test_a_job_learns_why_it_should_stop(bench, reason, error, outcome):
    heard = []

    def in_thread():
        while not current_run().wait_for_stop(2):
            pass
        bench.clock.sleep(0.5)  # a stop waits for the clean-up
        heard.append((current_run().stop_reason, round(bench.clock.monotonic(), 1)))

    async def in_task():
        try:
            await asyncio.sleep(HOUR)
        finally:
            await asyncio.sleep(0.5)
            heard.append((current_run().stop_reason, round(bench.clock.monotonic(), 1)))

    def script():
        yield 5
        if reason == "cancel":
            bench.runner.cancel("job")

    bench.functions["test.ping"] = in_task if bench.flavour == "tasks" else in_thread
    timeout = 5 if reason == "timeout" else None
    bench.play(schedule(job={"hours": 1}), script(), timeout=timeout, grace=0)
    assert heard == [(reason, 5.5)]
    assert [(type(o.error), o.run.stop_reason) for o in bench.outcomes] == [(error, reason)]
    assert (outcomes_of(bench, "job"), bench.scheduler.status("job").running) == ([outcome], 0)


def test_cancel_ends_waiting_runs_and_frees_the_place_but_keeps_the_job(bench):
    def script():
        bench.runner.cancel("queued")
        bench.runner.cancel("hung")
        yield 1
        assert outcomes_of(bench, "queued") == outcomes_of(bench, "hung") == ["cancelled"]
        with pytest.raises(UsageError, match="no job 'nothing'"):
            bench.runner.cancel("nothing")
        yield MINUTE

    jobs = schedule(hung=sleeper(999), queued={"minutes": 1}, last={"hours": 1})
    bench.play(jobs, script(), max_running=1)
    assert (bench.started("queued"), bench.started("last")) == (["09:01"], ["09:00"])


def test_a_removed_job_can_be_cancelled(bench):
    def script():
        bench.scheduler.update(schedule())
        bench.runner.cancel("job")
        yield 1

    bench.play(schedule(job=sleeper(999)), script())
    assert [type(outcome.error) for outcome in bench.outcomes] == [RunCancelled]


def test_a_run_cancelled_during_its_claim_never_starts(flavour):
    bench = Bench(flavour, aligned=True)

    def script():
        bench.runner.cancel("job")
        yield 9

    bench.play(schedule(job={"hours": 1}), script(), claim=lambda _: bench.clock.sleep(5) or True)
    assert (bench.outcomes, outcomes_of(bench, "job")) == ([], ["cancelled"])


def test_a_long_wait_for_a_place_is_logged_with_its_cause(bench, caplog):
    def script():
        yield 55
        assert "place" not in caplog.text
        yield 30 * MINUTE

    bench.play(schedule(hung=sleeper(HOUR), starved={"hours": 1}), script(), max_running=1)
    [line] = [message for message in caplog.messages if "place:" in message]
    assert "'starved' for 60 s. All places are held by: 'hung' for 60 s" in line


@pytest.mark.parametrize("claim", [None, bool])
def test_a_start_is_on_disk_before_the_function_is_called(flavour, claim, tmp_path):
    bench = Bench(flavour, state_file=tmp_path / "state", aligned=True)

    def look():
        return [r.outcome for r in SavedState(tmp_path / "state").history(current_run().job.name)]

    async def look_in_task():
        return look()

    bench.functions["test.ping"] = look_in_task if flavour == "tasks" else look
    bench.play(schedule(**{name: {"hours": 1} for name in "abcde"}), max_running=2, claim=claim)
    assert [outcome.result for outcome in bench.outcomes] == [["running"]] * 5
    assert [record.outcome for record in SavedState(tmp_path / "state").history()] == ["ok"] * 5


def test_the_loop_never_waits_for_the_disk_and_runs_share_commits(tmp_path, monkeypatch):
    bench = Bench("tasks", state_file=tmp_path / "state")
    statements, connect = [], sqlite3.connect

    def traced(*args, **kwargs):
        connection = connect(*args, **kwargs)
        connection.set_trace_callback(lambda sql: statements.append((sql, threading.get_ident())))
        return connection

    async def main():
        async with AsyncRunner(bench.scheduler, bench.functions, on_outcome=bench.outcomes.append):
            bench.scheduler.update(schedule(**{f"j{n}": sleeper(1) for n in range(160)}))
            await asyncio.sleep(20)

    monkeypatch.setattr(sqlite3, "connect", traced)
    bench.clock.run(main())
    assert len(bench.outcomes) == 160
    assert threading.get_ident() not in {thread for _, thread in statements}
    assert 0 < sum(sql.startswith("COMMIT") for sql, _ in statements) <= 25


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_eager_tasks_lose_no_outcome():
    bench = Bench("tasks")

    async def ping():
        return True

    async def hook(outcome):
        bench.outcomes.append(outcome)

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with AsyncRunner(bench.scheduler, {"test.ping": ping}, on_outcome=hook):
            await asyncio.sleep(1)

    bench.scheduler.update(schedule(**{f"j{n}": {"hours": 1} for n in range(1500)}))
    bench.clock.run(main())
    assert [outcome.result for outcome in bench.outcomes] == [True] * 1500


@pytest.mark.parametrize("caller", ["job", "on_outcome"])
def test_a_task_may_stop_its_own_runner(caller, caplog):
    bench = Bench("tasks")

    async def stop(*_):
        await bench.runner.stop()

    if caller == "job":
        bench.functions["test.ping"] = stop
    hook = stop if caller == "on_outcome" else None
    bench.play(schedule(job={"seconds": 1}), [3], on_outcome=hook)
    assert (outcomes_of(bench, "job"), caplog.text) == (["ok"], "")
    assert bench.scheduler.status("job").last_start.second == 0


def test_a_cancelled_stop_gives_up_the_grace_and_still_saves(tmp_path):
    bench = Bench("tasks", state_file=tmp_path / "state")

    async def main():
        runner = AsyncRunner(bench.scheduler, bench.functions, grace=HOUR)
        await runner.start()
        await asyncio.sleep(1)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(runner.stop(), 1)

    bench.scheduler.update(schedule(job=sleeper(HOUR)))
    bench.clock.run(main())
    assert bench.clock.monotonic() == pytest.approx(2, abs=0.01)
    assert SavedState(tmp_path / "state").history()[0].outcome == "interrupted"


@pytest.mark.parametrize("flavour", ["threads", "threads-on-asyncio"])
@pytest.mark.parametrize(
    ("interval", "starts", "skips"), [(60, [0, 5], []), (4, [0], ["superseded", "maxrunning"])]
)
def test_a_retry_waits_for_the_attempt_that_timed_out(bench, interval, starts, skips):
    job = sleeper(5, hours=0, seconds=interval, timeout=1, retries=1, retry_delay=1)
    seen = []
    bench.play(schedule(job=job), [7], on_start=lambda run: seen.append(bench.clock.time()))
    assert [round(each - seen[0]) for each in seen] == starts
    assert [skip.reason for skip in bench.skips] == skips


def test_a_run_that_was_cancelled_in_the_queue_is_not_said_to_wait(bench, caplog):
    def script():
        bench.runner.cancel("queued")
        yield 5 * MINUTE

    bench.play(schedule(hung=sleeper(9 * MINUTE), queued={"hours": 1}), script(), max_running=1)
    assert "waiting for a place" not in caplog.text
    bench.clock.advance(HOUR)  # let the thread end


def test_an_async_wrapper_does_not_hide_a_generator():
    async def wrapper():
        return lists()

    def lists():
        yield

    bench = Bench("tasks")
    bench.functions["test.ping"] = wrapper
    bench.play(schedule(job={"hours": 1}))
    assert "generator" in str(bench.outcomes[0].error)
