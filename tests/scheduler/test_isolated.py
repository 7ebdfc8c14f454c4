"""Isolated functions, in real processes."""

import asyncio
import functools
import logging
import os
import re
import socket
import subprocess
import sys
import types
from contextlib import ExitStack

import pytest

from minionkit import UsageError
from minionkit.jobs import parse_schedule
from minionkit.scheduler import AsyncRunner, IsolatedError, Runner, Scheduler, isolated
from tests import ROOT
from tests.scheduler import isolated_jobs as jobs
from tests.scheduler.bench import Bench
from tests.scheduler.rig import schedule

WINDOWS = sys.platform == "win32"


class Watcher:
    """Accepts connections from `isolated_jobs.hold`."""

    def __init__(self, resources):
        self._resources = resources
        self._server = resources.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._server.settimeout(30)
        self.port = self._server.getsockname()[1]

    def accept(self):
        connection = self._resources.enter_context(self._server.accept()[0])
        connection.settimeout(20)
        connection.recv(1)
        return connection


def last_words(connection):
    """What the process sent before it died. Fails if it lives on."""
    try:
        return connection.recv(99)
    except ConnectionResetError:
        return b""


@pytest.fixture
def watcher():
    with ExitStack() as resources:
        yield Watcher(resources)


def test_a_call_returns_its_result_from_another_process():
    assert isolated(jobs.echo)("x" * 10**6, times=9) == "x" * 9 * 10**6
    assert isolated(functools.partial(jobs.echo, times=2))([1]) == [1, 1]
    assert type(isolated(jobs.nap)([bytearray(3)])[0]) is bytearray
    assert isolated(os.getpid)() != os.getpid()


def test_the_child_loads_nothing_of_ours_and_has_no_arguments_on_its_command_line():
    modules, words = isolated(jobs.evaluate)("set(sys.modules), sys.orig_argv  # hunter2")
    assert not modules & {"minionkit", "logging"}
    assert "hunter2" not in str(words)


def test_prints_go_to_the_agents_streams_and_stdin_is_empty(capfd):
    assert isolated(jobs.evaluate)("print('out') or sys.stdin.read()") == ""
    assert capfd.readouterr().out.strip() == "out"


def test_an_exception_comes_back_with_its_place(bench, caplog):
    bench.functions["test.ping"] = isolated(jobs.fail)
    bench.play(schedule(a={"hours": 1, "args": [False]}, b={"hours": 1, "args": [True]}))
    plain, awkward = (bench.scheduler.status(name).last_error for name in "ab")
    assert (type(plain), plain.args, type(awkward)) == (KeyError, ("hunter2",), IsolatedError)
    assert "in fail" in str(plain.__cause__)
    assert f"KeyError at {jobs.__file__}:" in bench.scheduler.history("a")[0].reason
    assert re.search(f"Awkward at {re.escape(jobs.__file__)}:", caplog.text)
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("try: open('/no/such')\nexcept OSError: raise KeyError", "KeyError (errno 2, ENOENT) at"),
        ("import urllib.error as e; raise e.HTTPError('', 503, '', {}, None)", "(status 503)"),
        ("import sys; sys.exit('hunter2')", "exited with status 1 at"),
        (
            "from minionkit.scheduler import JobFailed; raise JobFailed('no share', retry=False)",
            "JobFailed: no share at",
        ),
    ],
)
def test_the_recorded_reason_has_the_status_and_no_message(source, reason, caplog):
    bench = Bench("threads")
    bench.functions["test.ping"] = isolated(jobs.execute)
    bench.play(schedule(job={"hours": 1, "args": [source], "retries": 1}))
    recorded = bench.outcomes[0].to_dict()["reason"]
    assert reason in recorded
    assert "hunter2" not in recorded + caplog.text
    assert bench.outcomes[0].will_retry == ("JobFailed" not in source)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import os; os._exit(3)", "exited with status 3"),
        ("import sys; sys.exit(4)", "exited with status 4$"),
        ("import sys; sys.exit('no disk')", "exited with status 1: no disk"),
        ("import faulthandler as f; f._sigsegv()", "status 3" if WINDOWS else "killed by SIGSEGV"),
        ("import signal; signal.raise_signal(15)", "status 3" if WINDOWS else "ended by SIGTERM"),
    ],
)
def test_a_death_is_an_error_that_says_how(source, words):
    with pytest.raises(IsolatedError, match=words):
        isolated(jobs.execute)(source)


@pytest.mark.parametrize("call", ["sys.exit()", "sys.exit(0)", "os._exit(0)"])
def test_an_exit_with_status_0_is_success(call):
    assert isolated(jobs.evaluate)(call) is None


def test_threads_exit_handlers_and_buffers_finish_as_in_a_script(tmp_path):
    assert isolated(jobs.leave_work)(tmp_path / "report") == "returned"
    assert (tmp_path / "report").read_text() == "job, thread, exit handler"


