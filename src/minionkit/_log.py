"""Loggers that a faulty handler cannot turn against the library."""

import logging
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from minionkit._threads import attempt, is_from_signal

if TYPE_CHECKING:
    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter  # not generic before Python 3.11


class Log(_Adapter):
    """The logger `name`, whose calls never raise what a handler or filter raises."""

    def __init__(self, name: str) -> None:
        super().__init__(logging.getLogger(name), {})

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        options.setdefault("stacklevel", 5)  # past the lambda, `attempt`, `shield` and this method
        shield(lambda: self.logger.log(level, msg, *args, **options))


def shield(log: Callable[[], object]) -> None:
    """Make a call into `logging`. A fault goes to stderr, as those do that it catches itself."""
    _, error = attempt(log)
    if error and is_from_signal(error):
        raise error
    if error and logging.raiseExceptions:
        with suppress(OSError, ValueError):  # stderr may be what is broken
            print("minionkit: a log handler failed:", file=sys.stderr)
            traceback.print_exception(error)
