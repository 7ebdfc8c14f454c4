"""A signal handler that raises, or calls the library, at each point inside each call."""

import asyncio
import itertools
import os
import signal
import sys
import threading

import pytest

from minionkit.scheduler import AsyncRunner, Runner, Scheduler
from tests.scheduler.rig import HOUR, MINUTE, Rig, schedule

JOBS = {"plain": {"hours": 1}, "flaky": {"when": "9am", "retries": 1, "splay": 0}}
BEFORE, AFTER = schedule(**JOBS), schedule(**JOBS, splay=5, new={"when": "9:30"})
EVERYTHING = [("flaky", 9), ("new", 9), ("plain", 9), ("plain", 10)]


def at_step(number, handler, call):
    """Run `handler` as a signal would: as this thread enters a function or returns from C.

    Returns whether the call had that many steps.
    """
    steps, reached = itertools.count(), []

    def profile(frame, event, _):
        is_ours = f"{os.sep}minionkit{os.sep}" in frame.f_code.co_filename
        is_step = event in ("call", "c_return") and frame.f_code.co_name != "<genexpr>"
        if is_ours and is_step and next(steps) == number:
            sys.setprofile(None)
            reached.append(True)
            handler()

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        assert reached
    finally:
        sys.setprofile(None)
    return bool(reached)


def at_every_step(test):
    assert list(itertools.takewhile(test, itertools.count())), "the call has no steps"


def interrupt():
    raise KeyboardInterrupt


def started(rig):
    return sorted((run.job.name, run.slot.hour) for run in rig.runs(HOUR + MINUTE))


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("call", ["update", "due"])
def test_an_interrupted_call_loses_and_repeats_nothing(tmp_path, has_state, call):
    def test(number):
        rig = Rig(BEFORE, state_file=tmp_path / str(number) if has_state else None)
        calls = {"update": lambda: rig.scheduler.update(AFTER), "due": rig.scheduler.due}
        if not at_step(number, interrupt, calls[call]):
            return False
        rig.scheduler.update(AFTER)
        assert (started(rig), rig.skips, rig.scheduler.state_problem) == (EVERYTHING, [], None)
        return True

    at_every_step(test)


def test_an_interrupted_finish_happened_wholly_or_not_at_all():
    def test(number):
        scheduler = (rig := Rig(BEFORE)).scheduler
        _, run = scheduler.due()
        was_reached = at_step(number, interrupt, lambda: scheduler.finish(run, error=OSError()))
        if scheduler.status("flaky").running:
            scheduler.finish(run, error=OSError())
        assert [run.attempt for run in rig.runs(10 * MINUTE)] == [2]
        return was_reached

    at_every_step(test)


def test_a_handler_may_call_the_scheduler_at_any_point(tmp_path):
    def test(number):
        scheduler, runs = (rig := Rig(BEFORE, state_file=tmp_path / str(number))).scheduler, []

        def handler():
            scheduler.update(AFTER)
            scheduler.save_state()
            scheduler.history()
            assert scheduler.status("plain").why_idle is None

        if not at_step(number, handler, lambda: runs.extend(scheduler.due())):
            return False
        for run in runs:
            scheduler.finish(run)
        assert sorted([(run.job.name, 9) for run in runs] + started(rig)) == EVERYTHING
        return True

    at_every_step(test)


@pytest.mark.parametrize("action", ["stop", "cancel", "ctrl-c"])
def test_a_signal_at_any_point_of_a_call_leaves_the_runner_whole(action):
    def test(number):
        scheduler, ran = Scheduler(timezone="UTC"), threading.Semaphore(0)
        scheduler.update(schedule(job={"hours": 1, "run_on_start": False}))
        runner = Runner(scheduler, {"test.ping": ran.release})
        actions = {"stop": runner.stop, "cancel": lambda: runner.cancel("job"), "ctrl-c": interrupt}
        calls = [runner.start, lambda: runner.cancel("job"), runner.stop]
        was_reached = at_step(number, actions[action], lambda: [call() for call in calls])
        runner.stop()
        with runner:
            scheduler.run_now("job")
            assert ran.acquire(timeout=30)
        assert scheduler.status("job").running == 0
        return was_reached

    at_every_step(test)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
def test_real_signals_may_call_a_scheduler_that_runs_on_the_main_threads_loop():
    scheduler, ran, calls = Scheduler(timezone="UTC"), [], []
    jobs = [schedule(**{f"j{n}": {"hours": 1, "args": [k]} for n in range(200)}) for k in (0, 1)]

    def handler(*_):
        calls.append(scheduler.update(jobs[len(calls) % 2]))
        if len(ran) < 200 or len(calls) < 3:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)

    async def main():
        async with AsyncRunner(scheduler, {"test.ping": int}, on_outcome=ran.append):
            handler()
            while len(ran) < 200 or len(calls) < 3:
                await asyncio.sleep(0)

    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        asyncio.run(asyncio.wait_for(main(), 60))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert len({outcome.run.job.name for outcome in ran}) == len(ran) == 200
