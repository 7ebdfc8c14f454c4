import contextlib
import gzip
import json
import os

import pytest

from minionkit.presence import InvalidPresenceData, MergedPresence, PresenceTracker
from minionkit.testing import FakeClock
from tests.etcd.cluster import encode, wait_until

pytestmark = pytest.mark.servers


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


def test_a_hundred_thousand_agents_fit(board):
    agents = {f"web-{number}.fleet.example.com" for number in range(100_000)}
    board.publish(tracker_of(*agents).report("east"))
    board.collect(view := MergedPresence())
    assert view.present() == agents


def test_bad_and_oversized_reports_are_refused_before_sending(kit, connect, relay, name):
    board = kit.EtcdPresence(connect(relay.url, max_request_bytes=2000), name)
    with pytest.raises(InvalidPresenceData):
        board.publish({"present": ["web-1"]})
    with pytest.raises(kit.EtcdError, match="room for 976"):
        board.publish(tracker_of(os.urandom(2000).hex()).report("east"))
    assert relay.answers == []
