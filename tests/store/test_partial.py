"""`sync(partial=True)`: the good jobs apply, and the bad ones are set aside."""

import pytest
import yaml

from minionkit.jobs import Every, Job
from minionkit.store import ScheduleStore
from tests.store.helpers import codes, job, periods

NEWER = {"function": "disk.scan", "seconds": 5}
sources = pytest.mark.parametrize("source", ["local", "pillar"])


@pytest.fixture
def store(path):
    return ScheduleStore(path, functions=["test.ping"])


def errors(problems):
    return {each.job: each.code for each in problems if each.severity == "error"}


@sources
def test_bad_jobs_are_stored_and_reported_until_a_sync_removes_them(store, path, source):
    jobs = {"good": job(), "newer": NEWER, "typo": job("5m"), "stray": None}
    expected = {"newer": "unknown-function", "typo": "bad-interval", "stray": "not-a-job"}
    changes = store.sync(source, jobs, partial=True)
    assert (changes.added, changes.set_aside) == (tuple(jobs), tuple(expected))
    assert errors(changes.warnings) == errors(store.read().problems) == expected
    assert periods(store) == {"good": 60}
    assert periods(ScheduleStore(path)) == {"good": 60, "newer": 5}

    again = store.sync(source, jobs, partial=True)
    assert (bool(again), again.set_aside) == (False, changes.set_aside)
    assert set(store.sync(source, {"good": job()}).removed) == set(expected)
    assert store.read().problems == ()


@pytest.mark.parametrize("spec", [NEWER, Job("a", "disk.scan", Every(seconds=5))])
def test_a_job_runs_as_soon_as_the_agent_gains_its_function(path, spec):
    functions = {}
    store = ScheduleStore(path, functions=functions)
    store.sync("pillar", {"a": spec}, partial=True)
    assert store.read() is store.read()
    assert periods(store) == {}
    functions["disk.scan"] = lambda: None
    assert (periods(store), store.read().problems) == ({"a": 5}, ())


@sources
@pytest.mark.parametrize("bad", [NEWER, job("5m")])
def test_a_bad_version_replaces_a_good_one_and_keeps_its_pause(store, source, bad):
    store.sync(source, {"a": job()})
    store.pause("a")
    for spec, expected in ((bad, {}), (job(7), {"a": 7})):
        changes = store.sync(source, {"a": spec}, partial=True)
        assert (changes.added, changes.changed, changes.removed) == ((), ("a",), ())
        assert periods(store) == expected
    assert not store.read().jobs["a"].enabled
    assert store.read().problems == ()


@sources
def test_an_entry_that_cannot_be_stored_leaves_its_old_version(store, source):
    store.sync(source, {"a": job(1)})
    jobs = {"a": job(2, args=[object()]), "b": job(), 404: job(), "\ud800": job(), "__c": job()}
    changes = store.sync(source, jobs, partial=True)
    assert (changes.added, len(changes.set_aside)) == (("b",), 4)
    assert codes(changes.warnings).count("not-stored") == 4
    assert periods(store) == {"a": 1, "b": 60}


def test_salt_sees_no_malformed_entry(store, path):
    jobs = {"newer": {**NEWER, "job_args": [1]}, "typo": job("5m"), "stray": 5, "splay": "x"}
    store.sync("local", jobs, partial=True)
    assert yaml.safe_load(path.read_bytes())["schedule"] == {"newer": {**NEWER, "args": [1]}}


def test_a_malformed_local_job_can_be_repaired_replaced_and_removed(store):
    store.sync("local", dict.fromkeys("abc", job("5m")), partial=True)
    assert store.merge({"a": {"seconds": 1}}).changed == ("a",)
    assert store.put("b", job(2)).changed == ("b",)
    assert store.remove("c").removed == ("c",)
    assert (periods(store), store.read().problems) == ({"a": 1, "b": 2}, ())


@pytest.mark.parametrize("source", ["controller", "pillar"])
def test_a_typo_in_a_disabled_job_does_not_start_the_one_that_it_hides(store, path, source):
    store.sync(source, {"a": job()})
    store.put("a", job(enabled=False))
    store.sync("local", {"a": job("1 dya", enabled=False)}, partial=True)
    assert periods(store) == periods(ScheduleStore(path)) == {}
    assert store.read().sources("a") == ("local", source)
    line = store.read().problems[0].line
    assert "1 dya" in path.read_text().splitlines()[line - 1]


def test_the_files_aliases_count(store, path):
    path.write_text("whens: {tea: 4pm}\nschedule: {}\n")
    spec = {"function": "test.ping", "when": "tea"}
    assert store.sync("pillar", {"a": spec}, partial=True).set_aside == ()
