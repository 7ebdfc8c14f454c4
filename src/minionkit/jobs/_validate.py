"""Reads a spec into the fields of a job, and finds its problems. It corrects nothing.

Each step works on the keys that the spec has, so a small job is quick to read.
"""

import functools
from collections.abc import Mapping
from typing import Any

import attrs

from minionkit.jobs import _values
from minionkit.jobs._data import MAPPINGS, MAX_KEY, FrozenDict, exact, fits_as_key, freeze
from minionkit.jobs._functions import Functions, check_function
from minionkit.jobs._keys import KEYS, KNOWN, SETTINGS, TRIGGER_KEYS, Fields, Spec, key_for
from minionkit.jobs._never_runs import TIMING_FIELDS, check_filters, check_retries
from minionkit.jobs._other_keys import check_other_key, not_a_job
from minionkit.jobs._problems import BadValue, Problem, error, if_valid, kind, warning
from minionkit.jobs._times.triggers import UNITS, Every, OnStart, When
from minionkit.jobs._warnings import suspect_values

Whens = Mapping[str, Any] | None

_MAX_KEYS = 200
_CALL = frozenset({"function", "args", "kwargs"})
_NEED_MORE = frozenset({"when", "once"})  # these are read with the aliases, or with `once_fmt`
_every = functools.lru_cache(maxsize=256)(Every)  # so that jobs share their interval


def check_name(name: object) -> list[Problem]:
    """Report what is wrong with the name of a job."""
    if not isinstance(name, str):
        hint = "put the name in quotes, so that YAML reads it as text"
        return [error("bad-name", None, f"a job's name must be text, not {kind(name)}", hint)]
    if name in SETTINGS:
        message = f"{name} is a setting of the schedule, so it cannot name a job"
        return [error("reserved-name", None, message, "give the job another name")]
    if not name.strip() or not fits_as_key(name):
        message = f"the name is blank, is broken text, or takes over {MAX_KEY} characters to write"
        return [error("bad-name", None, message, "give the job a short name")]
    if not name.isprintable() or name[0] == " ":
        message = "the name has a leading space or a character that cannot be seen"
        return [warning("unusual-name", None, message, "retype the name")]
    return []


def read_job(
    spec: object, name: object, functions: Functions | None, whens: Whens
) -> tuple[Fields, list[Problem]]:
    """Return the fields that a spec gives, and its problems. Without an error, they make a job."""
    if not isinstance(spec, MAPPINGS):
        return {}, [not_a_job(name, spec)]
    if len(spec) > _MAX_KEYS:
        message = f"it has over {_MAX_KEYS} keys"
        return {}, [error("not-a-job", None, message, "check the indentation")]
    fields, problems = _read_keys(spec, name, whens)
    fields["trigger"] = _trigger(fields, problems)
    if "function" not in fields:
        hint = "add one, such as `function: test.ping`"
        problems.append(error("no-function", "function", "the job names no function", hint))
    elif function := fields["function"]:
        args, kwargs = fields.get("args", ()), fields.get("kwargs", {})
        if found := check_function(function, functions, args, kwargs):
            problems.append(attrs.evolve(found, key=key_for(str(found.key), spec)))
    problems += suspect_values(fields, spec)
    # These judge fields by one another, so each must have been read.
    has_timing = not TIMING_FIELDS.isdisjoint(fields)
    if has_timing and not (problems and any(fields[key] is None for key in fields.keys() - _CALL)):
        problems += check_filters(fields) + check_retries(fields)
    return fields, problems


def read_setting(given: Spec, functions: Functions | None) -> tuple[Fields, list[Problem]]:
    """Return the one setting in `given`, unless it cannot be used, and its problems."""
    if given.get("skip_function") is None:  # the others are keys of a job too
        fields, problems = _read_keys({key: given[key] for key in given if key in KEYS})
        return {} if problems else fields, problems + suspect_values(fields, given)
    fields, problems = _read_keys({"function": given["skip_function"]})
    if not problems and (found := check_function(fields["function"], functions, (), {})):
        problems.append(found)
    is_usable = all(each.severity != "error" for each in problems)
    usable = {"skip_function": fields["function"]} if is_usable else {}
    return usable, [attrs.evolve(each, key="skip_function") for each in problems]


