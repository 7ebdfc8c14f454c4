import contextlib
import gzip
import json
import random
import uuid

import pytest

from minionkit.presence import InvalidPresenceData, MergedPresence, PresenceTracker
from minionkit.testing import FakeClock
from tests.etcd.cluster import encode, wait_until

pytestmark = pytest.mark.servers


def fleet(size):
    rng = random.Random(size)
    return [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(size)]


def tracker_of(*agents):
    tracker = PresenceTracker(interval=60)
    for agent in agents:
        tracker.heard(agent)
    return tracker


@pytest.fixture
def board(kit, etcd, name):
    return kit.EtcdPresence(etcd, name)


def test_each_view_gets_every_masters_latest_report(kit, etcd, board, name):
    east, view, second = tracker_of("web-1"), MergedPresence(), MergedPresence()
    board.publish(east.report("east"))
    kit.EtcdPresence(etcd, name).publish(tracker_of("web-2").report("east/2"))
    kit.EtcdPresence(etcd, name + "0").publish(tracker_of("stranger").report("west"))
    board.collect(view)
    assert view.present() == {"web-1", "web-2"}
    east.heard("web-3")
    board.publish(east.report("east"))
    for each in (view, second):
        board.collect(each)
        assert each.present() == {"web-1", "web-2", "web-3"}


def test_an_unchanged_report_is_not_fetched_again(kit, connect, relay, board, name):
    board.publish(tracker_of("web-1").report("east"))
    reader, view = kit.EtcdPresence(connect(relay.url), name), MergedPresence()
    reader.collect(view)
    reader.collect(view)
    assert [b'"value"' in answer for answer in relay.answers] == [False, True, False]


def test_a_dead_masters_report_expires_and_returns_with_it(kit, board, server, folder):
    clock = FakeClock()
    tracker, view = PresenceTracker(interval=0.5, clock=clock), MergedPresence(clock=clock)
    tracker.heard("web-1")

    def is_published():  # on a busy machine, so short a lease may end at any step
        with contextlib.suppress(kit.EtcdError):
            board.publish(tracker.report("east"))
            return True

    def is_seen():
        board.collect(view)
        return view.present() == {"web-1"}

    wait_until(is_published, "a report")
    wait_until(lambda: not server.keys(folder), "the report to expire")
    assert not is_seen()
    wait_until(lambda: is_published() and is_seen(), "the report to return")


@pytest.mark.parametrize(
    "value", [b"", b"junk", gzip.compress(b"{}")[:-4], gzip.compress(b"{}"), gzip.compress(b"\xff")]
)
def test_an_unreadable_report_is_logged_once_and_spoils_no_other(
    board, server, folder, caplog, value
):
    server.ask("kv/put", key=encode(folder + "presence/bad"), value=encode(value))
    good = gzip.compress(json.dumps(tracker_of("web-1").report("east")).encode())
    server.ask("kv/put", key=encode(folder + "presence/east"), value=encode(good))
    view = MergedPresence()
    board.collect(view)
    board.collect(view)
    assert view.present() == {"web-1"}
    assert caplog.text.count("presence/bad") == 1


def seen_through(board):
    board.collect(view := MergedPresence())
    return view.present()


def logs_in(server, folder):
    return {key.rpartition("/")[0] for key in server.keys(folder + "presence-log/")}


def test_a_fleet_larger_than_a_request_fits_and_then_only_changes_move(kit, connect, relay, name):
    agents, view = fleet(100_000), MergedPresence()
    tracker, board = tracker_of(*agents), kit.EtcdPresence(connect(relay.url), name)
    board.publish(tracker.report("east"))
    board.collect(view)
    assert view.present() == set(agents)
    assert sum(map(len, relay.requests)) > 2_000_000
    relay.requests.clear()
    relay.answers.clear()
    for agent in agents[::1000]:
        tracker.leave(agent)
    for _ in range(2):
        board.publish(tracker.report("east"))
        board.collect(view)
    assert view.agents("present") == set(agents) - set(agents[::1000])
    assert sum(map(len, relay.requests + relay.answers)) < 25_000


class Recorder(MergedPresence):
    def merge(self, report):
        self.last = report
        return super().merge(report)


def content(report):
    report = json.loads(json.dumps(report))
    unordered = {state: sorted(report[state]) for state in ("present", "suspect")}
    return {
        key: value for key, value in (report | unordered).items() if key not in ("log", "parts")
    }


