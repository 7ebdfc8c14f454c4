"""Sends an outbox's messages over whichever link is in use."""

import asyncio
import inspect
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from minionkit import _checks
from minionkit._loops import BackgroundLoop, in_thread
from minionkit._messages import printable, quoted
from minionkit._threads import attempt, is_from_signal, unwrap
from minionkit.clock import Clock
from minionkit.errors import MinionkitError, UsageError
from minionkit.outbox._outbox import Message, Outbox
from minionkit.outbox._set_up import log

L = TypeVar("L")

_POLL = 0.5  # seconds between looks at the links and the outbox
_IDLE_POLLS = 10  # between listings of an empty outbox, which another process may have added to
_FIRST_RETRY, _LAST_RETRY = 1.0, 30.0


class AsyncSender(Generic[L]):
    """`Sender` for asyncio. Use it in an `async with` block.

    `send` is async, and is cancelled when its link ends.
    """

    def __init__(
        self,
        outbox: Outbox,
        send: Callable[[L, Message], Awaitable[object]],
        links: Callable[[], Sequence[L]],
        *,
        at_once: int = 1,
        clock: Clock = time,
    ) -> None:
        if not isinstance(outbox, Outbox):
            raise UsageError(f"outbox must be an Outbox, not {quoted(outbox)}")
        _checks.function("send", send)
        _checks.function("links", links)
        self._outbox, self._send, self._links, self._clock = outbox, send, links, clock
        self._at_once = _checks.count("at_once", at_once)
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._confirmed: set[str] = set()  # but still in the outbox, as on a read-only disk
        self._problems: dict[str, str] = {}  # by the step or the message that failed

    async def __aenter__(self) -> "AsyncSender[L]":
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def problems(self) -> list[str]:
        """A text for each thing that is wrong now. Having no link is not one of them."""
        unreadable = list(self._outbox._unreadable.values())
        return sorted({*self._problems.copy().values(), *unreadable[:1]})

    async def _run(self) -> None:
        while True:
            if links := self._current_links():
                await self._send_on(links[0])
            await asyncio.sleep(_POLL)

    def _current_links(self) -> Sequence[L]:
        links, error = attempt(lambda: list(self._links()))
        self._report("call links", error)
        return links or []

    async def _send_on(self, link: L) -> None:
        """Keep up to `at_once` messages on their way, until the link is no longer in use."""
        waiting: deque[str] = deque()
        sending = self._sending
        try:
            while link in self._current_links():
                for message_id in [key for key, task in sending.items() if task.done()]:
                    del sending[message_id]
                last_put = self._outbox._last_put
                if not waiting and len(sending) < self._at_once:
                    waiting.extend(key for key in await self._unconfirmed() if key not in sending)
                while waiting and len(sending) < self._at_once:
                    message_id = waiting.popleft()
                    sending[message_id] = asyncio.create_task(self._deliver(link, message_id))
                if tasks := sending.values():
                    await asyncio.wait(tasks, timeout=_POLL, return_when=asyncio.FIRST_COMPLETED)
                else:
                    await self._wait_for_put(last_put)
        finally:
            while sending:
                sending.popitem()[1].cancel()

    async def _wait_for_put(self, last_put: str) -> None:
        """Leave the disk alone for a while, unless there is a new message or a problem to retry."""
        for _ in range(_IDLE_POLLS):
            await asyncio.sleep(_POLL)
            if self._outbox._last_put != last_put or self.problems():
                return

    async def _unconfirmed(self) -> list[str]:
        for message_id in list(self._confirmed):
            if not await self._ack(message_id):
                break
        ids, error = await in_thread(self._clock, self._outbox._ids)
        self._report("read the outbox", error)
        return [message_id for message_id in ids or [] if message_id not in self._confirmed]

    async def _deliver(self, link: L, message_id: str) -> None:
        """Send one message until it is confirmed, or this task is cancelled."""
        delay = _FIRST_RETRY
        try:
            while error := await self._try_to_send(link, message_id):
                await asyncio.sleep(delay)  # first, since the end of a link is not worth a report
                self._report("send a message", error, key=message_id)
                delay = min(2 * delay, _LAST_RETRY)
        finally:
            self._problems.pop(message_id, None)

    async def _try_to_send(self, link: L, message_id: str) -> BaseException | None:
        try:
            message = unwrap(await in_thread(self._clock, self._outbox._read, message_id))
            if message is None:  # it is gone, or cannot be read
                return None
            if await self._send(link, message) is False:
                return UsageError("send returned False")
        except BaseException as error:
            if asyncio.current_task() not in self._sending.values() or is_from_signal(error):
                raise  # this task was cancelled, or the application is to stop
            return error
        await self._ack(message_id)
        return None

    async def _ack(self, message_id: str) -> bool:
        self._confirmed.add(message_id)
        _, error = await in_thread(self._clock, self._outbox.ack, message_id)
        self._report("remove a confirmed message", error)
        if not error:
            self._confirmed.discard(message_id)
        return not error

    def _report(self, step: str, error: BaseException | None, *, key: str | None = None) -> None:
        """Log a step's failure once, and keep it as a problem until the step works."""
        if error is None:
            self._problems.pop(step, None)
            return
        text = f"the sender failed to {step}: {_describe(error)}"
        if text not in self._problems.values():
            log.warning("%s", text)
        self._problems[key or step] = text


class Sender(Generic[L]):
    """Delivers an outbox's messages in the background, oldest first. Use it in a `with` block.

    Args:
        outbox: Its messages are acknowledged as they are confirmed. Give it only one sender.
        send: Called in a thread as `send(link, message)`. It returns once the receiver has
            confirmed the message. If it raises or returns False, it is called again later.
        links: Returns the links in use, as `lambda: connector.links` does. Messages go over the
            first. When that leaves the list, calls of `send` on it are abandoned.
        at_once: How many calls of `send` may overlap. Above 1, a message can overtake a slow one.
        clock: A `FakeClock`, in tests.
    """

    def __init__(
        self,
        outbox: Outbox,
        send: Callable[[L, Message], object],
        links: Callable[[], Sequence[L]],
        *,
        at_once: int = 1,
        clock: Clock = time,
    ) -> None:
        async def send_in_thread(link: L, message: Message) -> Any:
            result = unwrap(await in_thread(clock, send, link, message))
            return await result if inspect.isawaitable(result) else result

        _checks.function("send", send)
        self._sender = AsyncSender(outbox, send_in_thread, links, at_once=at_once, clock=clock)
        self._clock = clock

    def __enter__(self) -> "Sender[L]":
        self._stopping = asyncio.Event()
        self._loop = BackgroundLoop(self._clock, self._serve, name="minionkit-sender")
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._loop.call_soon(self._stopping.set)
        self._loop.join()

    def problems(self) -> list[str]:
        """A text for each thing that is wrong now. Having no link is not one of them."""
        return self._sender.problems()

    async def _serve(self) -> None:
        async with self._sender:
            await self._stopping.wait()


def _describe(error: BaseException) -> str:
    """An error without the text of one that may quote a message."""
    if isinstance(error, MinionkitError):
        return str(error)
    if isinstance(error, OSError):
        return printable(repr(error))
    places = [f" at {f.filename}:{f.lineno}" for f in traceback.extract_tb(error.__traceback__)]
    return type(error).__name__ + "".join(places[-1:])
