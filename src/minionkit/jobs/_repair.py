"""Works out the corrected spec to suggest for one that has problems.

Each fix is a guess at one problem. Validation has the last word, so a fix need not check itself.
"""

import datetime
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.jobs import _keys, _values
from minionkit.jobs._command_line import arguments, is_small, split, typed
from minionkit.jobs._data import freeze, thaw
from minionkit.jobs._function_text import call_in
from minionkit.jobs._functions import function_meant, keywords_meant
from minionkit.jobs._keys import KNOWN, TRIGGER_KEYS, Patch, Spec, key_for, plain
from minionkit.jobs._other_keys import advice, trigger_for
from minionkit.jobs._problems import Problem, if_valid
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.cron_traps import cron_trap, seconds_last
from minionkit.jobs._times.moment import Moment, parts_of, time_in_number
from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._times.zones import nearest_zone
from minionkit.jobs._validate import Context
from minionkit.jobs._values import as_mapping, duration_seconds, number
from minionkit.jobs._warnings import restored_path

_Read = Callable[[Any, Context], tuple[Any, list[Problem]]]
_Fix = Callable[[Spec, Any, Context], Patch | None]

_ROUNDS = 6  # one fix can uncover another: a misspelt key, the command line in it, its keyword
# A blank one may be a template's missing value, and removing it would allow more runs.
_NEVER_DROPPED = ("range", "after", "until", "max_late")


def with_suggestions(
    problems: list[Problem], spec: object, read: _Read, context: Context
) -> list[Problem]:
    """Give the corrected spec to each error, and to each warning that it mends."""
    mapping = as_mapping(spec) or {}
    patches = [_patch(mapping, each, context) for each in problems]
    # A job that is written as a list needs no patch: the mapping is its correction.
    fixed = repair(mapping, read, context) if any(patches) or mapping is not spec else None
    return [
        attrs.evolve(each, suggestion=fixed, hint=_hint(each, mapping, fixed and patch))
        if patch or each.severity == "error"
        else each
        for each, patch in zip(problems, patches, strict=True)
    ]


def repair(spec: Spec, read: _Read, context: Context) -> dict[str, Any] | None:
    """Apply the fix for each problem that `read` finds. Return the spec if that makes it valid."""
    for _ in range(_ROUNDS):
        problems = read(spec, context)[1]
        patch: Patch = {}
        for each in problems:  # of two patches to one key, the later waits for the next round
            if patch.keys().isdisjoint(more := _patch(spec, each, context) or {}):
                patch |= more
        if not patch:
            if any(each.severity == "error" for each in problems):
                return None
            return {plain(key): plain(spec[key]) for key in spec if _is_kept(key, spec)}
        spec = {k: v for k, v in {**spec, **patch}.items() if v is not None or k not in patch}
    return None


def _is_kept(key: str, spec: Spec) -> bool:
    """Salt's bookkeeping is left out of a suggestion, since its values were never checked."""
    if key in _keys.CALL_OPTIONS:
        return isinstance(spec[key], bool)
    return not key.startswith("_") and key not in _keys.BOOKKEEPING


def _patch(spec: Spec, found: Problem, context: Context) -> Patch | None:
    key, value = found.key, spec.get(found.key)
    is_unusable = found.severity == "error" or key in _keys.LENIENT
    may_drop = is_unusable and (key in KNOWN or key in _keys.SETTINGS)
    if may_drop and _is_none_as_text(value):
        return {key: None}
    fix = _FIXES.get(found.code)
    if patch := fix and fix(spec, key, context):
        return patch
    return {key: None} if may_drop and _is_blank(value) and key not in _NEVER_DROPPED else None


def _is_blank(value: object) -> bool:
    """Whether `value` is empty, zero or false. Salt takes that as false, or as not set."""
    return isinstance(value, str | int | float | list | dict) and not value


def _hint(found: Problem, spec: Spec, patch: Patch | None) -> str:
    """Spell out a short correction in the hint, because a suggestion is not always shown."""
    if found.key in KNOWN and _is_none_as_text(spec.get(found.key)):
        return "YAML reads None as text; write null, or leave the key out"
    new = [(key, value) for key, value in (patch or {}).items() if value is not None]
    match new if found.severity == "error" and found.key in TRIGGER_KEYS else None:
        case [(key, str() | int() | float() as value)]:
            return f"write `{key}: {'true' if value is True else quoted(value)}`"
    return found.hint


