"""Works out the corrected spec to suggest for one that has problems.

Each fix is a guess at one problem, and the two tables at the end say which. Validation has the
last word, so a fix need not check itself.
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
from minionkit.jobs._command_line import arguments, call_in, is_small, split, typed, unquoted
from minionkit.jobs._data import freeze, thaw
from minionkit.jobs._functions import Functions, function_meant, keywords_meant
from minionkit.jobs._keys import KNOWN, TRIGGER_KEYS, Patch, Spec, key_for, plain
from minionkit.jobs._other_keys import advice, trigger_for
from minionkit.jobs._problems import Problem, if_valid
from minionkit.jobs._times.cron_traps import cron_trap, seconds_last
from minionkit.jobs._times.moment import Moment, parts_of, time_in_number
from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._times.zones import nearest_zone
from minionkit.jobs._values import as_mapping, duration_seconds, number
from minionkit.jobs._warnings import restored_path

_Check = Callable[[Spec], tuple[object, list[Problem]]]  # `read_job` or `read_setting`

_ROUNDS = 6  # one fix can uncover another: a misspelt key, the command line in it, its keyword
# A blank one may be a template's missing value, and removing it would allow more runs.
_NEVER_DROPPED = ("range", "after", "until")


def with_suggestions(
    problems: list[Problem], spec: object, check: _Check, functions: Functions
) -> list[Problem]:
    """Give the corrected spec to each error, and to each warning that it mends."""
    mapping = as_mapping(spec) or {}
    patches = [_patch(mapping, each, functions) for each in problems]
    # A job that is written as a list needs no patch: the mapping is its correction.
    fixed = repair(mapping, check, functions) if any(patches) or mapping is not spec else None
    return [
        attrs.evolve(each, suggestion=fixed, hint=_hint(each, mapping, fixed and patch))
        if patch or each.severity == "error"
        else each
        for each, patch in zip(problems, patches, strict=True)
    ]


def repair(spec: Spec, check: _Check, functions: Functions) -> dict[str, Any] | None:
    """Apply the fix for each problem that `check` finds. Return the spec if that makes it valid."""
    for _ in range(_ROUNDS):
        problems = check(spec)[1]
        patch: Patch = {}
        for each in problems:  # of two patches to one key, the later waits for the next round
            if patch.keys().isdisjoint(more := _patch(spec, each, functions) or {}):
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


def _patch(spec: Spec, found: Problem, functions: Functions) -> Patch | None:
    key, value = found.key, spec.get(found.key)
    is_unusable = found.severity == "error" or key in _keys.LENIENT
    may_drop = is_unusable and (key in KNOWN or key in _keys.SETTINGS)
    if may_drop and _is_none_as_text(value):
        return {key: None}
    if (fix := _FIXES.get(found.code)) and (patch := fix(spec, key, functions)):
        return patch
    mend = _NEW_VALUES.get(found.code) or _NEW_VALUES.get(key)
    if mend and (new := mend(value)) is not None and (type(new) is not type(value) or new != value):
        return {key: new}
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


def _function(spec: Spec, key: str, functions: Functions) -> Patch | None:
    """Split a call into the function's name and arguments, merged with those that the job has."""
    if not (call := call_in(spec[key])):
        return None
    name, args, kwargs = call
    if not (args or kwargs):
        return {key: name}
    # `f job_args=[1] seconds=5` was pasted from schedule.add, and holds keys of the job.
    if key == "skip_function" or kwargs.keys() & {*TRIGGER_KEYS, "job_args", "job_kwargs"}:
        return None
    args_key, kwargs_key = key_for("args", spec), key_for("kwargs", spec)
    listed = if_valid(_values.data_list, spec.get(args_key) or [])
    named = if_valid(_values.data_mapping, spec.get(kwargs_key) or {})
    if listed is None or named is None or any(named.get(k, v) != v for k, v in kwargs.items()):
        return None  # unless another fix mends them
    args = list(listed) if listed[: len(args)] == args else [*args, *listed]
    return {key: name, args_key: args or None, kwargs_key: kwargs | named or None}


def _unknown_function(spec: Spec, key: str, functions: Functions) -> Patch | None:
    name = function_meant(spec[key], functions)
    return {key: name} if name else None


def _keywords(spec: Spec, key: str, functions: Functions) -> Patch | None:
    if not key.endswith("kwargs") or not (kwargs := as_mapping(spec[key])):
        return None
    name, args = spec[key_for("function", spec)], spec.get(key_for("args", spec)) or ()
    renames = keywords_meant(name, functions, args, kwargs)
    return {key: {renames.get(k, k): v for k, v in kwargs.items()}} if renames else None