def _read_keys(
    spec: Spec, name: object = None, whens: Whens = None
) -> tuple[Fields, list[Problem]]:
    """Read each key alone. Those that spell the trigger are left in a dict, under `trigger`."""
    fields: Fields = {}
    problems: list[Problem] = []
    for key, value in spec.items():
        if key not in KEYS:
            problems += _read_other_key(key, spec, fields)
            continue
        # Salt takes a null `enabled` for false, and gives each job its own name as `name`.
        if (value is None and key != "enabled") or (key == "name" and value == name):
            continue
        field, _, read, is_lenient, _ = KEYS[key]
        found = fields.setdefault("trigger", {}) if key in TRIGGER_KEYS else fields
        try:
            value = _read_times(key, spec, whens) if key in _NEED_MORE else read(value)
            found[field] = _agreed(field, found[field], value) if field in found else value
        except BadValue as bad:
            if is_lenient:
                ignored = warning(bad.code, key, f"{bad.message}, so the key is ignored", bad.hint)
                problems += _keep_in_extra(key, spec, fields) or [ignored]
            else:
                found[field] = None
                problems.append(bad.at(key))
    return fields, problems


def _read_times(key: str, spec: Spec, whens: Whens) -> Any:
    if key == "when":
        return _values.when(spec[key], whens)
    return _values.once(spec[key], if_valid(KEYS["once_fmt"].read, spec.get("once_fmt")))


def _agreed(field: str, earlier: Any, value: Any) -> Any:
    """Return the value of a field that two keys give, such as `args` and `job_args`."""
    if earlier and value and exact(value) != exact(earlier):
        message = f"this is another name for {field}, which the job gives another value"
        raise BadValue("conflicting-keys", message, "keep only one of them")
    return None if earlier is None else earlier or value


def _read_other_key(key: object, spec: Spec, fields: Fields) -> list[Problem]:
    if not isinstance(key, str) or not fits_as_key(key):
        what = "overlong or broken text" if isinstance(key, str) else kind(key)
        hint = "use a short word, in quotes if YAML would read it as something else"
        return [error("bad-key", None, f"one of the job's keys is {what}", hint)]
    is_kept = key not in KNOWN and not key.startswith("_")
    return (is_kept and _keep_in_extra(key, spec, fields)) or check_other_key(key, spec)


def _keep_in_extra(key: str, spec: Spec, fields: Fields) -> list[Problem]:
    """Add a key to the field `extra`. Return an error if its value cannot be stored."""
    try:
        added = {str.__str__(key): freeze(spec[key])}
    except BadValue as bad:
        return [bad.at(key)]
    fields["extra"] = FrozenDict(fields.get("extra", {}) | added)
    return []


def _trigger(fields: Fields, problems: list[Problem]) -> Any:
    """Return the trigger that the keys spell, or None. Add what is wrong with it to `problems`."""
    amounts, triggers = {}, {}
    for key, value in (given := fields.get("trigger", {})).items():
        if key in UNITS:
            amounts[key] = value
        elif key != "once_fmt":
            triggers[key] = value
        elif value and "once" not in given:
            message = "this has no effect without `once`"
            problems.append(warning("unused-key", key, message, "remove it"))
    if amounts:  # all the units together are one trigger
        triggers = {next(iter(amounts)): _interval(amounts, problems), **triggers}
    if len(triggers) == 1:
        return triggers.popitem()[1]
    if triggers:
        message = f"{' and '.join(triggers)} each say when to run, and a job has one trigger"
        hint = "keep one, or write a job for each; `range`, `after` and `until` limit a trigger"
        problems.append(error("conflicting-triggers", [*triggers][-1], message, hint))
    elif fields.get("run_explicit"):
        return When(*fields.pop("run_explicit"))
    elif fields.get("run_on_start"):
        return OnStart()
    else:
        hint = "add seconds, minutes, hours, days, cron, when or once"
        problems.append(error("no-trigger", None, "nothing says when the job should run", hint))
    return None


def _interval(amounts: Fields, problems: list[Problem]) -> Every | None:
    try:
        return None if None in amounts.values() else _every(**amounts)
    except BadValue as bad:
        problems.append(bad.at(max(amounts, key=amounts.__getitem__)))
        return None
