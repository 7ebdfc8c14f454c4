"""The grammar of a function's name, and the reader for it."""

import functools
import re

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue, kind

NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_][A-Za-z0-9_]*)*"
MAX_NAME = 255
SCRIPT_ENDINGS = (".sh", ".py", ".ps1", ".bat", ".exe")


def is_name(text: str) -> bool:
    """Whether `text` has the shape of a function's name."""
    return len(text) <= MAX_NAME and re.fullmatch(NAME, text) is not None


def function_name(value: object) -> str:
    """Read a function's name. Anything else is never shown, since it may hold arguments."""
    if isinstance(value, str):
        return _checked_name(value)
    several = isinstance(value, list | tuple) and len(value) > 1
    raise BadValue(
        "bad-function",
        f"this must be the name of one function, not {kind(value)}",
        "write one job for each function, with its arguments under args"
        if several
        else "write a name such as test.ping",
        fix=value[0] if isinstance(value, list | tuple) and len(value) == 1 else None,
    )


@functools.lru_cache(maxsize=1024)  # which also lets jobs share one string
def _checked_name(text: str) -> str:
    text = str.__str__(text)
    if not is_name(text):
        # Callers replace this message with the diagnosis from _suggest/malformed_function.py.
        raise BadValue("bad-function", "this is not the name of a function", "correct it")
    if "." not in text:
        message = f"{quoted(text)} has no dot, unlike Salt's module.function names"
        hint = "check the name; a shell command goes in the args of cmd.run"
        raise BadValue("unusual-function", message, hint, usable=text)
    if text.endswith(SCRIPT_ENDINGS):
        message = f"{quoted(text)} looks like a file, not a function"
        raise BadValue("unusual-function", message, "put it in the args of cmd.run", usable=text)
    return text
