"""1,000 devices claim a run at once on a real etcd, beside as many bare transactions."""

import asyncio
import contextlib
import http.client
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.contenders import FLOOR
from minionkit.etcd import Etcd, EtcdClaims
from minionkit.jobs import parse_schedule
from minionkit.scheduler import Scheduler
from tests.etcd.cluster import Cluster, encode

DEVICES = 1_000
CONNECTIONS = 16


def claims(contender):
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        if contender == FLOOR:
            took = bare_transactions(cluster.ports[0])
        else:
            took = asyncio.run(claim_together(cluster.urls))
        assert sum("/claims/" in key for key in cluster.keys("/minionkit/v1/")) == DEVICES
    return {"seconds": took}


def bare_transactions(port):
    """Each creates one key if it is absent, which is the least that a claim could be."""

    def send(bodies):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for body in bodies:
                connection.request("POST", "/v3/kv/txn", body)
                assert json.load(connection.getresponse())["succeeded"]

    def create(key):
        absent = {"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": "0"}
        return json.dumps({"compare": [absent], "success": [{"request_put": {"key": key}}]})

    bodies = [create(encode(f"/minionkit/v1/{n}/claims/job")).encode() for n in range(DEVICES)]
    began = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(send, (bodies[n::CONNECTIONS] for n in range(CONNECTIONS))))
    return time.perf_counter() - began


async def claim_together(urls):
    """Claims as an AsyncRunner makes them, from a new client: its leases count too."""
    scheduler = Scheduler(timezone="UTC")
    scheduler.update(parse_schedule({"job": {"function": "test.ping", "seconds": 60}}))
    [run] = scheduler.due()
    with Etcd(urls) as etcd:
        async with contextlib.AsyncExitStack() as stack:
            holds = [EtcdClaims(etcd, str(n)).hold(run, within=30) for n in range(DEVICES)]
            began = time.perf_counter()
            refusals = await asyncio.gather(*map(stack.enter_async_context, holds))
            assert not any(refusals)
            return time.perf_counter() - began
