"""`add`, `remove`, `pause` and `resume`."""

import os
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minionkit._yaml import read_word, write_word
from minionkit.store import ScheduleStore
from tests.store.helpers import contents, job, periods, posix_only, python

PING = ("function=test.ping", "seconds=5")


@pytest.fixture
def agent(run):
    store = ScheduleStore("s.conf")
    store.put("mine", job())
    store.sync("pillar", {"theirs": job()})
    return store


def test_an_agent_sees_each_edit(run, agent):
    words = ("function=cmd.run", "job_args=['ls /']", "job_kwargs={cwd: /tmp}", "when=17:00")
    assert run("add", "s.conf", "ls", *words) == (0, "Added 'ls' in s.conf.\n", "")
    added = agent.read().jobs["ls"]
    assert (added.args, added.kwargs) == (["ls /"], {"cwd": "/tmp"})
    assert str(added.trigger) == "every day at 17:00"
    for name in ("ls", "theirs"):
        assert run("pause", "s.conf", name).code == 0
        assert not agent.read().jobs[name].enabled
        assert "already paused" in run("pause", "s.conf", name).out
        assert run("resume", "s.conf", name, "--json").json["changed"]
        assert agent.read().jobs[name].enabled
    assert run("remove", "s.conf", "ls").code == 0
    assert set(agent.read().jobs) == {"mine", "theirs"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[9:30, 17:00:05]", ["9:30", "17:00:05"]),
        ("2031-05-06T12:00:00", "2031-05-06T12:00:00"),
        ("*/5 * * * *", "*/5 * * * *"),
        ("010", 10),
        ("1_000", "1_000"),
        ("False", False),
        ("None", None),
        ("", ""),
        ("a # b", "a # b"),
        ("a: b", "a: b"),
        ("- a", "- a"),
        ("a\nb", "a\nb"),
        ("!!python/name:os.system", "!!python/name:os.system"),
    ],
)
def test_values(text, value):
    assert repr(read_word(text)) == repr(value)


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@settings(max_examples=100)
@given(scalars | st.lists(scalars) | st.dictionaries(st.text(), scalars))
def test_any_value_is_written_so_that_it_reads_back(value):
    word = write_word(value)
    assert word.isprintable()
    assert repr(read_word(word)) == repr(value)


@posix_only
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            ['function=cmd.run "echo it\'s $HOME # é" shell=bash', "when=17:00"],
            {"args": ["echo it's $HOME # é"], "kwargs": {"shell": "bash"}, "when": "17:00"},
        ),
        (["function=test.ping", "seconds=5m"], {"minutes": 5}),
        (["function=cmd.run", "job_args=ls", "hours=1"], {"args": ["ls"]}),
    ],
)
def test_a_bad_job_is_refused_with_a_command_that_works(run, tmp_path, words, expected):
    refusal = run("add", "my file", "a job", *words, "--show-args")
    assert (refusal.code, contents(tmp_path)) == (1, {})
    (command,) = (line for line in refusal.err.splitlines() if line.startswith("  minionkit add"))
    as_json = run("add", "my file", "a job", *words, "--show-args", "--json").json
    assert as_json["correction"].replace(" --json", "") == command.strip()
    assert run(*shlex.split(command)[1:]).code == 0
    assert ScheduleStore("my file").read().jobs["a job"].to_spec().items() >= expected.items()


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_correction_goes_into_a_pipe_only_if_it_has_no_arguments(run, flags):
    secret = run("add", "s.conf", "job", "function=cmd.run hunter2", "hours=1", *flags)
    assert "hunter2" not in secret.out + secret.err
    assert secret.json["withheld"] if flags else "--show-args" in secret.err
    plain = run("add", "s.conf", "job", "function=test.ping", "seconds=5m", *flags)
    assert "minutes=5" in plain.out + plain.err


