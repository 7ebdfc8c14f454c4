"""Hooks, policies and resolvers that block or raise, and forks, signals and other threads."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from minionkit.masters import (
    AsyncConnector,
    Dial,
    Disconnected,
    Lookup,
    MasterSelector,
    Reason,
    RetryAfter,
)
from minionkit.resolver import Answer, SrvTarget
from minionkit.testing import FakeClock, ScriptedMasters, ScriptedResolver
from tests.masters.test_drivers import FOR_EVER, A, B, app, errors, play  # noqa: F401
from tests.masters.test_selector import Custom

# ruff: noqa: F811


class UnprintableError(Exception):
    def __str__(self):
        raise SystemExit


@pytest.mark.parametrize("call", ["dial", "ping", "watch"])
@pytest.mark.parametrize(
    "kind", [SystemExit, KeyboardInterrupt, GeneratorExit, BaseException, UnprintableError]
)
def test_a_call_may_raise_anything(app, play, call, kind):
    def story():
        yield 0.2
        assert app.in_use() == [B]
        assert kind.__name__ in str(app.connector.status())

    app.delays |= {("watch", A): 0.1, ("watch", B): 1}
    app.outcomes[call, A] = kind()
    play(story())


@pytest.mark.parametrize("call", ["dial", "ping", "watch"])
def test_any_call_may_send_the_agent_away(app, play, call, caplog):
    def story():
        yield 0.2
        app.outcomes.clear()
        app.delays.clear()
        app.delays["watch", A] = 100
        yield 19.7
        assert app.in_use() == []
        yield 4.3
        assert app.in_use() == [A]

    app.delays["watch", A] = 0.1
    app.outcomes[call, A] = RetryAfter(20)
    play(story(), [A])
    assert errors(caplog) == []


def test_a_watch_may_send_the_agent_away_after_a_ping_saw_the_link_end(app, play):
    def story():
        yield 19.9
        assert len(app.opened) == 1

    app.delays["watch", A] = 0.01
    app.outcomes |= {("ping", A): EOFError(), ("watch", A): RetryAfter(20)}
    play(story(), [A])


@pytest.mark.parametrize("hook", ["on_event", "close"])
def test_a_plain_function_that_blocks_the_loop_is_reported(hook, caplog):
    async def call(*args):
        return "link"

    async def main():
        hooks = {"close": lambda _: None, hook: lambda _: clock.sleep(3)}
        selector = MasterSelector(A, clock=clock)
        async with AsyncConnector(selector, dial=call, ping=call, **hooks) as connector:
            await connector.wait()

    clock = FakeClock()
    clock.run(main())
    assert {message.split(":")[0] for message in caplog.messages} == {
        f"{hook} blocked the event loop for 3.0 s"
    }


@pytest.mark.parametrize("hook", ["ping", "on_event"])
@pytest.mark.parametrize(
    ("handler", "kind"),
    [(signal.default_int_handler, KeyboardInterrupt), (lambda *_: sys.exit(), SystemExit)],
    ids=["ctrl-c", "exit"],
)
def test_a_signal_that_lands_in_a_hook_on_the_loop_reaches_the_application(hook, handler, kind):
    def land(name):
        if name == hook and armed:
            signal.raise_signal(armed.pop())

    async def ping(link, timeout):
        land("ping")

    async def main():
        hooks = {"ping": ping, "close": masters.close, "on_event": lambda _: land("on_event")}
        selector = MasterSelector([A, B])
        connector = AsyncConnector(selector, dial=masters.dial_async, **hooks)
        await connector.start()
        return connector

    armed, masters, loop = [], ScriptedMasters(A, B, clock=time), asyncio.new_event_loop()
    before = signal.signal(signal.SIGINT, handler)
    try:
        connector = loop.run_until_complete(main())
        connector.report_broken(loop.run_until_complete(connector.wait(20)))
        armed.append(signal.SIGINT)
        loop.call_later(20, loop.stop)
        with pytest.raises(kind):
            loop.run_forever()
        loop.run_until_complete(connector.wait(20))  # the application may choose to go on
        loop.run_until_complete(connector.stop())
    finally:
        signal.signal(signal.SIGINT, before)
        loop.close()
    assert masters.links == []


def test_dials_that_never_return_are_bounded_for_a_name_with_endless_addresses():
    clock, dials = FakeClock(), 0
    selector = MasterSelector("m.test", clock=clock)
    for n in range(300):
        for step in selector.due():
            dials += isinstance(step, Dial)
            if isinstance(step, Lookup):
                selector.finish(step, Answer((f"2001:db8::{n:x}",), 1))
        clock.advance(1)
    assert dials == 128


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
def test_on_event_may_exit(app, play, caplog, kind):
    def on_event(event):
        raise kind

    app.on_event = on_event
    play([1])
    assert [record.exc_info[0] for record in errors(caplog)] == [kind] * 2


def test_a_blocked_on_event_stops_neither_reconnecting_nor_closing(app, caplog):
    def on_event(event):
        app.on_event = app.events.append
        app.clock.sleep(FOR_EVER)

    def story():
        for _ in range(30):
            app.connector.report_broken(app.connector.wait(0.5))

            yield 1.5
        app.connector.stop()
        assert len(app.closed) == len(app.opened) > 30

    app.on_event = on_event
    app.with_threads(story(), [A])
    assert caplog.text.count("on_event has not returned") == 1


def test_a_blocked_on_event_gets_the_latest_thousand_events(app, caplog):
    def on_event(event):
        app.on_event = app.events.append
        app.clock.sleep(5500)

    app.on_event, app.outcomes["dial", A] = on_event, OSError()
    app.with_threads([5501], [A])
    assert 1000 <= len(app.events) <= 1001
    assert caplog.text.count("on_event fell behind") == 1


def test_a_blocked_log_handler_delays_no_failover(app):
    class Blocked(logging.Handler):
        def handle(self, record):
            app.clock.sleep(100)

    def story():
        yield 0.5
        app.outcomes["ping", A] = KeyError("a bug, which is logged")
        yield 0.6
        assert app.in_use() == [B]

    logger, handler = logging.getLogger("minionkit"), Blocked()
    logger.addHandler(handler)
    try:
        app.with_threads(story())
    finally:
        logger.removeHandler(handler)


def test_watches_that_never_end_do_not_pile_up(app):
    def story():
        yield 900
        assert len(app.running) == 128
        assert "close must end watch" in str(app.connector.status())

    app.delays["watch", A], app.outcomes["ping", A] = FOR_EVER, EOFError()
    app.with_threads(story(), [A])


@pytest.fixture(params=["threads", "asyncio"])
def run(request):
    """Play a story, a function of the connector, against scripted masters."""

    def threads(selector, story, **options):
        with masters.connector(selector, **options) as connector:
            for seconds in story(connector):
                clock.advance(seconds)
        clock.advance(2 * FOR_EVER)

    async def main(selector, story, **options):
        async with masters.async_connector(selector, **options) as connector:
            for seconds in story(connector):
                await asyncio.sleep(seconds)
        await asyncio.sleep(2 * FOR_EVER)

    def run(*args, **options):
        if request.param == "threads":
            threads(*args, **options)
        else:
            clock.run(main(*args, **options))

    run.clock = clock = FakeClock()
    run.masters = masters = ScriptedMasters(A, B, clock=clock)
    return run


def addresses(connector):
    return [link.address for link in connector.links]


@pytest.mark.parametrize(
    ("fault", "master", "message"),
    [("none", B, ""), ("exit", A, "policy failed")],
)
def test_a_policy_that_fails_is_replaced_by_the_order_listed(run, fault, master, message, caplog):
    def choose(masters):
        if fault == "exit":
            sys.exit()
        return masters[::-1]

    def story(connector):
        yield 0.1
        assert addresses(connector) == [master]

    resolver = ScriptedResolver(clock=run.clock)
    resolver.set_srv("_s._tcp.test", SrvTarget("a.test", 1, 1), SrvTarget("b.test", 1, 2))
    resolver.set("a.test", A)
    resolver.set("b.test", B)
    selector = MasterSelector("_s._tcp.test", policy=Custom(choose), clock=run.clock)
    run(selector, story, resolver=resolver)
    assert message in caplog.text


def test_set_masters_from_another_thread(run):
    def story(connector):
        yield 1
        thread = threading.Thread(target=connector.set_masters, args=([B],))
        thread.start()
        thread.join()
        yield 0.01
        assert addresses(connector) == [B]

    events = []
    run(MasterSelector(A, clock=run.clock), story, on_event=events.append)
    assert next(e for e in events if isinstance(e, Disconnected)).reason is Reason.NEW_LIST


def test_the_asyncio_connector_can_be_stopped_from_another_thread():
    async def main():
        selector = MasterSelector(A, clock=time)
        connector = masters.async_connector(selector)
        await connector.start()
        await connector.wait(10)
        await asyncio.to_thread(asyncio.run, connector.stop())
        assert masters.links == []

    masters = ScriptedMasters(A, clock=time)
    asyncio.run(main(), debug=True)  # debug mode refuses calls from the wrong thread


PRELUDE = """
import asyncio, itertools, os, signal, sys, time
from minionkit import UsageError
from minionkit.masters import AsyncConnector, Connector, MasterSelector

