"""Judges a key that a job does not have.

A slip is such a key that plainly stands for a real one: a typo, the same word in another style, or
another scheduler's name for it. Ignoring a slip runs the job when or as its author did not mean,
so it is an error, unless the job would be the same with it corrected. Other keys only warn.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from minionkit._messages import quoted
from minionkit.jobs._function_text import is_name
from minionkit.jobs._keys import (
    CALL_OPTIONS,
    KEYS,
    TRIGGER_KEYS,
    TRIGGER_READERS,
    key_for,
    looks_like_job,
)
from minionkit.jobs._problems import Problem, nearest, one_typo_apart, problem
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.triggers import UNITS, When, in_largest_unit
from minionkit.jobs._values import as_mapping, duration_seconds, flag, if_valid, number

# The keys to change in a spec. None deletes a key.
Patch = dict[Any, Any]

_READERS = {key: each.read for key, each in KEYS.items()} | TRIGGER_READERS
# These only label a job or route its result, so a slip for one of them does not refuse the job.
_LABELS = ("name", "metadata", "jid_include", "return")
# Other words for our keys, in lower case and without separators. An application may use the same
# word for data of its own, so one counts only if its value fits, and the job lacks our key.
_SYNONYMS = {
    "function": "task",
    "args": "arguments params parameters funargs",
    "kwargs": "arguments params parameters kw kwds keywords funkwargs",
    "enabled": "active isenabled isactive",
    "dry_run": "test noop dry checkmode",
    "run_on_start": "onstart onstartup runatstart runatstartup runonboot",
    "maxrunning": "maxinstances",
    "timezone": "tz zone",
    "when": "at",
    "seconds": "sec secs",
    "minutes": "min mins",
    "hours": "hrs",
    "cron": "crontab",
    "after": "start startdate starttime startat notbefore",
    "until": "end enddate endtime endat notafter before",
    "range": "window duringrange",
    "skip_during_range": "skiprange skipduring skipwindow",
    "splay": "jitter",
    "retries": "retry maxretries",
    "max_late": "misfiregracetime",
}
_TURN_OFF = ("isdisabled", "pause", "paused", "suspend", "suspended", "inactive", "skip")
_ANY_TRIGGER = ("every", "interval", "period", "frequency", "schedule", "time", "trigger")
# Ordinary words that happen to be one letter from a key.
_WORDS = ("alter", "util", "spray", "crown", "one", "functions", "whens", "maxrate", "maxdate")
_CRON_FIELDS = frozenset({"minute", "hour", "daymonth", "month", "dayweek"})  # as in cron.present
_WINDOW_PARTS = ("start", "end", "invert")
_SPLAY_ENDS = {"min_splay": "start", "splay_min": "start", "max_splay": "end", "splay_max": "end"}


class Advice(NamedTuple):
    """What to do about a key: in words, and as a patch if the intent is plain."""

    hint: str
    patch: Patch | None = None
    slip_for: str | None = None  # the real key, if ignoring this one changes the job's runs


def check_other_key(key: str, spec: Mapping[Any, Any]) -> Problem | None:
    """Report a key that fills none of the job's fields."""
    if key in CALL_OPTIONS and (spec[key] is None or spec[key] is CALL_OPTIONS[key]):
        return None
    hint, _, slip_for = advice(key, spec)
    if slip_for:
        message = f"this looks like a slip for `{slip_for}`, and the job would run without it"
        return problem("error", "misspelt-key", message, hint, key=key)
    if key in CALL_OPTIONS:
        message = "this is an option of Salt's schedule.add, and has no effect in a job"
        return problem("warning", "unused-key", message, "remove it", key=key)
    if key == "skip_function":
        message, hint = "this has no effect inside a job", "move it up, beside the jobs"
        return problem("warning", "unused-key", message, hint, key=key)
    message = "this is not a known key, so it has no effect on when or how the job runs"
    return problem("warning", "unknown-key", message, hint, key=key)


