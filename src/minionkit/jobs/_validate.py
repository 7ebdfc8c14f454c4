"""Reads a spec into the fields of a job, and finds its problems. It corrects nothing."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minionkit.jobs import _values
from minionkit.jobs._data import MAX_KEY, FrozenDict, exact, fits_as_key, freeze
from minionkit.jobs._functions import Functions, check_call, unknown_function
from minionkit.jobs._keys import (
    BOOKKEEPING,
    CALL_OPTIONS,
    KEYS,
    KNOWN,
    SETTINGS,
    TRIGGER_READERS,
    key_for,
)
from minionkit.jobs._never_runs import check_filters, check_retries
from minionkit.jobs._other_keys import check_other_key, means_trigger
from minionkit.jobs._problems import BadValue, Problem, kind, nearest, problem
from minionkit.jobs._times.triggers import UNITS, Every, OnStart, Trigger, When
from minionkit.jobs._warnings import suspect_values

_MAX_KEYS = 200
_BESIDE_SCHEDULE = ("loop_interval", "schedule_returner", "scheduler_before_connect")
_CALL = frozenset({"function", "args", "kwargs"})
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


def read_job(spec: object, context: Context) -> tuple[dict[str, Any] | None, list[Problem]]:
    """Return the fields that a spec gives, or None if some cannot be read, and its problems."""
    if not isinstance(spec, Mapping) or len(spec) > _MAX_KEYS:
        return None, [_not_a_job(context.name, spec)]
    reader = _Reader(spec, context)
    for key in spec:
        if key in KEYS:
            reader.read_field(key)
        elif key not in TRIGGER_READERS and key not in BOOKKEEPING:
            reader.read_other(key)
    reader.read_trigger()
    reader.check_call()
    fields, problems = reader.fields, reader.problems
    problems += suspect_values(fields, spec, context.functions)
    if reader.unread <= _CALL:
        problems += (*check_filters(fields), *check_retries(fields))
    return None if reader.unread else fields, problems


def read_settings(
    given: Mapping[str, Any], context: Context
) -> tuple[dict[str, Any], list[Problem]]:
    """Return those of the settings in `given` that can be used, and their problems."""
    reader = _Reader(given, context)
    read = {key: reader.read(key, SETTINGS[key]) for key in given if _is_set(key, given)}
    fields, problems = {k: v for k, v in read.items() if v is not None}, reader.problems
    if (name := fields.get("skip_function")) and (functions := context.functions) is not None:
        if name not in functions:
            problems.append(unknown_function(name, functions, "skip_function"))
        elif mismatch := check_call(name, functions, (), {}):
            reader.error(
                "bad-arguments", mismatch.message, "name one that needs none", "skip_function"
            )
    for each in problems:
        fields.pop(each.key or "", None)
    return fields, [*problems, *suspect_values(fields, given, context.functions)]


def _is_set(key: str, spec: Mapping[Any, Any]) -> bool:
    # Salt takes a null `enabled` for false, so that one is not simply left out.
    return spec[key] is not None or key == "enabled"


class _Reader:
    """Collects the fields and problems of one spec."""

    def __init__(self, spec: Mapping[Any, Any], context: Context) -> None:
        self.spec, self.context = spec, context
        self.fields: dict[str, Any] = {}
        self.unread: set[str] = set()  # the fields that are given, but are bad
        self.problems: list[Problem] = []

    def error(self, code: str, message: str, hint: str, key: object = None) -> None:
        self.problems.append(problem("error", code, message, hint, key=key))

    def read(self, key: str, reader: Callable[..., Any], *options: object) -> Any:
        """Return the value of `key` as `reader` reads it, or None if it is bad."""
        try:
            return reader(self.spec[key], *options)
        except BadValue as bad:
            if key not in KEYS or not KEYS[key].lenient:
                self.problems.append(bad.at(key))
            elif self.keep_in_extra(key):
                message = f"{bad.message}, so the key is ignored"
                self.problems.append(problem("warning", bad.code, message, bad.hint, key=key))
            return None

    def read_field(self, key: str) -> None:
        field, given = KEYS[key].field, self.spec[key]
        is_own_name = field == "group" and isinstance(given, str) and given == self.context.name
        if is_own_name or not _is_set(key, self.spec):
            return
        value, earlier = self.read(key, KEYS[key].read), self.fields.get(field)
        if value is None:
            if not KEYS[key].lenient:
                self.unread.add(field)
        elif not earlier:
            self.fields[field] = value
        elif value and exact(value) != exact(earlier):
            message = f"this is another name for {field}, which the job gives another value"
            self.error("conflicting-keys", message, "keep only one of them", key)

    def read_other(self, key: object) -> None:
        if not isinstance(key, str) or not fits_as_key(key):
            what = "overlong or broken text" if isinstance(key, str) else kind(key)
            hint = "use a short word, in quotes if YAML would read it as something else"
            self.error("bad-key", f"one of the job's keys is {what}", hint)
        elif not key.startswith("_"):
            if key not in CALL_OPTIONS:
                self.keep_in_extra(key)
            if found := check_other_key(key, self.spec):
                self.problems.append(found)

    def keep_in_extra(self, key: str) -> bool:
        """Keep a value that the job does not use. Report it and return False if it is not data."""
        try:
            kept = {str.__str__(key): freeze(self.spec[key])}
        except BadValue as bad:
            self.problems.append(bad.at(key))
            return False
        self.fields["extra"] = FrozenDict(self.fields.get("extra", {}) | kept)
        return True

    def read_trigger(self) -> None:
        given = [key for key in self.spec if key in TRIGGER_READERS and _is_set(key, self.spec)]
        fmt = self.read("once_fmt", TRIGGER_READERS["once_fmt"]) if "once_fmt" in given else None
        if fmt and "once" not in given:
            unused = BadValue("unused-key", "this has no effect without `once`", "remove it")
            self.problems.append(unused.at("once_fmt", "warning"))
        found = {}
        if units := [key for key in given if key in UNITS]:
            found[units[0]] = self.read_interval(units)
        options = {"cron": (), "when": (self.context.whens,), "once": (fmt,)}
        for key in (key for key in given if key in options):
            found[key] = self.read(key, TRIGGER_READERS[key], *options[key])
        trigger = next(iter(found.values())) if found else self.implied_trigger()
        if len(keys := list(found)) > 1:
            message = f"{' and '.join(keys)} each say when to run, and a job has one trigger"
            hint = "keep one, or write a job for each; `range`, `after` and `until` limit a trigger"
            self.error("conflicting-triggers", message, hint, keys[-1])
        if trigger is None or len(found) > 1:
            self.unread.add("trigger")
        else:
            self.fields["trigger"] = trigger

    def read_interval(self, units: list[str]) -> Every | None:
        amounts = {key: self.read(key, _values.amount) for key in units}
        try:
            return None if None in amounts.values() else _every(**amounts)
        except BadValue as bad:
            self.problems.append(bad.at(max(units, key=amounts.__getitem__)))
            return None

    def implied_trigger(self) -> Trigger | None:
        """Return the trigger of a job that has no key for one."""
        if self.fields.get("run_explicit"):
            return When(*self.fields.pop("run_explicit"))
        if self.fields.get("run_on_start") and not means_trigger(self.spec):
            return OnStart()
        hint = "add seconds, minutes, hours, days, cron, when or once"
        self.error("no-trigger", "nothing says when to run, so the job never would", hint)
        return None

    def check_call(self) -> None:
        name, functions = self.fields.get("function"), self.context.functions
        if name is None and "function" not in self.unread:
            self.unread.add("function")
            hint = "add one, such as `function: test.ping`"
            self.error("no-function", "the job names no function", hint, "function")
        if name is None or functions is None:
            return
        args, kwargs = self.fields.get("args", ()), self.fields.get("kwargs", {})
        if name not in functions:
            self.problems.append(unknown_function(name, functions, key_for("function", self.spec)))
        elif not self.unread & _CALL and (found := check_call(name, functions, args, kwargs)):
            # A missing argument is reported at whichever of the two keys the job has.
            field = "kwargs" if kwargs and (found.key == "kwargs" or not args) else "args"
            self.error(found.code, found.message, found.hint, key_for(field, self.spec))


def _not_a_job(name: object, spec: object) -> Problem:
    if isinstance(spec, Mapping):
        message = f"it has over {_MAX_KEYS} keys"
        return problem("error", "not-a-job", message, "check the indentation")
    hint = "write its keys, such as function and minutes, indented under its name"
    if _values.as_mapping(spec):
        hint = "remove the dash before each of its keys"
    elif isinstance(name, str) and name in KNOWN:
        hint = "this is a key of a job, so indent it under a job's name"
    elif name in _BESIDE_SCHEDULE:
        hint = "this is an option of Salt's, which stands beside `schedule`, not under it"
    elif isinstance(name, str) and (setting := nearest(name, SETTINGS, 0.65)):
        hint = f"did you mean the setting '{setting}'?"
    return problem("error", "not-a-job", f"a job must be a mapping, not {kind(spec)}", hint)
