"""Scalars, encodings, traps and limits."""

import io
import json
import pickle
import traceback

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from minionkit import UsageError, _yaml
from minionkit.formats import FormatError, load_schedule
from minionkit.formats._internal import parse
from tests.formats.reading import PING, found, load, refusal

pytestmark = pytest.mark.usefixtures("either_parser")

HEAD = "schedule:\n  a:\n    function: test.ping\n    minutes: 5\n"


def value_of(text):
    return _yaml.plain(parse(text).value)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *[("010", 10), ("00", 0), ("0x1f", 31), ("0b11", 3), ("1_000", 1000), ("-010", -8)],
        *[("1.10", 1.1), ("1e3", "1e3"), ("on", True), ("No", False), ("y", "y"), ("~", None)],
        *[("17:00", "17:00"), ("1:30:00.5", "1:30:00.5"), ("09:30", "09:30"), ("'5'", "5")],
        *[("2027-02-30", "2027-02-30"), ("2027-06-08 09:00:00", "2027-06-08 09:00:00")],
        *[("!!python/unicode x", "x"), ("!!str 5", "5"), ("!!int '5'", 5), ("!!binary aGk", b"hi")],
        *[("=", "="), ("<<", "<<"), ("a#b", "a#b")],
    ],
)
def test_scalars_are_read_as_salt_reads_them_except_base_60(text, meant):
    value = value_of(f"key: {text}")["key"]
    assert (value, type(value)) == (meant, type(meant))


def test_merges_keep_lines_and_unquoted_times():
    top = parse("x: &x {a: 17:00, b: 1}\ny: &y {b: 2, c: 3}\nz:\n  <<: [*x, *y]\n  c: 4\n").value
    assert _yaml.plain(top["z"], list) == {"a": list("17:00"), "b": 1, "c": 4}
    assert top["z"].lines == {"a": 1, "b": 1, "c": 5}


PLAIN_DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=60)
@given(PLAIN_DATA)
def test_what_yaml_and_json_write_is_read_back(data):
    for text in (yaml.safe_dump([data]), json.dumps([data]), json.dumps([data], indent="\t")):
        assert value_of(text) == [data]
    assert _yaml.read_word(_yaml.write_word([data])) == [data]