def _is_none_as_text(value: object) -> bool:
    return isinstance(value, str) and value == "None"  # how Jinja writes an unset value


def _of_value(mend: Callable[[Any], object]) -> _Fix:
    """Make a fix from a function that returns the corrected value, or None."""
    return lambda spec, key, _: _replaced(spec, key, mend(spec[key]))


def _replaced(spec: Spec, key: str, value: object) -> Patch | None:
    is_same = type(value) is type(spec[key]) and (value is spec[key] or value == spec[key])
    return None if value is None or is_same else {key: value}


def _function(spec: Spec, key: str, context: Context) -> Patch | None:
    """Split a call into the function's name and arguments, merged with those that the job has."""
    call = call_in(spec[key])
    if call is None or not (call.args or call.kwargs):
        return call and {key: call.function}
    # `f job_args=[1] seconds=5` was pasted from schedule.add, and holds keys of the job.
    if key == "skip_function" or call.kwargs.keys() & {*TRIGGER_KEYS, "job_args", "job_kwargs"}:
        return None
    args_key, kwargs_key = key_for("args", spec), key_for("kwargs", spec)
    args = if_valid(_values.data_list, spec.get(args_key) or [])
    kwargs = if_valid(_values.data_mapping, spec.get(kwargs_key) or {})
    if args is None or kwargs is None:
        return None  # until another fix has mended them
    if any(kwargs.get(each, item) != item for each, item in call.kwargs.items()):
        return None
    args = list(args) if args[: len(call.args)] == call.args else [*call.args, *args]
    return {key: call.function, args_key: args or None, kwargs_key: call.kwargs | kwargs or None}


def _unknown_function(spec: Spec, key: str, context: Context) -> Patch | None:
    return _replaced(spec, key, function_meant(spec[key], context.functions or ()))


def _keywords(spec: Spec, key: str, context: Context) -> Patch | None:
    if not key.endswith("kwargs") or not (kwargs := as_mapping(spec[key])):
        return None
    name, args = spec[key_for("function", spec)], spec.get(key_for("args", spec)) or ()
    renames = keywords_meant(name, context.functions or (), args, kwargs)
    return {key: {renames.get(k, k): v for k, v in kwargs.items()}} if renames else None


def _list(spec: Spec, key: str, context: Context) -> Patch | None:
    value = spec[key]
    if isinstance(value, Mapping):
        return None if spec.get(key_for("kwargs", spec)) else {key: None, "kwargs": value}
    # With a space after the bracket, it is the shell's test command.
    found = typed(value or "[]") if is_small(value) and not value.startswith("[ ") else None
    return {key: found if isinstance(found, list) else [value]}


def _mapping(value: Any) -> Spec | None:
    """Return the mapping that `a=1 b=2`, `[a=1, b=2]` or `'{a: 1}'` stands for."""
    if is_small(value):
        if isinstance(mapping := typed(value), dict):
            return mapping
        value = [word.text for word in split(re.sub(r",(?=\s+\w+=)", "", value))]
    if not isinstance(value, list | tuple) or len(value) > 100 or not all(map(is_small, value)):
        return None
    args, kwargs = arguments(value)
    return kwargs if kwargs and not args else None


