"""What the blocking and asyncio drivers share: checking arguments, and telling what happened."""

import asyncio
import inspect
import logging
from collections.abc import Callable

from minionkit._checks import quoted
from minionkit.errors import MinionkitError, UsageError
from minionkit.masters._actions import Call, Close, Lookup
from minionkit.masters._events import Connected, Disconnected, Event
from minionkit.masters._links import TIMEOUTS
from minionkit.masters._selector import MasterSelector
from minionkit.resolver import Resolver

log = logging.getLogger("minionkit.masters")

# What networks and masters cause. Anything else may be a bug, and must not pass as a mere retry.
_EXPECTED = (OSError, EOFError, MinionkitError, asyncio.CancelledError, *TIMEOUTS)


def adopt(selector: MasterSelector, resolver: Resolver | None) -> Resolver:
    """Claim a selector, which two connectors could not share, and return the resolver to use."""
    if not isinstance(selector, MasterSelector):
        raise UsageError(f"selector must be a MasterSelector, not {quoted(selector)}")
    if resolver is not None and not hasattr(resolver, "resolve"):
        raise UsageError(f"resolver must be a Resolver, not {quoted(resolver)}")
    if selector._driven:
        raise UsageError("this selector already has a connector: make a selector for each")
    selector._driven = True
    return resolver or Resolver(clock=selector._clock)


def check_functions(*, allow_async: bool, **functions: object) -> None:
    for option, function in functions.items():
        if not callable(function):
            raise UsageError(f"{option} must be a function, not {quoted(function)}")
        if inspect.iscoroutinefunction(function) and not allow_async:
            other = "" if option == "on_event" else ", or use AsyncConnector"
            raise UsageError(f"{option} would never be awaited: make it a plain function{other}")


def announce(
    event: Event, on_event: Callable[[Event], object] | None, survive: type[BaseException]
) -> None:
    notable = isinstance(event, Connected | Disconnected)
    log.log(logging.INFO if notable else logging.DEBUG, "%s", event)
    try:
        if on_event:
            on_event(event)
    except (survive, asyncio.CancelledError):
        log.exception("on_event failed on: %s", event)


def note_failure(call: Call, error: BaseException) -> None:
    """Log what no event shows: the traceback of a likely bug, and a close that failed."""
    target = call.name if isinstance(call, Lookup) else call.endpoint
    if not isinstance(error, _EXPECTED):
        what = type(call).__name__.lower()
        log.error("%s of %s raised an unexpected error", what, target, exc_info=error)
        return
    if isinstance(call, Close):
        log.debug("close of %s failed: %r", target, error)
    # Errors are kept for the status, and their frames would keep half-made connections open.
    cause: BaseException | None = error
    while cause and cause.__traceback__:
        cause.__traceback__, cause = None, cause.__cause__ or cause.__context__


def not_running() -> UsageError:
    return UsageError("the connector is not running: wait inside `with`, or after start()")


def already_started() -> UsageError:
    return UsageError("a connector starts only once: make a new one, with a new selector")


def waiting_in_on_event() -> UsageError:
    return UsageError("wait() in on_event would wait for itself: use `links` there")
