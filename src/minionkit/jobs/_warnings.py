"""Finds the values that are valid, but are probably not what their author meant."""

import re
from collections.abc import Callable
from typing import Any

from minionkit.jobs._data import texts_in
from minionkit.jobs._keys import Fields, Spec, key_for
from minionkit.jobs._problems import Problem, warning
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.cron_traps import cron_trap
from minionkit.jobs._times.moment import parts_of
from minionkit.jobs._times.window import Window

# What YAML makes of a backslash and a letter between double quotes.
_ESCAPES = dict(zip("\0\a\b\t\n\v\f\r\x1b\x85\u2028\u2029", "0abtnvfreNLP", strict=True))
_BROKEN_PATH = rf"\b[A-Za-z]:(\\[^\s\\]{{1,255}}){{0,20}}[{''.join(_ESCAPES)}]\S"
_CONTROL = "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029]"


def suspect_values(fields: Fields, spec: Spec) -> list[Problem]:
    """Warn about the fields that have been read from `spec`, one at a time."""
    problems = []
    for field, value in fields.items():
        if field in _CHECKS and value and (found := _CHECKS[field](field, value, spec)):
            problems.append(found)
    return problems


def _trigger(field: str, trigger: object, spec: Spec) -> Problem | None:
    trap = cron_trap(trigger.expression) if isinstance(trigger, Cron) else None
    return trap and warning("cron-trap", "cron", trap.message, trap.hint)


def _window(field: str, window: Window, spec: Spec) -> Problem | None:
    if not window.end or parts_of(window.end).seconds is not None:
        return None
    day = str(window.end).removesuffix("T00:00:00").removesuffix(" 00:00")
    message = f"the window ends as {day} begins, so it leaves that day out"
    hint = f"write '{day} 24:00' to include the day, or '{day} 00:00' if you mean this"
    return warning("window-excludes-day", field, message, hint)


def _data(field: str, data: object, spec: Spec) -> Problem | None:
    # `repr` escapes every control character, and is far quicker than a walk.
    if "\\" not in repr(data) or not any(map(_has_stray_control, texts_in(data))):
        return None
    message = "this holds a control character, such as a backslash in double quotes makes"
    hint = "if it is a Windows path, use single quotes or double each backslash"
    return warning("control-character", key_for(field, spec), message, hint)


_CHECKS: dict[str, Callable[[str, Any, Spec], Problem | None]] = {
    "trigger": _trigger,
    **dict.fromkeys(("range", "skip_during_range"), _window),
    **dict.fromkeys(("args", "kwargs", "metadata", "return_kwargs"), _data),
}


def _has_stray_control(text: str) -> bool:
    # Tabs and line ends belong in a script; in a single line or a path they are accidents.
    stray = _CONTROL if "\n" in text else f"{_CONTROL}|[\t\r]"
    return re.search(stray, text) is not None or restored_path(text) != text


def restored_path(text: Any) -> Any:
    """Put back the backslashes of a Windows path that was written between double quotes."""
    if not isinstance(text, str) or text.endswith("\n") or not re.search(_BROKEN_PATH, text):
        return text
    return text.translate({ord(char): "\\" + letter for char, letter in _ESCAPES.items()})