def _list(spec: Spec, key: str, functions: Functions) -> Patch | None:
    value = spec[key]
    if isinstance(value, Mapping):
        return None if spec.get(key_for("kwargs", spec)) else {key: None, "kwargs": value}
    # With a space after the bracket, it is the shell's test command.
    found = typed(value or "[]") if is_small(value) and not value.startswith("[ ") else None
    return {key: found if isinstance(found, list) else [value]}


def _moved(spec: Spec, key: str, functions: Functions) -> Patch | None:
    """Move a value that is a good trigger, but stands under the wrong key."""
    # Not `once`, which would turn from one run into many.
    patch = trigger_for(spec[key]) if key in (*UNITS, "cron", "when") else None
    if not patch or (key in UNITS and "when" in patch):  # `hours: '1:30'` may be a length of time
        return None
    is_taken = any(spec.get(each) is not None for each in patch.keys() - {key})
    return None if is_taken else {key: None} | patch


def _wrapping_span(spec: Spec, key: str, functions: Functions) -> Patch | None:
    """Turn `after: 10pm` with `until: 6am` into a range."""
    after, until = (if_valid(Moment.parse, spec.get(each)) for each in ("after", "until"))
    if not (after and until) or after.dated or until.dated or spec.get("range") is not None:
        return None
    return {"after": None, "until": None, "range": {"start": str(after), "end": str(until)}}


def _other_key(spec: Spec, key: str, functions: Functions) -> Patch | None:
    return {key: None} if key == "once_fmt" else advice(key, spec).patch


def _mapping(value: Any) -> Spec | None:
    """Return the mapping that `a=1 b=2`, `[a=1, b=2]` or `'{a: 1}'` stands for."""
    if is_small(value):
        if isinstance(mapping := typed(value), dict):
            return mapping
        value = [*map(unquoted, split(re.sub(r",(?=\s+\w+=)", "", value)))]
    if not isinstance(value, list | tuple) or len(value) > 100 or not all(map(is_small, value)):
        return None
    args, kwargs = arguments(value)
    return kwargs if kwargs and not args else None


def _as_text(value: object) -> str | None:
    """Return the text that a value of another type plainly stands for."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytes) and value.isascii():
        return value.decode()
    # Not a boolean: `on`, `yes` and `true` all arrive as True, so the text cannot be guessed.
    return None if number(value) is None else str(value)


def _each(mend: Callable[[Any], object], value: object) -> object:
    """Copy data, with what `mend` returns for any number or text in it."""
    if isinstance(value, dict):
        return {key: _each(mend, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_each(mend, item) for item in value]
    return mend(value) or value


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


def _cron(text: str) -> str:
    """Put the seconds last, or else mend a shell's quotes, spaces in lists and croniter's R."""
    tidied = re.sub(r"\b[Rr]\b", "H", re.sub(r"""['"\\]|(?<=,) +""", "", text))
    return seconds_last(text.split()) or tidied


# By the problem's code, the fixes that need the whole spec.
_FIXES: dict[str, Callable[[Spec, Any, Functions], Patch | None]] = {
    **dict.fromkeys(("misspelt-key", "unknown-key", "unused-key"), _other_key),
    **dict.fromkeys(("bad-function", "function-has-arguments"), _function),
    **dict.fromkeys(("bad-interval", "bad-cron", "bad-time", "cron-as-time"), _moved),
    "unknown-function": _unknown_function,
    "bad-arguments": _keywords,
    "not-a-list": _list,
    "never-runs": _wrapping_span,
}
# By the problem's code, or else by its key, the value that was meant. None if that is not plain.
_NEW_VALUES: dict[str | None, Callable[[Any], object]] = {
    "not-a-mapping": _mapping,
    "unstorable-data": lambda data: thaw(if_valid(lambda each: freeze(each, _as_text), data)),
    "control-character": lambda data: _each(restored_path, freeze(data)),
    "bad-flag": lambda value: False if _is_blank(value) else None,
    "unknown-timezone": lambda name: nearest_zone(name) if is_small(name) else None,
    "bad-cron": lambda text: _cron(text) if is_small(text) else None,
    "cron-trap": lambda text: (trap := cron_trap(text)) and trap.meant,
    "bad-time": lambda times: _each(time_in_number, if_valid(freeze, times)),
    "bad-window": _window,
    "bad-splay": lambda value: duration_seconds(value) or _window(value),
    "name": _as_text,
    # Salt rounds this one up, and never allows less than one run.
    "maxrunning": lambda value: None if (n := number(value)) is None else max(1, math.ceil(n)),
}
