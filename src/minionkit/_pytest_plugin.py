"""Fixtures for pytest. Every test run beside minionkit loads this, so it imports the kit late."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from minionkit import testing


@pytest.fixture
def minionkit_clock() -> testing.FakeClock:
    """A FakeClock, which the other minionkit fixtures share."""
    from minionkit import testing

    return testing.FakeClock()


@pytest.fixture
def minionkit_resolver(minionkit_clock: testing.FakeClock) -> testing.ScriptedResolver:
    """A ScriptedResolver with no records."""
    from minionkit import testing

    return testing.ScriptedResolver(clock=minionkit_clock)


@pytest.fixture
def minionkit_masters(minionkit_clock: testing.FakeClock) -> testing.ScriptedMasters:
    """ScriptedMasters, with none started."""
    from minionkit import testing

    return testing.ScriptedMasters(clock=minionkit_clock)


@pytest.fixture
def minionkit_store() -> testing.FaultyStore:
    """An empty FaultyStore."""
    from minionkit import testing

    return testing.FaultyStore()


@pytest.fixture
def minionkit_dns() -> Iterator[testing.DnsServer]:
    """A running DnsServer on loopback."""
    from minionkit import testing

    with testing.DnsServer() as server:
        yield server
