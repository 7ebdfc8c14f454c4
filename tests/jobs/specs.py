"""Shorthand for the tests of validation."""

import pytest

from minionkit.jobs import InvalidJob, parse_job

BASE = {"function": "test.ping", "minutes": 5}


def refusal(spec, name="job", **options):
    """Return the problems of a job that must be refused."""
    with pytest.raises(InvalidJob) as caught:
        parse_job(name, spec, **options)
    return caught.value.problems


def codes(problems):
    return [(problem.code, problem.key) for problem in problems]


def job(**keys):
    return parse_job("job", BASE | keys)