def close(link):
    os.write(1, b"closed in parent\\n" if os.getpid() == parent else b"closed in child\\n")

parent = os.getpid()
calls = {"dial": lambda endpoint, t: endpoint.address, "ping": lambda link, t: None, "close": close}
"""
SIGNALS = """
lists = itertools.cycle([["192.0.2.1"], ["192.0.2.1", "192.0.2.2"]])
count = itertools.count()

def handler(*_):
    connector.set_masters(next(lists))
    if next(count) < 500:
        signal.setitimer(signal.ITIMER_REAL, 0.0002)
    else:
        connector.stop()

with Connector(MasterSelector("192.0.2.1"), **calls) as connector:
    connector.wait(20)
    signal.signal(signal.SIGALRM, handler)
    handler()
    while connector.links:
        connector.status()
        connector.report_broken(None)
"""
SIGNAL_TO_A_THREAD = """
def dial(endpoint, timeout):
    time.sleep(0.1)  # for wait() to block, which a signal to this thread does not interrupt
    signal.raise_signal(signal.SIGALRM)
    return "link"

signal.signal(signal.SIGALRM, lambda *_: sys.exit())
calls |= {"dial": dial, "ping": lambda link, timeout: False}
with Connector(MasterSelector("192.0.2.1", heartbeat=100), **calls) as connector:
    connector.wait()
