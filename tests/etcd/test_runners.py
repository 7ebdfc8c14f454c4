"""Two runners as replicas, on a real etcd and a fake clock."""

import asyncio

import pytest

from minionkit.jobs import parse_schedule
from minionkit.scheduler import AsyncRunner, Runner, Scheduler, current_run
from minionkit.testing import FakeClock

pytestmark = pytest.mark.servers


@pytest.fixture
def clock():
    return FakeClock("2200-01-01T00:00:00+00:00")  # never behind the clock of etcd


@pytest.fixture
def play(kit, connect, relay, name, clock):
    """Runs a job on two replicas. Returns the seconds at which it started, and the skips."""

    def play(duration, function, kind=Runner, **spec):
        began, starts, skips = clock.time(), [], []

        def replica():
            scheduler = Scheduler(clock=clock, timezone="UTC", aligned=True, on_skip=skips.append)
            scheduler.update(parse_schedule({"a": {"function": "test.work", **spec}}))
            return kind(
                scheduler,
                {"test.work": function},
                claim=kit.EtcdClaims(connect(relay.url), name, clock=clock),
                on_start=lambda run: starts.append(round(clock.time() - began)),
            )

        async def main():
            async with replica(), replica():
                await asyncio.sleep(duration)

        if kind is AsyncRunner:
            clock.run(main())
        else:
            with replica(), replica():
                clock.advance(duration)
        return starts, {str(skip.reason) for skip in skips}

    return play


def test_a_run_counts_until_its_thread_returns_even_after_its_timeout(play, clock, server, folder):
    starts, skips = play(56, lambda: clock.sleep(25), seconds=10, timeout=5)
    assert (starts, skips) == ([0, 30], {"claimed_elsewhere", "maxrunning"})
    assert server.keys(folder + "running/") == {}


def test_a_task_frees_its_place_at_its_timeout_and_at_a_stop(play, server, folder):
    async def hang():
        await asyncio.sleep(3600)

    assert play(41, hang, AsyncRunner, seconds=10, timeout=15)[0] == [0, 20, 40]
    assert server.keys(folder + "running/") == {}


def test_a_retry_counts_too(play, clock):
    def work():
        assert current_run().attempt == 2
        clock.sleep(15)

    assert play(20.5, work, seconds=10, retries=1, retry_delay=1)[0] == [0, 1, 20]


@pytest.mark.parametrize(
    ("spec", "starts", "skips"),
    [
        ({"days": 1, "timeout": 2}, [8], {"claimed_elsewhere"}),
        ({"days": 1, "max_late": 4}, [], {"unclaimed"}),
        ({"seconds": 6}, [8], {"unclaimed", "claimed_elsewhere"}),
    ],
)
def test_an_outage_costs_only_the_runs_that_may_no_longer_start(
    play, clock, relay, spec, starts, skips
):
    back_at = clock.time() + 7.9
    relay.spoil = lambda request, forward: clock.time() > back_at and forward()
    assert play(10, bool, **spec) == (starts, skips)
