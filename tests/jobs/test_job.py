"""Jobs as values: building, changing, comparing and writing them."""

import copy
import datetime
import gc
import json
import operator
import pickle
import subprocess
import sys
import weakref

import attrs
import pytest

from minionkit import MinionkitError, UsageError
from minionkit.jobs import (
    Cron,
    Every,
    InvalidJob,
    Job,
    Once,
    Settings,
    Splay,
    When,
    Window,
    parse_job,
    with_settings,
)
from tests.jobs.specs import BASE, codes, job, refusal

FULL = Job(
    "backup",
    "cmd.run",
    Cron("0 12 * * *"),
    args=("a", {"b": [1.5, None]}),
    kwargs={"shell": "sh"},
    group="disk",
    enabled=False,
    dry_run=True,
    maxrunning=2,
    max_late=900,
    retries=3,
    retry_delay=0.5,
    run_on_start=False,
    splay=Splay(5.0, 10),
    range=Window("9pm", "3am", invert=True),
    skip_during_range=Window("Sat 9am", "Sun 9am"),
    run_after_skip_range=True,
    after=datetime.date(2030, 1, 1),
    until="2031-01-01 12:00",
    run_explicit=[datetime.datetime(2030, 2, 1, 13)],
    skip_explicit=["2030-02-01 12:00"],
    timezone="Europe/Berlin",
    catch_up=True,
    timeout=30,
    jid_include=False,
    return_job="nocache",
    returner="mysql",
    return_config="alt",
    return_kwargs={"db": 1},
    metadata={"rack": 12},
    extra={"owner": "ops"},
)


def test_every_field_is_set_by_the_constructor_and_survives_a_round_trip():
    for field in attrs.fields(Job):
        assert getattr(FULL, field.name) != field.default
    assert parse_job("backup", json.loads(json.dumps(FULL.to_spec()))) == FULL


def test_a_spec_is_spelt_as_salt_reads_it():
    spec = FULL.to_spec()
    assert spec["name"] == "disk"
    assert json.dumps(spec["splay"]) == '{"start": 5, "end": 10}'
    assert spec["run_explicit"] == [
        {"time": "2030-02-01T13:00:00", "time_fmt": "%Y-%m-%dT%H:%M:%S"}
    ]
    assert Job("a", "a.b", Every(minutes=2.5)).to_spec() == {"function": "a.b", "seconds": 150}
    assert Job("a", "a.b", Once("2030-01-02 3am")).to_spec()["once"] == "2030-01-02T03:00:00"
    assert Job("a", "a.b", When("5pm"), splay=10).to_spec() == {
        "function": "a.b",
        "when": "17:00",
        "splay": 10,
    }


def test_the_constructor_applies_the_same_rules():
    with pytest.raises(InvalidJob) as caught:
        Job("a", "cmd.run 'ls'", Every(minutes=5), maxrunning=0)
    assert codes(caught.value.problems) == [
        ("function-has-arguments", "function"),
        ("bad-count", "maxrunning"),
    ]
    with pytest.raises(InvalidJob, match="When, Once or OnStart"):
        Job("a", "test.ping", "5m")
    with pytest.raises(UsageError, match="extra"):
        Job("a", "test.ping", Every(minutes=5), extra={"cron": "@daily"})


def test_evolve_checks_the_change_and_keeps_the_rest():
    assert attrs.evolve(attrs.evolve(FULL, maxrunning=9), maxrunning=2) == FULL
    assert attrs.evolve(job(name="job"), name="other").group is None
    with pytest.raises(InvalidJob):
        attrs.evolve(FULL, name="enabled")


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_jobs_and_refusals_can_be_copied(clone):
    assert (clone(FULL), hash(clone(FULL)), clone(FULL).warnings) == (
        FULL,
        hash(FULL),
        FULL.warnings,
    )
    assert clone(job()).to_spec() == BASE
    error = InvalidJob(refusal(BASE | {"args": "x"}))
    assert clone(error).problems == error.problems


@pytest.mark.parametrize(
    "change",
    [
        lambda job: job.args.append(1),
        lambda job: job.args[1]["b"].clear(),
        lambda job: operator.iadd(job.args, [1]),
        lambda job: operator.setitem(job.kwargs, "a", 1),
        lambda job: job.metadata.pop("rack"),
        lambda job: job.extra.update(a=1),
    ],
)
def test_data_cannot_be_changed(change):
    with pytest.raises(MinionkitError, match="read-only"):
        change(FULL)


