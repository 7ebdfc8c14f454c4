import pytest

from tests.saltext.lab import open_lab


@pytest.fixture(scope="package")
def lab():
    """One lab for all of these tests. `reset()` ends the minions of those that ran before."""
    with open_lab() as lab:
        yield lab
