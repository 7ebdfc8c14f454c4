"""The error for one value that cannot be used."""

from collections.abc import Callable
from functools import partial
from typing import Any

from minionkit.errors import UsageError


class BadValue(UsageError):
    """A bad value: a stable `code`, the cause, a `hint`, and the corrected value if it is clear.

    If `usable` is not None, this is only a warning, and `usable` is the value that was read.
    """

    def __init__(
        self, code: str, message: str, hint: str, *, fix: object = None, usable: Any = None
    ) -> None:
        super().__init__(f"{message}; {hint}")
        self.code, self.message, self.hint = code, message, hint
        self.fix, self.usable = fix, usable

    def replace(self, **changes: Any) -> "BadValue":
        """Return a copy with some of the constructor's arguments changed."""
        return BadValue(**(vars(self) | changes))

    def __reduce__(self) -> tuple[object, ...]:
        rebuild = partial(type(self), fix=self.fix, usable=self.usable)
        return rebuild, (self.code, self.message, self.hint)


def ignoring_warning(read: Callable[[Any], Any], value: object) -> Any:
    """Return `read(value)`, even if the reader warns about it."""
    try:
        return read(value)
    except BadValue as bad:
        if bad.usable is None:
            raise
        return bad.usable
