"""A store that reuses its last text writes the same bytes as a new store, which cannot."""

import random
from contextlib import suppress

import pytest

from minionkit.store import JobNotFound, MemoryBackend, ScheduleStore, StoreError
from minionkit.store._format.document import Document
from tests.store.helpers import job, periods

NAMES = ["a", "b", "a\\", "Zoë?", "__mine", "schedule", "end"]
LONG = "k" * 1100
# The same lines at other places, a key that takes two lines, and one that is not text.
BY_HAND = f"""
minionkit:
  a: {{function: test.ping, seconds: 1}}
  sources: {{pillar: {{b: {{function: test.ping, seconds: 1}}}}}}
schedule:
  ? {LONG}
  : {{function: test.ping, seconds: 1}}
  a: {{function: test.ping, seconds: 1}}
  7: {{function: test.ping, seconds: 1}}
""".encode()


def random_writes(chance):
    name, spec = chance.choice(NAMES), job(chance.choice([1, 2, 10]))
    return chance.choice(
        [
            *[[("put", name, spec)]] * 3,
            [("put", name, job(args=["\n# end\n"]))],
            *[[("remove", name)]] * 2,
            [("remove", chance.choice([LONG, "7"]))],
            [("remove", name), ("put", name, spec)],
            [("put", name, spec), ("put", "b", spec)],
            [("merge", {"splay": chance.choice([None, 5, 10])})],
            [(chance.choice(["pause", "resume"]), name)],
            [(chance.choice(["pause_all", "resume_all"]),)],
            [("sync", chance.choice(["local", "pillar"]), chance.choice([{}, {"a": spec}]))],
        ]
    )


def commit(store, writes):
    with suppress(JobNotFound), store.transaction() as transaction:
        for method, *arguments in writes:
            getattr(transaction, method)(*arguments)


@pytest.mark.parametrize("seed", range(40))
def test_any_writes_give_the_same_text(seed):
    chance, backends = random.Random(seed), (MemoryBackend(), MemoryBackend())
    for backend in backends if seed % 2 else ():
        backend.save(BY_HAND, expected="0")
    store = ScheduleStore(backends[0])
    for _ in range(60):
        writes = random_writes(chance)
        commit(store, writes)
        commit(ScheduleStore(backends[1]), writes)
        assert backends[0].load().data == backends[1].load().data, writes


def test_a_write_of_one_job_does_not_encode_the_others(store, monkeypatch):
    store.sync("local", {"a": job(1), "b": job(2)})
    monkeypatch.delattr(Document, "encode")
    store.put("c", job(3))
    store.merge({"a": {"seconds": 4}})
    store.remove("b")
    assert periods(store) == {"a": 4, "c": 3}


def test_the_size_limit_holds(store, path, monkeypatch):
    store.put("a", job())
    before = path.read_bytes()
    for module in ("_format.document", "_splice"):
        monkeypatch.setattr(f"minionkit.store.{module}.MAX_BYTES", len(before) + 10)
    with pytest.raises(StoreError, match="limit"):
        store.put("b", job())
    assert path.read_bytes() == before


def test_paused_names_that_look_alike_have_one_order(store, path):
    for number in range(20):
        path.write_text(f'minionkit: {{paused: {{local: [{number}, "{number}"]}}}}\nschedule: {{}}')
        store.put("a", job())
        assert f'["{number}", {number}]' in path.read_text()