def _as_text(value: object) -> object:
    """Return the text that a value of another type plainly stands for, or else the value."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bytes) and value.isascii():
        return value.decode()
    # Not a boolean: `on`, `yes` and `true` all arrive as True, so the text cannot be guessed.
    return value if number(value) is None else str(value)


def _storable(value: object) -> object:
    return thaw(if_valid(lambda data: freeze(data, _as_text), value))


def _paths(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_paths(item) for item in value]
    return restored_path(value) if isinstance(value, str) else value


def _count(spec: Spec, key: str, context: Context) -> Patch | None:
    """Round a count up, as Salt does with `maxrunning`. -1 retries may mean none, or no limit."""
    found = number(spec[key])
    if found is None or (key == "retries" and found < 0):
        return None
    return {key: max(1, math.ceil(found))}


def _no_delay(spec: Spec, key: str, context: Context) -> Patch | None:
    return {key: 1} if key == "retry_delay" and number(spec[key]) == 0 else None


def _label(spec: Spec, key: str, context: Context) -> Patch | None:
    return _replaced(spec, key, _as_text(spec[key])) if key == "name" else None


def _interval(spec: Spec, key: str, context: Context) -> Patch | None:
    seconds = duration_seconds(spec[key])
    if seconds and sum(spec.get(unit) is not None for unit in UNITS) > 1:
        return {key: seconds / UNITS[key]}
    patch = _moved(spec, key)
    # `hours: '1:30'` may be a length of time or a time of day.
    return None if patch and "when" in patch else patch


def _cron(spec: Spec, key: str, context: Context) -> Patch | None:
    if is_small(text := spec[key]):
        # A shell's quotes and backslashes, spaces after commas, and croniter's R.
        tidied = re.sub(r"\b[Rr]\b", "H", re.sub(r"""['"\\]|(?<=,) +""", "", text))
        if fixed := if_valid(Cron, seconds_last(text.split()) or tidied):
            return {key: fixed.expression}
    return _moved(spec, key)


def _moved(spec: Spec, key: str) -> Patch | None:
    """Move a value that is a good trigger, but stands under the wrong key."""
    patch = trigger_for(spec[key])
    if patch is None or any(spec.get(each) is not None for each in patch.keys() - {key}):
        return None
    return {key: None} | patch


def _times(spec: Spec, key: str, context: Context) -> Patch | None:
    """Write the times that YAML has read as numbers as text, or move another trigger away."""
    value = spec[key]
    if key.endswith("range") and (ends := as_mapping(value)):
        value = {part: time_in_number(item) or item for part, item in ends.items()}
    elif isinstance(value, list | tuple):
        value = [time_in_number(item) or item for item in value]
    # Only `when` moves: under another key, `once` would turn from one run into many.
    moved = key == "when" and _moved(spec, key)
    return moved or _replaced(spec, key, time_in_number(value) or value)


def _window(value: Any) -> Spec | None:
    """Find the ends in `9am-10am`, `9am to 10am` or `[9am, 10am]`."""
    if is_small(value):
        ends = re.split(r" (?:-|to|until) |\u2013", value)
        value = [typed(end.strip()) for end in (ends if len(ends) == 2 else value.split("-"))]
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and not as_mapping(value)
    end = if_valid(Moment.parse, value[1]) if is_pair else None
    if not is_pair or (end and parts_of(end).seconds is None):
        return None  # `Mon-Fri` includes Friday, and a window that ends on Friday does not
    return {"start": value[0], "end": value[1]}


def _wrapping_span(spec: Spec, key: str, context: Context) -> Patch | None:
    """Turn `after: 10pm` with `until: 6am` into a range."""
    after, until = (if_valid(Moment.parse, spec.get(each)) for each in ("after", "until"))
    if not (after and until) or after.dated or until.dated or spec.get("range") is not None:
        return None
    return {"after": None, "until": None, "range": {"start": str(after), "end": str(until)}}


def _other_key(spec: Spec, key: str, context: Context) -> Patch | None:
    return {key: None} if key == "once_fmt" else advice(key, spec).patch


_FIXES: dict[str, _Fix] = {
    "misspelt-key": _other_key,
    "unknown-key": _other_key,
    "unused-key": _other_key,
    "bad-function": _function,
    "function-has-arguments": _function,
    "unknown-function": _unknown_function,
    "bad-arguments": _keywords,
    "not-a-list": _list,
    "not-a-mapping": _of_value(_mapping),
    "unstorable-data": _of_value(_storable),
    "control-character": _of_value(_paths),
    "bad-flag": _of_value(lambda value: False if _is_blank(value) else None),
    "bad-count": _count,
    "bad-duration": _no_delay,
    "bad-text": _label,
    "unknown-timezone": _of_value(lambda name: nearest_zone(name) if is_small(name) else None),
    "bad-interval": _interval,
    "bad-cron": _cron,
    "cron-trap": _of_value(lambda text: (trap := cron_trap(text)) and trap.meant),
    "bad-time": _times,
    "cron-as-time": _times,
    "bad-window": _of_value(_window),
    "bad-splay": _of_value(lambda value: duration_seconds(value) or _window(value)),
    "never-runs": _wrapping_span,
}
