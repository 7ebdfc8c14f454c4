import asyncio
import contextlib
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest

from minionkit.jobs import Every, Job, parse_schedule
from minionkit.scheduler import AsyncRunner, Outcome, Run, Scheduler
from minionkit.testing import FakeClock
from tests.etcd.cluster import Cluster, encode, wait_until
from tests.store.helpers import python

pytestmark = pytest.mark.servers

HOUR, DAY = 3600, 86_400


def clock_at(instant):
    return FakeClock(datetime.fromtimestamp(instant, timezone.utc).isoformat())


def run_at(slot, job="a", attempt=1, **options):
    run = Run(Job(job, "test.ping", Every(seconds=1), **options), slot, slot, timezone.utc)
    run.attempt = attempt
    return run


@pytest.fixture
def clock():
    return FakeClock("2200-01-01T00:00:00+00:00")  # never behind the clock of etcd


@pytest.fixture
def run(clock):
    start = clock.time()
    return lambda offset=0, job="a", **options: run_at(start + offset, job, **options)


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
    names = ["a/b", "a%2Fb", "a/007258118400000", "a0", "a.", "é", "a b", "a"]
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
        frozen.time = lambda: clock.time() + HOUR
        server.ask("kv/deleterange", key=encode(folder + "claims/a/007258118400000"))
        return forward()

    frozen, relay.spoil = types.SimpleNamespace(time=clock.time), an_hour_passes
    with pytest.raises(kit.EtcdError, match="held up"):
        replica(connect(relay.url), clock=frozen)(run())


def test_a_clock_far_ahead_does_not_block_the_others(replica, run, clock):
    ahead = clock_at(clock.time() + 900 * DAY)
    assert replica(clock=ahead)(run(900 * DAY))
    assert [replica()(run()), replica()(run())] == [True, False]


@pytest.mark.parametrize("behind", [HOUR, DAY, 30 * DAY])
def test_a_clock_that_is_behind_repeats_no_run(kit, replica, run, clock, expire_claims, behind):
    slow = replica(clock=clock_at(clock.time()))
    assert replica()(run())
    clock.advance(behind)
    expire_claims()
    assert replica()(run(behind))
    with pytest.raises(kit.EtcdError, match=rf"{behind:,} s in the future.*clock is behind"):
        slow(run())


def test_nor_does_it_repeat_the_last_runs_of_a_replica_that_has_stopped(
    kit, replica, run, expire_claims
):
    assert all(replica()(run(offset)) for offset in (0, 60))
    expire_claims()  # an hour passes, but the clock shows the first slot
    with pytest.raises(kit.EtcdError, match=r"its claim expired.*clock is behind"):
        replica()(run())
    assert [replica()(run(60)), replica()(run(120))] == [False, True]


def test_a_clock_that_is_years_behind_is_shown_up_by_etcds(kit, replica):
    now = time.time()
    assert replica(clock=time)(run_at(now))
    with pytest.raises(kit.EtcdError, match=r"by etcd's clock.*clock is behind"):
        replica(clock=clock_at(now - 900 * DAY))(run_at(now - 900 * DAY))


def test_the_claims_of_version_1_hold(kit, replica, run, clock, server, folder):
    server.restore(folder, "etcd/keys-v1.json")
    assert [replica()(run(offset, "backup")) for offset in (0, 300, 600)] == [False, False, True]


async def refusal(claim, run, within=0):
    """Claim a run that ends at once."""
    async with claim.hold(run, within=within) as reason:
        return reason


def claim_together(pairs):
    async def main():
        calls = [refusal(claim, run) for claim, run in pairs]
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(main())


def test_claims_in_one_request_are_judged_apart(kit, etcd, connect, relay, name, run, clock):
    def device(number, via):
        return kit.EtcdClaims(via, f"{name}-{number}", clock=clock)

    # In turn: free, taken, out of order, and behind a mark in the future.
    for number in range(200):
        if (offset := (None, 0, 60, HOUR)[number % 4]) is not None:
            assert device(number, etcd)(run(offset))
    shared = connect(relay.url)
    results = claim_together([(device(number, shared), run()) for number in range(200)] * 2)
    assert [type(each) if isinstance(each, Exception) else each for each in results] == [
        *[None, "claimed_elsewhere", None, kit.EtcdError] * 50,
        *[*["claimed_elsewhere"] * 3, kit.EtcdError] * 50,
    ]
    assert len(relay.requests) < 45


def test_a_batch_over_the_servers_limit_is_split(kit, connect, run, clock, tmp_path):
    with Cluster(tmp_path, flags=["--max-txn-ops=10"]) as cluster:
        claim = kit.EtcdClaims(connect(cluster.urls), "a", clock=clock)
        assert claim_together([(claim, run(0, f"j{n}")) for n in range(100)]) == [None] * 100


def test_one_broken_connection_costs_no_claim(replica, run, connect, relay):
    faults = [None]
    relay.spoil = lambda request, forward: (answer := forward()) and (faults or [answer]).pop()
    assert replica(connect(relay.url))(run())
    assert faults == []


