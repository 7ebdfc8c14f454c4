"""examples/standby_pair.py as real processes, on real clusters that lose members."""

import contextlib
import itertools
import json
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from examples.harness import Program
from minionkit.store import StoreError
from tests.etcd.cluster import Cluster, wait_until
from tests.store.helpers import job, periods

pytestmark = pytest.mark.servers


@pytest.fixture
def start(tmp_path, name):
    def start(urls, schedule):
        path = tmp_path / f"schedule-{next(numbers)}.conf"
        path.write_text(json.dumps({"schedule": schedule}))
        listed = [word for url in urls for word in ("--etcd", url)]
        program = Program("standby_pair.py", *listed, "--id", name, "--schedule", path)
        return programs.enter_context(program)

    numbers = itertools.count()
    with contextlib.ExitStack() as programs:
        yield start


def starts(replicas, **fields):
    return [event for each in replicas for event in each.find("ran", **fields)]


def wait_for_runs(replicas, count=4, job="tick"):
    since = time.monotonic()
    wait_until(lambda: len(starts(replicas, job=job, since=since)) >= count, f"runs of {job}")


def wait_for_outage(replica, since):
    def reasons():
        return str(replica.find("skip", since=since, job="tick", reason="unclaimed"))

    wait_until(lambda: "etcd is unavailable" in reasons(), "a claim to fail")


def repeated(replicas):
    counts = Counter(
        (each["job"], datetime.fromisoformat(each["slot"])) for each in starts(replicas)
    )
    return [occurrence for occurrence, count in counts.items() if count > 1]


def test_three_replicas_and_two_writers_outlive_the_leader_a_replica_and_the_quorum(
    start, store_at, tmp_path
):
    schedule = {"tick": job(0.25), "splayed": job(1, splay=3), "daily": job(86_400)}
    acknowledged, stop = [], threading.Event()

    def write(writer):
        store = store_at(cluster.urls[writer:] + cluster.urls[:writer], timeout=2)
        for number in itertools.count():
            if stop.wait(0.3):
                return
            with contextlib.suppress(StoreError):
                added = store.put(f"w{writer}-{number}", job(3600)).added
                assert added == (f"w{writer}-{number}",)
                acknowledged.extend(added)

    def work_goes_on():
        wait_for_runs(replicas)
        before = len(acknowledged)
        wait_until(lambda: len(acknowledged) > before + 2, "writes")

    with Cluster(tmp_path, 3) as cluster, ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, writer) for writer in range(2)]
        try:
            replicas = [start(cluster.urls[n:] + cluster.urls[:n], schedule) for n in range(3)]
            for replica in replicas:
                replica.wait("synced")
            work_goes_on()

            cluster.kill(first := cluster.leader())
            work_goes_on()

            replicas[0].kill()
            work_goes_on()

            cluster.kill(second := cluster.leader())
            lost = time.monotonic()
            for replica in replicas[1:]:
                wait_for_outage(replica, since=lost)
            confirmed_lost = time.monotonic()
            replicas[1].wait("skip", since=confirmed_lost, job="tick", reason="unclaimed")
            assert starts(replicas, since=confirmed_lost) == []

            cluster.start(first, second)
            work_goes_on()
            replicas.append(start(cluster.urls, schedule))
            replicas[-1].wait("synced")

            with cluster.frozen(cluster.leader()):
                work_goes_on()
            work_goes_on()
        finally:
            stop.set()
        for writer in writers:
            writer.result()
        assert set(periods(store_at(cluster.urls))) >= {*acknowledged, *schedule}
    assert repeated(replicas) == []
    assert {"splayed", "daily"} <= {each["job"] for each in starts(replicas)}


def test_a_member_that_is_cut_off_serves_no_stale_read(store_at, tmp_path):
    with Cluster(tmp_path, 2) as cluster:
        store_at(cluster.urls[0]).put("a", job())
        cluster.kill(1)
        with pytest.raises(StoreError, match="unavailable"):
            store_at(cluster.urls[0], timeout=1).read()


def test_a_frozen_replica_wakes_without_repeating_a_run(start, server):
    replicas = [start(server.urls, {"tick": job(0.2)}) for _ in range(2)]
    first = replicas[0]
    wait_until(lambda: first.find("ran") or first.find("skip"), "its schedule to be loaded")
    first.process.send_signal(signal.SIGSTOP)
    wait_for_runs(replicas[1:], 8)
    first.process.send_signal(signal.SIGCONT)
    first.wait("skip", reason="missed")
    replicas[1].kill()
    wait_for_runs([first])
    assert repeated(replicas) == []


def test_it_starts_before_etcd_and_refills_a_rebuilt_one(start, store_at, tmp_path):
    cluster = Cluster(tmp_path)
    replica = start(cluster.urls, {"tick": job(0.2)})
    assert "etcd is unavailable" in replica.wait("problem")["problem"]
    with cluster:
        wait_for_runs([replica])
        cluster.rebuild()
        wait_until(lambda: len(replica.find("synced")) == 2, "a second sync")
        wait_for_runs([replica])
        assert periods(store_at(cluster.urls)) == {"tick": 0.2}
        with cluster.frozen(0):
            replica.wait("skip", since=time.monotonic(), reason="unclaimed")
            replica.process.terminate()
            assert replica.process.wait(30) == 0


def test_bad_jobs_are_reported_and_other_writers_jobs_are_kept(start, store_at, server, capfd):
    store = store_at(server.urls)
    store.put("theirs", job())
    store.sync("file", {"gone": job()})
    schedule = {
        "splay": 1,
        "skip_function": "test.ping",
        "skip_during_range": {"start": "2001-01-01 00:00", "end": "2001-01-02 00:00"},
        "echo": {
            "function": "test.echo",
            "args": ["hunter2"],
            "cron": "* * * * *",
            "run_on_start": True,
        },
        "nap": {"function": "test.sleep", "args": [600], "seconds": 1},
        "fails": {"function": "test.sleep", "args": ["hunter2"], "seconds": 60},
        "bad": job("5m"),
        "unknown": {"function": "cmd.run", "seconds": 1},
        "__alive": job(),
    }
    replica = start(server.urls, schedule)
    for name in ("bad", "unknown", "__alive"):
        replica.wait("problem", job=name)
    replica.wait_until(lambda: "has no effect" in str(replica.find("problem")), "a warning")
    for name in ("theirs", "echo", "nap"):
        assert set(replica.wait("ran", job=name)) == {"event", "job", "slot", "seen"}
    replica.wait("failed", job="fails")
    replica.wait("skip", job="nap", reason="maxrunning")
    store.put("later", job())
    replica.wait("ran", job="later")
    assert set(store.read().jobs) == {"theirs", "echo", "nap", "fails", "later"}
    replica.process.terminate()
    assert replica.process.wait(30) == 0
    printed = str(replica.events) + capfd.readouterr().err
    assert "hunter2" not in printed
    assert "Traceback" not in printed
