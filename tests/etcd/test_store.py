import shutil
import threading
import time

import pytest

from minionkit.store import DamagedStore, ScheduleStore, StoreError, UnconfirmedWrite
from tests import DATA
from tests.etcd.cluster import Cluster, encode, free_ports
from tests.store.contract import StoreContract
from tests.store.helpers import job, periods

pytestmark = pytest.mark.servers


class TestEtcd(StoreContract):
    @pytest.fixture
    def location(self, kit, etcd, name):
        return kit.EtcdBackend(etcd, name)


@pytest.fixture
def store(store_at, server):
    return store_at(server.urls)


def test_odd_namespaces_stay_apart(kit, etcd, name):
    endings = ["", "/", "/schedule", "%2Fschedule", "/..", "\0", " ", "é", "e\u0301", "\udc80", "?"]
    stores = [ScheduleStore(kit.EtcdBackend(etcd, name + ending)) for ending in endings]
    for seconds, store in enumerate(stores, 1):
        assert store.put("a", job(seconds)).added == ("a",)
    assert [periods(store)["a"] for store in stores] == list(range(1, len(endings) + 1))


def test_an_unchanged_poll_is_one_small_answer(store, store_at, relay):
    store.put("a", job(args=["x" * 50_000]))
    reader = store_at(relay.url)
    assert reader.read() is reader.read()
    first, second = map(len, relay.answers)
    assert first > 50_000 > 300 > second


def test_a_write_whose_answer_is_lost_applies_once_even_under_a_later_write(
    store, store_at, relay, server
):
    before = store.merge({"a": job(), "b": job()}).revision
    seen = []

    def rival():
        seen.append(store.read().revision)
        store.put("a", job(5))

    relay.lose_answers(then=rival)
    with store_at([relay.url, *server.urls]).transaction(expected=before) as writes:
        writes.remove("a")
    assert writes.changes.removed == ("a",)
    assert [writes.changes.revision] == seen
    assert periods(store) == {"a": 5, "b": 60}


def test_a_request_that_arrives_after_its_repeat_does_nothing(store, store_at, relay, server):
    held = relay.hold_writes()
    store_at([relay.url, *server.urls]).put("a", job())
    store.remove("a")
    assert held[0]()[0] == 200
    assert periods(store) == {}


@pytest.mark.parametrize("start", ["written", "fenced", "put by hand", "never written"])
@pytest.mark.parametrize("by_another", [False, True])
def test_a_write_that_changes_nothing_fences_off_an_unconfirmed_one(
    store, store_at, relay, server, folder, start, by_another
):
    if start == "put by hand":
        server.ask("kv/put", key=encode(folder + "schedule"), value=encode("schedule: {}"))
    elif start != "never written":
        store.put("kept", job())
    if start == "fenced":
        store.merge({})
    unlucky, before = store_at(relay.url), store.read()
    held = relay.hold_writes()
    with pytest.raises(UnconfirmedWrite):
        unlucky.put("late", job())
    relay.spoil = lambda request, forward: forward()
    (store if by_another else unlucky).merge({})
    assert [deliver()[0] for deliver in held] == [200]
    assert (store.read().revision, store.read().jobs) == (before.revision, before.jobs)
    assert unlucky.put("next", job()).added == ("next",)


def test_a_fence_moves_no_content_and_defeats_no_later_save(kit, connect, store, relay, name):
    store.put("a", job(args=["x" * 50_000]))
    follower = kit.EtcdBackend(connect(relay.url), name)
    stored, writer = follower.load(), ScheduleStore(follower)
    relay.answers.clear()
    writer.put("a", job(args=["x" * 50_000]))
    store.merge({})
    assert follower.load() is stored
    assert max(map(len, relay.requests + relay.answers)) < 1000
    assert follower.save(stored.data, expected=stored.revision) not in (None, stored.revision)


@pytest.mark.parametrize("revision", ["", "junk", "1-xyz", "9" * 30])
def test_a_revision_that_etcd_never_gave_is_not_current(kit, etcd, name, revision):
    assert kit.EtcdBackend(etcd, name).save(b"", expected=revision) is None


def test_the_keys_of_version_1_open(store, server, folder):
    server.restore(folder, "etcd/keys-v1.json")
    store.put("new", job(5))
    assert periods(store) == {"backup": 300, "new": 5}


def test_a_stamp_with_a_suffix_opens(store, store_at, server, folder):
    server.restore(folder, "etcd/keys-v1.json")
    stamp = bytes.fromhex("7336e1a314f5f8dc8303df89") + b"/fence/12345678"
    server.ask("kv/put", key=encode(folder + "stamp"), value=encode(stamp))
    store.merge({})
    store_at(server.urls).put("new", job(5))
    assert periods(store) == {"backup": 300, "new": 5}


def test_a_lost_request_that_also_lost_the_race_is_applied_afresh(store, store_at, relay, server):
    relay.spoil = lambda request, forward: store.put("rival", job()) and None
    store_at([relay.url, *server.urls]).put("a", job())
    assert set(periods(store)) == {"a", "rival"}


