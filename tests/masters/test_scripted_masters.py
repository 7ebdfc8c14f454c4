import asyncio

import pytest

from minionkit import UsageError
from minionkit.masters import AsyncConnector, Connector, Endpoint, Master, MasterSelector
from minionkit.testing import FakeClock, ScriptedMasters

A, B = "192.0.2.1", "192.0.2.2"
ENDPOINT = Endpoint(Master(A, 4506), A)


@pytest.mark.parametrize(
    ("fault", "dial", "ping", "seconds"),
    [
        ("start", None, None, 0),
        ("crash", ConnectionRefusedError, ConnectionResetError, 0),
        ("refuse", ConnectionRefusedError, None, 0),
        ("hang", None, TimeoutError, 5),
        ("unplug", TimeoutError, TimeoutError, 10),
    ],
)
def test_what_each_fault_does_to_new_dials_and_old_links(fault, dial, ping, seconds):
    def error_of(call, argument):
        try:
            call(argument, 5)
        except OSError as error:
            return type(error)

    clock = FakeClock()
    masters = ScriptedMasters(A, clock=clock)
    link = masters.dial(ENDPOINT, 5)
    getattr(masters, fault)(A)
    assert (error_of(masters.dial, ENDPOINT), error_of(masters.ping, link)) == (dial, ping)
    assert clock.monotonic() == seconds


def test_mistakes_in_a_test_are_pointed_out():
    masters = ScriptedMasters(A, clock=FakeClock())
    with pytest.raises(UsageError, match="same clock"):
        masters.connector(MasterSelector(A))
    with pytest.raises(UsageError, match="no master is at"):
        masters.crash("192.0.2.2")
    with pytest.raises(UsageError, match="IP address"):
        masters.start("salt.test")
    masters.close(link := masters.dial(ENDPOINT, 5))
    with pytest.raises(AssertionError, match="closed twice"):
        masters.close(link)


def test_watch_hears_of_a_crash_at_once():
    clock = FakeClock()
    masters = ScriptedMasters(A, B, clock=clock)
    calls = {"dial": masters.dial, "ping": masters.ping, "watch": masters.watch}
    with Connector(MasterSelector([A, B], clock=clock), close=masters.close, **calls) as connector:
        clock.advance(1)
        masters.crash(A)
        clock.advance(0.01)
        assert [link.address for link in connector.links] == [B]


def test_so_does_watch_async():
    async def main():
        selector = MasterSelector([A, B], clock=clock)
        async with AsyncConnector(selector, close=masters.close, **calls) as connector:
            await asyncio.sleep(1)
            masters.crash(A)
            await asyncio.sleep(0.01)
            assert [link.address for link in connector.links] == [B]

    clock = FakeClock()
    masters = ScriptedMasters(A, B, clock=clock)
    calls = {"dial": masters.dial_async, "ping": masters.ping_async, "watch": masters.watch_async}
    clock.run(main())
