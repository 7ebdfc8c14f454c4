"""Both drivers in real time, over real TCP on loopback, and with a real dnsmasq."""

import asyncio
import contextlib
import queue
import socket
import socketserver
import threading
import time

import pytest

from minionkit.masters import (
    AsyncConnector,
    Connected,
    Connector,
    Disconnected,
    Failover,
    MasterSelector,
    Reason,
)
from minionkit.resolver import Resolver
from minionkit.testing import ScriptedMasters
from tests.resolver.dnsmasq import dnsmasq  # noqa: F401

HEARTBEAT = 0.2
OLD, NEW = "127.0.0.2", "127.0.0.3"


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Echo(socketserver.ThreadingTCPServer):
    """A master that returns each byte, unless it is frozen."""

    def __init__(self, host="127.0.0.1", port=0):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.frozen, self.peers = False, []
        super().__init__((host, port), None)
        self.port = self.server_address[1]
        self.name = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def finish_request(self, peer, address):
        self.peers.append(peer)
        with contextlib.suppress(OSError):
            while data := peer.recv(1):
                if not self.frozen:
                    peer.sendall(data)
        self.peers.remove(peer)

    def kill(self):
        self.shutdown()
        self.socket.close()
        for peer in self.peers[:]:
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *exc_info):
        self.kill()
        self.server_close()


@contextlib.contextmanager
def with_threads(selector, **options):
    def dial(endpoint, timeout):
        return socket.create_connection((endpoint.address, endpoint.port), timeout)

    def ping(link, timeout):
        link.settimeout(timeout)
        link.sendall(b"?")
        if not link.recv(1):
            raise EOFError

    with Connector(selector, dial=dial, ping=ping, close=socket.socket.close, **options):
        yield


@contextlib.contextmanager
def with_reader_threads(selector, **options):
    def dial(endpoint, timeout):
        return socket.create_connection((endpoint.address, endpoint.port)), queue.Queue()

    def watch(link):
        while data := link[0].recv(1):
            link[1].put(data)

    def ping(link, timeout):
        link[0].sendall(b"?")
        try:
            link[1].get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError from None

    def close(link):
        with link[0], contextlib.suppress(OSError):
            link[0].shutdown(socket.SHUT_RDWR)

    with Connector(selector, dial=dial, ping=ping, close=close, watch=watch, **options):
        yield


def with_reader_tasks(selector, **options):
    async def watch(link):
        while await link[0].read(1):
            pong.set()

    async def ping(link, timeout):
        pong.clear()
        link[1].write(b"?")
        await pong.wait()

    pong = asyncio.Event()
    return with_asyncio(selector, ping=ping, watch=watch, **options)


@contextlib.contextmanager
def with_asyncio(selector, **options):
    async def dial(endpoint, timeout):
        return await asyncio.open_connection(endpoint.address, endpoint.port)

    async def ping(link, timeout):
        link[1].write(b"?")
        await link[0].readexactly(1)

    async def close(link):
        link[1].close()
        await link[1].wait_closed()

    async def main():
        async with AsyncConnector(selector, dial=dial, close=close, **{"ping": ping} | options):
            await asyncio.to_thread(done.wait)

    done = threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(main()))
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Watcher(list):
    """Keeps the events, and waits for them to name a master."""

    def reach(self, master):
        def last_connected():
            return [e.endpoint for e in self if isinstance(e, Connected)][-1:]

        wait_until(
            lambda: master.server_address[:2] in [(e.address, e.port) for e in last_connected()]
        )


both_drivers = pytest.mark.parametrize("drive", [with_threads, with_asyncio])


