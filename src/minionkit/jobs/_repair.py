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
from minionkit.jobs._command_line import arguments, is_small, split, typed
from minionkit.jobs._data import freeze, thaw
from minionkit.jobs._function_text import Call, call_in, is_name
from minionkit.jobs._functions import function_meant, keywords_meant
from minionkit.jobs._keys import (
    BOOKKEEPING,
    CALL_OPTIONS,
    KEYS,
    KNOWN,
    SETTINGS,
    TRIGGER_KEYS,
    key_for,
    plain,
)
from minionkit.jobs._other_keys import Patch, advice, trigger_for
from minionkit.jobs._problems import Problem, nearest
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.cron_traps import cron_trap, seconds_last
from minionkit.jobs._times.moment import Moment, time_in_number
from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._times.zones import nearest_zone
from minionkit.jobs._validate import Context
from minionkit.jobs._values import (
    as_mapping,
    data_list,
    data_mapping,
    duration_seconds,
    if_valid,
    near_aliases,
    number,
)
from minionkit.jobs._warnings import restored_path

Spec = Mapping[Any, Any]
_Read = Callable[[Any, Context], tuple[Any, list[Problem]]]
_Fix = Callable[[Spec, Any, Context], Patch | None]

_ROUNDS = 5  # one fix can uncover another: a list, the command line in it, a misspelt name
# A blank filter may be a template's missing value, and removing it would allow more runs.
_NEVER_DROPPED = ("enabled", "range", "after", "until")
_REMARKS = ("comment", "description", "name", "note", "reason")
_PARTS = {
    **dict.fromkeys(("from", "begin", "min"), "start"),
    **dict.fromkeys(("to", "stop", "until", "max"), "end"),
    **dict.fromkeys(("inverted", "inverse"), "invert"),
}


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
    if key in CALL_OPTIONS:
        return isinstance(spec[key], bool)
    return not key.startswith("_") and key not in BOOKKEEPING


def _patch(spec: Spec, found: Problem, context: Context) -> Patch | None:
    key, value = found.key, spec.get(found.key)
    is_unusable = found.severity == "error" or (key in KEYS and KEYS[key].lenient)
    may_drop = is_unusable and (key in KNOWN or key in SETTINGS)
    if may_drop and _is_none_as_text(value):
        return {key: None}
    fix = _FIXES.get(found.code)
    if patch := fix and fix(spec, key, context):
        return patch
    return {key: None} if may_drop and _is_blank(value) and key not in _NEVER_DROPPED else None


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


def _is_blank(value: object) -> bool:
    """Whether `value` is empty, zero or false, which Salt mostly takes as not set."""
    return isinstance(value, str | int | float | list | dict) and not value


def _of_value(mend: Callable[[Any], object]) -> _Fix:
    """Make a fix from a function that returns the corrected value, or None."""
    return lambda spec, key, _: _replaced(spec, key, mend(spec[key]))


def _replaced(spec: Spec, key: str, value: object) -> Patch | None:
    is_same = type(value) is type(spec[key]) and (value is spec[key] or value == spec[key])
    return None if value is None or is_same else {key: value}


def _function(spec: Spec, key: str, context: Context) -> Patch | None:
    """Split a call into the function's name and arguments, merged with those that the job has."""
    value = spec[key]
    if _only(value) is not value:
        return {key: _only(value)}
    call = call_in(value) if isinstance(value, str) else _call_in_collection(value)
    if call is None or not (call.args or call.kwargs):
        return call and {key: call.function}
    if key == "skip_function":
        return None
    # `function=f job_args=[1] seconds=5` was pasted from schedule.add, and holds the job's keys.
    is_pasted = (
        isinstance(value, str) and value.startswith("function=")
    ) or "job_args" in call.kwargs
    if is_pasted and not call.args and call.kwargs.keys() <= KNOWN - {"name", "test"}:
        keys = {each.removeprefix("job_"): item for each, item in call.kwargs.items()}
        is_free = all(spec.get(each) is None for each in (*keys, *call.kwargs))
        return {key: call.function, **keys} if is_free else None
    args_key, kwargs_key = key_for("args", spec), key_for("kwargs", spec)
    args = if_valid(data_list, spec.get(args_key) or [])
    kwargs = if_valid(data_mapping, spec.get(kwargs_key) or {})
    if args is None or kwargs is None:
        return None  # until another fix has mended them
    if any(kwargs.get(each, item) != item for each, item in call.kwargs.items()):
        return None
    is_repeated = args[: len(call.args)] == call.args
    args = list(args) if is_repeated else [*call.args, *args]
    return {key: call.function, args_key: args or None, kwargs_key: call.kwargs | kwargs or None}


