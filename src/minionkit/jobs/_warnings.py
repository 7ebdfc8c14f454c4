"""Finds the values that are valid, but are probably not what their author meant."""

import re
from collections.abc import Iterator

from minionkit._messages import quoted
from minionkit.jobs._data import texts_in
from minionkit.jobs._function_text import SCRIPT_ENDINGS
from minionkit.jobs._functions import Functions
from minionkit.jobs._keys import Fields, Spec, key_for
from minionkit.jobs._problems import Problem, problem
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.cron_traps import cron_trap
from minionkit.jobs._times.moment import parts_of
from minionkit.jobs._times.window import Window

_DATA = ("args", "kwargs", "metadata", "return_kwargs")
# What YAML makes of a backslash and a letter between double quotes.
_ESCAPES = dict(zip("\0\a\b\t\n\v\f\r\x1b\x85\u2028\u2029", "0abtnvfreNLP", strict=True))
_BROKEN_PATH = rf"\b[A-Za-z]:(\\[^\s\\]{{1,255}}){{0,20}}[{''.join(_ESCAPES)}]\S"
_CONTROL = "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029]"


def suspect_values(fields: Fields, spec: Spec, functions: Functions | None) -> Iterator[Problem]:
    """Warn about the fields that have been read from `spec`, one at a time."""
    for field, value in fields.items():
        if field in ("function", "skip_function") and value and functions is None:
            yield from _unusual_function(field, value, spec)
        elif isinstance(value, Cron) and (trap := cron_trap(value.expression)):
            yield problem("warning", "cron-trap", trap.message, trap.hint, key="cron")
        elif isinstance(value, Window) and value.end and parts_of(value.end).seconds is None:
            day = str(value.end).removesuffix("T00:00:00").removesuffix(" 00:00")
            message = f"the window ends as {day} begins, so it leaves that day out"
            hint = f"write '{day} 24:00' to include the day, or '{day} 00:00' if you mean this"
            yield problem("warning", "window-excludes-day", message, hint, key=field)
        elif field in _DATA and any(map(_has_stray_control, texts_in(value))):
            message = "this holds a control character, such as a backslash in double quotes makes"
            hint = "if it is a Windows path, use single quotes or double each backslash"
            yield problem("warning", "control-character", message, hint, key=key_for(field, spec))


def _unusual_function(field: str, name: str, spec: Spec) -> Iterator[Problem]:
    if "." not in name:
        message = f"{quoted(name)} has no dot, unlike Salt's module.function names"
        hint = "check the name; a shell command goes in the args of cmd.run"
    elif name.endswith(SCRIPT_ENDINGS):
        message, hint = f"{quoted(name)} looks like a file, not a function", "pass it to cmd.run"
    else:
        return
    yield problem("warning", "unusual-function", message, hint, key=key_for(field, spec))


def _has_stray_control(text: str) -> bool:
    if text.isprintable():
        return False
    # Tabs and line ends belong in a script; in a single line or a path they are accidents.
    stray = _CONTROL if "\n" in text else f"{_CONTROL}|[\t\r]"
    return re.search(stray, text) is not None or restored_path(text) != text


def restored_path(text: str) -> str:
    """Put back the backslashes of a Windows path that was written between double quotes."""
    if text.endswith("\n") or not re.search(_BROKEN_PATH, text):
        return text
    return text.translate({ord(char): "\\" + letter for char, letter in _ESCAPES.items()})
