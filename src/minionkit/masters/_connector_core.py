"""What both connectors share: checking arguments, and reporting events and errors."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from typing import Any

import attrs

from minionkit import _checks
from minionkit._messages import quoted
from minionkit.errors import MinionkitError, UsageError
from minionkit.masters._actions import Call, Close, Lookup
from minionkit.masters._endpoints import Endpoint
from minionkit.masters._events import Connected, Disconnected, Event, Reason
from minionkit.masters._links import TIMEOUTS
from minionkit.masters._selector import MasterSelector
from minionkit.resolver import Resolver

log = logging.getLogger("minionkit.masters")

CLOSE_TIMEOUT = 2.0
NOT_RUNNING = "the connector is not running: wait inside `with`, or after start()"
ALREADY_STARTED = "a connector starts only once: make a new one, with a new selector"

# Errors that networks and masters cause. Any other may be a bug, so its traceback is logged.
_EXPECTED = (OSError, EOFError, MinionkitError, asyncio.CancelledError, *TIMEOUTS)


@attrs.frozen(eq=False)
class Watch:
    """A call of the application's `watch` on a new link. The selector is told only when it ends."""

    endpoint: Endpoint
    link: Any = attrs.field(repr=False)


def claim(selector: MasterSelector, resolver: Resolver | None) -> Resolver:
    """Claim a selector, which two connectors could not share, and return the resolver to use."""
    if not isinstance(selector, MasterSelector):
        raise UsageError(f"selector must be a MasterSelector, not {quoted(selector)}")
    if resolver is not None and not hasattr(resolver, "resolve"):
        raise UsageError(f"resolver must be a Resolver, not {quoted(resolver)}")
    if selector._has_connector:
        raise UsageError("this selector already has a connector: make a selector for each")
    selector._has_connector = True
    return resolver or Resolver(clock=selector._clock)


def check_functions(*, allow_async: bool, **functions: object) -> None:
    for option, function in functions.items():
        _checks.function(option, function, optional=option in ("watch", "on_event"))
        if inspect.iscoroutinefunction(function) and (option == "on_event" or not allow_async):
            other = "" if option == "on_event" else ", or use AsyncConnector"
            raise UsageError(f"{option} would never be awaited: make it a plain function{other}")


@attrs.define
class Announcer:
    """Logs each event and passes it to `on_event`, logging errors of the type `catch`."""

    selector: MasterSelector
    on_event: Callable[[Event], object] | None
    catch: type[BaseException]
    is_first: bool = True

    def __call__(self, event: Event) -> None:
        label = self.selector._label
        log.log(_level(event, is_first=self.is_first), "%s%s", label, event)
        self.is_first = False
        try:
            if self.on_event:
                self.on_event(event)
        except (self.catch, asyncio.CancelledError):
            log.exception("%son_event failed on: %s", label, event)


def _level(event: Event, *, is_first: bool) -> int:
    """The start of an outage is a warning. The retries that follow are not."""
    if isinstance(event, Disconnected) and event.reason in (Reason.BROKEN, Reason.SILENT):
        return logging.WARNING
    if isinstance(event, Connected | Disconnected):
        return logging.INFO
    return logging.WARNING if is_first else logging.DEBUG


def note_failure(selector: MasterSelector, call: Call | Watch, error: BaseException) -> None:
    """Log what no event shows: the traceback of a likely bug, and a close that failed."""
    target = call.name if isinstance(call, Lookup) else call.endpoint
    what = f"{selector._label}{type(call).__name__.lower()} of {target}"
    if not isinstance(error, _EXPECTED):
        log.error("%s raised an unexpected error", what, exc_info=error)
        return
    if isinstance(call, Close):
        log.debug("%s failed: %r", what, error)
    # Errors are kept for the status, and their frames would keep half-made connections open.
    cause: BaseException | None = error
    while cause and cause.__traceback__:
        cause.__traceback__, cause = None, cause.__cause__ or cause.__context__
