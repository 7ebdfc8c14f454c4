"""Reads a spec into the fields of a job, and finds its problems. It corrects nothing."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from minionkit.jobs import _values
from minionkit.jobs._data import MAX_KEY, FrozenDict, exact, fits_as_key, freeze
from minionkit.jobs._functions import Functions, check_call, unknown_function
from minionkit.jobs._keys import KEYS, KNOWN, LENIENT, READERS, SETTINGS, Fields, Spec, key_for
from minionkit.jobs._never_runs import check_filters, check_retries
from minionkit.jobs._other_keys import check_other_key, not_a_job
from minionkit.jobs._problems import BadValue, Problem, if_valid, kind, problem
from minionkit.jobs._times.triggers import UNITS, Every, OnStart, When
from minionkit.jobs._warnings import suspect_values

_MAX_KEYS = 200
_CALL = frozenset({"function", "args", "kwargs"})
_TRIGGERS = frozenset({*UNITS, "cron", "when", "once"})
_every = functools.lru_cache(maxsize=256)(Every)  # so that jobs share their interval


class Context(NamedTuple):
    """What a spec is read against."""

    name: object  # of the job
    functions: Functions | None = None
    whens: Mapping[str, Any] | None = None


def check_name(name: object) -> list[Problem]:
    """Report what is wrong with the name of a job."""
    if not isinstance(name, str):
        hint = "put the name in quotes, so that YAML reads it as text"
        return [problem("error", "bad-name", f"a job's name must be text, not {kind(name)}", hint)]
    if name in SETTINGS:
        message = f"{name} is a setting of the schedule, so it cannot name a job"
        return [problem("error", "reserved-name", message, "give the job another name")]
    if not name.strip() or not fits_as_key(name):
        message = f"the name is blank, is broken text, or takes over {MAX_KEY} characters to write"
        return [problem("error", "bad-name", message, "give the job a short name")]
    if not name.isprintable() or name[0] == " ":
        message = "the name has a leading space or a character that cannot be seen"
        return [problem("warning", "unusual-name", message, "retype the name")]
    return []


def read_job(spec: object, context: Context) -> tuple[Fields, list[Problem]]:
    """Return the fields that a spec gives, and its problems. Without an error, they make a job."""
    if not isinstance(spec, Mapping):
        return {}, [not_a_job(context.name, spec)]
    if len(spec) > _MAX_KEYS:
        return {}, [_error("not-a-job", f"it has over {_MAX_KEYS} keys", "check the indentation")]
    fields: Fields = {}
    problems: list[Problem] = []
    for key in spec:
        try:
            problems += _read_key(key, spec, fields, context)
        except BadValue as bad:
            problems.append(bad.at(key))
            if key in READERS and key not in LENIENT:
                fields[KEYS[key].field if key in KEYS else key] = None
    problems += _read_trigger(fields)
    problems += _check_function(spec, fields, context.functions)
    problems += suspect_values(fields, spec, context.functions)
    if not problems or all(fields[each] is not None for each in fields.keys() - _CALL):
        problems += (*check_filters(fields), *check_retries(fields))
    return fields, problems


def read_setting(given: Spec, context: Context) -> tuple[Fields, list[Problem]]:
    """Return the one setting in `given`, unless it cannot be used, and its problems."""
    if not any(_is_set(key, given) for key in given):
        return {}, []
    (key,), functions = given, context.functions
    try:
        value = SETTINGS[key](given[key])
    except BadValue as bad:
        return {}, [bad.at(key)]
    if key == "skip_function" and functions is not None:
        if value not in functions:
            return {}, [unknown_function(value, functions, key)]
        if mismatch := check_call(value, functions, (), {}):
            return {}, [_error("bad-arguments", mismatch.message, "name one that needs none", key)]
    return {key: value}, list(suspect_values({key: value}, given, functions))


def _error(code: str, message: str, hint: str, key: object = None) -> Problem:
    return problem("error", code, message, hint, key=key)


def _is_set(key: str, spec: Spec) -> bool:
    # Salt takes a null `enabled` for false, so that one is not simply left out.
    return spec[key] is not None or key == "enabled"


def _read_key(key: Any, spec: Spec, fields: Fields, context: Context) -> list[Problem]:
    """Put the value of one key into `fields`, or raise BadValue. Return any other problems."""
    if key not in READERS:
        return _read_other_key(key, spec, fields)
    if not _is_set(key, spec) or (key == "name" and spec[key] == context.name):
        return []
    try:
        value = _read_value(key, spec, context)
    except BadValue as bad:
        if key not in LENIENT:
            raise
        _keep_in_extra(key, spec, fields)
        message = f"{bad.message}, so the key is ignored"
        return [problem("warning", bad.code, message, bad.hint, key=key)]
    field = KEYS[key].field if key in KEYS else key
    earlier = fields.setdefault(field, value)
    if earlier is value or earlier is None or not value:
        return []
    if earlier and exact(value) != exact(earlier):
        message = f"this is another name for {field}, which the job gives another value"
        return [_error("conflicting-keys", message, "keep only one of them", key)]
    fields[field] = value
    return []


def _read_value(key: str, spec: Spec, context: Context) -> Any:
    if key == "when":
        return _values.when(spec[key], context.whens)
    if key == "once":
        return _values.once(spec[key], if_valid(READERS["once_fmt"], spec.get("once_fmt")))
    return READERS[key](spec[key])


def _read_other_key(key: object, spec: Spec, fields: Fields) -> list[Problem]:
    if not isinstance(key, str) or not fits_as_key(key):
        what = "overlong or broken text" if isinstance(key, str) else kind(key)
        hint = "use a short word, in quotes if YAML would read it as something else"
        return [_error("bad-key", f"one of the job's keys is {what}", hint)]
    if key not in KNOWN and not key.startswith("_"):
        _keep_in_extra(key, spec, fields)
    return check_other_key(key, spec)


def _keep_in_extra(key: str, spec: Spec, fields: Fields) -> None:
    fields["extra"] = FrozenDict({**fields.get("extra", {}), str.__str__(key): freeze(spec[key])})


def _read_trigger(fields: Fields) -> list[Problem]:
    """Replace the values of the keys that spell the trigger with the field `trigger`."""
    problems = []
    if fields.pop("once_fmt", None) and "once" not in fields:
        message = "this has no effect without `once`"
        problems.append(problem("warning", "unused-key", message, "remove it", key="once_fmt"))
    amounts: Fields = {}
    found: Fields = {}
    for key in [key for key in fields if key in _TRIGGERS]:
        (amounts if key in UNITS else found)[key] = fields.pop(key)
    if amounts:
        found = {(first := next(iter(amounts))): None} | found
        try:
            found[first] = None if None in amounts.values() else _every(**amounts)
        except BadValue as bad:
            problems.append(bad.at(max(amounts, key=amounts.__getitem__)))
    fields["trigger"] = None
    if len(found) > 1:
        message = f"{' and '.join(found)} each say when to run, and a job has one trigger"
        hint = "keep one, or write a job for each; `range`, `after` and `until` limit a trigger"
        problems.append(_error("conflicting-triggers", message, hint, list(found)[-1]))
    elif found:
        (fields["trigger"],) = found.values()
    elif fields.get("run_explicit"):
        fields["trigger"] = When(*fields.pop("run_explicit"))
    elif fields.get("run_on_start"):
        fields["trigger"] = OnStart()
    else:
        hint = "add seconds, minutes, hours, days, cron, when or once"
        problems.append(_error("no-trigger", "nothing says when the job should run", hint))
    return problems


def _check_function(spec: Spec, fields: Fields, functions: Functions | None) -> list[Problem]:
    if "function" not in fields:
        hint = "add one, such as `function: test.ping`"
        return [_error("no-function", "the job names no function", hint, "function")]
    name, args, kwargs = fields["function"], fields.get("args", ()), fields.get("kwargs", {})
    if name is None or functions is None:
        return []
    if name not in functions:
        return [unknown_function(name, functions, key_for("function", spec))]
    if args is None or kwargs is None or not (found := check_call(name, functions, args, kwargs)):
        return []
    # A missing argument is reported at whichever of the two keys the job has.
    key = "kwargs" if kwargs and (found.key == "kwargs" or not args) else "args"
    return [_error(found.code, found.message, found.hint, key_for(key, spec))]