def test_an_outage_fails_a_long_queue_of_claims_in_two_rounds(kit, replica, run, connect, relay):
    release = threading.Event()
    relay.spoils, relay.spoil = b"", lambda request, forward: release.wait() and None
    claim = replica(connect(relay.url, timeout=0.3))
    errors = claim_together([(claim, run(0, f"j{n}")) for n in range(1000)])
    release.set()
    assert all(isinstance(error, kit.EtcdError) and "timed out" in str(error) for error in errors)
    assert len(relay.requests) <= 6


def test_a_claim_that_is_cancelled_in_the_queue_is_left_to_others(replica, run, connect, relay):
    release = threading.Event()
    relay.spoil = lambda request, forward: release.wait() and forward()
    claim = replica(connect(relay.url))

    async def main():
        first, second = (asyncio.create_task(refusal(claim, run(n))) for n in (0, 1))
        await asyncio.sleep(0)
        second.cancel()
        await asyncio.wait([second])
        release.set()
        return await first

    assert asyncio.run(main()) is None
    assert claim(run(1))


def test_maxrunning_counts_the_runs_of_a_group_on_every_replica(replica, run, server, folder):
    async def main():
        async with replica().hold(run(), within=0):
            assert await refusal(replica(), run()) == "claimed_elsewhere"
            assert await refusal(replica(), run(1), within=HOUR) == "maxrunning"
            assert await refusal(replica(), run(1, "b", group="a")) == "maxrunning"
            assert await refusal(replica(), run(1, "b")) is None
        assert await refusal(replica(), run(1)) is None

    asyncio.run(main())
    assert server.keys(folder + "running/") == {}


@pytest.mark.parametrize("limit", [1, 3])
def test_rivals_for_places_get_exactly_the_limit(replica, run, connect, server, limit):
    links = [connect(server.urls) for _ in range(3)]
    runs = [run(0, f"j{n}", group="all", maxrunning=limit) for n in range(12)]

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            holds = [replica(links[n % 3]).hold(each, within=0) for n, each in enumerate(runs)]
            return await asyncio.gather(*map(stack.enter_async_context, holds))

    assert asyncio.run(main()).count(None) == limit


def test_a_retry_claims_no_slot_but_waits_for_a_place(replica, run):
    async def main():
        async with replica().hold(run(), within=0):
            assert await refusal(replica(), run(attempt=2)) == "maxrunning"
            retry = asyncio.create_task(refusal(replica(), run(attempt=2), within=HOUR))
            assert not (await asyncio.wait([retry], timeout=0.1))[0]
        return await retry

    assert asyncio.run(main()) is None


@pytest.fixture
def expire_heartbeats(server, folder):
    def expire():
        (lease,) = {v for key, v in server.keys(folder + "running/").items() if "/alive" in key}
        assert 0 < int(server.ask("lease/timetolive", ID=lease)["TTL"]) <= 22
        server.ask("lease/revoke", ID=lease)

    return expire


async def abandon(claim, run):
    with contextlib.suppress(asyncio.CancelledError):
        async with claim.hold(run, within=0):
            raise asyncio.CancelledError


def test_a_dead_replicas_place_is_taken_over(
    replica, run, clock, expire_heartbeats, server, folder
):
    clock.run(abandon(replica(), run()))
    assert clock.run(refusal(replica(), run(1))) == "maxrunning"
    expire_heartbeats()
    assert clock.run(refusal(replica(), run(2))) is None
    assert server.keys(folder + "running/") == {}


def test_an_outage_is_not_counted_as_time_in_which_to_write_a_heartbeat(
    replica, run, clock, expire_heartbeats, connect, relay
):
    clock.run(abandon(replica(), run()))
    expire_heartbeats()
    began = clock.monotonic()
    relay.spoil = lambda request, forward: not 1 < clock.monotonic() - began < 8 and forward()
    assert clock.run(refusal(replica(connect(relay.url)), run(1), within=DAY)) is None
    assert clock.monotonic() - began > 8 + 5


def test_a_place_that_was_not_released_never_blocks_its_own_replica(replica, run, server, folder):
    asyncio.run(abandon(claim := replica(), run()))
    assert asyncio.run(refusal(claim, run(1))) is None
    assert server.keys(folder + "running/") == {}


def test_a_live_run_keeps_its_place_though_an_outage_expired_its_heartbeat(
    replica, run, clock, expire_heartbeats
):
    async def main():
        async with replica().hold(run(), within=0):
            expire_heartbeats()
            return await refusal(replica(), run(1))

    assert clock.run(main()) == "maxrunning"


@pytest.mark.parametrize("answers_are_lost", [False, True])
def test_a_claim_outlasts_an_outage(replica, run, clock, connect, relay, caplog, answers_are_lost):
    def spoil(request, forward):
        if clock.monotonic() >= back_at:
            return forward()
        return answers_are_lost and forward() and None

    back_at, relay.spoil = clock.monotonic() + 8, spoil
    assert clock.run(refusal(replica(connect(relay.url)), run(), within=DAY)) is None
    assert caplog.text.count("waits for its claim: etcd is unavailable") == 1
    assert not replica()(run())