def advice(key: str, spec: Mapping[Any, Any]) -> Advice:
    """Say what `key` was probably meant to be."""
    value = spec[key]
    if looks_like_job(value) and not _typo_for(_letters(key)):
        return Advice("this looks like a job of its own: put it one level under `schedule`")
    if found := _unindented(key, spec) or _slip(key, spec):
        return found
    if key in _SPLAY_ENDS:
        given = [each for each in _SPLAY_ENDS if each in spec]
        ends = {"start": 0, "end": spec.get("splay")} | {_SPLAY_ENDS[k]: spec[k] for k in given}
        patch = dict.fromkeys(given) | {"splay": ends} if _fits("splay", ends) else None
        return Advice("write the shortest and longest delay as `splay: {start: 1, end: 9}`", patch)
    if key == "whens":
        return Advice("aliases stand beside `schedule`, or are passed as `whens=`")
    if "." in key and is_name(key) and not looks_like_job(spec):
        return Advice(f"write `function: {key}`", {key: None, "function": {key: value}})
    for owner in ("kwargs", "job_kwargs"):
        if spec.get(owner, {}) is None:
            return Advice(f"`{owner}` is empty: indent this under it")
    near = "seconds" if key in _ANY_TRIGGER and value else _nearest_key(key)
    if near and _fits(near, value) and not _is_taken(near, spec):
        return Advice(f"did you mean {quoted(near)}?")
    return Advice("put it under kwargs or args if it is an argument; else it is the application's")


def _unindented(key: str, spec: Mapping[Any, Any]) -> Advice | None:
    """Put a misplaced start, end or invert under the key that it should be indented under."""
    if key not in _WINDOW_PARTS:
        return None
    owners = [each for each in ("range", "skip_during_range", "splay") if each in spec]
    owners = [each for each in owners if spec[each] is None] or owners or ["range"]
    misplaced, patches = {each: spec[each] for each in _WINDOW_PARTS if each in spec}, {}
    for owner in owners:
        inside = as_mapping(spec.get(owner) or {}) or {}
        if misplaced.keys().isdisjoint(inside) and _fits(owner, whole := {**inside, **misplaced}):
            patches[owner] = dict.fromkeys(misplaced) | {owner: whole}
    if not patches:
        return None
    owner, *others = patches
    hint = f"indent it under `{'` or `'.join(patches)}`"
    return Advice(hint, None if others else patches[owner], owner)


def _slip(key: str, spec: Mapping[Any, Any]) -> Advice | None:
    word, value = key, spec[key]
    if value is None and (joined := re.fullmatch(r"(\w+)[:=](.+)", key)):  # `enabled:false`
        word, value = joined.groups()
    meant = _meant(_letters(word), value, spec)
    if meant is None or value is None:
        return None
    ((real, value),) = meant.items()
    hint = f"did you mean {quoted(real)}?"
    if not _fits(real, value):
        hint += " If so, its value must change too"
    elif isinstance(value, bool):
        hint = f"write `{real}: {str(value).lower()}`"
    function = spec.get(key_for("function", spec))
    if word == "test" and value and isinstance(function, str) and function.startswith("state."):
        return _test_run(key, spec)
    if _changes_nothing(real, value, spec):
        return Advice(hint, {key: None, _key(real, spec): value})
    slip_for = None if real.startswith(_LABELS) else real
    if word in _CRON_FIELDS and len(_CRON_FIELDS.intersection(spec)) > 1:
        hint = "write one trigger: a time of day under `cron` or `when`, or an interval"
        return Advice(hint, None, slip_for)
    if _is_taken(real, spec):
        hint = "the job says this under another key already: change that one, and remove this"
        return Advice(hint, None, slip_for)
    return Advice(hint, {key: None, real: value}, slip_for)


def _test_run(key: str, spec: Mapping[Any, Any]) -> Advice | None:
    """Advise on `test: true` beside a state function, which has a test mode of its own."""
    owner = key_for("kwargs", spec)
    kwargs = as_mapping(spec.get(owner) or {})
    if (kwargs and if_valid(flag, kwargs.get("test"))) or _changes_nothing("dry_run", True, spec):
        return None
    hint = "put it under kwargs to pass it to the function, or use `dry_run` to launch nothing"
    patch = None if kwargs is None else {key: None, owner: {**kwargs, "test": True}}
    return Advice(hint, patch, "dry_run")