def _call_in_collection(value: object) -> Call | None:
    """Return the call that `[cmd.run, ls]` or `{cmd.run: [ls]}` stands for."""
    name = given = None
    if isinstance(value, list | tuple) and value:
        name, *given = value
        if any(isinstance(each, str) and re.match(r"\w+\.[\w.]+(\s|$)", each) for each in given):
            return None  # it may be a list of functions
    elif isinstance(value, Mapping) and len(value) == 1:
        ((name, given),) = value.items()
    if not (isinstance(name, str) and "." in name and is_name(name)):
        return None
    if (kwargs := as_mapping({} if given is None else given)) is not None:
        return Call(name, [], dict(kwargs))
    return Call(name, list(given) if isinstance(given, list | tuple) else [given], {})


def _unknown_function(spec: Spec, key: str, context: Context) -> Patch | None:
    return _replaced(spec, key, function_meant(spec[key], context.functions or ()))


def _keywords(spec: Spec, key: str, context: Context) -> Patch | None:
    name, kwargs = spec.get(key_for("function", spec)), as_mapping(spec.get(key))
    if not (kwargs and isinstance(name, str) and KEYS[key].field == "kwargs"):
        return None
    args = spec.get(key_for("args", spec)) or ()
    renames = keywords_meant(name, context.functions or (), args, kwargs)
    return {key: {renames.get(k, k): v for k, v in kwargs.items()}} if renames else None


def _list(spec: Spec, key: str, context: Context) -> Patch | None:
    value = spec[key]
    if isinstance(value, Mapping) and spec.get(key_for("kwargs", spec)) is None:
        return {key: None, "kwargs": value}
    if isinstance(value, str) and is_small(value):
        # With a space after the bracket, it is the shell's test command.
        found = typed(value) if value else []
        if isinstance(found, list) and not value.startswith("[ "):
            return {key: found}
    return {key: [value]}


def _mapping(value: object) -> Mapping[str, Any] | None:
    """Return the mapping that `a=1 b=2`, `[a=1, b=2]` or `'{a: 1}'` stands for."""
    if isinstance(value, str) and is_small(value):
        if isinstance(mapping := typed(value), dict):
            return mapping
        value = [word.text for word in split(re.sub(r",(?=\s+\w+=)", "", value)) or []]
    if not isinstance(value, list | tuple) or len(value) > 100:
        return None
    if not all(isinstance(word, str) and is_small(word) for word in value):
        return None
    args, kwargs = arguments(value)
    return kwargs if kwargs and not args else None


def _storable(value: object) -> object:
    return thaw(if_valid(lambda data: freeze(data, _as_text), value))