@pytest.mark.parametrize(("within", "tolerance"), [(10, 900), (DAY, 10)])
def test_it_gives_up_just_before_the_run_would_be_too_late(
    kit, replica, run, clock, connect, relay, within, tolerance
):
    began, relay.spoil = clock.monotonic(), lambda request, forward: None
    with pytest.raises(kit.EtcdError, match="unavailable"):
        clock.run(refusal(replica(connect(relay.url), tolerance=tolerance), run(), within))
    assert 9 <= clock.monotonic() - began < 10


def test_a_silent_etcd_does_not_hold_a_claim_past_the_next_slot(kit, replica, run, connect, relay):
    release = threading.Event()
    relay.spoil = lambda request, forward: release.wait(8) and forward()
    with pytest.raises(kit.EtcdError, match=r"unavailable \(timed out\)"):
        asyncio.run(refusal(replica(connect(relay.url)), run(), within=1))
    release.set()


FORKING = """
import os, sys, time, warnings
from concurrent.futures import ThreadPoolExecutor
from minionkit.etcd import Etcd, EtcdClaims
from datetime import timezone
from minionkit.jobs import Every, Job
from minionkit.scheduler import Run
run_at = lambda slot, job="a": Run(Job(job, "a.b", Every(seconds=1)), slot, slot, timezone.utc)
warnings.simplefilter("ignore", DeprecationWarning)  # of fork with threads
claims, now = EtcdClaims(Etcd(sys.argv[1], timeout=10), sys.argv[2]), time.time()
queued = ThreadPoolExecutor().submit(claims, run_at(now))
time.sleep(0.001)
if os.fork():
    os.wait()
    print(queued.result())
else:
    print(claims(run_at(now, "other")), flush=True)
    os._exit(0)
"""


def test_a_forked_child_has_a_queue_of_its_own(server, name):
    assert python(FORKING, server.urls[0], name).communicate()[0].split() == ["True", "True"]


def test_runs_and_restarts_share_leases_that_outlast_the_tolerance(replica, run, server, folder):
    for offset in range(30):
        assert replica()(run(offset))
    claims, marks = server.keys(folder + "claims/"), server.keys(folder + "latest/")
    assert sorted(claims) == [f"a/0072581184{second:02d}000" for second in range(30)]
    assert list(marks) == ["a/007258118429000"]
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
        scheduler = Scheduler(aligned=True, timezone="UTC", on_skip=lost.append)
        scheduler.update(parse_schedule({"a": {"function": "test.ping", "days": 20}}))
        claim = kit.EtcdClaims(etcd, name)
        return AsyncRunner(scheduler, {"test.ping": bool}, claim=claim, on_outcome=started.append)

    async def main():
        async with runner(), runner():
            await asyncio.to_thread(wait_until, lambda: len(started + lost) == 2, "both runners")

    asyncio.run(main())
    assert [outcome.error for outcome in started] == [None]
    assert [skip.reason for skip in lost] == ["claimed_elsewhere"]


def run_once_each(claims, until=lambda: None):
    """Give each claim a device with one job due now. Returns the runs and skips."""
    ended = []

    async def ping():
        pass

    def runner(claim):
        scheduler = Scheduler(aligned=True, timezone="UTC", on_skip=ended.append)
        scheduler.update(parse_schedule({"a": {"function": "test.ping", "days": 20}}))
        return AsyncRunner(scheduler, {"test.ping": ping}, claim=claim, on_outcome=ended.append)

    async def main():
        async with contextlib.AsyncExitStack() as runners:
            for claim in claims:
                await runners.enter_async_context(runner(claim))
            await asyncio.sleep(0.1)
            await asyncio.to_thread(until)
            await asyncio.to_thread(wait_until, lambda: len(ended) == len(claims), "every device")

    asyncio.run(main())
    return ended


def test_a_thousand_devices_outlast_a_stall_on_a_few_threads(kit, connect, relay, name):
    release, threads, before = threading.Event(), [], threading.active_count()
    relay.spoil = lambda request, forward: release.wait() and forward()

    def end_stall():
        threads.append(threading.active_count() - before)
        release.set()

    etcd = connect(relay.url)
    ended = run_once_each([kit.EtcdClaims(etcd, f"{name}-{n}") for n in range(1000)], end_stall)
    assert [(type(each), each.error) for each in ended] == [(Outcome, None)] * 1000
    assert threads[0] < 10
    assert len(relay.requests) < 100


def test_an_async_runner_calls_a_subclass_own_method(kit, etcd, name):
    class Standby(kit.EtcdClaims):
        def __call__(self, run):
            return False

    assert [skip.reason for skip in run_once_each([Standby(etcd, name)])] == ["claimed_elsewhere"]
