import pytest

from tests.scheduler.bench import Bench


@pytest.fixture(params=["threads", "tasks", "threads-on-asyncio"])
def flavour(request):
    return request.param


@pytest.fixture
def bench(flavour):
    return Bench(flavour)
