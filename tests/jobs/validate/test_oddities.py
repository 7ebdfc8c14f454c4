"""What Salt 3008.4 or an earlier release runs in spite of one odd value."""

import datetime
import pickle

import attrs
import pytest

from minionkit.jobs import InvalidJob, Job, OnStart, parse_job, parse_schedule
from minionkit.store import ScheduleStore
from tests.jobs.specs import BASE, job, refusal

DAY = {"start": "9am", "end": "5pm"}
START = {"function": "test.ping", "run_on_start": True}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("metadata", value) for value in ("nightly", ["a"], 5, True, "")),
        *((key, [5]) for key in ("return_config", "return_kwargs")),
        *(("returner", value) for value in (False, 5, {"a": 1}, [5])),
        *((key, value) for key in ("jid_include", "return_job") for value in ("maybe", 2)),
        *(("retries", value) for value in (-1, 1.5, True, "many", {"attempts": 3})),
        *((key, value) for key in ("retry_delay", "max_late") for value in (0, -1, "soon", [1])),
    ],
)
def test_a_value_that_does_not_fit_is_kept_with_a_warning(key, value, tmp_path):
    parsed = job(**{key: value})
    assert [(each.severity, each.key) for each in parsed.warnings] == [("warning", key)]
    assert (getattr(parsed, key), parsed.extra) == (getattr(job(), key), {key: value})
    assert parsed.to_spec() == BASE | {key: value}
    ScheduleStore(tmp_path / "store").put("job", BASE | {key: value})
    assert ScheduleStore(tmp_path / "store").read().jobs["job"] == attrs.evolve(parsed) == parsed


@pytest.mark.parametrize("key", ["timeout", "max_late", "retry_delay"])
@pytest.mark.parametrize("value", ["15m", datetime.timedelta(minutes=15)])
def test_a_length_of_time_may_have_a_unit(key, value):
    parsed = job(**{key: value})
    assert (parsed.to_spec(), parsed.warnings) == (BASE | {key: 900}, ())


@pytest.mark.parametrize(
    ("keys", "fixed"),
    [
        *(
            ({key: blank}, {})
            for key in ("splay", "skip_during_range", "skip_explicit", "when", "cron", "func")
            for blank in ("", {})
        ),
        *(({key: False}, {}) for key in ("kwargs", "timeout", "hours", "name")),
        *(({"maxrunning": value}, {"maxrunning": 1}) for value in (0, -1)),
        ({"maxrunning": 1.5}, {"maxrunning": 2}),
        ({"timeout": 0}, {}),
        ({"run_on_start": ""}, {"run_on_start": False}),
        ({"enabled": ""}, {"enabled": False}),
    ],
)
def test_any_other_is_refused_with_the_corrected_job(keys, fixed):
    assert refusal(BASE | keys)[0].suggestion == BASE | fixed


@pytest.mark.parametrize("key", ["range", "after", "until"])
def test_a_blank_limit_is_not_corrected_into_more_runs(key):
    assert refusal(BASE | {key: ""})[0].suggestion is None


def test_a_blank_setting_is_corrected():
    (problem,) = parse_schedule({"skip_during_range": {}}).problems
    assert problem.suggestion == {"skip_during_range": None}


def test_a_job_may_run_only_at_start(tmp_path):
    built = Job("job", "test.ping", OnStart())
    assert (built.run_on_start, built.to_spec(), built.warnings) == (True, START, ())
    assert parse_job("job", START) == pickle.loads(pickle.dumps(built)) == built
    ScheduleStore(tmp_path / "store").put("job", START)
    assert ScheduleStore(tmp_path / "store").read().jobs["job"] == built
    assert parse_job("job", START | {"range": DAY}).trigger == OnStart()
    with pytest.raises(InvalidJob, match="no-trigger"):
        attrs.evolve(built, run_on_start=False)


@pytest.mark.parametrize("keys", [{"minuets": 5}, {"every": "5m"}])
def test_a_misspelt_trigger_does_not_make_a_job_that_runs_only_at_start(keys):
    assert refusal(START | keys)[0].suggestion == START | {"minutes": 5}
