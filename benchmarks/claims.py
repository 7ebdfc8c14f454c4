"""1,000 devices claim a run at once on a real etcd, beside as many bare transactions."""

import asyncio
import contextlib
import http.client
import importlib.util
import json
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timezone
from pathlib import Path

from benchmarks.contenders import MINIONKIT
from benchmarks.rows import Row, within
from tests.etcd.cluster import Cluster, encode

BASELINE = "baseline"
DEVICES = 1_000
CONNECTIONS = 16


def claims(contender):
    if not (shutil.which(os.environ.get("ETCD", "etcd")) and importlib.util.find_spec("urllib3")):
        return {}
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        if contender == BASELINE:
            took = bare_transactions(cluster.ports[0])
        else:
            took = asyncio.run(claim_together(cluster.urls))
        assert sum("/claims/" in key for key in cluster.keys("/minionkit/v1/")) == DEVICES
    return {"value": took}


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
    from minionkit.etcd import Etcd, EtcdClaims
    from minionkit.jobs import Every, Job
    from minionkit.scheduler import Run

    run = Run(Job("job", "test.ping", Every(seconds=60)), time.time(), time.time(), timezone.utc)
    with Etcd(urls) as etcd:
        devices = [EtcdClaims(etcd, str(n)) for n in range(DEVICES)]
        began = time.perf_counter()
        assert all(await asyncio.gather(*(claim._call_async(run) for claim in devices)))
        return time.perf_counter() - began


CLAIMS = [
    Row(
        "1,000 claims due together on etcd",
        "s",
        (claims,),
        (MINIONKIT, BASELINE),
        (within(3, BASELINE),),
        rounds=3,
    )
]
