"""What is said of a run's end: its reason, whether it is final, and who hears of it."""

import asyncio
import json
import logging
import os
import pickle
import subprocess
import traceback
import weakref

import pytest

from minionkit.scheduler import JobFailed, Scheduler
from tests.scheduler.bench import Bench, sleeper
from tests.scheduler.rig import HOUR, MINUTE, Rig, schedule
from tests.scheduler.test_runners_users_code import run_script


def fail_with(bench, function, seconds=1, /, **spec):
    bench.functions["test.ping"] = function
    bench.play(schedule(job={"days": 1, **spec}), [seconds])
    return bench.outcomes


def exits(*_):
    subprocess.CompletedProcess(["hunter2"], 28).check_returncode()


def wraps_an_errno(*_):
    try:
        os.listdir("no-such-folder-hunter2")
    except OSError as error:
        raise RuntimeError("hunter2") from error


def says_why(*_):
    raise JobFailed("the share is\x1b not mounted")


@pytest.mark.parametrize(
    ("function", "text", "line"),
    [
        (exits, "CalledProcessError (exit status 28)", 1),
        (wraps_an_errno, "RuntimeError (errno 2, ENOENT)", 4),
        (says_why, "JobFailed: the share is\\x1b not mounted", 1),
    ],
)
def test_a_reason_has_the_status_and_the_jobs_own_line(bench, function, text, line, caplog):
    [outcome] = fail_with(bench, function, args=["hunter2"])
    expected = f"{text} at {__file__}:{function.__code__.co_firstlineno + line}"
    assert outcome.reason == bench.scheduler.history("job")[0].reason == expected
    assert caplog.messages == [f"web-1: job 'job' failed with {expected}"]


def test_an_error_whose_attributes_raise_is_still_recorded(bench):
    class Hostile(Exception):
        returncode = property(lambda self: 1 / 0)

    def job():
        raise Hostile

    assert fail_with(bench, job)[0].reason == "Hostile"


def test_only_the_last_attempt_is_final_and_an_error(bench, caplog):
    outcomes = fail_with(bench, says_why, 10 * MINUTE, retries=2)
    assert [outcome.will_retry for outcome in outcomes] == [True, True, False]
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2 + [logging.ERROR]


def test_a_failure_is_final_if_the_next_run_will_come_before_its_retry(bench):
    outcomes = fail_with(bench, says_why, 11, days=0, seconds=10, retries=2)
    assert [outcome.will_retry for outcome in outcomes] == [False, False]


def test_a_job_can_make_its_failure_final(bench):
    def job():
        raise pickle.loads(pickle.dumps(JobFailed("no licence", retry=False)))

    assert [outcome.will_retry for outcome in fail_with(bench, job, HOUR, retries=2)] == [False]


def test_an_outcome_as_data_holds_no_arguments(bench):
    [outcome] = fail_with(bench, lambda word: bench.clock.sleep(2) or word, 3, args=["hunter2"])
    data = json.loads(json.dumps(outcome.to_dict()))
    assert data == {
        "id": outcome.run.id,
        "agent_id": "web-1",
        "job": "job",
        "function": "test.ping",
        "attempt": 1,
        "cause": "start",
        "seconds": pytest.approx(2),
        "ok": True,
        "slot": "2027-06-08T09:00:00+00:00",
        "started": "2027-06-08T09:00:00+00:00",
        "ended": "2027-06-08T09:00:02+00:00",
        "outcome": "ok",
        "will_retry": False,
        "reason": None,
    }


def test_a_failed_run_keeps_nothing_alive_and_its_hook_sees_the_traceback(bench):
    class Transaction:
        pass

    held, seen = [], []

    def inner():
        held.append(weakref.ref(transaction := Transaction()))
        raise OSError(bool(transaction))

    def plain():
        held.append(weakref.ref(transaction := Transaction()))
        try:
            inner()
        except OSError as error:
            raise ValueError(bool(transaction)) from error

    async def asynchronous():
        held.append(weakref.ref(transaction := Transaction()))
        return plain(), transaction

    bench.functions["test.ping"] = asynchronous if bench.flavour == "tasks" else plain
    bench.play(
        schedule(job={"days": 1}),
        [1],
        on_outcome=lambda outcome: seen.extend(traceback.format_exception(outcome.error)),
    )
    assert isinstance(bench.scheduler.status("job").last_error, ValueError)
    assert {each() for each in held} == {None}
    assert "in inner" in "".join(seen)