def test_json_is_read_as_json_with_lines():
    text = '{"schedule": {\n"a": {"function": "a.b", "seconds": 1e3,'
    text += '"args": ["\\ud83d\\ude00"],\n"x": 1}}}'
    schedule = load(text)
    assert schedule.jobs["a"].trigger.seconds == 1000
    assert schedule.jobs["a"].args == ["\N{GRINNING FACE}"]
    assert found(schedule) == [("warning", "unknown-key", "a", "x", 3)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_encodings_and_line_ends(encoding, newline):
    text = HEAD + "    args: [café]\n  b: 1\n"
    schedule = load(text.replace("\n", newline).encode(encoding))
    assert schedule.jobs["a"].args == ["café"]
    assert found(schedule) == [("error", "not-a-job", "b", None, 6)]


@pytest.mark.parametrize(
    ("tail", "code", "words", "line"),
    [
        ("    x: */5 * * * * SECRET", "needs-quotes", "'*'", 5),
        ("    x: * * * * * SECRET", "needs-quotes", "'*'", 5),
        ("    x: *SECRET", "bad-alias", "quotes", 5),
        ("    x: @SECRET", "needs-quotes", "'@'", 5),
        ("    x: [%SECRET%]", "needs-quotes", "'%'", 5),
        ("    x: `SECRET`", "needs-quotes", "'`'", 5),
        ("    x: !SECRET", "bad-tag", "quotes", 5),
        ("    x: !SECRET!x y", "bad-yaml", "tag", 5),
        ("    x: !!python/object/apply:os.getcwd [SECRET]", "bad-tag", "tag", 5),
        ("    x: !!bool SECRET", "bad-yaml", "bool", 5),
        ("    x: !!int ''", "bad-yaml", "int", 5),
        ('    x: "C:\\Users\\SECRET"', "bad-escape", "backslash", 5),
        ('    x: "SECRET\\ud800"', "bad-escape", "backslash", 5),
        ('    x: "SECRET\\UFFFFFFFF"', "bad-escape", "backslash", None),
        ("\tx: SECRET", "bad-indent", "tab", 5),
        ("\xa0\xa0b: SECRET", "bad-indent", "no-break", 5),
        ("  \xa0\xa0x: SECRET", "bad-indent", "no-break", 5),
        ("    x:\xa0SECRET\n    y: 1", "bad-yaml", "no-break", 5),
        ("  b:\n    x:\xa0SECRET\n    y: 1", "bad-yaml", "no-break", 6),
        ("// SECRET\nb: 1", "bad-yaml", "comments", 5),
        ("    x: echo SECRET: y", "bad-yaml", "quotes", 5),
        ("    x: 'SECRET\n    y: 1", "bad-yaml", "never closed", 5),
        ("    x: [SECRET", "bad-yaml", "opened on line 5", None),
        ("    x: 'a' SECRET", "bad-yaml", "single quotes", 5),
        ("   x: SECRET", "bad-yaml", "does not fit", 5),
        ("    SECRET\n    y: 1", "bad-yaml", "key: value", 5),
        ("    x: !<SECRET", "bad-yaml", "no valid tag", 5),
        ("    minutes: SECRET", "duplicate-key", "'minutes', first given on line 4", 5),
        ("    <<: SECRET", "bad-alias", "not a mapping", None),
        ("    x: &loop [SECRET, *loop]", "bad-alias", "contains it", 5),
        ("    [SECRET]: 1", "bad-yaml", "where a key belongs", 5),
        ("    x: SECRET\x1b[0m", "bad-encoding", "--no-color", 5),
        ("SECRET\0\0\0", "bad-encoding", "crash", 5),
        ("---\nx: SECRET", "bad-yaml", "second document", 6),
        ("<<<<<<< SECRET\n  b: 1\n=======", "bad-yaml", "merge conflict", 5),
        ("    x: " + "9" * 5000, "too-large", "digits", 5),
        ("    x: {{ SECRET }}", "unrendered-jinja", "Jinja", 5),
        ("    x: {{ SECRET }}m", "unrendered-jinja", "Jinja", 5),
        ("    x: [{{ SECRET | json }}]", "unrendered-jinja", "Jinja", 5),
        ("    x: [a{{ SECRET }}]", "unrendered-jinja", "Jinja", 5),
        ("  {{ SECRET }}:\n    x: 1", "unrendered-jinja", "Jinja", 5),
        ("{% if SECRET %}\n  b: 1\n{% endif %}", "unrendered-jinja", "Jinja", 5),
        ("{# SECRET #}\n  b: 1\n  c: 2", "unrendered-jinja", "Jinja", 5),
        ("    x: '{{ SECRET }}' # {% y %}\n    y: @", "needs-quotes", "'@'", 6),
        ("    x: |\n      {{ SECRET }}\n    y: @", "needs-quotes", "'@'", 7),
    ],
)
def test_traps_are_named_without_quoting_the_file(tail, code, words, line):
    error = refusal(f"{HEAD}{tail}\n".encode())
    assert error.code == code
    assert words in str(error)
    assert line in (None, error.line)
    assert "SECRET" not in "".join(traceback.format_exception(type(error), error, None))


def test_a_legacy_code_page_is_refused_with_its_line():
    error = refusal(f"{HEAD}    args: [café]\n".encode("cp1252"))
    assert (error.code, error.line) == ("bad-encoding", 5)
    assert refusal(HEAD.encode("utf-16")[:-1]).code == "bad-encoding"


def test_duplicates_in_json_are_refused():
    error = refusal('{"schedule": {"a": 1,\n"a": 2}}')
    assert (error.code, error.line) == ("duplicate-key", 2)


def test_json_has_true_lines_whatever_its_text_holds():
    top = parse('{"a\\\\": "\\":{",\n"b\\"": [{"c": 1},\n{"d": 2}],\n"e": 3}').value
    assert (top.lines, top['b"'][1].lines) == ({"a\\": 1, 'b"': 2, "e": 4}, {"d": 3})


def test_loaded_text_can_be_read_again_as_a_word():
    assert _yaml.read_word(parse("a: 17:00").value["a"]) == "17:00"


def test_a_markdown_fence_is_recognised():
    assert "Markdown" in str(refusal(f"```yaml\n{HEAD}```\n"))


def test_salts_output_for_people_is_recognised():
    text = (
        "local:\n    ----------\n    a:\n        ----------\n        function:\n            a.b\n"
    )
    assert "--out=json" in str(refusal(text))


@pytest.mark.parametrize(
    "text",
    [
        "[" * 200_000,
        "[" * 200_000 + "]" * 200_000,
        '{"a":' * 200 + "1" + "}" * 200,
        "- " * 200_000,
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)),
    ],
    ids=["unclosed", "closed", "json", "block", "aliases"],
)
def test_deep_nesting_is_refused(text):
    assert refusal(text).code == "too-deep"


