"""Many callers, one lookup."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from minionkit.resolver import ResolveError
from minionkit.testing import ScriptedResolver
from tests.resolver.support import odd_server, response, wait_until

ADDRESS = "192.0.2.1"


def test_threads_and_loops_share_one_lookup(make):
    ids, asking, go = set(), threading.Semaphore(0), threading.Event()

    def reply(query):
        ids.add(query.id)  # a query that is sent again keeps its id
        return [response(query, f"m.test. 60 A {ADDRESS}")] if go.is_set() else []

    def blocking():
        asking.release()
        return [resolver.resolve("m.test")]

    async def many_tasks():
        tasks = [asyncio.create_task(resolver.resolve_async("M.TEST")) for _ in range(250)]
        await asyncio.sleep(0)
        asking.release()
        return await asyncio.gather(*tasks)

    with odd_server(reply) as address, ThreadPoolExecutor(24) as pool:
        resolver = make(address, family="ipv4", timeout=60, clock=time)
        calls = [pool.submit(blocking) for _ in range(20)]
        calls += [pool.submit(asyncio.run, many_tasks()) for _ in range(4)]
        assert all(asking.acquire(timeout=20) for _ in calls)
        go.set()
        answers = [answer.addresses for call in calls for answer in call.result()]
    assert answers == [(ADDRESS,)] * 1020
    assert len(ids) == 1


def test_cancelling_the_first_waiter_harms_no_other(clock):
    resolver = ScriptedResolver(clock=clock)
    resolver.set("m.test", ADDRESS)
    resolver.hang()

    async def main():
        first, second = (asyncio.create_task(resolver.resolve_async("m.test")) for _ in "12")
        await asyncio.sleep(1)
        first.cancel()
        await asyncio.sleep(1)
        resolver.restore()
        return first.cancelled(), (await second).addresses

    assert clock.run(main()) == (True, (ADDRESS,))
    assert resolver.queries == 2


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts files through /proc")
def test_a_lookup_outlives_its_loop_and_closes_its_sockets(make, server):
    resolver = make(server, timeout=60, clock=time)
    server.set("m.test", ADDRESS)
    server.hang()
    before = set(os.listdir("/proc/self/fd"))
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(resolver.resolve_async("m.test"), 0.05))
    server.restore()
    wait_until(lambda: len(os.listdir("/proc/self/fd")) <= len(before))
    server.fail()
    assert resolver.resolve("m.test").addresses == (ADDRESS,)


def test_the_least_recently_used_name_makes_room(clock):
    resolver = ScriptedResolver(clock=clock, family="ipv4")
    names = [f"m{n}.test" for n in range(10_001)]
    for name in names:
        resolver.set(name, ADDRESS)
        resolver.resolve(name)
        resolver.resolve(names[0])
    resolver.resolve(names[2])
    assert resolver.queries == len(names)
    resolver.resolve(names[1])
    assert resolver.queries == len(names) + 1


def test_lookups_of_many_names_queue_for_a_bounded_number_of_threads(clock):
    resolver = ScriptedResolver(clock=clock, family="ipv4")
    names = [f"m{n}.test" for n in range(250)]
    for name in names:
        resolver.set(name, ADDRESS)
    resolver.hang()

    async def main():
        answers = asyncio.gather(*map(resolver.resolve_async, names))
        await asyncio.sleep(1)
        assert resolver.queries == 100
        resolver.restore()
        return await answers

    assert [answer.addresses for answer in clock.run(main())] == [(ADDRESS,)] * 250


def test_running_out_of_threads_is_a_passing_failure(make, server, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    resolver = make(server, clock=time)
    server.set("m.test", ADDRESS)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        for n in range(150):
            with pytest.raises(ResolveError, match="can't start new thread"):
                resolver.resolve(f"m{n}.test")
    assert resolver.resolve("m.test").addresses == (ADDRESS,)


def test_a_log_handler_may_resolve_the_failing_name(make, server):
    resolver, seen = make(server, clock=time), []

    class Shipper(logging.Handler):
        def emit(self, record):
            with pytest.raises(ResolveError) as caught:
                resolver.resolve("logs.test")
            seen.append(caught.value)

    server.fail()
    logger, handler = logging.getLogger("minionkit.resolver"), Shipper()
    logger.addHandler(handler)
    try:
        with pytest.raises(ResolveError):
            resolver.resolve("logs.test")
        wait_until(lambda: seen)
    finally:
        logger.removeHandler(handler)


FORK = """
import os, signal, sys, threading, time
from minionkit.testing import ScriptedResolver
resolver = ScriptedResolver(timeout=60)
resolver.set("m.test", "192.0.2.1")
resolver.hang()
threading.Thread(target=resolver.resolve, args=["m.test"], daemon=True).start()
while not resolver.queries:
    time.sleep(0.01)
time.sleep(0.1)
if not os.fork():
    signal.alarm(20)
    resolver.restore()
    print(*resolver.resolve("m.test").addresses, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_wait_for_its_parents_lookup():
    done = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, check=True)
    assert done.stdout == f"{ADDRESS}\n"


FORK_IN_IMPORT = """
import os, signal, sys, threading, time
from minionkit.resolver import Resolver
resolver = Resolver(nameservers=sys.argv[1:], search=[])
threading.Thread(target=resolver.resolve, args=["m.test"]).start()
while "dns" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(20)
    print(*resolver.resolve("m.test").addresses, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_while_dnspython_loads_can_resolve(server):
    server.set("m.test", ADDRESS)
    command = [sys.executable, "-c", FORK_IN_IMPORT, server.address]
    assert subprocess.check_output(command, text=True) == f"{ADDRESS}\n"


def test_dnspython_and_asyncio_are_not_imported_until_needed():
    code = (
        "import sys; from minionkit.resolver import Resolver;"
        "Resolver().resolve('::1'); Resolver().resolve('localhost');"
        "print({'dns', 'asyncio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
