"""A correction, pasted over its job, mends the file and changes nothing else."""

import json

import pytest
import yaml

from minionkit.jobs import When
from tests.formats.reading import PING, file, load


def corrected(text, **options):
    given = file(text)
    return given.correction(given.load().problems[0], **options)


def pasted(before, job, after=""):
    text = before + corrected(before + job + after) + after
    assert load(text).problems == ()
    return text


def test_a_correction_is_indented_as_its_job_is():
    job = "    a:\n        function: cmd.run 'dir d:\\temp' at=x\n        when: 17:00\n"
    job = load(pasted(f"schedule:\n    b: {PING}\n", job)).jobs["a"]
    assert (job.args, job.kwargs, job.trigger) == (["dir d:\\temp"], {"at": "x"}, When("17:00"))


def test_a_setting_is_corrected_in_place():
    assert pasted("schedule:\n", "  splay: 5m\n") == "schedule:\n  splay: 300\n"


def test_json_stays_json():
    text = pasted('{"schedule": {\n', '\t"a": {"function": "cmd.run ls", "days": 1}\n', "}}")
    assert json.loads(text)["schedule"]["a"] == {"function": "cmd.run", "args": ["ls"], "days": 1}


def test_a_job_in_braces_stays_in_braces():
    text = pasted("schedule: {\n", "  a: {function: cmd.run ls, days: 1}\n", f"  , b: {PING}}}")
    assert load(text).jobs["a"].args == ["ls"]


def test_a_stores_job_stays_on_one_line():
    text = 'minionkit: {version: 1}\nschedule:\n  "a": {"function": "a.b ", "days": 1}\n'
    assert corrected(text) == '  "a": {"function": "a.b", "days": 1}\n'


def test_an_anchor_is_kept():
    job = "  a: &base\n    function: cmd.run ls\n    days: 1\n"
    text = pasted("schedule:\n", job, "  b: {<<: *base, days: 2}\n")
    assert load(text).jobs["b"].args == ["ls"]


def test_a_state_keeps_its_name_requisites_and_sibling_states():
    text = """\
        id:
          pkg.installed: [name: vim]
          schedule.present: [name: a, function: cmd.run ls, days: 1, require: [pkg: x]]
        a: schedule.disabled
        """
    arguments = "[name: a, function: cmd.run, days: 1, job_args: [ls], require: [pkg: x]]"
    assert yaml.safe_load(corrected(text)) == yaml.safe_load(
        f"id: {{schedule.present: {arguments}, pkg.installed: [name: vim]}}"
    )


@pytest.mark.parametrize(
    "text",
    [
        "schedule: {a: 1}",
        "x: {schedule.present: [names: [a: [days: 2], b], function: cmd.run ls, days: 1]}",
        "a: {schedule.present: [function: a.b, days: 1]}\nextend: {a: {schedule: [days: 5m]}}",
    ],
)
def test_there_is_none_where_pasting_would_not_mend_the_file(text):
    assert corrected(text) is None


def test_a_line_break_is_written_as_an_escape():
    text = corrected('schedule:\n  a: {function: "a.b ", args: ["one\\n2"], days: 1}')
    assert '      - "one\\n2"\n' in text


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("top", ["", "minionkit_store: {version: 2}\n"])
def test_a_correction_survives_its_encoding(encoding, top):
    text = f"{top}schedule:\n  a: {{function: a.b, args: café, days: 1}}"
    text = corrected(text, encoding=encoding)
    assert load(b"schedule:\n" + text.encode(encoding)).jobs["a"].args == ["café"]
    assert ("é" in text) == (encoding == "utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("top", ["schedule: {\n", "minionkit_store: {version: 2}\nschedule: {\n"])
def test_values_on_one_line_paste_back_unchanged(top, encoding):
    values = "[1.0e-05, 1.0e+22, 2027-06-08, '010', 'no', null, true, \U0001f600, 17:00]"
    job = f"  a: {{function: 'a.b ', args: {values}, once: 2031-05-06 12:00:00}}\n"
    text = corrected(f"{top}{job}}}", encoding=encoding)
    assert text.count("\n") == 1
    expected = load(f"{top}{job}}}".replace("a.b ", "a.b")).jobs["a"]
    assert load(f"{top}{text}}}".encode(encoding)).jobs["a"] == expected