def test_nesting_up_to_the_limit_is_read():
    assert len(str(value_of("[" * 100 + "]" * 100))) == 200
    assert refusal("[" * 101 + "]" * 101).code == "too-deep"


@pytest.mark.parametrize("level", ["[{0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}]}}"])
def test_alias_bombs_are_refused(level):
    levels = [f"a{n + 1}: &a{n + 1} {level.format(f'*a{n}')}\n" for n in range(30)]
    assert refusal("a0: &a0 {x: 1}\n" + "".join(levels)).code == "too-large"


def test_a_long_text_cannot_be_multiplied_by_aliases():
    assert refusal(f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]").code == "too-large"


def test_every_job_of_a_large_file_may_share_defaults():
    defaults = f"d: &d {{function: a.b, minutes: 5, args: [{'x' * 600}]}}\nschedule:\n"
    assert len(load(defaults + "".join(f"  j{n}: {{<<: *d}}\n" for n in range(2000))).jobs) == 2000


def test_names_cannot_multiply_a_state():
    arguments = f"[names: {list(range(10_000))}, job_args: [{'x' * 10_000}]]"
    assert refusal(f"a: {{schedule.present: {arguments}}}").code == "too-large"


def test_listings_cannot_each_use_up_the_allowance_of_a_file():
    listing = f"schedule:\n  a: &a [{'x, ' * 50}]\n  b: [{'*a, ' * 50}]"
    assert refusal(json.dumps({"minion": listing})).code == "too-large"


@pytest.mark.parametrize("text", [str([1] * 11), "- 1\n" * 11, "a: &a [1, 1]\nb: [*a, *a]"])
def test_too_many_values_are_refused(monkeypatch, text):
    monkeypatch.setattr(_yaml, "MAX_VALUES", 10)
    assert refusal(text).code == "too-large"


@pytest.mark.parametrize(
    "text",
    [
        "schedule: {a: {}, b: {}}",
        f"schedule: {{a: {PING}, b: {PING}, c: {PING}}}",
        "".join(f"{name}: schedule.absent\n" for name in "abc"),
        "a: {schedule.present: [x, y, z]}",
        json.dumps({name: {"a": {"function": "a.b", "enabled": True}} for name in "abc"}),
    ],
)
def test_too_many_jobs_states_or_problems_are_refused(monkeypatch, text):
    monkeypatch.setattr("minionkit.formats._document.MAX_ITEMS", 2)
    assert refusal(text).code == "too-large"


def test_an_endless_stream_is_refused():
    class Endless:
        def read(self, size):
            return b" " * size

    with pytest.raises(FormatError, match="64 MiB"):
        load_schedule(Endless())


def test_a_file_that_cannot_be_opened(tmp_path):
    for path in (tmp_path / "missing", tmp_path, "a\0b", ""):
        with pytest.raises(FormatError, match="cannot read") as caught:
            load_schedule(path)
        assert caught.value.label == str(path)


@pytest.mark.parametrize("wrong", [None, 0, {}, b"x", io.StringIO(), f"schedule:\n  a: {PING}\n"])
def test_what_is_no_file_is_misuse(wrong):
    with pytest.raises(UsageError, match="path"):
        load_schedule(wrong)


def test_a_refusal_can_cross_processes():
    error = refusal("a: @")
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.line, copy.code) == (str(error), 1, "needs-quotes")


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('a:\n  args: ["d:\\temp\\"]\n  days: 1\n', 2, "backslash"),
        ('a:\n  - "dir d:\\"\n  - "x"\n', 2, "backslash"),
        ('a:\n  - dir "d:\\temp\\"\n  - b: c: d\n', 3, "colon"),
        ("a:\n  b: {}\n\ufeff  c: {}\n", 3, "byte order mark"),
        ("a:\n  - > out.txt\n", 2, "starts with '>'"),
        ("a: | tee\n", 1, "starts with '|'"),
        ('// exported\n{\n "a": {\n "b": 1}}', 1, "comments"),
        ("a:\n  function:test.ping\n  days: 1\n", 2, "no space"),
        ("a:\n  function: test.ping\n  days:1\n", 3, "no space"),
        ("a:\n  schedule.present\n    - days: 1\n", 2, "no colon"),
        ("schedule\n  a:\n    days: 1\n", 1, "no colon"),
        ('[WARNING ] deprecated\n{"local": {}}', 1, "log messages"),
    ],
)
def test_a_mistake_is_blamed_on_its_own_line(text, line, words):
    error = refusal(text.encode())
    assert error.line == line
    assert words in error.message
    assert str(error).endswith(f"[{error.code}]")
