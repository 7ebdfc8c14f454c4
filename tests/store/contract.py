"""What a store does on every backend.

Subclass `StoreContract` and give it a `location` fixture: a path or a Backend, new and empty.
"""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from minionkit import UsageError
from minionkit.jobs import Cron, Every, InvalidJob, Job, Splay
from minionkit.store import Backend, Conflict, JobNotFound, ScheduleStore, UnconfirmedWrite
from minionkit.store._file import FileBackend
from tests.store.helpers import codes, job, periods


class Delaying(Backend):
    """A user's backend in front of another. It can hold a save back, as a congested path does."""

    def __init__(self, location):
        self.inner = location if isinstance(location, Backend) else FileBackend(str(location), 5)
        self.is_slow = False

    def load(self):
        return self.inner.load()

    def save(self, data, *, expected):
        if not self.is_slow:
            return self.inner.save(data, expected=expected)
        self.is_slow = False
        self.deliver = lambda: self.inner.save(data, expected=expected)
        raise UnconfirmedWrite("timed out")


class StoreContract:
    @pytest.fixture
    def store(self, location):
        return ScheduleStore(location, timeout=60)

    @pytest.fixture
    def other(self, location):
        """A second store on the same content, as another process would have."""
        return ScheduleStore(location, timeout=60)

    def test_starts_empty(self, store):
        schedule = store.read()
        assert (dict(schedule.jobs), schedule.problems) == ({}, ())
        assert schedule.settings.enabled
        assert store.sync("pillar", {}).revision == store.read().revision == "0"
        assert store.read() is schedule

    def test_put_adds_then_replaces_whole(self, store, other):
        assert store.put("a", job(args=[1])).added == ("a",)
        changes = store.put("a", job(5))
        assert (changes.added, changes.changed, changes.removed) == ((), ("a",), ())
        assert changes.revision == other.read().revision
        assert periods(other) == {"a": 5}
        assert not other.read().jobs["a"].args

    def test_put_takes_a_typed_job(self, store, other):
        typed = Job("a", "test.echo", Cron("0 3 * * *"), args=["x"], splay=Splay(1, 9))
        store.put("a", typed)
        assert other.read().jobs["a"] == typed

    def test_put_takes_a_datetime(self, store, other):
        store.put("a", {"function": "test.ping", "once": datetime(2031, 5, 6, 7, 8, 9)})
        store.put("b", {"function": "test.ping", "once": "2031-05-06T07:08:09"})
        jobs = other.read().jobs
        assert jobs["a"].trigger == jobs["b"].trigger

    def test_later_changes_to_the_callers_spec_do_not_reach_the_store(self, store):
        spec = job(args=[1])
        with store.transaction() as writes:
            writes.put("a", spec)
            writes.merge({"b": spec})
            writes.sync("pillar", {"c": spec})
            spec["args"].append(2)
        assert [each.args for each in store.read().jobs.values()] == [[1]] * 3

    def test_one_bad_job_refuses_the_whole_write_and_all_are_named(self, store):
        before = store.put("a", job()).revision
        jobs = {"good": job(), "bad": job("5m"), "worse": {"function": "test.ping"}}
        for write in (store.merge, lambda jobs: store.sync("pillar", jobs)):
            with pytest.raises(InvalidJob) as refusal:
                write(jobs)
            assert {problem.job for problem in refusal.value.problems} == {"bad", "worse"}
        assert store.read().revision == before

    def test_a_write_that_changes_nothing_keeps_the_revision(self, store):
        store.put("a", job())
        before = store.sync("pillar", {"b": job()}).revision
        reordered = dict(reversed(job().items()))
        for changes in (
            store.put("a", reordered),
            store.merge({}),
            store.merge({"a": {"seconds": 60}}),
            store.sync("pillar", {"b": reordered}),
            store.sync("absent", {}),
            store.resume("a"),
            store.resume_all(),
        ):
            assert not changes
            assert changes.revision == before == store.read().revision

    def test_an_equal_job_in_another_spelling_is_no_change(self, store):
        store.put("a", job())
        store.pause("a")
        before = store.sync("pillar", {"b": job()}).revision
        equal = {"function": "test.ping", "minutes": 1, "maxrunning": 1, "enabled": True}
        assert not store.put("a", equal)
        assert not store.merge({"a": {"args": []}})
        assert not store.sync("pillar", {"b": Job("b", "test.ping", Every(minutes=1))})
        assert store.read().revision == before

    @pytest.mark.parametrize("value", [1.0, True, "1"])
    def test_an_equal_value_of_another_type_is_a_change(self, store, other, value):
        store.put("a", job(args=[1]))
        assert store.put("a", job(args=[value])).changed == ("a",)
        assert type(other.read().jobs["a"].args[0]) is type(value)

    def test_merge_patches_key_by_key(self, store, other):
        store.put("a", job(args=[1, 2], kwargs={"keep": 1, "drop": 2, "deep": {"x": 1}}))
        store.put("gone", job())
        patch = {"args": [3], "kwargs": {"drop": None, "deep": {"y": 2}}}
        changes = store.merge({"a": patch, "gone": None, "new": job(kwargs={"none": None})})
        assert (changes.added, changes.changed, changes.removed) == (("new",), ("a",), ("gone",))
        jobs = other.read().jobs
        assert (jobs["a"].args, jobs["a"].kwargs) == ([3], {"keep": 1, "deep": {"x": 1, "y": 2}})
        assert jobs["new"].kwargs == {}

    def test_merge_validates_the_result(self, store):
        store.put("a", job())
        with pytest.raises(InvalidJob):
            store.merge({"a": {"cron": "0 * * * *"}})
        store.merge({"a": {"cron": "0 * * * *", "seconds": None}})
        assert store.read().jobs["a"].trigger == Cron("0 * * * *")

    @pytest.mark.parametrize(
        ("puts", "seconds"),
        [
            ([{"minutes": 0.5}], 600),
            ([{"seconds": 300}], 600),
            ([{"seconds": 300}, {"minutes": 5}], 600),
            ([{"hours": 1, "minutes": 30}], 4200),
            ([{"hours": 1, "minutes": 30}, {"minutes": 90}], 600),
            ([{"seconds": 5400}, {"hours": 1, "minutes": 30}], 4200),
            ([{"hours": 1}, {"minutes": 60}], 600),
            ([{"hours": 1}], 4200),
            ([{"hours": 1, "seconds": 5}], 4205),
        ],
    )
    def test_merging_a_unit_never_adds_to_another_spelling(self, store, puts, seconds):
        changes = [store.put("a", {"function": "test.ping", **interval}) for interval in puts]
        assert not any(changes[1:])
        store.merge({"a": {"minutes": 10}})
        assert periods(store) == {"a": seconds}

    @pytest.mark.parametrize("unit", ["seconds", "minutes", "hours"])
    @pytest.mark.parametrize("amount", [1.5, 120])
    def test_merging_a_unit_replaces_an_interval_that_the_store_spelt(self, store, unit, amount):
        store.put("plain", {"function": "test.ping", unit: amount})
        store.put("typed", Job("typed", "test.ping", Every(**{unit: amount})))
        store.merge({"plain": {unit: 7}, "typed": {unit: 7}})
        assert [each.trigger for each in store.read().jobs.values()] == [Every(**{unit: 7})] * 2

    def test_merge_patches_the_spelling_that_was_last_put(self, store):
        store.put("a", job())
        assert not store.put("a", {"fun": "test.ping", "seconds": 60})
        store.merge({"a": {"fun": "test.true"}})
        assert store.read().jobs["a"].function == "test.true"

    def test_merge_deletes_an_interval_by_the_unit_that_was_given(self, store):
        store.put("a", {"function": "test.ping", "minutes": 0.5})
        store.merge({"a": {"minutes": None, "cron": "0 * * * *"}})
        assert store.read().jobs["a"].trigger == Cron("0 * * * *")

    def test_merge_replaces_explicit_times_and_keeps_a_real_trigger(self, store):
        first, second = "2031-01-01T09:00:00", "2031-02-02T09:00:00"
        store.put("a", {"function": "test.ping", "run_explicit": [first]})
        store.put("b", {"function": "test.ping", "when": first, "run_explicit": []})
        store.put("c", {"function": "test.ping", "run_explicit": [first]})
        store.merge({name: {"run_explicit": [second]} for name in "ab"} | {"c": {"when": second}})
        specs = [str(each.to_spec()) for each in store.read().jobs.values()]
        assert [first in spec for spec in specs] == [False, True, True]
        assert all(second in spec for spec in specs)

    def test_merge_replaces_with_a_typed_job(self, store):
        store.put("a", job(args=[1]))
        typed = Job("a", "test.ping", Every(minutes=2))
        store.merge({"a": typed})
        assert store.read().jobs["a"] == typed

    def test_merge_changes_settings(self, store, other):
        assert store.merge({"splay": {"start": 1, "end": 5}}).changed == ("splay",)
        store.merge({"splay": {"end": 9}})
        assert other.read().settings.splay == Splay(1, 9)
        with pytest.raises(InvalidJob):
            store.merge({"splay": {"end": "soon"}})
        store.merge({"splay": None})
        assert other.read().settings.splay is None

    @pytest.mark.parametrize("name", ["enabled", "splay", "skip_function", "skip_during_range"])
    def test_a_setting_is_not_a_job(self, store, name):
        for write in (store.put, lambda name, spec: store.merge({name: spec})):
            with pytest.raises(InvalidJob):
                write(name, job())
        with pytest.raises(JobNotFound, match="setting"):
            store.remove(name)

    def test_sync_touches_one_source(self, store, other):
        store.merge({"mine": job(), "__alive": job()})
        store.sync("extra", {"x": job()})
        store.sync("pillar", {"a": job(), "b": job(), "c": job()})
        changes = store.sync("pillar", {"b": job(), "c": job(1), "d": job()})
        assert (changes.added, changes.changed, changes.removed) == (("d",), ("c",), ("a",))
        store.sync("internal", {"__other": job()})
        assert set(periods(other)) == {"mine", "__other", "x", "b", "c", "d"}
        store.sync("local", {})
        store.sync("pillar", {})
        assert set(periods(other)) == {"__other", "x"}

    @pytest.mark.parametrize("failed_fetch", [None, [], "", False])
    def test_sync_refuses_what_is_not_a_mapping(self, store, failed_fetch):
        store.sync("pillar", {"a": job()})
        with pytest.raises(UsageError, match="mapping"):
            store.sync("pillar", failed_fetch)
        with pytest.raises(InvalidJob):
            store.sync("pillar", {"a": failed_fetch})
        assert periods(store) == {"a": 60}

    @pytest.mark.parametrize(
        ("source", "name"), [("pillar", "__a"), ("local", "__a"), ("internal", "a")]
    )
    def test_sync_refuses_a_name_of_another_source(self, store, source, name):
        with pytest.raises(InvalidJob) as refusal:
            store.sync(source, {name: job()})
        assert codes(refusal.value.problems) == ["wrong-source"]

    def test_a_sources_settings_apply_to_its_own_jobs(self, store, other):
        store.put("mine", job())
        store.sync("pillar", {"enabled": False, "splay": 9, "a": job(), "b": job(splay=0)})
        schedule = other.read()
        assert [each.enabled for each in schedule.jobs.values()] == [True, False, False]
        assert [each.splay and each.splay.end for each in schedule.jobs.values()] == [None, 9, 0]
        assert (schedule.settings.enabled, schedule.problems) == (True, ())
        store.sync("pillar", {"enabled": True, "a": job()})
        assert other.read().jobs["a"].enabled
        assert other.read().jobs["a"].splay is None

    def test_a_setting_that_a_source_cannot_have_is_reported(self, store):
        changes = store.sync("pillar", {"skip_function": "test.true"})
        assert codes(changes.warnings) == codes(store.read().problems) == ["unused-setting"]

    def test_a_local_sync_sets_the_settings_that_it_gives(self, store):
        store.merge({"skip_function": "test.true"})
        store.sync("local", {"splay": 5})
        settings = store.read().settings
        assert (settings.splay.end, settings.skip_function) == (5, "test.true")

    def test_local_wins_whole_then_sources_by_name(self, store, other):
        store.sync("zone", {"a": job(3, args=[1])})
        assert store.sync("pillar", {"a": job(2)}).shadowed == ("a",)
        assert store.put("a", job(1)).shadowed == ("a",)
        schedule = other.read()
        assert schedule.sources("a") == ("local", "pillar", "zone")
        assert schedule.sources("absent") == ()
        assert not schedule.jobs["a"].args
        assert [(p.severity, p.code) for p in schedule.problems] == [("warning", "shadowed")] * 2
        store.remove("a")
        assert periods(other) == {"a": 2}
        store.sync("pillar", {})
        assert periods(other) == {"a": 3}

    def test_removing_what_is_not_there_is_never_silent(self, store):
        store.sync("pillar", {"theirs": job()})
        with pytest.raises(JobNotFound, match="no job named 'absent'"):
            store.remove("absent")
        with pytest.raises(JobNotFound, match="source 'pillar'"):
            store.remove("theirs")
        changes = store.merge({"absent": None, "theirs": None})
        assert not changes
        assert codes(changes.warnings) == ["nothing-removed"] * 2
        assert periods(store) == {"theirs": 60}

    def test_merge_says_that_it_cannot_patch_another_source(self, store):
        store.sync("pillar", {"a": job()})
        with pytest.raises(InvalidJob, match="source 'pillar'"):
            store.merge({"a": {"seconds": 5}})

    @pytest.mark.parametrize(
        ("source", "name"), [("local", "a"), ("internal", "__a"), ("pillar", "a")]
    )
    def test_a_pause_survives_a_sync(self, store, other, source, name):
        store.sync(source, {name: job()})
        assert store.pause(name).changed == (name,)
        assert not store.pause(name)
        assert not other.sync(source, {name: job()})
        other.sync(source, {name: job(5, enabled=True)})
        assert periods(store) == {name: 5}
        assert not store.read().jobs[name].enabled
        assert store.resume(name).changed == (name,)
        assert other.read().jobs[name].enabled

    def test_a_pause_survives_put_and_ends_with_its_job(self, store):
        store.put("a", job())
        store.pause("a")
        store.put("a", job(5))
        store.merge({"a": {"seconds": 6}})
        assert not store.read().jobs["a"].enabled
        store.remove("a")
        store.put("a", job())
        assert store.read().jobs["a"].enabled

    def test_merging_the_switch_ends_a_pause(self, store):
        store.put("a", job())
        store.pause("a")
        store.merge({"a": {"enabled": True}})
        assert store.read().jobs["a"].enabled

    def test_resume_says_when_the_source_keeps_a_job_off(self, store):
        store.sync("pillar", {"a": job(enabled=False)})
        assert codes(store.resume("a").warnings) == ["disabled-by-source"]

    def test_pausing_needs_a_job(self, store):
        for write in (store.pause, store.resume):
            with pytest.raises(JobNotFound):
                write("absent")

    def test_pause_all_survives_every_sync(self, store, other):
        store.put("a", job())
        store.pause("a")
        assert store.pause_all().changed == ("enabled",)
        store.sync("pillar", {"enabled": True})
        store.sync("local", {"enabled": True, "a": job()})
        assert not other.read().settings.enabled
        store.resume_all()
        assert other.read().settings.enabled
        assert not other.read().jobs["a"].enabled

    def test_a_transaction_applies_to_the_latest_state(self, store, other):
        store.put("a", job())
        with store.transaction() as writes:
            writes.merge({"a": {"args": [1]}})
            writes.put("brief", job())
            writes.remove("brief")
            writes.sync("pillar", {"b": job()})
            other.merge({"a": {"seconds": 5}, "c": job()})
        assert (writes.changes.added, writes.changes.changed) == (("b",), ("a",))
        assert writes.changes.removed == ()
        assert periods(other) == {"a": 5, "b": 60, "c": 60}
        assert other.read().jobs["a"].args == [1]

    def test_a_transaction_is_all_or_nothing(self, store):
        def write(last_step):
            with store.transaction() as writes:
                writes.put("a", job())
                last_step(writes)

        with pytest.raises(JobNotFound):
            write(lambda writes: writes.remove("absent"))
        with pytest.raises(ZeroDivisionError):
            write(lambda writes: 1 / 0)
        assert periods(store) == {}

    def test_a_transaction_is_of_use_only_at_the_right_time(self, store):
        with store.transaction() as writes, pytest.raises(UsageError):
            _ = writes.changes
        with pytest.raises(UsageError):
            writes.put("a", job())

    def test_an_expected_revision(self, store, other):
        revision = store.read().revision
        with store.transaction(expected=revision) as writes:
            writes.put("a", job())
        with pytest.raises(Conflict), other.transaction(expected=revision) as writes:
            writes.put("b", job())
        assert periods(store) == {"a": 60}

    def test_a_dry_run(self, store):
        before = store.put("a", job()).revision
        with store.transaction(dry_run=True) as writes:
            writes.sync("local", {"b": job()})
        assert (writes.changes.added, writes.changes.removed) == (("b",), ("a",))
        assert store.read().revision == writes.changes.revision == before
        assert periods(store) == {"a": 60}

    def test_a_read_reuses_what_did_not_change(self, store, other):
        store.merge({"a": job(), "b": job()})
        store.sync("pillar", {"paused": job(), "splay": 5, "c": job()})
        store.pause("paused")
        first = other.read()
        assert other.read() is first
        for writer, seconds in ((store, 1), (other, 2)):
            writer.put("b", job(seconds))
            later = other.read()
            assert [name for name in later.jobs if later.jobs[name] is not first.jobs[name]] == [
                "b"
            ]
        assert first.jobs["b"].trigger.seconds == 60

    def test_functions_are_checked_on_writing_and_reading(self, store, location):
        store.put("a", {"function": "test.other", "seconds": 5})
        strict = ScheduleStore(location, functions=["test.ping"])
        with pytest.raises(InvalidJob):
            strict.put("b", {"function": "test.pong", "seconds": 5})
        strict.put("b", job())
        assert periods(strict) == {"b": 60}
        assert [problem.job for problem in strict.read().problems] == ["a"]

    def test_recover_leaves_a_healthy_store_alone(self, store):
        assert "never been written" in str(store.recover())
        before = store.put("a", job()).revision
        assert not store.recover()
        assert store.read().revision == before

    @pytest.mark.parametrize("jobs", [{}, {"a": job()}], ids=["never written", "written"])
    @pytest.mark.parametrize("steps", [[], [{"brief": job()}]], ids=["no-op", "there and back"])
    def test_a_write_that_returns_fences_off_unconfirmed_ones(self, location, jobs, steps):
        slow = Delaying(location)
        if jobs:
            ScheduleStore(slow).sync("pillar", jobs)
        slow.is_slow = True
        with pytest.raises(UnconfirmedWrite):
            ScheduleStore(slow).sync("pillar", {"late": job()})
        other = ScheduleStore(Delaying(location))
        for step in (*steps, jobs):
            other.sync("pillar", step)
        assert slow.deliver() is None
        assert set(periods(other)) == set(jobs)

    def test_concurrent_writers_lose_nothing(self, store, location):
        store.put("shared", job())

        def write(worker):
            mine = store if worker % 2 else ScheduleStore(location, timeout=60)
            for turn in range(5):
                name = f"{worker}-{turn}"
                mine.merge({name: job(), "shared": {"kwargs": {name: 1}}})
                assert name in mine.read().jobs

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(write, range(8)))
        jobs = store.read().jobs
        assert (len(jobs), len(jobs["shared"].kwargs)) == (41, 40)

    def test_of_racers_with_one_expected_revision_one_wins(self, store, location):
        revision = store.put("first", job()).revision

        def race(worker):
            try:
                with ScheduleStore(location).transaction(expected=revision) as writes:
                    writes.put(f"job-{worker}", job())
            except Conflict:
                return False
            return True

        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(race, range(8))) == 1
        assert len(store.read().jobs) == 2