"""
FORK = """
with Connector(MasterSelector("192.0.2.1"), **calls) as connector:
    connector.wait(20)
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0 and connector.links
    else:
        assert connector.links == ()
        try:
            connector.wait()
        except UsageError as error:
            assert "fork" in str(error)
"""
ASYNC_FORK = """
async def call(*args):
    return "link"

connector = AsyncConnector(MasterSelector("192.0.2.1"), dial=call, ping=call, close=close)
loop = asyncio.new_event_loop()
loop.run_until_complete(connector.start())
loop.run_until_complete(connector.wait(20))
if not (child := os.fork()):
    asyncio.run(connector.stop())
    os._exit(len(connector.links))
assert os.waitpid(child, 0)[1] == 0
loop.run_until_complete(connector.stop())
"""
EXIT_IN_CHILD = """
codes = []

def fork(*args):
    codes.append(os.waitpid(os.fork() or sys.exit(7), 0)[1] >> 8)

async def call(*args):
    fork()

async def main():
    selector = MasterSelector("192.0.2.1")
    async with AsyncConnector(selector, dial=call, ping=call, close=close, on_event=fork) as each:
        await each.wait(20)

asyncio.run(main())
assert codes == [7] * 4, codes
"""


@pytest.mark.skipif(not hasattr(os, "fork") or not hasattr(signal, "SIGALRM"), reason="POSIX only")
@pytest.mark.parametrize(
    "script",
    [SIGNALS, SIGNAL_TO_A_THREAD, FORK, ASYNC_FORK, EXIT_IN_CHILD],
    ids=["signals", "signal to a thread", "fork", "async fork", "exit in child"],
)
def test_signals_and_forks_leave_one_link_that_is_closed_once(script):
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout) == (0, "closed in parent\n"), done.stderr