@both_drivers
def test_freeze_failback_and_kill_leave_no_socket(drive, caplog):
    events = Watcher()
    with Echo() as first, Echo() as second:
        names, policy = [first.name, second.name], Failover(failback=True)
        with drive(
            MasterSelector(names, policy=policy, heartbeat=HEARTBEAT), on_event=events.append
        ):
            events.reach(first)
            first.frozen = True
            events.reach(second)
            first.frozen = False
            events.reach(first)
            first.kill()
            events.reach(second)
        wait_until(lambda: not second.peers)
    reasons = {event.reason for event in events if isinstance(event, Disconnected)}
    assert reasons >= {Reason.SILENT, Reason.FAILBACK, Reason.BROKEN}
    assert "ERROR" not in caplog.text


@pytest.mark.parametrize("drive", [with_reader_threads, with_reader_tasks])
def test_watch_notices_a_kill_without_a_ping(drive, caplog):
    events = Watcher()
    with Echo() as first, Echo() as second:
        with drive(
            MasterSelector([first.name, second.name], heartbeat=3600), on_event=events.append
        ):
            wait_until(lambda: events)
            used, standby = (
                (first, second) if events[0].endpoint.port == first.port else (second, first)
            )
            used.kill()
            events.reach(standby)
        wait_until(lambda: not standby.peers)
    assert "ERROR" not in caplog.text


@both_drivers
def test_ipv6(drive):
    try:
        master = Echo("::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    events = Watcher()
    with master, drive(MasterSelector(master.name), on_event=events.append):
        events.reach(master)


@pytest.fixture
def resolver(dnsmasq, tmp_path):  # noqa: F811
    return Resolver(nameservers=[dnsmasq.address], search=[], hosts_file=tmp_path / "no-hosts")


@pytest.mark.servers
@both_drivers
@pytest.mark.parametrize("name", ["master.test", "salt.test"], ids=["A", "CNAME"])
def test_re_pointing_before_and_after_a_crash(drive, name, dnsmasq, resolver):  # noqa: F811
    events = Watcher()
    with Echo(OLD) as old, Echo(NEW, old.port) as new:
        dnsmasq.point("master.test", OLD)
        selector = MasterSelector(name, port=old.port, heartbeat=1)
        with drive(selector, resolver=resolver, on_event=events.append):
            events.reach(old)
            dnsmasq.point("master.test", NEW)
            events.reach(new)
            wait_until(lambda: not old.peers)
            assert [type(event) for event in events] == [Connected, Connected, Disconnected]
            new.kill()
            wait_until(lambda: len(events) > 6)
            dnsmasq.point("master.test", OLD)
            events.reach(old)


@pytest.mark.servers
@both_drivers
def test_starting_and_failing_over_while_dns_is_down(drive, dnsmasq, resolver):  # noqa: F811
    events = Watcher()
    with Echo(OLD) as old, Echo(NEW, old.port) as new:
        dnsmasq.stop()
        dnsmasq.point("master.test", OLD)
        dnsmasq.point("standby.test", NEW)
        selector = MasterSelector(["master.test", "standby.test"], port=old.port, heartbeat=1)
        old.frozen = new.frozen = True
        with drive(selector, resolver=resolver, on_event=events.append):
            wait_until(lambda: len(events) >= 2)
            assert [event.endpoint for event in events] == [None, None]
            dnsmasq.start()
            wait_until(lambda: old.peers and new.peers)
            old.frozen = False
            events.reach(old)
            new.frozen = False
            dnsmasq.stop()
            wait_until(lambda: resolver.resolve("standby.test").stale)
            old.kill()
            events.reach(new)


@pytest.mark.servers
def test_srv(dnsmasq, resolver):  # noqa: F811
    def in_use():
        return [str(endpoint) for endpoint in connector.status().connected]

    dnsmasq.point("master.test", OLD)
    dnsmasq.point("standby.test", NEW)
    masters = ScriptedMasters(OLD, NEW, clock=time)  # the records name fixed ports
    with masters.connector(MasterSelector("_salt._tcp.test"), resolver=resolver) as connector:
        connector.wait(30)
        assert in_use() == [f"master.test:4506 at {OLD}"]
        masters.crash(OLD)
        connector.wait(30)
        assert in_use() == [f"standby.test:4507 at {NEW}"]
