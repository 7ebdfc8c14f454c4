"""The one-entry-a-line writer and its fast reader, against PyYAML."""

import json
import random
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from minionkit import _yaml
from minionkit.store import ScheduleStore
from minionkit.store._lines import Line, make_line, read_lines, write_lines
from tests.store import strategies
from tests.store.helpers import job

LOADERS = {yaml.SafeLoader, getattr(yaml, "CSafeLoader", yaml.SafeLoader)}


def read(text):
    return read_lines(text.removesuffix(b"\n").split(b"\n"), {}, 1)


def plain(block):
    return {k: node.value if isinstance(node, Line) else plain(node) for k, node in block.items()}


def write(mapping):
    return write_lines(layout(mapping)) + b"\n"


def assert_yaml_reads(text, value):
    """By repr, so that 1, 1.0 and True differ, and NaN equals itself."""
    for loader in LOADERS:
        assert repr(yaml.load(text, loader)) == repr(value)
    assert repr(_yaml.load(text.decode()).value) == repr(value)


def layout(mapping):
    lines = {key: make_line(key, value) for key, value in mapping.items()}
    return {"minionkit": {"sources": {"pillar": lines}}, "schedule": lines}


mappings = st.dictionaries(strategies.texts, strategies.data, max_size=3)


@given(mappings)
def test_what_is_written_is_read_fast_and_alike(mapping):
    text = write(mapping)
    assert repr(read(text)) == repr(plain(layout(mapping)))
    assert_yaml_reads(text, plain(layout(mapping)))


@pytest.mark.parametrize(
    "mapping",
    [
        {1: {None: True, 2.5: []}},
        {"a": [float("inf"), float("-inf"), float("nan")]},
        {"k" * 2000: {"j" * 2000: 1}, "b": 2},
    ],
)
def test_what_json_cannot_say_is_written_as_yaml(mapping):
    text = write(mapping)
    assert read(text) is None
    assert_yaml_reads(text, plain(layout(mapping)))


SPLINTERS = [
    *'"\\:,{}[] \t\n\r#-.e01\x85\u2028\x00',
    "\\ud83d\\ude00",
    "\\/",
    "  ",
    "NaN",
    '"a": 1, ',
]


@given(mappings, st.integers())
def test_on_altered_text_the_fast_reader_agrees_or_declines(mapping, seed):
    chance, original = random.Random(seed), write(mapping).decode()
    texts = [original.replace('"pillar"', '"other"', 1).encode()]  # one harmless edit
    for _ in range(30):
        start = chance.randrange(len(original))
        end = start + chance.randrange(3)
        texts.append((original[:start] + chance.choice(["", *SPLINTERS]) + original[end:]).encode())
    accepted = {text: block for text in texts if (block := read(text)) is not None}
    assert texts[0] in accepted
    for text, block in accepted.items():
        assert_yaml_reads(text, block)


@given(strategies.data, st.booleans())
def test_on_any_json_the_fast_reader_agrees_or_declines(value, escape):
    text = f'"a": {json.dumps(value, ensure_ascii=escape)}\n'.encode()
    if block := read(text):
        assert_yaml_reads(text, block)
    else:  # the reasons to decline: an escape, an exponent, an odd character
        assert re.search(r"\\u|\de", text.decode()) or not text.decode()[:-1].isprintable()


@pytest.mark.parametrize(
    "text",
    [
        '"a": 1e5\n',
        '"a": NaN\n',
        '"a": {"b": 1, "b": 2}\n',
        '"a": 1\n"a": 2\n',
        '"a": "\\ud83d\\ude00"\n',
        '"a": "\\ud800"\n',
        '"a": "\x85"\n',
        '"a": 1 # note\n',
        '"a":1\n',
        "yes: 1\n",
        '"a":\n',
        '"a":\n"b": 1\n',
        '"a": 1\n  "b": 2\n',
        '"a": ' + "[" * 200 + "]" * 200 + "\n",
        '"a": {"' + "k" * 1100 + '": 1}\n',
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_the_fast_reader_declines(text):
    assert read(text.encode()) is None


@given(name=strategies.names, value=strategies.data)
def test_values_read_back_identically_from_a_store(tmp_path_factory, name, value):
    path = tmp_path_factory.mktemp("values") / "s.conf"
    spec = job(args=[value], kwargs={name: value})
    ScheduleStore(path).put(name, spec)
    assert repr(ScheduleStore(path).read().jobs[name].args) == repr([value])
    assert_yaml_reads(
        path.read_bytes(), {"minionkit_store": {"version": 2}, "schedule": {name: spec}}
    )
