"""No input raises anything but a FormatError, and whatever is said of it is safe to print."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from minionkit.formats import FormatError
from tests import DATA
from tests.formats.reading import file

SAMPLES = [path.read_bytes() for path in sorted((DATA / "salt-files").iterdir())] + [
    case["yaml"].encode() for case in json.loads((DATA / "cases" / "inputs.json").read_bytes())
]
TOKENS = [
    *"{}[],:-?*&!|>'\"%@#\\\t\n \0\x1b\x85\u2028\ufeff",
    *(
        "{{",
        "{%",
        "<<: ",
        "&a ",
        "*a",
        "!!int ",
        "!!float ",
        "!!binary ",
        "!!set ",
        "---\n",
        "\n  ",
    ),
    *(": ", "17:00", "0x_", ".nan", "\\U", "\\ud800", "%YAML 1.", "%TAG ! ", "schedule:", "null"),
]
KEYS = [
    *("schedule", "schedule.present", "schedule.absent", "schedule.disabled", "extend", "local"),
    *("minionkit", "sources", "whens", "grains", "ret", "retcode", "name", "names", "a", 1, None),
    *("function", "func", "args", "job_args", "kwargs", "seconds", "cron", "when", "once", "splay"),
    *("range", "skip_during_range", "start", "end", "after", "until", "run_explicit", "enabled"),
    *("skip_explicit", "time", "time_fmt", "once_fmt", "skip_function", "run_on_start"),
]
VALUES = st.sampled_from(
    [
        *(None, True, False, 0, 5, 0.5, float("nan"), b"x", "", "present", "a.b", "a.b c", "5pm"),
        *("2027-06-08T09:00:00", "%Y", "* * * * *", "{{ x }}", "schedule: {}", "schedule: [", "a"),
        *({"start": "9am", "end": "5pm"}, {"function": "a.b", "seconds": 5}, "schedule.present"),
    ]
)
DATA_TREES = st.recursive(
    VALUES,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=8,
)
JOBS = st.builds(
    lambda trigger, more: {"function": "a.b", **trigger, **more},
    st.sampled_from(
        [{"seconds": 5}, {"when": "5pm"}, {"cron": "0 * * * *"}, {"once": "2030-01-01"}]
    ),
    st.dictionaries(st.sampled_from(KEYS), VALUES | DATA_TREES, max_size=2),
)


def survives(data):
    try:
        (read := file(data)).load()
    except FormatError as error:
        said = [error]
    else:
        said = [*read.load().problems, *read.salt_problems()]
        for source in read.minions:
            read.load(minion=source)
        for problem in said:
            assert yaml.safe_load(read.correction(problem) or "a: 1")
    assert all(str(each).isprintable() for each in said)


@settings(max_examples=150)
@given(st.binary() | st.lists(st.sampled_from(TOKENS)).map(lambda parts: "".join(parts).encode()))
def test_noise(data):
    survives(data)


@pytest.mark.usefixtures("either_parser")
@settings(max_examples=150)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from(TOKENS)), max_size=3),
)
def test_damaged_samples(data, edits):
    for where, length, token in edits:
        position = int(where * len(data))
        data = data[:position] + token.encode() + data[position + length :]
    survives(data)


@settings(max_examples=150)
@given(DATA_TREES)
def test_any_arrangement_of_known_words(tree):
    survives(yaml.safe_dump(tree, sort_keys=False).encode())


@settings(max_examples=100)
@given(JOBS)
def test_nearly_valid_jobs_in_each_shape(job):
    state = {"a": {"schedule.present": [{key: value} for key, value in job.items()]}}
    for tree in ({"schedule": {"a": job}}, state, {"one": {"a": job}, "two": {"schedule": job}}):
        survives(yaml.safe_dump(tree, sort_keys=False).encode())
