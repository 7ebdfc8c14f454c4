"""Reads a job's one trigger from the several keys that can spell it."""

import contextlib
import functools
import re
from collections.abc import Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.jobs._durations import duration_seconds, in_largest_unit
from minionkit.jobs._problems import BadValue, Problem, near_words, problem, problem_at
from minionkit.jobs._suggest.cron import explain_refusal
from minionkit.jobs._suggest.times import listed_times, trigger_patch
from minionkit.jobs._times.cron import Cron, on_either_day
from minionkit.jobs._times.moment import Moment, time_format
from minionkit.jobs._times.moment_syntax import HINT
from minionkit.jobs._times.triggers import UNITS, Every, Once, Trigger, When, whole_interval
from minionkit.jobs._validate.filters import read_times
from minionkit.jobs._validate.values import number


def read_trigger(
    given: dict[str, Any], whens: Mapping[str, Any] | None, problems: list[Problem]
) -> Trigger | None:
    """Return the trigger that the keys in `given` spell, or add the reasons why not."""
    if len(given) == 1:  # a fast path for most jobs; tests check that it agrees with the rest
        ((key, value),) = given.items()
        if key in UNITS and type(value) is int and (every := whole_interval(value * UNITS[key])):
            return every
        if key == "cron":
            try:
                return _cron(value)
            except BadValue:
                pass  # reported below
    return _any_trigger(given, whens, problems)


def _any_trigger(
    given: dict[str, Any], whens: Mapping[str, Any] | None, problems: list[Problem]
) -> Trigger | None:
    fmt = _once_format(given, problems)
    units = {key: value for key, value in given.items() if key in UNITS}
    found: dict[str, Trigger | None] = {}
    alone = len(given.keys() - {"once_fmt"}) == 1  # else a moved value would meet another trigger
    if units:
        found[next(iter(units))] = _interval(units, problems, alone=alone)
    for key, value in given.items():
        try:
            if key == "cron":
                found[key] = _cron(value)
            elif key in ("when", "once"):
                found[key] = _when(value, whens) if key == "when" else _once(value, fmt)
        except BadValue as bad:
            found[key], fault = None, problem_at(key, bad)
            # Moving `once` to another key would turn one run into many.
            movable = alone and key != "once" and not fault.suggestion
            problems.append(_misplaced(fault, value) if movable else fault)
    if len(found) == 1:
        return next(iter(found.values()))
    if found:
        message = f"{' and '.join(found)} each say when to run, and a job has one trigger"
        hint = "keep one, or write a job for each; `range`, `after` and `until` limit a trigger"
        # A template that fills in every unit with 0 means no interval.
        patch = dict.fromkeys(units) if all(number(each) == 0 for each in units.values()) else None
        code, last = "conflicting-triggers", [*found][-1]
        problems.append(problem("error", code, message, hint, key=last, patch=patch))
    else:
        message = "nothing says when to run, so the job never would"
        hint = "add seconds, minutes, hours, days, cron, when or once"
        problems.append(problem("error", "no-trigger", message, hint))
    return None


def _once_format(given: dict[str, Any], problems: list[Problem]) -> str | None:
    if "once_fmt" not in given:
        return None
    try:
        fmt = time_format(given["once_fmt"])
    except BadValue as bad:
        problems.append(problem_at("once_fmt", bad))
        return None
    if "once" not in given:
        message, patch = "this has no effect without `once`", {"once_fmt": None}
        unused = problem("warning", "unused-key", message, "remove it", key="once_fmt", patch=patch)
        problems.append(unused)
        return None
    return fmt


def _interval(units: dict[str, Any], problems: list[Problem], *, alone: bool) -> Every | None:
    amounts = {}
    for key, value in units.items():
        if (amount := number(value)) is not None and amount >= 0:
            amounts[key] = amount
        else:
            problems.append(_bad_amount(key, value, alone=alone))
    if len(amounts) < len(units):
        return None
    try:
        return Every(**amounts)
    except BadValue as bad:
        problems.append(problem_at(max(amounts, key=amounts.__getitem__), bad))
        return None


def _bad_amount(key: str, value: object, *, alone: bool) -> Problem:
    hint = "write a bare number; the key (seconds, minutes, hours or days) gives the unit"
    message = f"{quoted(value)} is not a number of 0 or more"
    if seconds := duration_seconds(value):
        fixed = in_largest_unit(seconds) if alone else {key: seconds / UNITS[key]}
        ((unit, amount),) = fixed.items()
        hint = f"write `{unit}: {amount}`"
        return problem("error", "bad-interval", message, hint, key=key, patch={key: None} | fixed)
    found = problem("error", "bad-interval", message, hint, key=key)
    # `hours: '1:30'` may be a length of time or a time of day, but cron can only be cron.
    patch = trigger_patch(value) if alone else None
    return _misplaced(found, value) if patch and "cron" in patch else found


def _misplaced(found: Problem, value: object) -> Problem:
    """Offer to move a value that is a good trigger, but stands under the wrong key."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    patch = trigger_patch(value)
    if found.key is None or patch is None:
        return found
    ((key, fixed),) = patch.items()
    hint = f"write `{key}: {'true' if fixed is True else quoted(fixed)}`"
    return attrs.evolve(found, hint=hint, suggestion={found.key: None} | patch)


_shared_cron = functools.lru_cache(maxsize=1024)(Cron)


def _cron(value: Any) -> Cron:
    """Read a cron expression."""
    if not isinstance(value, str):
        return Cron(value)  # raises the error for its type
    try:
        return _shared_cron(str.__str__(value))
    except BadValue as bad:
        # Release 0.1.0 ran `20 * tue#2` on either day. It can mean nothing else, so it still does.
        with contextlib.suppress(BadValue):  # then the first error stands
            return on_either_day(str.__str__(value))
        raise explain_refusal(value, bad) from None


def _when(value: object, whens: Mapping[str, Any] | None) -> When:
    """Read a time or a list of times, any of which may be one of the caller's aliases."""
    aliases = whens or {}

    def entry(item: Any) -> Moment:
        if not isinstance(item, str):
            return Moment.parse(item)
        try:
            return Moment.parse(aliases.get(item, item))
        except BadValue as bad:
            if item in aliases:
                message = f"the alias {quoted(item)} is not usable: {bad.message}"
                raise BadValue(bad.code, message, "correct it in `whens`") from None
            if near := near_words(item, (each for each in aliases if isinstance(each, str)), 0.8):
                hint = f"did you mean the alias {' or '.join(map(quoted, near))}?"
                raise bad.replace(hint=hint, fix=None if near[1:] else near[0]) from None
            if bad.hint == HINT and re.fullmatch(r"[A-Za-z _-]+", item):
                raise bad.replace(hint=f"{HINT}, or define it in `whens`", fix=None) from None
            raise

    try:
        return When(*read_times(value, entry))
    except BadValue as bad:
        raise bad.replace(fix=bad.fix or listed_times(value)) from None


def _once(value: Any, fmt: str | None) -> Once:
    """Read the time of a single run."""
    if isinstance(value, list | tuple):
        hint = "write one time, or list several under `when`"
        fix = value[0] if len(value) == 1 else None
        raise BadValue("bad-time", "this must be one time, not a list", hint, fix=fix)
    return Once(Moment.parse(value, fmt))