@pytest.mark.parametrize(
    "argv",
    [
        ("add", "s.conf", "new", *PING, "--dry-run"),
        ("add", "s.conf", "new", *PING, "test=True"),
        ("add", "new.conf", "new", *PING, "--dry-run"),
        ("remove", "s.conf", "mine", "--dry-run"),
        ("pause", "s.conf", "mine", "--dry-run"),
    ],
)
def test_a_dry_run(run, agent, tmp_path, argv):
    before = contents(tmp_path)
    assert run(*argv).out.startswith("Would have")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("argv", "code", "message"),
    [
        (("add", "s.conf", "mine", *PING), 1, "replace it with --replace"),
        (("add", "s.conf", "theirs", *PING), 1, "hide it with --replace"),
        (("add", "typo/s.conf", "new", *PING), 1, "no folder"),
        (("add", "s.conf", "enabled", *PING), 1, "is a setting"),
        (("pause", "typo.conf", "mine"), 1, "no file"),
        (("pause", "s.conf", "mien"), 1, "did you mean 'mine'"),
        (("remove", "s.conf", "absent"), 1, "no job named"),
        (("remove", "s.conf", "theirs"), 1, "source 'pillar'"),
        (("remove", "-", "mine"), 2, "standard input"),
        (("add", "s.conf", *PING), 2, "name must come before"),
        (("add", "s.conf", "new", "when=Monday", "5pm"), 2, "in quotes"),
        (("add", "s.conf", "new", *PING, "seconds=6"), 2, "twice"),
        (("add", "s.conf", "new", *PING, "args=['ls /"), 2, "not valid YAML"),
        (("add", "s.conf", "new", *PING, "kwargs={a: 1, a: 2}"), 2, "not valid YAML"),
        (("add", "s.conf", "new", *PING, "args=" + "[" * 600), 2, "not valid YAML"),
        (("add", "s.conf", "new", *PING, "persist=False"), 2, "leave out persist"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(run, agent, tmp_path, argv, code, message):
    before = contents(tmp_path)
    result = run(*argv)
    assert (result.code, message in result.err) == (code, True)
    assert message in run(*argv, "--json").json["error"]
    assert contents(tmp_path) == before


def test_replacing_and_hiding(run, agent):
    assert run("add", "s.conf", "mine", *PING, "--replace").out.startswith("Replaced")
    assert "hides the job" in run("add", "s.conf", "theirs", *PING, "--replace").out
    assert periods(agent) == {"mine": 5, "theirs": 5}
    assert "takes its place" in run("remove", "s.conf", "theirs").out
    assert periods(agent) == {"mine": 5, "theirs": 60}


def test_a_name_that_is_taken_meanwhile_is_not_overwritten(run, agent, monkeypatch):
    def transaction(store, **options):
        agent.put("new", job(9))
        return real(store, **options)

    real = ScheduleStore.transaction
    monkeypatch.setattr(ScheduleStore, "transaction", transaction)
    assert "already exists" in run("add", "s.conf", "new", *PING).err
    assert periods(agent)["new"] == 9


def test_an_edit_restores_a_deleted_file_and_says_so(run, agent):
    Path("s.conf").unlink()
    assert "file-deleted" in run("add", "s.conf", "new", *PING).err
    assert set(periods(ScheduleStore("s.conf"))) == {"mine", "theirs", "new"}


def salt_files(root, config, schedule, pidfile):
    """Lay out a minion that has a job, and that runs as this process."""
    texts = {config: f"root_dir: '{root}'", pidfile: str(os.getpid())}
    for name, text in (texts | {schedule: f"schedule: {{old: {job()}}}"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root / schedule


MINION = ("etc/minion", "etc/minion.d/_schedule.conf", "var/run/salt-minion.pid")
PROXY = ("etc/proxy", "etc/proxy.d/sw1/_schedule.conf", "var/run/salt/sw1/salt-minion.pid")


@pytest.mark.parametrize(
    ("layout", "argv", "advice"),
    [
        (MINION, ("add", "new", *PING), "schedule.add new function=test.ping seconds=5"),
        (MINION, ("add", "new", "args=[secret]", "when=17:00"), "job_args=... 'when=\"17:00\"'"),
        (MINION, ("add", "old", *PING, "--replace"), "schedule.modify old"),
        (MINION, ("remove", "old"), "schedule.delete old"),
        (MINION, ("resume", "old"), "schedule.enable_job old"),
        (MINION, ("recover",), "schedule.save"),
        (PROXY, ("pause", "old"), "salt sw1 schedule.disable_job old"),
    ],
)
def test_a_running_minions_file_is_left_to_salt(run, tmp_path, layout, argv, advice):
    path = salt_files(tmp_path, *layout)
    before = contents(path.parent)
    result = run(argv[0], path, *argv[1:])
    assert (result.code, advice in result.err) == (1, True)
    assert contents(path.parent) == before


@posix_only
def test_the_file_of_a_minion_that_was_killed_can_be_edited(run, tmp_path):
    path = salt_files(tmp_path, *MINION)
    with python("") as process:
        (tmp_path / MINION[2]).write_text(str(process.pid))
    assert run("pause", path, "old").code == 0


def test_adding_to_a_schedule_that_is_off_says_so(run, agent):
    agent.pause_all()
    assert "switched off" in run("add", "s.conf", "new", *PING).out


def test_adding_a_job_whose_time_has_passed_says_so(run):
    out = run("add", "s.conf", "new", "function=test.ping", "once=2020-01-01T00:00:00").out
    assert "It has no run ahead: all of its times have passed." in out


def test_replacing_a_paused_job_says_that_it_stays_paused(run):
    run("add", "s.conf", "new", *PING)
    run("pause", "s.conf", "new")
    assert "It is paused" in run("add", "--replace", "s.conf", "new", *PING, "splay=5").out


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="needs root to chown")
def test_root_leaves_the_files_to_the_agents_user(run, tmp_path):
    os.chown(tmp_path, 1234, 1234)
    assert run("add", "s.conf", "a", *PING) == (0, "Added 'a' in the new file s.conf.\n", "")
    assert run("pause", "s.conf", "a").code == 0
    assert [each.stat().st_uid for each in tmp_path.iterdir()] == [1234] * 3