def test_a_job_shares_nothing_with_its_specs():
    spec = BASE | {"args": [[1]]}
    parsed = parse_job("job", spec)
    spec["args"][0].append(2)
    parsed.to_spec()["args"][0].append(3)
    assert parsed.args == [[1]]
    assert parsed.args == ([1],)
    with pytest.raises(AttributeError):
        parsed.enabled = False


def test_two_spellings_are_equal():
    one = {"fun": "a.b", "seconds": "300", "job_kwargs": {"a": 1, "b": 2}, "enabled": "yes"}
    other = Job("job", "a.b", Every(minutes=5), kwargs={"b": 2, "a": 1})
    assert len({parse_job("job", one), other}) == 1


@pytest.mark.parametrize("key", ["args", "kwargs", "metadata", "owner"])
def test_values_that_python_calls_equal_are_told_apart(key):
    values = [1, True, 1.0, "1", "True", 0, False, 0.0, None, [], {}]
    jobs = [job(**{key: [[each]] if key == "args" else {"a": each}}) for each in values]
    assert [jobs.count(each) for each in jobs] == [1] * len(values)


def test_a_job_can_stand_for_its_spec():
    assert parse_job("backup", FULL) is FULL
    assert parse_job("backup", FULL, functions=["cmd.run"]) is FULL
    assert parse_job("__other", FULL).internal
    assert not FULL.internal
    assert codes(refusal(FULL, functions=[]))[0] == ("unknown-function", "function")


@pytest.mark.parametrize(
    "keys",
    [
        {"function": "mysql.query password=hunter2"},
        {"function": "mysql.query('hunter2"},
        {"function": "/bin/login hunter2"},
        {"function": ["mysql.query", "hunter2"]},
        {"args": "hunter2"},
        {"args": [{"hunter2"}], "kwargs": {"a": "c:\thunter2"}},
        {"kwargs": "password=hunter2", "token": "hunter2"},
        {"args": ["hunter2", "hunter2"]},
    ],
)
def test_arguments_stay_out_of_messages(keys):
    problems = refusal(BASE | keys, functions={"test.ping": lambda key="hunter2": None})
    assert "hunter2" not in f"{InvalidJob(problems)} {InvalidJob(problems)!r} {problems}"
    assert "hunter2" not in repr(job(args=["hunter2"], kwargs={"a": "hunter2"}, token="hunter2"))


def test_a_problem_prints_as_one_safe_line():
    problem = refusal({"function": "a.b", "when": "\x1b[2J\n"}, name="a\nb")[0]
    text = str(attrs.evolve(problem, line=7))
    assert text.isprintable()
    assert text.startswith(r"error: line 7, job 'a\nb', key 'when': ")
    assert text.endswith("[bad-time]")


@pytest.mark.parametrize("options", [{"functions": "a.b"}, {"functions": 1}, {"whens": ["5pm"]}])
def test_options_of_the_wrong_sort_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        parse_job("job", BASE, **options)


def test_a_plain_job_loads_no_heavy_library():
    program = (
        "import sys; from minionkit.jobs import parse_job;"
        "parse_job('a', {'function': 'a.b', 'minutes': 5, 'args': [1]});"
        "print(*{'yaml', 'croniter', 'dateutil', 'difflib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_a_copy_of_a_subclass_keeps_its_class():
    class Mine(Job):
        pass

    assert type(copy.copy(Mine("job", "test.ping", Every(hours=1)))) is Mine


def test_a_job_takes_the_settings_that_it_lacks():
    night = Window("10pm", "6am")
    settings = Settings(enabled=False, splay=9, skip_during_range=night)
    assert with_settings(job(), settings) == job(enabled=False, splay=9, skip_during_range=night)
    own = job(enabled=False, splay=0, skip_during_range=Window("1am", "2am"))
    assert with_settings(own, settings) == own


def test_checking_a_method_does_not_keep_its_object_alive():
    class Device:
        def poll(self, port):
            return port

    device = Device()
    gone, functions = weakref.ref(device), {"device.poll": device.poll}
    spec = {"function": "device.poll", "seconds": 5}
    assert parse_job("poll", spec | {"args": [1]}, functions=functions).args == [1]
    with pytest.raises(InvalidJob, match=r"device\.poll\(port\)"):
        parse_job("poll", spec, functions=functions)
    del device, functions
    gc.collect()
    assert gone() is None
