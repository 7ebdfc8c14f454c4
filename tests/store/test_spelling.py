"""A spec is stored as it was given, unless Salt would take it to mean something else."""

import enum
from contextlib import suppress
from datetime import datetime, time
from types import MappingProxyType

import pytest
import yaml

from minionkit.formats import salt_problems
from minionkit.jobs import InvalidJob, Splay, Window, parse_job
from minionkit.jobs._internal import KEYS
from minionkit.store import MemoryBackend, ScheduleStore
from tests.store.helpers import codes

NOON, TEXT = datetime(2031, 5, 6, 12), "2031-05-06T12:00:00"
EXPLICIT = [{"time": TEXT, "time_fmt": "%Y-%m-%dT%H:%M:%S"}]
HOURS = {"start": "09:00", "end": "17:00"}
Colour = enum.Enum("Colour", {"RED": "red"}, type=str)

KEPT = [
    {"seconds": 120, "enabled": True, "splay": None, "name": "a", "run": True, "maxrunning": 1},
    {"minutes": "5", "mine": {"x": [1.5]}, "_note": "text"},
    {"when": "17:00"},
    {"when": ["Monday 5:00pm"], "range": {"start": "8am", "end": "6pm", "invert": False}},
    {"once": "06.05.2031", "once_fmt": "%d.%m.%Y"},
]
RESPELT = [
    ({"once": NOON}, {"once": TEXT}),
    ({"once": NOON, "once_fmt": "%Y"}, {"once": TEXT}),
    ({"once": "2031-05-06 12:00"}, {"once": TEXT}),
    ({"when": [NOON]}, {"when": TEXT}),
    ({"when": time(17), "cron": None}, {"when": "17:00"}),
    ({"hours": 1, "minutes": 0.5}, {"seconds": 3630}),
    ({"run_explicit": EXPLICIT}, {"when": TEXT, "run_explicit": []}),
    ({"days": 1, "skip_explicit": [NOON]}, {"days": 1, "skip_explicit": EXPLICIT}),
    ({"days": 1, "job_args": [1]}, {"days": 1, "args": [1]}),
    ({"days": 1, "job_kwargs": [{"x": 1}]}, {"days": 1, "kwargs": {"x": 1}}),
    ({"days": 1, "args": (Colour.RED,)}, {"days": 1, "args": ["red"]}),
    ({"days": 1, "kwargs": MappingProxyType({"x": 1})}, {"days": 1, "kwargs": {"x": 1}}),
    ({"days": 1, "enabled": "false"}, {"days": 1, "enabled": False}),
    ({"days": 1, "maxrunning": "2", "splay": "9"}, {"days": 1, "maxrunning": 2, "splay": 9}),
    ({"days": 1, "range": [{"start": "9am"}, {"end": "5pm"}]}, {"days": 1, "range": HOURS}),
    ({"days": 1, "range": Window("9am", "5pm")}, {"days": 1, "range": HOURS}),
    ({"days": 1, "_next_fire_time": NOON}, {"days": 1}),
]


@pytest.mark.parametrize(("given", "stored"), [(spec, spec) for spec in KEPT] + RESPELT)
def test_how_a_spec_is_stored(store, path, given, stored):
    spec = {"function": "test.ping", **given}
    store.put("a", spec)
    assert yaml.safe_load(path.read_bytes())["schedule"]["a"] == {"function": "test.ping", **stored}
    assert store.read().jobs["a"] == ScheduleStore(path).read().jobs["a"] == parse_job("a", spec)


SPELLINGS = [
    *(None, True, 0, 2, 2.0, "2", "false", "nocache", "17:00", TEXT, "2031-05-06 12:00"),
    *({"x": 1}, [{"x": 1}], {"start": "1", "end": 5}, [{"start": 1}, {"end": 5}], EXPLICIT),
    *(HOURS, HOURS | {"invert": "no"}, [{"start": "9am"}, {"end": "5pm"}], [{"time": TEXT}]),
]


@pytest.mark.parametrize("key", sorted({*KEYS, "minutes", "once"} - {"function", "func", "fun"}))
def test_the_salt_linter_faults_no_spelling_that_the_store_writes(key):
    trigger, stored = {} if key in ("minutes", "once") else {"days": 1}, MemoryBackend()
    for number, value in enumerate([*SPELLINGS, [], "UTC"]):
        spec = {"function": "test.ping", **trigger, key: value}
        with suppress(InvalidJob):
            if not parse_job("a", spec).extra:  # where a bad value is kept as it is
                ScheduleStore(stored).put(f"j{number}", spec)
    found = {each["code"] for each in salt_problems(yaml.safe_load(stored.load().data)["schedule"])}
    assert not found & {"salt-spelling", "salt-ignored-key", "salt-fraction", "salt-time"}


def test_how_settings_are_stored(store, path):
    store.merge({"enabled": "no", "splay": Splay(2, 5), "skip_during_range": Window("9am", "5pm")})
    assert yaml.safe_load(path.read_bytes())["schedule"] == {
        "enabled": False,
        "splay": {"start": 2, "end": 5},
        "skip_during_range": HOURS,
    }


def test_a_job_put_with_job_args_can_be_patched_with_them(store):
    store.put("a", {"function": "test.ping", "days": 1, "job_args": [1]})
    store.merge({"a": {"job_args": [2]}})
    assert store.read().jobs["a"].args == [2]


def test_an_alias_for_a_time_stays_an_alias(path):
    ScheduleStore(path, whens={"tea": "4pm"}).put("a", {"function": "test.ping", "when": "tea"})
    assert yaml.safe_load(path.read_bytes())["schedule"]["a"]["when"] == "tea"


def test_a_write_passes_on_the_jobs_warnings(store):
    changes = store.put("a", {"function": "test.ping", "days": 1, "colour": 5})
    assert codes(changes.warnings) == ["unknown-key"]


def cyclic():
    value = {}
    value["a"] = value["b"] = value
    return value


@pytest.mark.parametrize(
    "kwargs", [cyclic(), {"a": "\ud800"}, {"a": object()}, {"a": float("nan")}]
)
def test_data_that_cannot_be_stored_is_refused(store, path, kwargs):
    spec = {"function": "test.ping", "days": 1, "kwargs": kwargs}
    for write in (lambda: store.put("a", spec), lambda: store.merge({"a": spec})):
        with pytest.raises(InvalidJob):
            write()
    assert not path.exists()
