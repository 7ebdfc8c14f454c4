"""The extension in Salt's own loader, with no daemon."""

import copy
import errno
import gc
import inspect
import os
import runpy
import shlex
import shutil
from unittest import mock

import pytest

from minionkit import UsageError
from minionkit.presence import PresenceTracker
from minionkit.store import ScheduleStore
from tests import DATA, ROOT

pytestmark = [pytest.mark.salt, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module", autouse=True)
def collect_garbage():
    """Salt 3006 leaves objects that warn when collected. Do that while warnings are ignored."""
    yield
    gc.collect()


@pytest.fixture
def load(tmp_path):
    """Return a minion's functions, for these options."""
    import salt.config
    import salt.loader

    def load(**options):
        opts = copy.deepcopy(salt.config.DEFAULT_MINION_OPTS)
        opts.update({"pillar": {}, **options}, id="web-1", grains={}, file_client="local")
        opts.update(conf_file=str(tmp_path / "minion"), cachedir=str(tmp_path))
        opts["sock_dir"] = str(tmp_path)
        # Or an unknown name would load each of Salt's modules, some of which run commands.
        opts["lazy_loader_strict_matching"] = True
        return salt.loader.minion_mods(opts)

    return load


@pytest.fixture
def guarded(load):
    return load(minionkit={"guard": True})


def typed(functions, command):
    """Call a function as Salt's command line would."""
    import salt.utils.args

    function, *words = shlex.split(command)
    args, kwargs = salt.utils.args.parse_input(words, condition=False)
    return functions[function](*args, **kwargs, __pub_fun=function)


@pytest.mark.parametrize("options", [None, {"interval": 5}, {"guard": True}])
def test_salts_schedule_functions_keep_their_names_code_and_docs(load, options):
    import salt.modules.schedule as stock

    functions = load(minionkit=options)
    assert "schedule.add" in functions
    loaded = {name: each for name, each in functions._dict.items() if name.startswith("schedule.")}
    expected = {
        f"schedule.{name.rstrip('_')}": each
        for name, each in inspect.getmembers(stock, inspect.isfunction)
        if not name.startswith("_")
    }
    assert loaded.keys() == expected.keys()
    for name, each in expected.items():
        assert loaded[name].__doc__ == each.__doc__
        assert inspect.signature(loaded[name]) == inspect.signature(each)
    changed = [name for name, each in expected.items() if loaded[name].__code__ != each.__code__]
    assert changed == (["schedule.build_schedule_item"] if options == {"guard": True} else [])


@pytest.mark.parametrize("options", [None, {"interval": 5}, {"guard": True}])
def test_salts_schedule_states_keep_their_names_code_and_docs(load, options):
    import salt.loader
    import salt.states.schedule as stock

    functions = load(minionkit=options)
    states = salt.loader.states(functions.opts, functions, {}, {})
    assert "schedule.present" in states
    loaded = {name.removeprefix("schedule."): each for name, each in states._dict.items()}
    expected = dict(inspect.getmembers(stock, inspect.isfunction))
    assert {name: (each.__doc__, inspect.signature(each)) for name, each in loaded.items()} == {
        name: (each.__doc__, inspect.signature(each)) for name, each in expected.items()
    }
    changed = [name for name, each in expected.items() if loaded[name].__code__ != each.__code__]
    assert changed == (["present"] if options == {"guard": True} else [])


def test_the_extension_adds_two_documented_functions(load):
    functions = load()
    assert "minionkit.check" in functions
    ours = {name: each for name, each in functions._dict.items() if "minionkit" in name}
    assert sorted(ours) == ["minionkit.check", "minionkit.check_sls"]
    assert all("CLI Example" in each.__doc__ for each in ours.values())


@pytest.mark.parametrize(
    "words",
    [
        "function=test.ping seconds=5 splay=3 maxrunning=2 returner=local",
        "function=test.echo job_args='[a]' cron='*/5 * * * *' enabled=False",
        "function=test.arg job_kwargs='{a: 1}' when=5pm unheard_of=1",
        "function=test.ping days=1 after=2001-01-01 until=2099-01-01",
        "function=test.ping once=2099-01-01T00:00:00 test=True",
    ],
)
def test_a_job_that_salt_can_run_is_built_as_without_the_guard(load, words):
    command = f"schedule.build_schedule_item j {words}"
    expected = typed(load(), command)
    assert "function" in expected
    assert typed(load(minionkit={"guard": True}), command) == expected


@pytest.mark.parametrize(
    ("words", "stored"),
    [
        (
            """function="cmd.run 'dir C:' shell=powershell" seconds=5""",
            {"function": "cmd.run", "args": ["dir C:"], "kwargs": {"shell": "powershell"}},
        ),
        ("function=test.echo args='[\"17:00\"]' seconds=5", {"args": ["17:00"]}),
        ("function=test.echo job_args=Zoë seconds=5", {"args": ["Zoë"]}),
        ("function=test.pnig when='\"17:00\"'", {"function": "test.ping", "when": "17:00"}),
    ],
)
def test_the_corrected_command_stores_what_was_meant(guarded, words, stored):
    refusal = typed(guarded, f"schedule.add j {words} offline=True")
    assert refusal["result"] is False
    assert guarded["schedule.list"](offline=True, return_yaml=False) == {}
    command = refusal["comment"].split("Corrected command: salt web-1 ")[1]
    assert typed(guarded, command)["result"] is True
    assert stored.items() <= guarded["schedule.list"](offline=True, return_yaml=False)["j"].items()


def test_a_corrected_salt_call_keeps_its_config_folder(load, tmp_path):
    functions = load(minionkit={"guard": True}, local=True, __cli="salt-call")
    refusal = typed(functions, "schedule.add j function=test.pnig days=1 offline=True")
    assert f"command: salt-call -c {tmp_path} --local schedule.add j " in refusal["comment"]


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("function=test.ping", "no-trigger"),
        ("seconds=5", "no-function"),
        ("function=test.ping cron='61 * * * *'", "bad-cron"),
        ("function=test.echo seconds=5", "bad-arguments"),
    ],
)
def test_a_fault_with_no_one_correction_is_refused_with_its_hint(guarded, words, code):
    refusal = typed(guarded, f"schedule.add j {words} offline=True")
    assert refusal["result"] is False
    assert refusal["comment"].endswith(f"[{code}]")


