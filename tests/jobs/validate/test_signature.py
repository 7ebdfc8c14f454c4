"""A job is checked against the application's functions."""

import functools

import pytest

from minionkit.jobs import parse_job
from tests.jobs.specs import BASE, codes, refusal


def run(command, /, cwd=None, *, shell="sh"):
    """Stands for one of an application's functions."""


FUNCTIONS = {
    "cmd.run": run,
    "cmd.wrapped": functools.wraps(run)(lambda *args, **kwargs: None),
    "test.arg": lambda *args, **kwargs: None,
    "test.dict": dict,
}


def calling(function, **keys):
    return BASE | {"function": function, **keys}


@pytest.mark.parametrize("functions", [FUNCTIONS, set(FUNCTIONS)])
def test_an_unknown_function_is_refused_with_the_nearest(functions):
    (problem,) = refusal(calling("cmd.rnu", args=["ls"]), functions=functions)
    assert (problem.code, problem.hint) == ("unknown-function", "did you mean 'cmd.run'?")
    assert problem.suggestion == calling("cmd.run", args=["ls"])
    assert refusal(calling("pkg.upgrade"), functions=functions)[0].suggestion is None


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({}, "args"),
        ({"job_args": [1, 2, 3]}, "job_args"),
        ({"args": [1, 2], "kwargs": {"cwd": 1}}, "kwargs"),
        ({"args": [1], "kwargs": {"user": 1}}, "kwargs"),
    ],
)
@pytest.mark.parametrize("name", ["cmd.run", "cmd.wrapped"])
def test_arguments_must_fit_the_signature(name, keys, key):
    problems = refusal(calling(name, **keys), functions=FUNCTIONS)
    assert codes(problems) == [("bad-arguments", key)]
    assert problems[0].hint.endswith("(command, /, cwd=..., *, shell=...)")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arguments_that_fit_are_accepted(name):
    spec = calling(name, args=["ls"], kwargs={"shell": "bash"})
    assert parse_job("job", spec, functions=FUNCTIONS).warnings == ()


def test_one_correction_mends_the_string_the_name_and_the_keyword():
    problems = refusal(calling("cmd.rnu 'ls' shel=bash"), functions=FUNCTIONS)
    assert problems[0].suggestion == calling("cmd.run", args=["ls"], kwargs={"shell": "bash"})
