"""Arguments must be data that can be stored."""

import enum

import pytest
import yaml

from minionkit.jobs._keys import KEYS
from tests.jobs.specs import BASE, job, refusal


def test_a_path_that_yaml_broke_is_kept_as_it_is_and_offered_mended():
    args = yaml.safe_load(r'["type c:\Logs\temp\new.txt", "line one\n\tline two\n"]')
    parsed = job(args=args)
    assert parsed.args == args
    assert parsed.warnings[0].suggestion["args"] == [r"type c:\Logs\temp\new.txt", args[1]]
    assert job(args=["if x:\n\techo\r\nfi", "caf\u00e9\u00a0\U0001f600"]).warnings == ()


def test_a_list_is_called_a_list_whatever_its_class():
    assert "not a list" in refusal(BASE | {"kwargs": job(args=["a"]).args})[0].message


def nested(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


def cycle():
    value = []
    value.append(value)
    return value


UNSTORABLE = {
    "nan": (float("nan"), "unstorable-data"),
    "infinity": (float("-inf"), "unstorable-data"),
    "surrogate": ("\ud800", "unstorable-data"),
    "set": ({1}, "unstorable-data"),
    "bytes": (b"\xff", "unstorable-data"),
    "object": (object(), "unstorable-data"),
    "boolean key": ({True: 1}, "unstorable-data"),
    "keys alike": ({1: 1, "1": 2}, "unstorable-data"),
    "long key": ({"k" * 1001: 1}, "data-too-large"),
    "huge int": (10**5000, "data-too-large"),
    "bomb": (nested(30, 10), "data-too-large"),
    "text bomb": (["x" * 10**6] * 1000, "data-too-large"),
    "deep": (nested(5000), "data-too-deep"),
    "cycle": (cycle(), "data-too-deep"),
}


@pytest.mark.parametrize("key", ["kwargs", "metadata", "owner"])
@pytest.mark.parametrize("case", UNSTORABLE)
def test_data_must_be_storable(case, key):
    value, code = UNSTORABLE[case]
    problem = refusal(BASE | {key: {"a": value}})[0]
    assert (problem.code, problem.key, problem.suggestion) == (code, key, None)


@pytest.mark.parametrize("case", ["deep", "cycle"])
def test_no_correction_walks_into_data_that_is_past_a_limit(case):
    value = UNSTORABLE[case][0]
    for key in (*KEYS, "kwarg", "disabled", "start", "cmd.run", "min_splay"):
        for each in (value, ["a.b", 1, value], {"a.b": value}, {"start": 1020, "end": value}):
            assert refusal(BASE | {key: each})[0].suggestion is None


def test_enum_members_become_their_plain_values():
    colour = enum.Enum("Colour", {"RED": "red"}, type=str)
    level = enum.IntEnum("Level", {"HIGH": 3})
    args = job(args=[colour.RED, level.HIGH]).args
    assert [(type(each), each) for each in args] == [(str, "red"), (int, 3)]
