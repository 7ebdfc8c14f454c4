"""Checks on the options that callers pass."""

import math

from minionkit._messages import quoted
from minionkit.errors import UsageError


def seconds(option: str, value: object, *, allow_zero: bool = False) -> float:
    """Return `value` as a finite, positive number of seconds, or raise UsageError."""
    if (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and (0 < value < math.inf or (allow_zero and value == 0))
    ):
        return float(value)
    least = "0 or more" if allow_zero else "above 0"
    raise UsageError(f"{option} must be a number of seconds, {least}, not {quoted(value)}")


def count(option: str, value: object) -> int:
    """Return `value` as a whole number of 1 or more, or raise UsageError."""
    if isinstance(value, int) and not isinstance(value, bool) and value > 0:
        return value
    raise UsageError(f"{option} must be a whole number, 1 or more, not {quoted(value)}")


def port(option: str, value: object) -> int:
    """Return `value` as a port number, or raise UsageError."""
    if isinstance(value, int) and not isinstance(value, bool) and 0 < value < 65536:
        return value
    raise UsageError(f"{option} must be a whole number from 1 to 65535, not {quoted(value)}")


def flag(option: str, value: object) -> bool:
    """Return `value` as true or false, or raise UsageError: the text 'false' would be true."""
    if isinstance(value, bool):
        return value
    raise UsageError(f"{option} must be True or False, not {quoted(value)}")


def function(option: str, value: object, *, optional: bool = False) -> None:
    """Raise UsageError unless `value` can be called, or is None and `optional`."""
    if not callable(value) and not (optional and value is None):
        raise UsageError(f"{option} must be a function, not {quoted(value)}")
