import pytest

from minionkit.presence import PresenceTracker
from minionkit.testing import FakeClock


@pytest.fixture
def clock():
    return FakeClock("2030-01-01T00:00:00+00:00")


@pytest.fixture
def tracker(clock):
    return PresenceTracker(interval=10, lost_after=40, clock=clock)
