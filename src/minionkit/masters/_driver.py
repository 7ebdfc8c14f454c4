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

log = logging.getLogger("minionkit.masters")

# What networks and masters cause. Anything else may be a bug, and must not pass as a mere retry.
_EXPECTED = (OSError, EOFError, MinionkitError, asyncio.CancelledError, *TIMEOUTS)


def adopt(selector: MasterSelector) -> MasterSelector:
    """Claim a selector for one connector: two would steal each other's actions."""
    if not isinstance(selector, MasterSelector):
        raise UsageError(f"selector must be a MasterSelector, not {quoted(selector)}")
    if selector._driven:
        raise UsageError("this selector already has a connector: make a selector for each")
    selector._driven = True
    return selector


def check_functions(*, allow_async: bool, **functions: object) -> None:
    for option, function in functions.items():
        if not callable(function):
            raise UsageError(f"{option} must be a function, not {quoted(function)}")
        if inspect.iscoroutinefunction(function) and not allow_async:
            other = "" if option == "on_event" else ", or use AsyncConnector"
            raise UsageError(f"{option} would never be awaited: make it a plain function{other}")


def announce(event: Event, on_event: Callable[[Event], object] | None) -> None:
    notable = isinstance(event, Connected | Disconnected)
    log.log(logging.INFO if notable else logging.DEBUG, "%s", event)
    try:
        if on_event:
            on_event(event)
    except Exception:
        log.exception("on_event failed on: %s", event)


def log_failure(call: Call, error: BaseException) -> None:
    """Log what no event shows: the traceback of a likely bug, and a close that failed."""
    target = call.name if isinstance(call, Lookup) else call.endpoint
    if not isinstance(error, _EXPECTED):
        what = type(call).__name__.lower()
        log.error("%s of %s raised an unexpected error", what, target, exc_info=error)
    elif isinstance(call, Close):
        log.debug("close of %s failed: %r", target, error)


def not_running() -> UsageError:
    return UsageError("the connector is not running: wait inside `with`, or after start()")


def already_started() -> UsageError:
    return UsageError("a connector starts only once: make a new one, with a new selector")


def waiting_in_on_event() -> UsageError:
    return UsageError("wait() in on_event would hold up the connector itself: use `links` there")
