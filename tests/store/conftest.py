import pytest

from minionkit.store import ScheduleStore

pytest.register_assert_rewrite("tests.store.contract")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "_schedule.conf"


@pytest.fixture
def store(path):
    return ScheduleStore(path)