def _as_text(value: object) -> object:
    """Return the text that a value of another type plainly stands for."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bytes) and value.isascii():
        return value.decode()
    # Not a boolean: `on`, `yes` and `true` all arrive as True, so the text cannot be guessed.
    return value if number(value) is None else str(value)


def _paths(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_paths(item) for item in value]
    return restored_path(value) if isinstance(value, str) else value


def _bad_keys(spec: Spec, key: None, context: Context) -> Patch | None:
    bad = [each for each in spec if not isinstance(each, str)]
    return dict.fromkeys(bad) | {quoted(k): spec[k] for k in bad if number(k) is not None}


def _flag(value: Any) -> object:
    if (window := as_mapping(value)) and "invert" in window:
        return None if (invert := _flag(window["invert"])) is None else {**window, "invert": invert}
    if _is_blank(value) or isinstance(value, int):
        return bool(value)  # as Salt reads it
    meant = nearest(value, ("true", "false"), 0.75) if isinstance(value, str) else None
    return meant and meant == "true"


def _count(spec: Spec, key: str, context: Context) -> Patch | None:
    """Return the limit that Salt would apply."""
    found = 1 if isinstance(spec[key], bool) else number(spec[key])
    return {key: max(1, math.ceil(found))} if key == "maxrunning" and found is not None else None


def _label(spec: Spec, key: str, context: Context) -> Patch | None:
    text = _as_text(spec[key]) if key == "name" and spec[key] else None
    return _replaced(spec, key, " ".join(text.split())) if isinstance(text, str) else None


def _zone(value: object) -> str | None:
    return nearest_zone(value) if isinstance(value, str) else None


def _interval(spec: Spec, key: str, context: Context) -> Patch | None:
    seconds = duration_seconds(spec[key])
    if seconds and sum(spec.get(unit) is not None for unit in UNITS) > 1:
        return {key: seconds / UNITS[key]}
    patch = _moved(spec, key)
    # `hours: '1:30'` may be a length of time or a time of day.
    return None if patch and "when" in patch else patch


def _zero_interval(spec: Spec, key: str, context: Context) -> Patch | None:
    """Drop an interval whose units a template has all filled in with 0."""
    units = [unit for unit in UNITS if spec.get(unit) is not None]
    return dict.fromkeys(units) if all(number(spec[unit]) == 0 for unit in units) else None


def _cron(spec: Spec, key: str, context: Context) -> Patch | None:
    if isinstance(text := spec[key], str):
        # A shell's quotes and backslashes, spaces after commas, and croniter's R.
        tidied = re.sub(r"""['"`\\\u2018\u2019\u201c\u201d]|(?<=,) +""", "", text[:2000])
        tidied = re.sub(r"\b[Rr]\b", "H", tidied)
        if fixed := if_valid(Cron, seconds_last(text[:2000].split()) or tidied):
            return {key: fixed.expression}
    return _moved(spec, key)


def _moved(spec: Spec, key: str) -> Patch | None:
    """Move a value that is a good trigger, but stands under the wrong key."""
    patch = trigger_for(_only(spec[key]))
    if patch is None or any(spec.get(each) is not None for each in patch.keys() - {key}):
        return None
    return {key: None} | patch


def _only(value: object) -> object:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _times(spec: Spec, key: str, context: Context) -> Patch | None:
    value = spec[key]
    if key == "once" and _only(value) is not value:
        return {key: _only(value)}
    aliases = (context.whens or {}) if key == "when" else {}

    def mended(item: object) -> object:
        if isinstance(item, str) and item not in aliases and not if_valid(Moment.parse, item):
            near = near_aliases(item, aliases)
            return near[0] if len(near) == 1 else item
        return time_in_number(item) or item

    if key in ("range", "skip_during_range") and (ends := as_mapping(value)):
        value = {part: mended(item) for part, item in ends.items()}
    elif isinstance(value, list | tuple):
        value = [mended(item) for item in value]
    else:
        value = (key == "when" and _listed_times(value)) or mended(value)
    # Only `when` moves: under another key, `once` would turn from one run into many.
    return (key == "when" and _moved(spec, key)) or _replaced(spec, key, value)


def _listed_times(value: object) -> list[str] | None:
    """Take `6am, 6pm` apart. Not `Monday, Friday 5pm`, where the days share the time."""
    if not isinstance(value, str) or len(value) > 1000:
        return None
    times = re.split(r"\s*(?:,|;|\band\b)\s*", value.strip())
    alike = len({bool(re.match(r"(?i)\d\d?(:| ?[ap]m)", each)) for each in times}) == 1
    timed = all(re.search(r"(?i)\d(:\d\d| ?[ap]m)", each) for each in times)
    return times if len(times) > 1 and alike and timed else None


def _window(value: Any) -> Spec | None:
    """Find the ends in `9am-10am`, `9am to 10am`, `[9am, 10am]` or `{from: 9am, to: 10am}`."""
    if parts := as_mapping(value):
        named = [(_PARTS.get(key, key), item) for key, item in parts.items() if key not in _REMARKS]
        return dict(named) if len(dict(named)) == len(named) else None
    if isinstance(value, str) and len(value) < 200:
        ends = re.split(r"\s+(?:-|to|until)\s+|\s*(?:\u2013|\u2014|\.\.)\s*", value.strip())
        value = [typed(end) for end in (ends if len(ends) == 2 else value.split("-"))]
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return dict(zip(("start", "end"), value, strict=True)) if is_pair else None


def _splay(value: object) -> object:
    ends = _window(value) or {}
    if ends.keys() != {"start", "end"}:
        return 1 if value is True else duration_seconds(value)
    start, end = (duration_seconds(each) or number(each) for each in ends.values())
    if start is None or end is None:
        return None
    return {"start": min(start, end), "end": max(start, end)}


def _wrapping_span(spec: Spec, key: str, context: Context) -> Patch | None:
    """Turn `after: 10pm` with `until: 6am` into a range."""
    after, until = (if_valid(Moment.parse, spec.get(each)) for each in ("after", "until"))
    if not (after and until) or after.dated or until.dated or spec.get("range") is not None:
        return None
    return {"after": None, "until": None, "range": {"start": str(after), "end": str(until)}}


def _other_key(spec: Spec, key: str, context: Context) -> Patch | None:
    return {key: None} if key == "once_fmt" else advice(key, spec).patch


_FIXES: dict[str, _Fix] = {
    "bad-key": _bad_keys,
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
    "bad-flag": _of_value(_flag),
    "bad-count": _count,
    "bad-text": _label,
    "unknown-timezone": _of_value(_zone),
    "bad-interval": _interval,
    "conflicting-triggers": _zero_interval,
    "bad-cron": _cron,
    "cron-trap": _of_value(lambda text: (trap := cron_trap(text)) and trap.meant),
    "bad-time": _times,
    "cron-as-time": _times,
    "bad-window": _of_value(_window),
    "bad-splay": _of_value(_splay),
    "never-runs": _wrapping_span,
}
