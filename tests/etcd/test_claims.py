import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timezone

import pytest

from minionkit.jobs import Every, Job, parse_schedule
from minionkit.scheduler import AsyncRunner, Run, Scheduler
from minionkit.testing import FakeClock
from tests.etcd.cluster import encode, wait_until

pytestmark = pytest.mark.servers

HOUR, DAY = 3600, 86_400


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def run(clock):
    start = clock.time()

    def run(offset=0, job="a"):
        return Run(Job(job, "test.ping", Every(seconds=1)), start + offset, start, timezone.utc)

    return run


@pytest.fixture
def replica(kit, etcd, name, clock):
    return lambda via=etcd, **options: kit.EtcdClaims(via, name, **{"clock": clock, **options})


@pytest.fixture
def expire_claims(server, folder):
    def expire():
        for lease in set(server.keys(folder + "claims/").values()):
            server.ask("lease/revoke", ID=lease)

    return expire


def test_of_many_rivals_one_wins_each_occurrence(replica, run):
    with ThreadPoolExecutor(8) as pool:
        for offset in range(5):
            rivals = [pool.submit(replica(), run(offset)) for _ in range(8)]
            assert sum(rival.result() for rival in rivals) == 1


def test_a_replica_does_not_win_twice(replica, run):
    claim = replica()
    assert [claim(run()), claim(run()), claim(run(0.01))] == [True, False, True]


def test_odd_job_names_and_namespaces_stay_apart(kit, etcd, replica, run, name, clock):
    clock.advance(HOUR)  # late runs look at a range of keys
    names = ["a/b", "a%2Fb", "a/001893456000000", "a0", "a.", "é", "a b", "a"]
    assert all(replica()(run(-index, job)) for index, job in enumerate(names))
    assert kit.EtcdClaims(etcd, f"{name}/claims", clock=clock)(run())


def test_a_claim_whose_answer_is_lost_knows_itself(replica, run, connect, relay, server):
    rivals = []
    relay.lose_answers(then=lambda: rivals.extend(map(replica(), [run(), run(1)])))
    assert replica(connect([relay.url, *server.urls]))(run())
    assert rivals == [False, True]


def test_a_claim_whose_request_is_lost_yields_to_a_rival(replica, run, connect, relay, server):
    relay.spoil = lambda request, forward: replica()(run()) and None
    assert not replica(connect([relay.url, *server.urls]))(run())


def test_an_unconfirmed_claim_starts_nothing(kit, replica, run, connect, relay):
    relay.lose_answers()
    with pytest.raises(kit.EtcdError, match="unavailable"):
        replica(connect(relay.url))(run())
    assert not replica()(run())


def test_splay_may_reorder_runs(replica, run, clock):
    clock.advance(600)
    assert all(replica()(run(offset)) for offset in (300, 0, 600, 100))
    assert not any(replica()(run(offset)) for offset in (0, 100, 300, 600))


@pytest.mark.parametrize("days", [1, 30])
def test_a_replica_that_starts_late_in_a_long_period_does_not_repeat_it(
    replica, clock, expire_claims, days
):
    def start_up():
        scheduler = Scheduler(aligned=True, clock=clock, timezone="UTC")
        scheduler.update(parse_schedule({"a": {"function": "test.ping", "days": days}}))
        return [replica()(run) for run in scheduler.due()]

    period = days * DAY
    clock.advance(period - clock.time() % period)
    assert start_up() == [True]
    clock.advance(period * 20 / 24)
    expire_claims()
    assert start_up() == [False]
    clock.advance(period)  # nobody was up at the slot
    assert start_up() + start_up() == [True, False]


def test_a_late_run_that_cannot_be_judged_is_refused(kit, replica, run, clock, expire_claims):
    assert replica()(run())
    assert replica()(run(60))
    clock.advance(HOUR)
    expire_claims()
    with pytest.raises(kit.EtcdError, match="a later run was claimed"):
        replica()(run())
    clock.advance(35 * DAY)
    with pytest.raises(kit.EtcdError, match="35 days late"):
        replica()(run(120))


def test_a_replica_that_froze_while_claiming_does_not_start(
    kit, replica, run, clock, connect, relay, server, folder
):
    def an_hour_passes(request, forward):
        assert replica()(run())
        assert replica()(run(60))
        clock.step(HOUR)
        server.ask("kv/deleterange", key=encode(folder + "claims/a/001893456000000"))
        return forward()

    relay.spoil = an_hour_passes
    with pytest.raises(kit.EtcdError, match="held up"):
        replica(connect(relay.url))(run())


def test_a_clock_far_ahead_does_not_block_the_others(replica, run):
    ahead = FakeClock()
    ahead.advance(900 * DAY)
    assert replica(clock=ahead)(run(900 * DAY))
    assert [replica()(run()), replica()(run())] == [True, False]


def test_runs_and_restarts_share_leases_that_outlast_the_tolerance(replica, run, server, folder):
    for offset in range(30):
        assert replica()(run(offset))
    claims, marks = server.keys(folder + "claims/"), server.keys(folder + "latest/")
    assert sorted(claims) == [f"a/0018934560{second:02d}000" for second in range(30)]
    assert list(marks) == ["a/001893456029000"]
    assert len(set(claims.values())) <= 2
    for leases, least in ((claims, 3 * 900), (marks, 35 * DAY + 2 * 900)):
        for lease in set(leases.values()):
            assert least < int(server.ask("lease/timetolive", ID=lease)["TTL"]) <= 1.11 * least


def test_claims_expire_by_themselves(replica, run, server, folder):
    assert replica(tolerance=1)(run())
    wait_until(lambda: not server.keys(folder + "claims/"), "the claim to expire")
    assert [replica()(run()), replica()(run(1))] == [False, True]


def test_a_revoked_lease_is_replaced(replica, run, expire_claims):
    claim = replica()
    assert claim(run())
    expire_claims()
    assert claim(run(1))


def test_two_async_runners_share_their_runs(kit, etcd, name):
    started, lost = [], []

    def runner():
        scheduler = Scheduler(aligned=True, on_skip=lost.append)
        scheduler.update(parse_schedule({"a": {"function": "test.ping", "days": 20}}))
        claim = kit.EtcdClaims(etcd, name)
        return AsyncRunner(scheduler, {"test.ping": bool}, claim=claim, on_outcome=started.append)

    async def main():
        async with runner(), runner():
            await asyncio.to_thread(wait_until, lambda: len(started + lost) == 2, "both runners")

    asyncio.run(main())
    assert [outcome.error for outcome in started] == [None]
    assert [skip.reason for skip in lost] == ["claimed_elsewhere"]
