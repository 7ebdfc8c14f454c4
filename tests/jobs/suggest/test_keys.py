"""Following the advice about a key or a function helps, and never harms."""

import itertools
import random
import re

import pytest

from minionkit.jobs import parse_schedule
from minionkit.jobs._keys import KEYS
from tests.jobs.specs import BASE, codes, refusal

DAY = {"start": "9am", "end": "5pm"}
GOOD = {"splay": 900, "after": "2031-02-01", "until": "2035-01-01", "range": DAY, "timeout": 5}
GOOD |= {"job_args": [1], "kwargs": {"a": 1}, "enabled": True, "name": "x", "retries": 2}
TRIGGERS = [{"hours": 3}, {"cron": "0 9 * * *"}, {"when": "noon"}, {"run_on_start": True}, {}]
WORDS = [
    *("state", "owner", "user", "min_splay", "max_splay", "retry", "max_retries", "delay", "start"),
    *("end", "invert", "disabled", "weeks", "every", "at", "tz", "arguments", "timer", "count"),
]
VALUES = ["web", 0, 3, 300, True, "5pm", "2040-01-01", "1h", "0 3 * * *", "UTC", ["a"], DAY]


def misspelt(rng):
    word = rng.choice(sorted(KEYS))
    at = rng.randrange(len(word))
    return rng.choice([word[:at] + word[at + 1 :], word + "s", f"max_{word}", word.title()])


def faults(problems):
    return {
        (each.code, each.key)
        for each in problems
        if each.severity == "error" or "ignored" in each.message
        # A guess at a key knows nothing of the signature, or of the other filters.
        if each.code not in ("bad-arguments", "never-runs")
    }


@pytest.mark.parametrize("functions", [None, {"a.b": lambda first=0, a=0, user=0: None}])
def test_following_a_hint_helps(functions):
    def problems(spec):
        return parse_schedule({"job": spec}, functions=functions).problems

    rng, followed, corrected = random.Random(18), 0, 0
    for _ in range(1500):
        key, value = rng.choice([rng.choice(WORDS), misspelt(rng)]), rng.choice(VALUES)
        if key in KEYS:
            continue
        rest = {"function": "a.b", **rng.choice(TRIGGERS), **dict(rng.sample([*GOOD.items()], 3))}
        before = problems(rest | {key: value})
        (problem,) = [each for each in before if each.key == key]
        if problem.suggestion is not None:
            corrected += 1
            assert not any(each.severity == "error" for each in problems(problem.suggestion))
            kept = {name: rest[name] for name in rest.keys() - {"splay", "range", "enabled"}}
            assert kept.items() <= problem.suggestion.items()
        if meant := re.fullmatch(r"did you mean '(\w+)'\?", problem.hint):
            followed += 1
            assert meant[1] not in rest
            assert meant[1] not in ("args", "job_kwargs") or not {"job_args", "kwargs"} <= {*rest}
            after = problem.suggestion or rest | {meant[1]: value}
            assert faults(problems(after)) <= faults(before), (rest, key, value)
    assert min(followed, corrected) > 100


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"splay": 900, "min_splay": 300}, "splay: {start"),
        ({"state": "web"}, "under kwargs or args"),
        ({"enabled": False, "enable": True}, "another key already"),
        ({"crom": "@daily"}, "another key already"),
        ({"timout": "forever"}, "value must change too"),
        ({"retry": 3}, "did you mean 'retries'?"),
        ({"start": "2030-01-01"}, "did you mean 'after'?"),
    ],
)
def test_a_hint_fits_the_rest_of_the_job(keys, said):
    assert said in parse_schedule({"job": BASE | keys}).problems[0].hint


def test_a_value_is_not_moved_over_another_trigger():
    spec = {"function": "a.b", "cron": "0 9 * * *", "when": "0 3 * * *"}
    assert refusal(spec)[0].suggestion is None


@pytest.mark.parametrize("text", ["test -e /run/demo.flag", "test", "ls /Users/Me", "host 1"])
def test_a_command_is_not_taken_for_a_zone(text):
    (problem,) = refusal({"function": "a.b", "when": text})
    assert (problem.code, "zone" in problem.message) == ("bad-time", False)


FUNCTIONS = ["service.start", "service.status", "pkg.upgrade", "pkg.list_upgrades", "test.ping"]


@pytest.mark.parametrize(
    ("name", "listed", "meant"),
    [
        ("service.stat", {"service.start", "service.status"}, None),
        ("pkg.upgrades", {"pkg.upgrade", "pkg.list_upgrades"}, None),
        ("service.stop", {"service.start"}, None),
        ("Service.Start", {"service.start"}, "service.start"),
        *((typo, {"test.ping"}, "test.ping") for typo in ("test.pnig", "tst.ping", "test.pingg")),
    ],
)
def test_a_function_is_corrected_only_beyond_doubt(name, listed, meant):
    (problem,) = refusal(BASE | {"function": name}, functions=FUNCTIONS)
    assert set(re.findall("'(.*?)'", problem.hint)) == listed
    assert problem.suggestion == (meant and BASE | {"function": meant})


@pytest.mark.parametrize(
    ("name", "other"),
    [
        *(("mssql.query", "mysql.query"), ("lxd.start", "lxc.start"), ("dpkg.info", "pkg.info")),
        *(("pip.install", "pkg.install"), ("wheel.key.list", "key.list"), ("ps.top", "pcs.top")),
        *(("win_service.start", "service.start"), ("myapp.backup", "mysql.backup")),
    ],
)
def test_a_function_of_another_module_is_neither_offered_nor_named(name, other):
    (problem,) = refusal(BASE | {"function": name}, functions=[other, "test.ping"])
    assert (problem.suggestion, "did you mean" in problem.hint) == (None, False)


@pytest.mark.parametrize("keys", [{"args": [1], "kwargs": {"txet": 1}}, {"kwargs": {"file": 1}}])
def test_a_keyword_is_not_renamed_to_one_that_is_taken_or_in_doubt(keys):
    functions = {"test.ping": lambda text=0, file1=0, file2=0: None}
    (problem,) = refusal(BASE | keys, functions=functions)
    assert codes([problem]) == [("bad-arguments", "kwargs")]
    assert "did you mean" not in problem.hint


def test_following_a_hint_about_a_misplaced_trigger_helps():
    values = ["0 1 * * *", "@reboot", "5pm", "10m", "hourly", "2031-01-01 10:00", 5]
    others = [{}, {"cron": "0 2 * * *"}, {"when": "6pm"}, {"hours": 1}, {"run_on_start": True}]
    keys, followed = ["cron", "when", "once", "minutes", "until"], 0
    for key, value, other in itertools.product(keys, values, others):
        spec = {"function": "a.b", **other, key: value}
        for problem in parse_schedule({"job": spec}).problems:
            if named := re.match(r"(?:write `|put it under ')(\w+)", problem.hint):
                followed += 1
                assert named[1] == key or named[1] not in spec, spec
                moved = {k: v for k, v in spec.items() if k != key} | {named[1]: value}
                after = parse_schedule({"job": problem.suggestion or moved}).problems
                if named[1] != key:
                    assert "conflicting-triggers" not in {each.code for each in after}, spec
            if problem.suggestion:
                assert parse_schedule({"job": problem.suggestion}).jobs
    assert followed > 20
