import asyncio
import threading

import pytest

from minionkit import UsageError
from minionkit._threads import new_event, start_thread
from minionkit.testing import FakeClock, _clock

YEAR = 365 * 86400


def test_each_move_affects_the_right_clocks():
    clock = FakeClock("1970-01-01T01:00:00+01:00")
    clock.advance(10)
    assert (clock.time(), clock.monotonic()) == (10, 10)
    clock.step(-4)
    assert (clock.time(), clock.monotonic()) == (6, 10)
    clock.suspend(100)
    assert (clock.time(), clock.monotonic()) == (106, 110)


@pytest.mark.parametrize("start", ["2030-01-01T00:00:00", "soon"])
def test_the_start_needs_an_offset(start):
    with pytest.raises(UsageError, match="offset"):
        FakeClock(start)


def test_time_does_not_pass_backwards():
    with pytest.raises(UsageError, match="0 or more"):
        FakeClock().advance(-1)


def ticker(clock, period, times):
    ticks = []

    def tick():
        for _ in range(times):
            clock.sleep(period)
            ticks.append(clock.monotonic())

    start_thread(clock, tick, name="ticker")
    return ticks


def test_threads_wake_at_each_of_their_deadlines():
    clock = FakeClock()
    fast, slow = ticker(clock, 2, 3), ticker(clock, 5, 2)
    clock.advance(6)
    assert (fast, slow) == ([2, 4, 6], [5])
    clock.advance(4)
    assert slow == [5, 10]


def test_nothing_runs_during_a_suspend():
    clock = FakeClock()
    ticks = ticker(clock, 2, 1)
    clock.suspend(60)
    assert ticks == []
    clock.advance(0)
    assert ticks == [60]


def test_waiting_in_the_test_thread_moves_time_only_as_far_as_needed():
    clock = FakeClock()
    done = new_event(clock)
    start_thread(clock, lambda: (clock.sleep(7), done.set()), name="setter")
    assert not done.wait(3)
    assert done.wait(100)
    assert clock.monotonic() == 7


def test_a_loop_and_its_threads_share_the_time():
    clock = FakeClock()

    async def main():
        await asyncio.sleep(YEAR)
        await asyncio.gather(asyncio.to_thread(clock.sleep, 30), asyncio.sleep(10))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.5)
        return clock.monotonic()

    assert clock.run(main()) == YEAR + 30.5


def test_leftover_tasks_are_cancelled():
    async def main():
        return asyncio.create_task(asyncio.sleep(5))

    assert FakeClock().run(main()).cancelled()


def test_a_stuck_test_is_told_why(monkeypatch):
    monkeypatch.setattr(_clock, "STUCK_TIMEOUT", 0.01)
    clock = FakeClock()
    with pytest.raises(UsageError, match="never end"):
        new_event(clock).wait()
    with pytest.raises(UsageError, match="every task is waiting"):
        clock.run(asyncio.Event().wait())
    release = threading.Event()
    start_thread(clock, release.wait, name="blocked")
    with pytest.raises(UsageError, match=r"clock\.sleep"):
        clock.advance(1)
    release.set()
