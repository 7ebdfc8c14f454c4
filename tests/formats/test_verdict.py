"""The severity of each kind of problem in Salt, for files and for loaded data."""

import json
from datetime import datetime
from types import MappingProxyType

import attrs
import pytest

from minionkit.errors import UsageError
from minionkit.formats import ScheduleFile, salt_problems, sls_problems
from tests.formats.reading import PING, file, load, refusal

STATE = "j:\n  schedule.present:\n    - function: test.ping\n    - days: 1\n"
JOB = {"function": "test.ping", "days": 1}


def verdict(given):
    return [(p.severity, p.code) for p in given.salt_problems()]


def rows(problems):
    return [(p["severity"], p["code"], p["job"]) for p in problems]


@pytest.fixture
def sls(tmp_path):
    def sls(text):
        (tmp_path / "jobs.sls").write_text(text)
        return ScheduleFile(tmp_path / "jobs.sls")

    return sls


@pytest.mark.parametrize(
    ("keys", "severity", "code"),
    [
        ("when: 17:00", "error", "salt-unquoted-time"),
        ("when: '2031-01-01 17:00+02:00'", "error", "salt-time"),
        ("run_on_start: true", "error", "salt-extension"),
        ("days: 1, dry_run: 'false'", "error", "salt-spelling"),
        ("days: 1, args: [a, =, b]", "error", "salt-file"),
        ("seconds: 5m", "error", "bad-interval"),
        ("cron: '0 3 * * *', range: {start: 9am, end: 5pm}", "error", "never-runs"),
        ("seconds: 0", "warning", "bad-interval"),
        ("days: 1, cron: '0 3 * * *'", "warning", "conflicting-triggers"),
        ("days: 1, args: [queue=True]", "warning", "salt-arguments"),
        ("days: 1, args: [test: true]", "warning", "salt-arguments"),
        ("days: 1, retries: 2", "warning", "salt-extension"),
        ("days: 1, max_late: 60", "warning", "salt-extension"),
        ("cron: '0 23/2 * * *'", "warning", "salt-cron"),
        ("cron: '0 0 * nov-may/5 *'", "warning", "salt-cron"),
        ("days: 1, splay: 10", "note", "salt-splay"),
    ],
)
def test_the_severity_says_what_salt_does(keys, severity, code):
    given = file(f"schedule:\n  a: {{function: state.highstate, {keys}}}")
    assert verdict(given) == [(severity, code)]


@pytest.mark.parametrize(("days", "warns"), [("8-14", False), ("1-10", True)])
def test_a_day_that_an_old_croniter_ignores_warns_only_if_it_changes_the_times(days, warns):
    found = salt_problems({"a": {"function": "test.ping", "cron": f"0 3 {days} * tue#2"}})
    assert ("salt-cron" in [problem["code"] for problem in found]) == warns


def test_a_shell_command_may_start_with_a_variable():
    assert salt_problems({"a": {"function": "cmd.run", "days": 1, "args": ["A=1 env"]}}) == []


@pytest.mark.parametrize(
    ("more", "line"),
    [
        ("old:\n  schedule.absent:\n", 6),
        ("  schedule.disabled: []\n", 5),
        ("    - require: pkg\n", 5),
        ("    - require: [pkg.installed: vim]\n", 5),
        ("    - require: [b]\nb: {test.nop: [require: [schedule: j]]}\n", 2),
        ("vim:\n  pkg: []\n", 6),
        ("include: other\n", 5),
        ("7: test.nop\n", 5),
    ],
)
def test_states_that_do_not_compile(more, line):
    [problem] = file(STATE + more).salt_problems()
    assert (problem.severity, problem.code, problem.line) == ("error", "salt-state", line)


def test_a_malformed_state_is_an_error_only_if_salt_fails_on_it():
    assert verdict(file(STATE + "    - days: 2\n")) == [("warning", "bad-state")]
    assert verdict(file(STATE + "    - name: [a]\n")) == [("warning", "bad-state")]
    assert verdict(file(STATE + "    - days: x\n")) == [("error", "bad-state")]
    assert verdict(file(STATE + "    - splay 5\n")) == [("error", "bad-state")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("schedule:\n", [("error", "salt-setting")]),
        ("schedule: {}\n", []),
        (STATE + "    - job_args: ['ps \"{{.ID}}\"']\n", [("error", "salt-file")]),
        (STATE + "    - job_args: ['echo ${#list}']\n", [("error", "salt-file")]),
        (STATE + "    - job_args: ['{{json .State}}']\n", [("error", "salt-file")]),
        (STATE + "    - job_args: ['{{print $1}}']\n", [("error", "salt-file")]),
        (STATE + "    - job_args: ['{{ my name }}']\n", [("error", "salt-file")]),
        (STATE + "    - job_args: ['{% if x %}']\n", [("error", "salt-file")]),
        (STATE + "# {% for x in y %}{% endif %}\n", [("error", "salt-file")]),
        (STATE + "# {% if x %}{{ a if b else c }}{% endif %}\n", []),
        (STATE + "# {# {% if x %} #}{{ not a }}{{ a ~ 'b' }}\n", []),
        ("#!yaml\n" + STATE + "    - job_args: ['{{.ID}}']\n", []),
        (STATE + "    - job_args: ['{% raw %}{{ a }}{{.ID}}{% endraw %}']\n", []),
        (STATE + "# {{ '{{.ID}} {{.Names}}' }}\n", []),
        (STATE + "    - splay: '{{ n }}'\n", [("note", "unrendered-jinja")]),
        (STATE + "    - job_args: ['{{ a['b'] }}']\n", [("note", "unrendered-jinja")]),
        ("{{ jobs() }}\n  x: 1\n y: 2\n", [("warning", "unrendered-jinja")]),
        ("#!py\nrun = dict\n", [("warning", "unrendered-jinja")]),
    ],
)
def test_an_sls_is_rendered_first(sls, text, expected):
    assert verdict(sls(text)) == expected