def _meant(word: str, value: object, spec: Mapping[Any, Any]) -> Patch | None:
    """Return the real key that `word` stands for, with its value."""
    if real := _typo_for(word):
        return {real: value}
    switch = if_valid(flag, value)
    if switch is not None and (word in _TURN_OFF or _is_typo(word, "disabled")):
        return {"enabled": not switch}
    if word == "disabled" and isinstance(value, str) and value:  # the reason for it
        return {"enabled": False}
    if word in ("week", "weeks") and (weeks := number(value)) and not _is_taken("days", spec):
        return {"days": 7 * weeks}
    if word in _ANY_TRIGGER:
        return None if _is_taken("cron", spec) else trigger_for(value)
    for real, words in _SYNONYMS.items():
        if word in words.split() and _fits(real, value):
            if real in KEYS and KEYS[real].kind == "flag":
                return {real: switch}
            return None if _is_taken(real, spec) else {real: value}
    return None


@functools.lru_cache(maxsize=256)
def _nearest_key(key: str) -> str | None:
    return nearest(key, _READERS, 0.7)


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


@functools.lru_cache(maxsize=256)  # every job of a file may have the same key
def _typo_for(word: str) -> str | None:
    keys = {_letters(key): key for key in _READERS}
    if word in keys or word in _WORDS:
        return keys.get(word)
    if word == "arg":
        return "args"
    # A long key is still plain with a second mistake in it.
    near = [each for each in keys if _is_typo(word, each)]
    return keys.get(near[0] if near else nearest(word, (k for k in keys if k[9:]), 0.85) or "")


def _is_typo(word: str, key: str) -> bool:
    """Whether `word` is one typo from `key`. With another first letter, a short one is a word."""
    if len(key) < 4 or len(word) < 3:
        return word == key
    is_alike = word[0] == key[0] or len(key) > 5 or sorted(word) == sorted(key)
    return is_alike and one_typo_apart(word, key)


def _fits(key: str, value: object) -> bool:
    return if_valid(_READERS[key], value) is not None


def _is_taken(key: str, spec: Mapping[Any, Any]) -> bool:
    """Whether the job sets `key` already, or has a trigger that excludes it.

    A default does not count, since Salt writes some, such as `enabled: true`, into every job.
    """
    rivals = [key]
    if key in TRIGGER_KEYS - {"once_fmt"}:
        rivals += ["cron", "when", "once", *(() if key in UNITS else UNITS)]
    return any(_value(each, spec) != _default(each, spec) for each in rivals)


def _changes_nothing(key: str, value: object, spec: Mapping[Any, Any]) -> bool:
    """Whether the job is the same with `key: value` as it is now."""
    return _fits(key, value) and _value(key, spec) == _value(key, {**spec, _key(key, spec): value})


def _key(key: str, spec: Mapping[Any, Any]) -> str:
    return key_for(KEYS[key].field, spec) if key in KEYS else key


def _value(key: str, spec: Mapping[Any, Any]) -> object:
    """Return what the job holds for `key`, under any of its names. An empty value gives None."""
    given = spec.get(_key(key, spec))
    if given is None:
        return _default(key, spec)
    return (_READERS[key](given) or None) if _fits(key, given) else "unreadable"


def _default(key: str, spec: Mapping[Any, Any]) -> object:
    is_interval = any(spec.get(unit) is not None for unit in UNITS)
    return {"enabled": True, "run_on_start": is_interval or None, "maxrunning": 1}.get(key)


def trigger_for(value: object) -> Patch | None:
    """Return the trigger key that would take this text, with its value, or None."""
    if seconds := duration_seconds(value):
        return in_largest_unit(seconds)
    if not isinstance(value, str):
        return None
    if value.lower() in ("hourly", "daily", "weekly", "monthly", "yearly"):
        return {"cron": "@" + value.lower()}
    if value.lower() == "@reboot":
        return {"run_on_start": True}
    # A step that is longer than its field, as in `*/90 * * * *`.
    step = re.fullmatch(r"(0 )?\*/([1-9][0-9]{1,4}) (?(1)|\* )\* \* \*", value)
    if if_valid(Cron, value):
        return {"cron": value}
    if step:
        return {"hours" if step[1] else "minutes": int(step[2])}
    return {"when": value} if if_valid(When, value) else None


def means_trigger(spec: Mapping[Any, Any]) -> bool:
    """Whether a job with no trigger has a key that looks like an attempt at one."""
    words = {_letters(key) for key in spec if isinstance(key, str) and not key.startswith("_")}
    return not words.isdisjoint((*_ANY_TRIGGER, *_CRON_FIELDS))
