"""A signal handler that raises, or calls the scheduler, at each point inside each call."""

import gc
import itertools
import shutil
import sys
import warnings
from pathlib import Path

import pytest

from minionkit import scheduler as package
from tests.scheduler.rig import HOUR, MINUTE, Rig, schedule

FOLDER = str(Path(package.__file__).parent)
JOBS = {"plain": {"hours": 1}, "flaky": {"when": "9am", "retries": 1, "splay": 0}}
BEFORE, AFTER = schedule(**JOBS), schedule(**JOBS, splay=5, new={"when": "9:30"})


@pytest.fixture(autouse=True)
def collect_leaks():
    """An exception just as a file is opened leaves it for the garbage collector, which warns."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        yield
        gc.collect()


def at_step(number, handler, call):
    """Run `handler` as a signal would: on entry to or exit from a function. False if too late."""
    steps = itertools.count()

    def profile(frame, event, argument):
        is_ours = frame.f_code.co_filename.startswith(FOLDER) and event != "c_call"
        # No exception can follow the last step of the outermost call, or come from a finalizer.
        if is_ours and not is_outermost_return(frame, event) and next(steps) == number:
            sys.setprofile(None)
            handler()

    sys.setprofile(profile)
    try:
        call()
    finally:
        sys.setprofile(None)
    return next(steps) > number


def is_outermost_return(frame, event):
    name = frame.f_code.co_name
    return (event == "return" and name in ("due", "start_due")) or name in (
        "<genexpr>",
        "__iter__",
        "close_if_owner",
    )


def interrupt():
    raise KeyboardInterrupt


def each_step(tmp_path, has_state):
    """A fresh rig for each step. With a state file, which is slower, for every fifth."""
    for number in itertools.count(0, 5 if has_state else 1):
        folder = tmp_path / str(number)
        yield number, Rig(BEFORE, state_file=folder / "state" if has_state else None)
        shutil.rmtree(folder, ignore_errors=True)


def started(rig):
    return sorted((run.job.name, run.slot.hour) for run in rig.runs(HOUR + MINUTE))


EVERYTHING = [("flaky", 9), ("new", 9), ("plain", 9), ("plain", 10)]


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("call", ["update", "due", "step"])
def test_an_interrupted_call_loses_and_repeats_nothing(tmp_path, has_state, call):
    for number, rig in each_step(tmp_path, has_state):
        scheduler = rig.scheduler
        rig.clock.step(0.5 if call == "step" else 0)
        calls = {"update": lambda s=scheduler: s.update(AFTER), "due": scheduler.due}
        try:
            at_step(number, interrupt, calls.get(call, scheduler.next_wakeup))
        except KeyboardInterrupt:
            scheduler.update(AFTER)
        else:
            break
        assert started(rig) == EVERYTHING, number
        assert (rig.skips, scheduler.state_problem) == ([], None)
        if has_state:
            assert [record.outcome for record in scheduler.history()] == ["ok"] * 4
    assert number > 30


def test_an_interrupted_finish_happened_wholly_or_not_at_all(tmp_path):
    for number, rig in each_step(tmp_path, False):
        scheduler = rig.scheduler
        _, run = scheduler.due()
        try:
            at_step(number, interrupt, lambda s=scheduler, r=run: s.finish(r, error=OSError()))
        except KeyboardInterrupt:
            if scheduler.status("flaky").running:
                scheduler.finish(run, error=OSError())
        else:
            break
        assert [run.attempt for run in rig.runs(10 * MINUTE)] == [2], number
    assert number > 20


def test_a_frequent_jobs_record_is_whole_wherever_its_finish_is_interrupted(tmp_path):
    rig = Rig(schedule(job={"seconds": 5}), state_file=tmp_path / "state")
    rig.fire()
    for number in itertools.count():
        rig.clock.advance(4.75 if number else 5.5)
        (run,) = rig.scheduler.due()
        rig.clock.advance(0.25)
        try:
            at_step(number, interrupt, lambda run=run: rig.scheduler.finish(run))
        except KeyboardInterrupt:
            if rig.scheduler.status("job").running:
                assert rig.scheduler.history()[0].outcome == "running", number
                rig.scheduler.finish(run)
        else:
            break
        record = rig.scheduler.history()[0]
        assert (record.id, record.outcome, record.cause) == (run.id, "ok", "schedule"), number
        assert (record.slot, record.due, record.started) == (run.slot, run.slot, run.at)
        assert (record.ended - record.started).total_seconds() == 0.25
    assert number > 30


@pytest.mark.parametrize("has_state", [False, True])
def test_a_handler_may_call_the_scheduler_at_any_point(tmp_path, has_state):
    for number, rig in each_step(tmp_path, has_state):
        scheduler = rig.scheduler

        def handler(scheduler=scheduler):
            scheduler.update(AFTER)
            scheduler.save_state()
            scheduler.history()
            assert scheduler.status("plain").why_idle is None

        runs = []
        if not at_step(number, handler, lambda s=scheduler, runs=runs: runs.extend(s.due())):
            break
        for run in runs:
            scheduler.finish(run)
        assert sorted([(run.job.name, 9) for run in runs] + started(rig)) == EVERYTHING, number
    assert number > 30