def test_log_records_reach_the_agents_handlers_through_its_levels_and_filters(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "demo")
    monkeypatch.setattr(logging.getLogger("demo"), "filters", [lambda r: r.msg != "filtered"])
    isolated(jobs.report)()
    info, error = caplog.records
    assert (info.name, info.getMessage(), info.funcName) == ("demo", "100% of 3", "report")
    assert (info.files, info.lock[:9]) == (["a"], "<unlocked")
    assert error.levelname == "ERROR"
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.skipif(WINDOWS, reason="needs fork")
def test_long_records_of_several_processes_do_not_mix(caplog):
    assert isolated(jobs.shout_together)("abcd") == "abcd"
    assert sorted(caplog.messages) == [letter * 100_000 for letter in sorted("abcd" * 5)]


def test_a_result_that_cannot_travel_is_an_error():
    with pytest.raises(IsolatedError, match="plain data"):
        isolated(jobs.evaluate)("lambda: 0")


@pytest.mark.skipif(WINDOWS, reason="needs fork")
def test_a_fork_of_the_job_does_not_reply_too():
    assert isolated(jobs.evaluate)("os.fork() and os.wait()[1] + 5") == 5


@pytest.mark.skipif(WINDOWS, reason="needs fork")
def test_a_fork_of_the_job_can_be_terminated_at_once():
    assert isolated(jobs.terminate_fork)() == -15


@pytest.mark.skipif(sys.platform != "linux", reason="Wine and macOS enforce no limit")
def test_memory_and_priority_can_be_limited():
    limited = isolated(jobs.evaluate, max_memory=100 * 2**20)
    assert limited("len(bytearray(2**20))") == 2**20
    with pytest.raises(MemoryError):
        limited("len(bytearray(2**28))")
    with pytest.raises(MemoryError):  # though not a byte is left in which to say so
        isolated(jobs.leak, max_memory=16 * 2**20)()
    assert isolated(jobs.niceness, low_priority=True)() == min(os.nice(0) + 10, 19)


def test_the_signature_still_validates_jobs():
    job = {"function": "test.echo", "kwargs": {"value": 1, "timse": 2}, "hours": 1}
    parsed = parse_schedule({"job": job}, functions={"test.echo": isolated(jobs.echo)})
    assert [problem.code for problem in parsed.problems] == ["bad-arguments"]


def test_a_function_that_cannot_travel_is_refused_at_once(monkeypatch):
    def nested():
        pass

    for function in (lambda: 0, nested, functools.wraps(jobs.echo)(lambda: 0)):
        with pytest.raises(UsageError, match="top level of a module"):
            isolated(function)
    monkeypatch.setitem(sys.modules, "nowhere", module := types.ModuleType("nowhere"))
    exec("def job(): pass", vars(module))
    with pytest.raises(UsageError, match="cannot import 'nowhere'"):
        isolated(module.job)


def test_the_child_knows_its_run():
    bench = Bench("threads", timezone=None)  # the machine's zone cannot be pickled
    bench.functions["test.ping"] = isolated(jobs.whoami)
    bench.play(schedule(job={"hours": 1}))
    [outcome] = bench.outcomes
    run = outcome.run
    assert outcome.result == (run.id, 1, run.cause, "job", "web-1", run.slot)


def scheduler_of(*args):
    scheduler = Scheduler()
    scheduler.update(schedule(job={"hours": 1, "args": list(args)}))
    return scheduler


def test_a_cancel_asks_politely(watcher):
    functions = {"test.ping": isolated(jobs.tidy, kill_after=20)}
    with Runner(scheduler_of(watcher.port), functions) as runner:
        job = watcher.accept()
        runner.cancel("job")
        assert last_words(job) == b"cancel"


@pytest.mark.skipif(WINDOWS, reason="commands get no signal")
@pytest.mark.parametrize(("takes", "kill_after", "said"), [(0.3, 20, b"tidy"), (60, 0.1, b"")])
def test_a_command_gets_kill_after_to_clean_up_and_then_the_job_does(
    watcher, takes, kill_after, said
):
    functions = {"test.ping": isolated(jobs.run_command, kill_after=kill_after)}
    with Runner(scheduler_of(watcher.port, takes), functions) as runner:
        job, command = watcher.accept(), watcher.accept()
        runner.cancel("job")
        assert [last_words(command), last_words(job)] == [said, b"finally"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    ("size", "call"),
    [
        (200_000, """run(["sh", "-c", '"$@"; :', "sh", *command], stdout=PIPE)"""),
        (1, "Popen(command, stdout=PIPE).communicate()"),
        (1, "with Popen(command, stdout=PIPE) as process: process.stdout.read()"),
    ],
)
def test_a_command_can_print_while_it_cleans_up(watcher, size, call):
    functions = {"test.ping": isolated(jobs.run_command, kill_after=20)}
    with Runner(scheduler_of(watcher.port, 0.3, size, call), functions) as runner:
        job, command = watcher.accept(), watcher.accept()
        runner.cancel("job")
        assert [last_words(command), last_words(job)] == [b"tidy", b"finally"]


