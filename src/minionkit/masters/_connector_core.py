"""What both connectors share: checking arguments, and reporting events and errors."""

import asyncio
import inspect
import logging
import opcode
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

import attrs

from minionkit import _checks
from minionkit._messages import quoted
from minionkit._threads import start_thread
from minionkit.clock import Clock
from minionkit.errors import MinionkitError, UsageError
from minionkit.masters._actions import Call, Close, Lookup, Ping
from minionkit.masters._endpoints import Endpoint
from minionkit.masters._events import Connected, Disconnected, Event, Reason
from minionkit.masters._links import TIMEOUTS
from minionkit.masters._selector import MasterSelector, attach, clock_of, label_of
from minionkit.resolver import Resolver
from minionkit.resolver._internal import shared_resolver

log = logging.getLogger("minionkit.masters")

CLOSE_TIMEOUT = 2.0
NOT_RUNNING = "the connector is not running: wait inside `with`, or after start()"
FORKED = "the connector belongs to the parent process: make a new one after a fork"
ALREADY_STARTED = "a connector starts only once: make a new one, with a new selector"

_LOSSES = (Reason.BROKEN, Reason.SILENT, Reason.RETRY_AFTER)
# Errors that networks and masters cause. Any other may be a bug, so its traceback is logged.
_EXPECTED = (OSError, EOFError, MinionkitError, asyncio.CancelledError, *TIMEOUTS)

ErrorTypes = type[Exception] | tuple[type[Exception], ...]


@attrs.frozen(eq=False)
class Watch:
    """A call of the application's `watch` on a new link. The selector is told only when it ends."""

    endpoint: Endpoint
    link: Any = attrs.field(repr=False)


def claim(
    selector: MasterSelector, resolver: Resolver | None, wake: Callable[[], None]
) -> Resolver:
    """Attach a connector to its selector, and return the resolver to use."""
    if not isinstance(selector, MasterSelector):
        raise UsageError(f"selector must be a MasterSelector, not {quoted(selector)}")
    if resolver is not None and not hasattr(resolver, "resolve"):
        raise UsageError(f"resolver must be a Resolver, not {quoted(resolver)}")
    attach(selector, wake=wake, in_background=_PolicyThread(clock_of(selector), wake))
    return resolver or shared_resolver(clock_of(selector))


@attrs.frozen
class _PolicyThread:
    """Calls the application's policy in a thread, and then wakes the connector."""

    clock: Clock
    wake: Callable[[], None]

    def __call__(self, call: Callable[[], None]) -> None:
        def work() -> None:
            call()
            self.wake()

        try:
            start_thread(self.clock, work, name="minionkit-policy")
        except RuntimeError:  # the process is out of threads, so run it in this one
            work()


def check_link_errors(link_errors: ErrorTypes) -> ErrorTypes:
    """Return `link_errors` if it is what an `except` clause takes."""
    classes = link_errors if isinstance(link_errors, tuple) else (link_errors,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
        raise UsageError(
            f"link_errors must be an exception class or a tuple of them, not {quoted(link_errors)}"
        )
    return link_errors


def is_forked(started_in: int | None) -> bool:
    """Whether this is a child of the process that started a connector.

    A child shares its parent's sockets and has none of its threads, so it must touch nothing.
    """
    return started_in is not None and started_in != os.getpid()


def exit_if_forked(started_in: int | None, error: BaseException) -> None:
    """End a child that calls `sys.exit()` in a hook. Unwinding would disturb its parent's loop."""
    if isinstance(error, SystemExit) and is_forked(started_in):
        os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))


def expire_if_early(resolver: Resolver, lookup: Lookup) -> None:
    """Get an early lookup past the cache. The lookup goes ahead even if that cannot be done."""
    if lookup.early and (expire := getattr(resolver, "expire", None)):
        try:
            expire(lookup.name)
        except Exception:  # such as a subclass that replaces `resolve`, and has no cache
            log.debug("the resolver could not expire %s", lookup.name, exc_info=True)


def is_from_signal(error: BaseException) -> bool:
    """Whether Ctrl-C or a signal handler raised `error`: then it is meant for the application."""
    is_exit = isinstance(error, KeyboardInterrupt | SystemExit)
    if not is_exit or threading.current_thread() is not threading.main_thread():
        return False
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    entry, is_raise = error.__traceback__, False
    while entry:
        if (code := entry.tb_frame.f_code) in codes:
            return True
        is_raise = code.co_code[entry.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
        entry = entry.tb_next
    # Python's own handler of Ctrl-C has no frame, so its error comes from no `raise` statement.
    return isinstance(error, KeyboardInterrupt) and not is_raise


def as_failure(call: Call | Watch, error: BaseException) -> BaseException:
    """The error to report for a call that nobody cancelled, though it may raise CancelledError."""
    if isinstance(error, asyncio.CancelledError) and not isinstance(call, Ping):
        return ConnectionAbortedError(f"{type(call).__name__.lower()} raised CancelledError")
    return error


def check_functions(*, allow_async: bool, **functions: object) -> None:
    for option, function in functions.items():
        _checks.function(option, function, optional=option in ("watch", "on_event"))
        if inspect.iscoroutinefunction(function) and (option == "on_event" or not allow_async):
            other = "" if option == "on_event" else ", or use AsyncConnector"
            raise UsageError(f"{option} would never be awaited: make it a plain function{other}")


@attrs.define
class Announcer:
    """Logs each event and passes it to `on_event`, logging whatever that raises."""

    selector: MasterSelector
    on_event: Callable[[Event], object] | None
    is_first: bool = True

    def __call__(self, event: Event) -> None:
        label = label_of(self.selector)
        log.log(_level(event, is_first=self.is_first), "%s%s", label, event)
        self.is_first, pid = False, os.getpid()
        try:
            if self.on_event:
                self.on_event(event)
        except BaseException as error:
            if is_from_signal(error):
                raise
            exit_if_forked(pid, error)
            log.exception("%son_event failed on: %s", label, event)


def _level(event: Event, *, is_first: bool) -> int:
    """The start of an outage is a warning. The retries that follow are not."""
    if isinstance(event, Disconnected) and event.reason in _LOSSES:
        return logging.WARNING
    if isinstance(event, Connected | Disconnected):
        return logging.INFO
    return logging.WARNING if is_first else logging.DEBUG


def note_failure(
    selector: MasterSelector, call: Call | Watch, error: BaseException, link_errors: ErrorTypes
) -> None:
    """Log what no event shows: the traceback of a likely bug, and a close that failed."""
    target = call.name if isinstance(call, Lookup) else call.endpoint
    what = f"{label_of(selector)}{type(call).__name__.lower()} of {target}"
    if not isinstance(error, (_EXPECTED, link_errors)):
        log.error("%s raised an unexpected error", what, exc_info=error)
        return
    if isinstance(call, Close):
        log.debug("%s failed: %r", what, error)
    # Errors are kept for the status, and their frames would keep half-made connections open.
    cause: BaseException | None = error
    while cause is not None and cause.__traceback__:
        cause.__traceback__, cause = None, cause.__cause__ or cause.__context__
