import uuid

import pytest

from minionkit.store import ScheduleStore
from tests.etcd.cluster import Cluster, Relay

pytest.register_assert_rewrite("tests.store.contract")


@pytest.fixture(scope="session")
def kit():
    """minionkit.etcd, imported late so that these files are collected without the extra."""
    import minionkit.etcd

    return minionkit.etcd


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster


@pytest.fixture
def connect(kit):
    made = []

    def connect(urls, **options):
        made.append(kit.Etcd(urls, **{"timeout": 10, **options}))
        return made[-1]

    yield connect
    for each in made:
        each.close()


@pytest.fixture
def etcd(connect, server):
    return connect(server.urls)


@pytest.fixture
def store_at(kit, connect, name):
    return lambda urls, **options: ScheduleStore(kit.EtcdBackend(connect(urls, **options), name))


@pytest.fixture
def relay(server):
    with Relay(server.ports[0]) as relay:
        yield relay


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def folder(name):
    return f"/minionkit/v1/{name}/"