def test_an_offline_modify_is_judged_with_the_saved_job_that_it_merges_into(guarded):
    typed(guarded, "schedule.add j function=test.echo job_args='[a]' days=1 offline=True")
    assert typed(guarded, "schedule.modify j maxrunning=2 offline=True")["result"] is True


def test_a_guard_that_does_not_fit_changes_nothing():
    import salt.modules.schedule as stock

    from minionkit.saltext._guard import install

    module = {**vars(stock), "modify": lambda name, **kwargs: None}
    with pytest.raises(UsageError, match="does not fit the schedule module of Salt"):
        install(module, {"minionkit": {"guard": True}})
    assert module["build_schedule_item"] is stock.build_schedule_item


def test_a_guard_that_cannot_start_says_so_and_steps_aside(load, caplog):
    functions = load(minionkit={"guard": "yes please"})
    assert typed(functions, "schedule.add j function=test.ping offline=True")["result"] is True
    assert "The schedule guard is off: minionkit's 'guard' must be" in caplog.text


@pytest.mark.parametrize(
    ("file", "severity"), [("_schedule.conf", "error"), ("_schedule.confYAMLError", "warning")]
)
def test_check_reports_a_damaged_schedule_file_and_leaves_it(load, tmp_path, file, severity):
    path = tmp_path / "minion.d" / file
    path.parent.mkdir()
    path.write_text("schedule: {j: {args: [hunter2")
    result = load()["minionkit.check"]()
    assert [(each["severity"], each["code"]) for each in result["problems"]] == [
        (severity, "salt-file")
    ]
    assert "hunter2" not in str(result)
    assert list(path.parent.iterdir()) == [path]


def test_check_reports_a_job_of_the_main_file_that_the_saved_schedule_hides(load, tmp_path):
    (tmp_path / "minion").write_text("schedule: {j: {function: test.ping, days: 1}}")
    (problem,) = load(schedule={})["minionkit.check"]()["problems"]
    assert (problem["source"], problem["job"]) == (str(tmp_path / "minion"), "j")
    assert problem["code"] == "shadowed"


def test_check_reports_a_job_that_no_file_defines(load, tmp_path):
    job = {"function": "test.ping", "days": 1}
    (tmp_path / "minion").write_text("include: [site/*.conf]")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "jobs.conf").write_text(f"schedule: {{included: {job}}}")
    running = {"included": job, "left over": job, "unsaved": {**job, "enabled": True}}
    result = load(schedule=running)["minionkit.check"]()
    assert [(each["severity"], each["job"], each["code"]) for each in result["problems"]] == [
        ("error", "left over", "undefined-job"),
        ("warning", "unsaved", "undefined-job"),
    ]


