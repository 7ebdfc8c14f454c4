"""Masters that crash, hang, refuse and return, in fake time."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from minionkit import _checks
from minionkit._addresses import literal
from minionkit._messages import quoted
from minionkit._threads import new_event
from minionkit.clock import Clock
from minionkit.errors import UsageError
from minionkit.masters import AsyncConnector, Connector, Endpoint, MasterSelector
from minionkit.testing._resolver import ScriptedResolver

# The waits of one call, for both connectors. A change to any master ends a wait, and nothing else
# ends a wait of None.
Waits = Iterator[float | None]


@attrs.define(eq=False)
class ScriptedLink:
    """A link to the scripted master at `endpoint`."""

    endpoint: Endpoint
    _broken: bool = attrs.field(default=False, init=False, repr=False)
    _connector: Any = attrs.field(default=None, init=False, repr=False)  # to tell of a crash

    @property
    def address(self) -> str:
        """The IP address of its master."""
        return self.endpoint.address


class ScriptedMasters:
    """Fake masters at the given IP addresses, on any port. Any other address refuses.

    `dials` lists each endpoint dialled, and `links` the links not yet closed.
    """

    def __init__(self, *addresses: str, clock: Clock) -> None:
        self.dials: list[Endpoint] = []
        self.links: list[ScriptedLink] = []
        self._clock = clock
        self._states = dict.fromkeys(map(_address, addresses), "up")
        self._latency: dict[str, float] = {}
        self._lock = threading.RLock()
        self._sleepers: list[Callable[[], object]] = []

    def connector(self, selector: MasterSelector, **options: Any) -> Connector[ScriptedLink]:
        """A `Connector` to these masters, which hears of a crash at once as a reader would.

        `options` are `on_event` and `resolver`; without one, no name resolves.
        """
        options = self._with_defaults(selector, options)

        def dial(endpoint: Endpoint, timeout: float) -> ScriptedLink:
            self._block(self._dialling(endpoint, timeout))
            return self._open(endpoint, connector)

        connector = Connector(selector, dial=dial, ping=self.ping, close=self.close, **options)
        return connector

    def async_connector(
        self, selector: MasterSelector, **options: Any
    ) -> AsyncConnector[ScriptedLink]:
        """The same as `connector`, for asyncio."""
        options = self._with_defaults(selector, options)

        async def dial(endpoint: Endpoint, timeout: float) -> ScriptedLink:
            await self._suspend(self._dialling(endpoint, timeout))
            return self._open(endpoint, connector)

        connector = AsyncConnector(
            selector, dial=dial, ping=self.ping_async, close=self.close, **options
        )
        return connector

    def start(self, address: str, *, latency: float = 0) -> None:
        """Bring a master up, or back. It takes `latency` seconds over each dial and ping."""
        address = _address(address)
        self._latency[address] = _checks.seconds("latency", latency, allow_zero=True)
        self._states[address] = "up"
        self._wake_sleepers()

    def crash(self, address: str) -> None:
        """Kill a master: its links break, and dials are refused."""
        with self._lock:
            broken = [link for link in self.links if link.address == literal(address)]
            for link in broken:
                link._broken = True
            self._set_state(address, "refusing")
        for link in broken:
            if link._connector:
                link._connector.report_broken(link)

    def refuse(self, address: str) -> None:
        """Refuse dials, while existing links go on working."""
        self._set_state(address, "refusing")

    def hang(self, address: str) -> None:
        """Freeze a master, as SIGSTOP does: dials succeed, and nothing is answered."""
        self._set_state(address, "hung")

    def unplug(self, address: str) -> None:
        """Lose every packet to a master: dials and pings time out."""
        self._set_state(address, "unplugged")

    def dial(self, endpoint: Endpoint, timeout: float) -> ScriptedLink:
        """The `dial` of a `Connector` that you build yourself."""
        self._block(self._dialling(endpoint, timeout))
        return self._open(endpoint)

    def ping(self, link: ScriptedLink, timeout: float) -> None:
        """The `ping` of a `Connector`."""
        self._block(self._pinging(link, timeout))

    def watch(self, link: ScriptedLink) -> None:
        """The `watch` of a `Connector`: it ends when the master crashes or the link is closed."""
        self._block(self._watching(link))

    async def dial_async(self, endpoint: Endpoint, timeout: float) -> ScriptedLink:
        """The `dial` of an `AsyncConnector`."""
        await self._suspend(self._dialling(endpoint, timeout))
        return self._open(endpoint)

    async def ping_async(self, link: ScriptedLink, timeout: float) -> None:
        """The `ping` of an `AsyncConnector`."""
        await self._suspend(self._pinging(link, timeout))

    async def watch_async(self, link: ScriptedLink) -> None:
        """The `watch` of an `AsyncConnector`."""
        await self._suspend(self._watching(link))

    def close(self, link: ScriptedLink) -> None:
        """The `close` of either connector. Closing a link twice is an error."""
        with self._lock:
            if link not in self.links:
                raise AssertionError(f"the link to {link.endpoint} was closed twice")
            self.links.remove(link)
        link._broken = True
        self._wake_sleepers()

    def _with_defaults(self, selector: MasterSelector, options: dict[str, Any]) -> dict[str, Any]:
        if isinstance(selector, MasterSelector) and selector._clock is not self._clock:
            raise UsageError("the selector must have the same clock as the masters: pass clock=...")
        return {"resolver": ScriptedResolver(clock=self._clock), **options}

    def _set_state(self, address: str, state: str) -> None:
        address = _address(address)
        if address not in self._states:
            raise UsageError(f"no master is at {quoted(address)}: start() one there first")
        self._states[address] = state
        self._wake_sleepers()

    def _dialling(self, endpoint: Endpoint, timeout: float) -> Waits:
        address = endpoint.address
        self.dials.append(endpoint)
        return self._until(lambda: self._states.get(address) != "unplugged", address, timeout)

    def _open(self, endpoint: Endpoint, connector: object = None) -> ScriptedLink:
        with self._lock:
            if self._states.get(endpoint.address, "refusing") == "refusing":
                raise ConnectionRefusedError("connection refused")
            self.links.append(link := ScriptedLink(endpoint))
            link._connector = connector
        return link

    def _pinging(self, link: ScriptedLink, timeout: float) -> Waits:
        def responds() -> bool:
            return link._broken or self._states[link.address] in ("up", "refusing")

        yield from self._until(responds, link.address, timeout)
        if link._broken:
            raise ConnectionResetError("connection reset")

    def _watching(self, link: ScriptedLink) -> Waits:
        while not link._broken:
            yield None
        if link in self.links:
            raise ConnectionResetError("connection reset")

    def _until(self, ready: Callable[[], bool], address: str, timeout: float) -> Waits:
        now = self._clock.monotonic()
        deadline, earliest = now + timeout, now + self._latency.get(address, 0)
        while now < earliest or not ready():
            if now >= deadline:
                raise TimeoutError("timed out")
            yield (min(deadline, earliest) if now < earliest else deadline) - now
            now = self._clock.monotonic()

    def _block(self, waits: Waits) -> None:
        changed = new_event(self._clock)
        self._sleepers.append(changed.set)
        try:
            for seconds in waits:
                changed.wait(seconds)
                changed.clear()
        finally:
            self._sleepers.remove(changed.set)

    async def _suspend(self, waits: Waits) -> None:
        changed = asyncio.Event()
        self._sleepers.append(changed.set)
        try:
            for seconds in waits:
                if seconds is not None:
                    asyncio.get_running_loop().call_later(max(seconds, 1e-6), changed.set)
                await changed.wait()
                changed.clear()
        finally:
            self._sleepers.remove(changed.set)

    def _wake_sleepers(self) -> None:
        for wake in self._sleepers.copy():
            wake()


def _address(text: str) -> str:
    if isinstance(text, str) and (address := literal(text)):
        return address
    raise UsageError(f"a scripted master is named by its IP address, not {quoted(text)}")
