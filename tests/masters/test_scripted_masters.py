import pytest

from minionkit import UsageError
from minionkit.masters import Endpoint, Master, MasterSelector
from minionkit.testing import FakeClock, ScriptedMasters

A = "192.0.2.1"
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