def test_freeing_a_failure_ends_no_task_that_passed_its_error_on():
    bench, served = Bench("tasks"), []

    async def serve(answer):
        try:
            raise OSError
        except OSError as error:
            answer.set_exception(error)
        served.append(await asyncio.sleep(1, "more"))

    async def job():
        answer = asyncio.get_running_loop().create_future()
        served.append(asyncio.create_task(serve(answer)))
        await answer

    fail_with(bench, job, 2)
    assert served[1:] == ["more"]


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("function", [generator, async_generator, lambda: generator()])
def test_a_function_whose_body_would_not_run_fails(bench, function):
    assert "generator" in str(fail_with(bench, function)[0].error)


@pytest.mark.parametrize("function", [int, says_why])
def test_an_outcome_is_told_again_after_a_restart_until_its_hook_returns(
    flavour, function, tmp_path
):
    heard, clock = [], Bench(flavour).clock
    for has_room in (False, True, True):
        bench = Bench(flavour, clock=clock, state_file=tmp_path / "state")
        bench.functions["test.ping"] = function
        hook = lambda outcome, has_room=has_room: heard.append(outcome.to_dict()) or 1 / has_room  # noqa: E731
        bench.play(schedule(job={"days": 1}), [1], on_outcome=hook)
    first, again = heard
    assert again == first | {"seconds": pytest.approx(first["seconds"])}


def test_the_hook_hears_of_a_run_that_died_with_the_agent(flavour, tmp_path):
    jobs, first = schedule(job={"days": 1, "retries": 1}), Bench(flavour, state_file=tmp_path / "s")
    first.scheduler.update(jobs)
    [run] = first.scheduler.due()
    bench = Bench(flavour, clock=first.clock, state_file=tmp_path / "s")
    bench.play(jobs, [2 * MINUTE])
    died, retried = (outcome.to_dict() for outcome in bench.outcomes)
    assert (died["id"], died["outcome"], died["will_retry"]) == (run.id, "interrupted", True)
    assert (retried["attempt"], retried["ok"]) == (2, True)


@pytest.mark.parametrize("has_journal", [False, True])
def test_a_run_that_a_stop_interrupts_is_retried_if_a_journal_keeps_that(
    flavour, has_journal, tmp_path
):
    jobs = schedule(job=sleeper(20, retries=1))
    bench = Bench(flavour, state_file=tmp_path / "state" if has_journal else None)
    bench.play(jobs, grace=1)
    assert [outcome.will_retry for outcome in bench.outcomes] == [has_journal]
    assert bench.scheduler.status("job").waiting == has_journal


@pytest.mark.parametrize(("options", "ends"), [({}, [24 * HOUR]), ({"timeout": None}, [])])
def test_the_default_timeout_is_a_day(options, ends):
    bench, job = Bench("tasks"), sleeper(30 * HOUR, hours=48)
    bench.play(schedule(job=job), [31 * HOUR], **options)
    assert [round(outcome.seconds) for outcome in bench.outcomes if outcome.error] == ends


@pytest.mark.parametrize(("aligned", "agent_id"), [(False, "web-9"), (True, "")])
def test_an_agent_is_named_after_its_host_unless_it_is_a_replica(monkeypatch, aligned, agent_id):
    monkeypatch.setattr("socket.gethostname", lambda: "web-9")
    scheduler = Scheduler(aligned=aligned)
    scheduler.update(schedule(job={"hours": 1}))
    assert scheduler.due()[0].agent_id == agent_id


def test_a_failure_reaches_stderr_with_no_logging_set_up():
    script = """
sys.stderr, done = sys.stdout, threading.Event()
scheduler = Scheduler()
scheduler.update(schedule(job={"hours": 1}))
with Runner(scheduler, {"test.ping": lambda: 1 / 0}, on_outcome=lambda outcome: done.set()):
    done.wait()
"""
    assert "job 'job' failed with ZeroDivisionError" in run_script(script)


def test_a_run_can_be_sent_to_another_process_whatever_its_job_raised_before():
    rig = Rig(schedule(job={"hours": 1}))
    rig.scheduler.finish(*rig.scheduler.due(), error=OSError(lambda: "cannot be pickled"))
    rig.clock.advance(HOUR)
    [run] = rig.scheduler.due()
    copy = pickle.loads(pickle.dumps(run))
    assert (copy.id, copy.job, copy.slot) == (run.id, run.job, run.slot)