def test_readers_get_each_report_exactly_through_churn_and_lost_requests(
    kit, etcd, connect, relay, board, server, name, folder
):
    rng, clock, agents = random.Random(1), FakeClock(), fleet(2500)
    tracker, view = PresenceTracker(forget_after=30, clock=clock), Recorder()
    writer = kit.EtcdPresence(connect(relay.url, max_request_bytes=8000), name)
    late, published, logs = [], {}, set()

    def sometimes_hold(request, forward):
        return late.append(forward) if rng.random() < 0.05 else forward()

    relay.spoil = sometimes_hold
    for step in range(60):
        clock.advance(10)
        start = step * 25
        for agent in agents[start : start + (300 if 30 < step < 45 else 1100)]:
            (tracker.leave if rng.random() < 0.005 else tracker.heard)(agent)
        tracker.poll()
        report = tracker.report("east")
        published[report["sequence"]] = content(report)
        with contextlib.suppress(kit.EtcdError):
            writer.publish(report)
            for reader, recorder in ((board, view), (kit.EtcdPresence(etcd, name), Recorder())):
                reader.collect(recorder)
                assert content(recorder.last) == content(report)
            logs |= logs_in(server, folder)
            assert len(logs_in(server, folder)) <= 1
        if late and rng.random() < 0.3:
            late.pop(0)()
            board.collect(view)
            assert content(view.last) == published[view.last["sequence"]]
    assert len(logs) > 2
    assert view.last["sequence"] > 55


@pytest.mark.parametrize("lost", [slice(None), slice(-1, None)], ids=["all", "the last"])
def test_a_log_that_etcd_has_lost_is_written_anew(board, server, folder, caplog, lost):
    tracker = tracker_of(*fleet(1000))
    for agent in ("web-1", "web-2"):
        tracker.heard(agent)
        board.publish(tracker.report("east"))
    for key in sorted(server.keys(folder + "presence-log/"))[lost]:
        server.ask("kv/deleterange", key=encode(f"{folder}presence-log/{key}"))
    assert seen_through(board) == set()
    assert "part of its log is missing" in caplog.text
    board.publish(tracker.report("east"))
    assert seen_through(board) == tracker.present()


def test_a_log_can_be_replaced_while_it_is_read(kit, connect, relay, etcd, board, name):
    old, new = tracker_of(*fleet(1000)), tracker_of(*fleet(1001))
    board.publish(old.report("east"))

    def restart(request, forward):
        kit.EtcdPresence(etcd, name).publish(new.report("east"))
        return forward()

    relay.spoils, relay.spoil = b'"revision"', restart
    reader = kit.EtcdPresence(connect(relay.url), name)
    assert [seen_through(reader), seen_through(board)] == [old.present(), new.present()]


def test_a_whole_report_of_version_1_opens(board, server, folder):
    server.restore(folder, "etcd/keys-v1.json")
    assert seen_through(board) == {"web-1", "web-2"}


def test_the_log_of_version_2_opens(board, server, folder):
    server.restore(folder, "etcd/presence-v2.json")
    board.collect(view := MergedPresence())
    assert view.agents("present") == {f"web-{number}" for number in range(1, 1001)}
    assert view.status("web-0").observers == {"east": "left"}


@pytest.mark.parametrize(
    "fields", [{}, {"log": 1, "parts": 1}, {"log": "a", "parts": "1"}, {"version": 3}]
)
def test_an_unreadable_head_is_logged(board, server, folder, caplog, fields):
    head = {**tracker_of("web-1").report("east"), "version": 2, **fields}
    value = gzip.compress(json.dumps(head).encode())
    server.ask("kv/put", key=encode(folder + "presence/east"), value=encode(value))
    assert seen_through(board) == set()
    assert "cannot read the report" in caplog.text


def test_a_bad_report_or_one_with_no_room_is_refused_before_sending(kit, connect, relay, name):
    board = kit.EtcdPresence(connect(relay.url, max_request_bytes=2000), name)
    with pytest.raises(InvalidPresenceData):
        board.publish({"present": ["web-1"]})
    with pytest.raises(kit.EtcdError, match="room for 976"):
        board.publish(tracker_of("web-1").report("east"))
    assert relay.answers == []