def test_the_guard_shows_no_argument_that_was_not_just_typed(guarded):
    typed(guarded, "schedule.add j function=test.echo job_args='[hunter2]' days=1 offline=True")
    refusal = typed(guarded, "schedule.modify j function=test.ehco offline=True")
    assert refusal["comment"].endswith("schedule.modify j function=test.echo offline=true")
    refusal = guarded["schedule.add"]("k", function="test.echo hunter2", days=1, offline=True)
    assert refusal["result"] is False
    assert "hunter2" not in refusal["comment"]


def test_a_stock_minion_tells_its_sources_without_their_arguments(load):
    from minionkit.saltext._question import QUESTION, read_answer

    job = {"function": "test.echo", "args": ["hunter2"], "kwargs": {"name": "hunter2"}}
    own = {"own": {**job, "days": 1}, "args": ["hunter2"]}
    pillar = {"schedule": {"given": {**job, "when": "tea"}}, "whens": {"tea": "5pm"}}
    functions = load(schedule=own, pillar=pillar)
    asked = ("file.apply_template_on_contents", "pillar.raw", "config.option")
    returned = {name: functions[name](**QUESTION[name]) for name in asked}
    assert "hunter2" not in str(returned)
    schedule = read_answer(returned, now=0).schedule
    assert schedule.jobs.keys() == {"own", "given"}
    assert {problem.job for problem in schedule.problems} == {"args"}


def test_the_example_engine_keeps_its_jobs_if_pillar_failed_to_render(load, tmp_path):
    example, path = ROOT / "examples" / "salt_engines" / "proxy_jobs.py", tmp_path / "jobs.conf"
    written = {"minionkit_jobs": {"job": {"function": "test.ping", "days": 1}}}
    for pillar, kept in [(written, {"job"}), ({"_errors": ["failed"]}, {"job"}), ({}, set())]:
        dunders = {"__opts__": {"id": "device"}, "__salt__": mock.Mock()}
        dunders["__salt__"].value.return_value = load(pillar=pillar)
        start = runpy.run_path(str(example), dunders)["start"]
        start.__globals__["Scheduler"] = mock.Mock(side_effect=InterruptedError)  # so that it ends
        with pytest.raises(InterruptedError):
            start(str(path))
        assert ScheduleStore(path).read().jobs.keys() == kept


def test_the_table_of_a_large_fleet_shows_the_worst_jobs_and_counts_the_rest():
    from minionkit.saltext.output.minionkit_jobs import output

    row = {"state": "ok", "last_success": None, "reason": None}
    minions = {f"web-{n}": {"job": row} for n in range(2000)}
    minions["web-999"] = {"\x1b[2J": {**row, "state": "failed"}}
    lines = output({"minions": minions, "unknown": ["db"]}).splitlines()
    assert (len(lines), lines[1].split()) == (54, ["web-999", "\\x1b[2J", "failed", "-"])
    assert lines[-2:] == [
        "Jobs: 1 failed, 1999 ok. Minions: 2000.",
        "No schedule is known for 1 more: db",
    ]


def test_version_1_of_the_presence_file_opens(tmp_path):
    from minionkit.saltext._master import StateFile

    shutil.copy(DATA / "presence" / "salt-v1.json", tmp_path / "minionkit_presence.json")
    tracker = PresenceTracker()
    StateFile({"cachedir": tmp_path}, "presence", tracker).resume()
    assert (tracker.present(), tracker.absent()) == ({"web-1"}, {"web-2"})


def test_a_full_disk_keeps_the_last_state_and_leaves_no_other_file(tmp_path, monkeypatch, caplog):
    from minionkit.saltext import _master

    def save(*accepted):
        monkeypatch.setattr(_master, "accepted_minions", lambda opts: frozenset(accepted))
        file = _master.StateFile({"cachedir": tmp_path}, "presence", PresenceTracker())
        file.update(10, has_changed=True)
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = save("web-1")
    monkeypatch.setattr(os, "fsync", fail)
    assert save("web-2") == before
    assert list(before) == ["minionkit_presence.json"]
    assert "No space left" in caplog.text
