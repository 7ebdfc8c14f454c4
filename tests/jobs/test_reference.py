"""The manual's tables of keys and of problem codes are complete."""

import re

import pytest

from minionkit.formats import FormatError
from minionkit.jobs import PROBLEM_CODES, Problem
from minionkit.jobs._keys import KNOWN, SETTINGS
from tests import ROOT


def first_column(page, start="#", end="\0"):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").partition(start)[2].partition(end)[0]
    return set(re.findall(r"`([\w-]+)`", " ".join(re.findall(r"(?m)^\|([^|]*)\|", text))))


def test_every_key_and_setting_is_listed():
    assert first_column("jobs.md", "## Keys", "## Arguments") == {*KNOWN, *SETTINGS, "_"}


def test_one_page_lists_every_code():
    assert first_column("problems.md", "## Errors") == PROBLEM_CODES


def test_a_code_that_is_not_in_the_table_fails_whichever_test_produces_it():
    with pytest.raises(pytest.fail.Exception, match="no-such-code"):
        Problem(severity="error", code="no-such-code", job=None, key=None, message="", hint="")
    with pytest.raises(pytest.fail.Exception, match="no-such-code"):
        FormatError("message", code="no-such-code")