def test_a_write_that_times_out_says_that_its_outcome_is_unknown(store, store_at, relay):
    release = threading.Event()
    relay.lose_answers(then=release.wait)
    dead = f"http://127.0.0.1:{free_ports(1)[0]}"
    try:
        with pytest.raises(UnconfirmedWrite, match=r"may or may not.*timed out"):
            store_at([relay.url, dead], timeout=3).put("a", job())
    finally:
        release.set()
    assert periods(store) == {"a": 60}


def test_a_writer_that_outslept_its_receipt_does_not_guess(
    store, store_at, relay, server, folder, monkeypatch
):
    def sleep_an_hour():
        (lease,) = filter(None, server.keys(folder).values())
        (receipt,) = (key for key, held_by in server.keys(folder).items() if held_by == lease)
        server.ask("kv/deleterange", key=encode(folder + receipt))
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + 3600)

    relay.lose_answers(then=sleep_an_hour)
    with pytest.raises(UnconfirmedWrite, match="held up"):
        store_at([relay.url, *server.urls]).put("a", job())


def test_a_write_that_was_never_sent_is_not_in_doubt(kit, connect, name):
    backend = kit.EtcdBackend(connect(f"http://127.0.0.1:{free_ports(1)[0]}"), name)
    with pytest.raises(StoreError, match=r"refused.*Nothing was changed") as failure:
        backend.save(b"schedule: {}", expected="0")
    assert not isinstance(failure.value, UnconfirmedWrite)


def test_the_size_limit_is_etcds_and_is_applied_before_sending(kit, connect, relay, name):
    backend = kit.EtcdBackend(connect(relay.url), name)
    with pytest.raises(StoreError, match=r"room for 1,571,840.*Nothing was changed"):
        backend.save(b"#" * 1_571_840, expected="0")
    assert relay.answers == []
    largest = b"#" * (1_571_840 - 6 * len(f"/minionkit/v1/{name}/"))
    revision = backend.save(b"", expected="0")
    assert backend.save(largest, expected=revision)
    assert kit.EtcdBackend(connect(relay.url), name).load().data == largest


@pytest.mark.parametrize("size", [1_600_000, 2_500_000])
def test_a_servers_lower_limit_is_a_plain_refusal(kit, connect, server, name, size):
    backend = kit.EtcdBackend(connect(server.urls, max_request_bytes=10**7), name)
    with pytest.raises(StoreError, match=r"large.*Nothing was changed"):
        backend.save(b"#" * size, expected="0")


def test_ten_thousand_jobs_fit_in_one_write(store, store_at, server):
    store.sync("pillar", {f"job-{number}": job() for number in range(10_000)})
    assert len(store_at(server.urls).read().jobs) == 10_000


def test_content_that_others_put_or_delete_is_noticed(store, server, folder):
    key = encode(folder + "schedule")
    server.ask("kv/put", key=key, value=encode((DATA / "store-v1.conf").read_bytes()))
    sample = set(store.read().jobs)
    store.put("mine", job())
    assert set(store.read().jobs) - {"mine"} == sample != set()
    server.ask("kv/put", key=key, value=encode("schedule: ["))
    with pytest.raises(DamagedStore):
        store.read()
    server.ask("kv/deleterange", key=key)
    after = store.read()
    assert (after.revision, "mine" in after.jobs) == ("0", True)
    assert "file-deleted" in [problem.code for problem in after.problems]


def test_a_return_to_an_older_snapshot_is_reported(store_at, tmp_path):
    with Cluster(tmp_path) as cluster:
        store = store_at(cluster.urls)
        store.put("purge", job())
        cluster.kill(0)
        shutil.copytree(tmp_path / "m0", tmp_path / "snapshot")
        cluster.start(0)
        store.put("billing", job())
        store.pause("purge")
        cluster.kill(0)
        shutil.rmtree(tmp_path / "m0")
        (tmp_path / "snapshot").rename(tmp_path / "m0")
        cluster.start(0)
        problems = {problem.code: str(problem) for problem in store.read().problems}
    assert "billing" in problems["jobs-dropped"]
    assert "purge" in problems["pauses-dropped"]


def test_a_rebuilt_cluster_is_not_taken_for_the_old_one(store_at, tmp_path):
    with Cluster(tmp_path) as cluster:
        old = store_at(cluster.urls)
        old.put("old", job())
        cluster.rebuild()
        store_at(cluster.urls).put("new", job())  # etcd gives it the same number
        old.put("later", job())
        assert set(periods(old)) == {"new", "later"}


def test_a_full_etcd_says_so_and_can_still_be_read(store_at, tmp_path):
    with Cluster(tmp_path) as cluster:
        store = store_at(cluster.urls)
        store.put("a", job())
        member = cluster.ask("maintenance/status")["header"]["member_id"]
        cluster.ask("maintenance/alarm", action="ACTIVATE", alarm="NOSPACE", memberID=member)
        with pytest.raises(StoreError, match=r"database space exceeded.*compact.*defrag.*disarm"):
            store.put("b", job())
        assert periods(store) == {"a": 60}