def test_rendered_pillar_keeps_its_aliases_and_its_rules():
    jobs = {"enabled": True, "a": {"function": "a.b", "when": "tea"}}
    given = file(json.dumps({"local": {"whens": {"tea": "4pm"}, "schedule": jobs}}))
    assert verdict(given) == [("warning", "salt-setting")]


@pytest.mark.parametrize(
    "jobs",
    [
        "      - a:\n          - function: cmd.run ls\n          - days: 1\n",
        "      a:\n        - function: cmd.run ls\n        - days: 1\n",
        "      a:\n        function: cmd.run ls\n        days: 1\n",
    ],
)
def test_salt_formulas_layout_is_read_and_corrected(jobs):
    head = "salt:\n  minion:\n    schedule:\n"
    given = file(head + jobs)
    [problem] = given.salt_problems()
    assert (problem.severity, problem.job, problem.line) == ("error", "a", 5)
    assert list(load(head + given.correction(problem)).jobs["a"].args) == ["ls"]


def test_pillar_may_hold_both_layouts():
    schedule = load(f"schedule: {{a: {PING}}}\nsalt: {{minion: {{schedule: [b: {PING}]}}}}")
    assert (list(schedule.jobs), schedule.problems) == (["a", "b"], ())


def test_loaded_data_gets_the_verdicts_of_its_file_as_plain_data():
    jobs = {
        "a": {"function": "cmd.run ls", "days": 1},
        "b": {**JOB, "splay": 3},
        "c": {"function": "a.b", "when": "5pm UTC"},
        "d": True,
    }
    found = salt_problems(MappingProxyType(jobs))
    assert json.loads(json.dumps(found)) == found
    of_file = file(json.dumps({"schedule": jobs})).salt_problems()
    assert found == [attrs.asdict(attrs.evolve(each, line=None)) for each in of_file]


def test_what_a_minion_knows_counts():
    jobs = {"enabled": True, "a": {"function": "state.aply", "when": "tea"}}
    known = {"whens": {"tea": "4pm"}}
    assert salt_problems(jobs, **known) == []
    assert rows(salt_problems(jobs, **known, pillar=True, loop_interval=60)) == [
        ("warning", "salt-setting", None),
        ("warning", "salt-loop-interval", "a"),
    ]
    found = salt_problems(jobs, **known, functions=["state.apply"])
    assert rows(found) == [("error", "unknown-function", "a")]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"args": ["a"]}, []),
        ({"args": ["a", "b"]}, [("error", "bad-arguments")]),
        ({"job_args": ["a"]}, [("error", "bad-arguments"), ("warning", "salt-ignored-key")]),
    ],
)
def test_a_signature_is_checked_against_what_salt_passes(keys, expected):
    found = salt_problems({"a": {**JOB, **keys}}, functions={"test.ping": lambda text: text})
    assert [each[:2] for each in rows(found)] == expected


def test_salt_takes_a_datetime():
    assert salt_problems({"a": {"function": "a.b", "once": datetime(2031, 1, 1, 9)}}) == []


@pytest.mark.parametrize("mapping", [None, [], ["a"], "text"])
def test_a_schedule_that_is_no_mapping_is_an_error(mapping):
    assert [p["severity"] for p in salt_problems(mapping)] == ["error"]


def test_rendered_states_and_pillar():
    arguments = [{"function": "a.b"}, {"days": 1}, {"args": ["x"]}, "present", {"order": 1}]
    high = {"a": {"schedule": arguments, "__sls__": "jobs", "__env__": "base"}}
    assert rows(sls_problems(high)) == [("warning", "salt-ignored-key", "a")]
    assert rows(sls_problems({"schedule": {"enabled": True}})) == [
        ("warning", "salt-setting", None)
    ]
    assert sls_problems({"schedule": {"cron": ["present"], "__sls__": "jobs"}}) == []
    assert sls_problems(None) == sls_problems({"users": {}}) == []
    with pytest.raises(UsageError):
        sls_problems(["Rendering SLS failed"])


def test_parsed_jobs_are_checked_as_their_specs():
    jobs = load("schedule:\n  a: {function: test.ping, days: 1, retries: 2}").jobs
    assert rows(salt_problems(jobs)) == [("warning", "salt-extension", "a")]


def test_masked_pillar_is_named_as_the_cause():
    printed = {"local": {"schedule": {"a": {"function": "*" * 10, "days": "*" * 10}}}}
    assert "unmask=True" in str(refusal(json.dumps(printed)))


def test_a_states_errors_carry_the_arguments_that_mend_them_all():
    state = {"j": {"schedule.present": [{"fun": "cmd.run"}, {"args": ["ls"]}, {"days": 1}]}}
    [error] = [each for each in sls_problems(state) if each["severity"] == "error"]
    assert error["suggestion"] == {"function": "cmd.run", "job_args": ["ls"], "days": 1}


def test_a_failure_to_render_does_not_pass_through_the_pipe():
    printed = {"local": ["Rendering SLS 'base:jobs' failed: Jinja variable 'x' is undefined"]}
    assert verdict(file(json.dumps(printed))) == [("error", "salt-file")]