@pytest.mark.parametrize("kind", [Runner, AsyncRunner])
def test_a_stop_ends_the_whole_tree_by_force(watcher, kind):
    scheduler = scheduler_of(watcher.port, "hold the GIL")
    runner = kind(scheduler, {"test.ping": isolated(jobs.stubborn, kill_after=0.1)}, grace=0)

    def accept_both():
        return [watcher.accept(), watcher.accept()]

    async def main():
        async with runner:
            return await asyncio.to_thread(accept_both)

    if kind is Runner:
        with runner:
            tree = accept_both()
    else:
        tree = asyncio.run(main())
    assert scheduler.status("job").running == 0
    assert [last_words(each) for each in tree] == [b"", b""]


def test_what_a_job_leaves_behind_ends_with_it(watcher):
    isolated(jobs.stubborn, kill_after=0.1)(watcher.port, "return")
    assert last_words(watcher.accept()) == b""


def test_the_tree_does_not_outlive_a_killed_agent(watcher):
    script = (
        "from minionkit.scheduler import isolated\n"
        "from tests.scheduler.isolated_jobs import stubborn\n"
        f"isolated(stubborn, kill_after=0.1)({watcher.port}, 'hold the GIL')"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as agent:
        tree = [watcher.accept(), watcher.accept()]
        agent.kill()
    assert [last_words(each) for each in tree] == [b"", b""]


@pytest.mark.skipif(WINDOWS, reason="the job object kills at once")
def test_the_job_of_a_killed_agent_cleans_up_quietly(watcher):
    script = (
        "from minionkit.scheduler import isolated\n"
        "from tests.scheduler.isolated_jobs import run_command\n"
        f"isolated(run_command, kill_after=20)({watcher.port}, 0)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stderr=subprocess.PIPE
    ) as agent:
        tree = [watcher.accept(), watcher.accept()]
        agent.kill()
        assert agent.stderr.read() == b""
    assert [last_words(each) for each in tree] == [b"finally", b"tidy"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs F_SETSIG")
@pytest.mark.timeout(30)
def test_the_tree_does_not_outlive_a_killed_supervisor(watcher):
    with pytest.raises(IsolatedError, match="killed by SIGKILL"):
        isolated(jobs.lose_supervisor)(watcher.port)
    assert last_words(watcher.accept()) == b""


def run_script(folder, body):
    (folder / "agent.py").write_text(
        "from minionkit.scheduler import *\n"
        "class Report: pass\n"
        "@isolated\n"
        "def scan(): return Report()\n" + body
    )
    done = subprocess.run([sys.executable, "agent.py"], cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_a_script_may_hold_the_function_but_not_under_its_guard(tmp_path):
    body = """
import functools, runpy
def listed(function): return functools.wraps(function)(lambda: [function()])
@listed
@isolated
def scan_all(): return Report()
if __name__ == '__main__':
    print([type(report) for report in scan_all()] == [Report])
    runpy.run_path(__file__, run_name='__mp_main__')  # as multiprocessing would
    def hidden(): pass
    isolated(hidden)()
"""
    lines = run_script(tmp_path, body).splitlines()
    assert lines[0] == "True"
    assert "cannot find the function, or a class of its arguments; define it above" in lines[-1]


@pytest.mark.parametrize(
    "body",
    [
        "scan()",
        "scan()\nif __name__ == '__main__': pass",
        "Runner(Scheduler(), {}).start()\nif __name__ == '__main__': scan()",
    ],
)
def test_a_script_never_starts_a_second_agent(tmp_path, body):
    assert 'under `if __name__ == "__main__":`' in run_script(tmp_path, body).splitlines()[-1]


def test_logging_that_a_script_sets_up_on_import_is_not_doubled(tmp_path):
    body = """
import logging, sys
logging.basicConfig(filename='agent.log', filemode='w', format='%(message)s')
(audit := logging.getLogger('audit')).addHandler(logging.StreamHandler(sys.stdout))
def job(): audit.warning('job')
if __name__ == '__main__':
    logging.warning('agent')
    isolated(job)()
"""
    assert run_script(tmp_path, body).split() == ["job"]
    assert (tmp_path / "agent.log").read_text().split() == ["agent", "job"]


def test_the_current_folder_supplies_no_module(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    assert isolated(jobs.echo)(1) == 1


def test_an_exit_before_the_function_is_called_is_no_success(tmp_path):
    body = "if __name__ == '__main__': scan()\nraise SystemExit(0)"
    assert "exited while it imported" in run_script(tmp_path, body)
