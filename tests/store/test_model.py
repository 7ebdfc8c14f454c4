"""Any sequence of writes, against plain dicts."""

import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from minionkit.jobs import InvalidJob
from minionkit.store import JobNotFound, ScheduleStore
from tests.store.helpers import job

SOURCES = ("local", "internal", "extra", "pillar")  # in order of precedence
names = st.sampled_from(["a", "b", "c", "__x"])
periods = st.integers(1, 3)
writers = st.integers(0, 1)


def home(name):
    return "internal" if name.startswith("__") else "local"


class Store(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "s.conf")
        self.stores = [ScheduleStore(self.path), ScheduleStore(self.path)]
        self.jobs = {}  # (source, name): (seconds, kwargs)
        self.paused = set()

    def teardown(self):
        self.folder.cleanup()

    def expect(self, changes, jobs):
        old, self.jobs = self.jobs, jobs
        self.paused &= jobs.keys()
        assert set(changes.added) == {name for _, name in jobs.keys() - old.keys()}
        assert set(changes.removed) == {name for _, name in old.keys() - jobs.keys()}
        assert set(changes.changed) == {k[1] for k in old.keys() & jobs.keys() if old[k] != jobs[k]}

    def sources(self, name):
        return tuple(source for source in SOURCES if (source, name) in self.jobs)

    @rule(writer=writers, name=names, seconds=periods)
    def put(self, writer, name, seconds):
        changes = self.stores[writer].put(name, job(seconds, kwargs={}))
        self.expect(changes, {**self.jobs, (home(name), name): (seconds, {})})
        assert changes.shadowed == ((name,) if len(self.sources(name)) > 1 else ())

    @rule(writer=writers, name=names)
    def remove(self, writer, name):
        rest = {key: value for key, value in self.jobs.items() if key != (home(name), name)}
        if rest == self.jobs:
            with pytest.raises(JobNotFound):
                self.stores[writer].remove(name)
        else:
            self.expect(self.stores[writer].remove(name), rest)

    @rule(writer=writers, name=names, key=st.sampled_from("xy"), value=st.none() | periods)
    def merge(self, writer, name, key, value):
        patch = {name: {"kwargs": {key: value}}}
        if (home(name), name) not in self.jobs:
            with pytest.raises(InvalidJob):
                self.stores[writer].merge(patch)
            return
        seconds, kwargs = self.jobs[home(name), name]
        kwargs = {k: v for k, v in {**kwargs, key: value}.items() if v is not None}
        jobs = {**self.jobs, (home(name), name): (seconds, kwargs)}
        self.expect(self.stores[writer].merge(patch), jobs)

    @rule(writer=writers, source=st.sampled_from(SOURCES), given=st.dictionaries(names, periods))
    def sync(self, writer, source, given):
        given = {n: s for n, s in given.items() if n.startswith("__") == (source == "internal")}
        jobs = {key: value for key, value in self.jobs.items() if key[0] != source}
        jobs |= {(source, name): (seconds, {}) for name, seconds in given.items()}
        specs = {name: job(seconds, kwargs={}) for name, seconds in given.items()}
        self.expect(self.stores[writer].sync(source, specs), jobs)

    @rule(writer=writers, name=names, pause=st.booleans())
    def switch(self, writer, name, pause):
        write = self.stores[writer].pause if pause else self.stores[writer].resume
        if not self.sources(name):
            with pytest.raises(JobNotFound):
                write(name)
            return
        key = (self.sources(name)[0], name)
        assert bool(write(name)) == (pause != (key in self.paused))
        (self.paused.add if pause else self.paused.discard)(key)

    @precondition(lambda self: self.path.exists())
    @rule()
    def restyle(self):
        self.path.write_text(yaml.safe_dump(yaml.safe_load(self.path.read_bytes())))

    @precondition(lambda self: self.path.exists())
    @rule(writer=writers)
    def damage_and_recover(self, writer):
        self.path.write_bytes(b"")
        assert self.stores[writer].recover()

    @invariant()
    def every_reader_sees_the_model(self):
        expected = {}
        for _, name in self.jobs:
            key = (self.sources(name)[0], name)
            expected[name] = (*self.jobs[key], key not in self.paused, self.sources(name))
        for store in (*self.stores, ScheduleStore(self.path)):
            schedule = store.read()
            assert expected == {
                name: (each.trigger.seconds, each.kwargs, each.enabled, schedule.sources(name))
                for name, each in schedule.jobs.items()
            }


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=30, stateful_step_count=25)
