"""Turns a message's data into JSON, or says why it is not JSON. Errors never quote a value."""

import json
import math

from minionkit._messages import printable, quoted
from minionkit.errors import UsageError

_MAX_DEPTH = 100


def encode(data: object, max_bytes: int) -> bytes:
    """Return `data` as JSON in UTF-8, of at most `max_bytes`, or raise UsageError."""
    if _check(data, (), max_bytes) >= 0:
        try:
            encoded = json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode()
        except UnicodeEncodeError:
            raise UsageError(
                "data has text with a lone surrogate, as from an undecodable file name; "
                "clean it with text.encode(errors='replace').decode()"
            ) from None
        except ValueError:
            raise UsageError("data has a number with too many digits; send it as text") from None
        if len(encoded) <= max_bytes:
            return encoded
    raise UsageError(f"data is larger than the whole outbox; send less than {max_bytes:,} bytes")


def _check(value: object, path: tuple[str | int, ...], room: int) -> int:
    """Refuse what JSON would change or cannot hold.

    Returns `room` less a lower bound of the size. It stops below zero, so that huge data is
    refused quickly.
    """
    if len(path) > _MAX_DEPTH:
        raise UsageError(f"data contains itself or is nested over {_MAX_DEPTH} deep; flatten it")
    room -= 1
    if isinstance(value, str):
        return room - len(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"{_place(path)} is {value}, which JSON cannot hold; use None or text")
    if value is None or isinstance(value, int | float):
        return room
    if not isinstance(value, dict | list | tuple):
        raise UsageError(
            f"{_place(path)} is of type {printable(type(value).__name__)}, which is not JSON; "
            "convert it to text, a number, a list or a dict"
        )
    room -= len(value)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if room < 0:
            break
        if isinstance(key, str):
            room -= len(key)
        elif isinstance(value, dict):
            raise UsageError(f"{_place(path)} has a key that is not text; convert it with str()")
        room = _check(item, (*path, key), room)
    return room


def _place(path: tuple[str | int, ...]) -> str:
    return "data" + "".join(f"[{quoted(step, limit=30)}]" for step in path)
