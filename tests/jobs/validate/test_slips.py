"""A key that plainly stands for a real one refuses the job. Any other unknown key only warns."""

import pytest

from minionkit.jobs import Every, InvalidJob, Job, parse_job
from tests.jobs.specs import BASE, codes, job, refusal

CRON = {"function": "cmd.run", "cron": "0 3 * * *"}
NIGHT = {"start": "1am", "end": "5am"}
DAY = {"start": "9am", "end": "5pm"}
OFF = {"enabled": False}


@pytest.mark.parametrize(
    ("keys", "fixed"),
    [
        *(({key: True}, OFF) for key in ("disabled", "disable", "Disabled", "disbaled", "paused")),
        *(({key: False}, OFF) for key in ("enable", "Enabled", "enabeld", "enabled ", "active")),
        ({"disabled": "yes"}, OFF),
        ({"disabled": "until the disk is replaced"}, OFF),
        ({"dry_run": False, "test": True}, {"dry_run": True}),
        ({"kwargs": {}, "kwarg": {"a": 1}}, {"kwargs": {"a": 1}}),
        ({"enabled": True, "disabled": True}, OFF),
        ({"enabled:false": None}, {"enabled": "false"}),
        *(({key: True}, {"dry_run": True}) for key in ("dryrun", "dry-run", "dryRun", "test")),
        ({"kwarg": {"test": True}}, {"kwargs": {"test": True}}),
        ({"job_kwarg": {"a": 1}}, {"job_kwargs": {"a": 1}}),
        ({"params": {"a": 1}}, {"kwargs": {"a": 1}}),
        *(({key: ["ls"]}, {"args": ["ls"]}) for key in ("arg", "agrs", "arguments")),
        ({"arg": "ls"}, {"args": ["ls"]}),
        *(({key: "UTC"}, {"timezone": "UTC"}) for key in ("timzone", "time_zone", "tz", "TZ")),
        ({"timzone": "Tokyo"}, {"timezone": "Asia/Tokyo"}),
        ({"untill": "2030-01-01"}, {"until": "2030-01-01"}),
        ({"start_date": "2030-01-01"}, {"after": "2030-01-01"}),
        ({"rnage": NIGHT}, {"range": NIGHT}),
        ({"skip_durring_rnage": DAY}, {"skip_during_range": DAY}),
        ({"splya": 60}, {"splay": 60}),
        ({"max_running": 2}, {"maxrunning": 2}),
        *(({key: 30}, {"timeout": 30}) for key in ("timout", "timeout_seconds")),
        ({"splay_seconds": 60}, {"splay": 60}),
        ({"catchup": True}, {"catch_up": True}),
        *(({key: True}, {"run_on_start": True}) for key in ("on_start", "run_on_startup")),
        *(({key: True}, OFF) for key in ("disabel", "deactivated", "is_paused")),
        ({"tmzone": "UTC"}, {"timezone": "UTC"}),
        ({"karg": {"a": 1}}, {"kwargs": {"a": 1}}),
    ],
    ids=str,
)
def test_a_slip_is_refused_with_the_corrected_job(keys, fixed):
    (problem,) = refusal(CRON | keys)
    assert (problem.code, problem.key) == ("misspelt-key", [*keys][-1])
    assert problem.suggestion == CRON | fixed


def test_a_slip_for_one_unit_of_an_interval_is_refused():
    assert refusal(BASE | {"huors": 1})[0].suggestion == BASE | {"hours": 1}


def test_an_interval_with_no_unit_does_not_make_a_job_that_runs_only_at_start():
    (problem,) = refusal({"function": "a.b", "run_on_start": True, "interval": 60})
    assert (problem.code, problem.suggestion) == ("misspelt-key", None)


def test_a_test_of_a_state_is_corrected_to_the_states_own_test_mode():
    spec = BASE | {"function": "state.apply", "kwargs": {"queue": True}}
    fixed = refusal(spec | {"test": True})[0].suggestion
    assert fixed == spec | {"kwargs": {"queue": True, "test": True}}
    assert codes(parse_job("job", fixed | {"test": True}).warnings) == [("unused-key", "test")]


@pytest.mark.parametrize(
    "keys", [{"timzone": "Mars"}, {"args": ["a"], "arg": ["b"]}, {"enabled": False, "enable": True}]
)
def test_a_slip_with_no_plain_correction_is_still_refused(keys):
    (problem,) = refusal(CRON | keys)
    assert (problem.code, problem.suggestion) == ("misspelt-key", None)


def test_the_constructor_refuses_a_slip():
    with pytest.raises(InvalidJob, match="misspelt-key"):
        Job("job", "test.ping", Every(hours=1), extra={"disabled": True})


@pytest.mark.parametrize(
    "keys",
    [
        *({"disabled": False}, {"enable": True}, {"dryrun": False}, {"kwarg": {}}),
        *({"on_start": True}, {"enabled": False, "disabled": True}, {"timzone": None}),
        *({"metdata": {"a": 1}}, {"retrun_job": False}, {"returners": "mysql"}),
    ],
    ids=str,
)
def test_a_slip_that_changes_no_run_only_warns(keys):
    assert codes(job(**keys).warnings) == [("unknown-key", [*keys][-1])]


HARMLESS = """
    owner description comment tags team ticket notes id env user date data type title label labels
    orgs nonce then play alter util unit display change version priority queue severity category
    disabled_by disabled_reason enabled_by enabled_at timeout_ms max_rate tests tested runbook email
    require watch onchanges order unless onlyif names runas saltenv pillar tgt ret parallel whens
    dags fund hosts ranger crop sla max_age retired secondary timeline returns time_fmt run_as
"""


@pytest.mark.parametrize("value", ["web", ["a"], {"a": 1}, 3, True], ids=str)
def test_other_keys_only_warn(value):
    for key in HARMLESS.split():
        assert codes(job(**{key: value}).warnings) == [("unknown-key", key)]


@pytest.mark.parametrize(
    "keys",
    [
        *({"task": "cleanup"}, {"interval": "5m"}, {"schedule": "daily"}, {"zone": "eu-west-1a"}),
        *({"retry": {"attempts": 3}}, {"params": "x"}, {"start": "soon"}, {"active": "blue"}),
    ],
    ids=str,
)
def test_another_schedulers_word_may_be_the_applications_own(keys):
    assert job(**keys).extra == keys
