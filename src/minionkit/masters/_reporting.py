"""What a connector tells on_event and the log: its events, and the errors that no event shows."""

import asyncio
import logging
import re
from collections.abc import Callable

import attrs

from minionkit._log import Log
from minionkit._messages import quoted
from minionkit._threads import attempt, is_from_signal
from minionkit.errors import MinionkitError, UsageError
from minionkit.masters._actions import Call, Close, Lookup, name_of
from minionkit.masters._endpoints import Endpoint, Master
from minionkit.masters._events import AttemptFailed, Connected, Disconnected, Event, describe
from minionkit.masters._links import TIMEOUTS

log = Log("minionkit.masters")

# Errors that networks and masters cause. Any other may be a bug, so its traceback is logged.
_EXPECTED = (OSError, EOFError, MinionkitError, asyncio.CancelledError, *TIMEOUTS)
# A port, address, duration or id. A whole number of up to three digits may be a status code.
_VARYING = re.compile(r"\b(?!\d{1,3}\b(?!\.\d))[\w.]*\d[\w.]*")

ErrorTypes = type[Exception] | tuple[type[Exception], ...]


@attrs.define
class Reporter:
    """One connector's log. Each line begins with `label`."""

    label: str
    on_event: Callable[[Event], object] | None
    link_errors: ErrorTypes
    post: Callable[[Callable[[], None]], None]  # makes a call into the log, now or in a thread
    # Why the addresses of each master, or the lookups of a name, last failed.
    _causes: dict[Master | str, dict[Endpoint | None, str]] = attrs.Factory(dict)

    def __attrs_post_init__(self) -> None:
        classes = self.link_errors if isinstance(self.link_errors, tuple) else (self.link_errors,)
        if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
            wanted = "an exception class or a tuple of them"
            raise UsageError(f"link_errors must be {wanted}, not {quoted(self.link_errors)}")

    def event(self, event: Event) -> None:
        """A loss is a warning, and so is each new cause of an outage. Mere retries are not."""
        level = logging.INFO if isinstance(event, Connected | Disconnected) else logging.DEBUG
        if isinstance(event, Connected):
            self._causes.clear()
        is_loss = isinstance(event, Disconnected) and event.error is not None
        if is_loss or (isinstance(event, AttemptFailed) and self._note_cause(event)):
            level = logging.WARNING
        log.log(level, "%s%s", self.label, event)
        _, error = attempt(self.on_event, event) if self.on_event else (None, None)
        if error is not None:
            if is_from_signal(error):
                raise error
            log.error("%son_event failed on: %s", self.label, event, exc_info=error)

    def failure(self, call: Call, error: BaseException) -> None:
        """Log the traceback of a likely bug, and a close that failed."""
        target = call.name if isinstance(call, Lookup) else call.endpoint
        what = f"{self.label}{name_of(call)} of {target}"
        if not isinstance(error, (_EXPECTED, self.link_errors)):
            self.post(lambda: log.error("%s raised an unexpected error", what, exc_info=error))
            return
        if isinstance(call, Close):
            self.post(lambda: log.debug("%s failed: %r", what, error))
        # Errors are kept for the status, and their frames would keep half-made connections open.
        cause: BaseException | None = error
        while cause is not None and cause.__traceback__:
            cause.__traceback__, cause = None, cause.__cause__ or cause.__context__

    def _note_cause(self, attempt: AttemptFailed) -> bool:
        """Record why an attempt failed, and return whether that is news about its master."""
        endpoint, cause = attempt.endpoint, _cause_of(attempt.error)
        if endpoint:  # its name may have resolved since, so another failure of that would be news
            self._causes.pop(attempt.name, None)
        causes = self._causes.setdefault(endpoint.master if endpoint else attempt.name, {})
        is_new = cause not in causes.values()
        if is_new or endpoint in causes:  # a pool's endless addresses must not fill the memory
            causes[endpoint] = cause
        return is_new


def _cause_of(error: BaseException) -> str:
    """An error's text, without what differs from one retry to the next."""
    if isinstance(error, TIMEOUTS):  # a call's own timeout races with the connector's
        return "timeout"
    return _VARYING.sub("", describe(error))
