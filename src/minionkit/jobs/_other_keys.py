"""Judges a key that a job does not have, or an entry of a schedule that is no job.

A slip is such a key that plainly stands for a real one: a typo, the same word in another style, or
another scheduler's name for it. Ignoring a slip runs the job when or as its author did not mean,
so it is an error, unless the job would be the same with it corrected. Other keys only warn.
"""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from minionkit._messages import quoted
from minionkit.jobs import _keys
from minionkit.jobs._keys import CALL_OPTIONS, KEYS, Patch, Spec, key_for, looks_like_job
from minionkit.jobs._problems import Problem, if_valid, kind, near_words, one_typo_apart, problem
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.triggers import UNITS, When, in_largest_unit
from minionkit.jobs._values import as_mapping, duration_seconds, flag, number

# These only label a job or route its result, so a slip for one of them does not refuse the job.
_LABELS = ("name", "metadata", "jid_include", "return")
# Other words for our keys, in lower case and without separators. An application may use the same
# word for data of its own, so one counts only if its value fits, and the job lacks our key.
_SYNONYMS = {
    "function": "task",
    "args": "argument arguments params parameters funargs funcargs functionargs argv",
    "kwargs": "arguments params parameters kw kwds keywords funkwargs funckwargs keywordargs",
    "enabled": "active activated isenabled isactive enabel",
    "dry_run": "test noop dry checkmode testmode testrun",
    "run_on_start": "onstart onstartup runatstart runatstartup runonstartup runonboot",
    "maxrunning": "maxinstances maxconcurrent",
    "once_fmt": "onceformat",
    "timezone": "tz zone tzinfo tzname crontz",
    "when": "at runat",
    "seconds": "sec secs",
    "minutes": "min mins",
    "hours": "hr hrs",
    "cron": "crontab",
    "after": "start startdate starttime startat notbefore",
    "until": "end enddate endtime endat notafter before till til",
    "range": "window duringrange timerange",
    "skip_during_range": "skip skiprange skipduring skipwindow skipinrange skipbetween",
    "splay": "jitter maxsplay splaymax splayseconds",
    "timeout": "timeoutseconds timeoutsecs timeoutsec",
    "retries": "retry retrys maxretries",
    "retry_delay": "retryinterval retrywait retrydelayseconds",
    "max_late": "misfiregracetime",
}
_TURN_OFF = r"(is)?(disabled|paused?|suspend(ed)?|inactive|deactivated?)|skip|off"
_ANY_TRIGGER = ("every", "interval", "period", "frequency", "schedule", "time", "trigger")
# Ordinary words that happen to be near a key.
_WORDS = ("functions", "whens", "maxrate", "maxdate", "retried", "retired", "dags", "fund")
_CRON_FIELDS = frozenset({"minute", "hour", "daymonth", "month", "dayweek"})  # as in cron.present
_WINDOW_PARTS = ("start", "end", "invert")
_BESIDE_SCHEDULE = ("whens", "loop_interval", "schedule_returner", "scheduler_before_connect")
_BESIDE_HINT = "this is an option of Salt's, which stands beside `schedule`, not under it"


class Advice(NamedTuple):
    """What to do about a key: in words, and as a patch if the intent is plain."""

    hint: str
    patch: Patch | None = None
    slip_for: str | None = None  # the real key, if ignoring this one changes the job's runs


def check_other_key(key: str, spec: Spec) -> list[Problem]:
    """Report a key that fills none of the job's fields."""
    is_default = key in CALL_OPTIONS and (spec[key] is None or spec[key] is CALL_OPTIONS[key])
    if is_default or key in _keys.BOOKKEEPING or key.startswith("_"):
        return []
    hint, _, slip_for = advice(key, spec)
    if slip_for:
        message = f"this looks like a slip for `{slip_for}`, and the job would run without it"
        return [problem("error", "misspelt-key", message, hint, key=key)]
    code = "unused-key"
    if key in CALL_OPTIONS:
        message, hint = "this is an option of Salt's schedule.add, not of a job", "remove it"
    elif key == "skip_function":
        message, hint = "this has no effect inside a job", "move it up, beside the jobs"
    else:
        code, message = "unknown-key", "this is not a known key, so it has no effect on the job"
    return [problem("warning", code, message, hint, key=key)]


def not_a_job(name: object, value: object) -> Problem:
    """Report an entry of a schedule whose value is no job."""
    message = f"a job must be a mapping, not {kind(value)}"
    hint = "write its keys, such as function and minutes, indented under its name"
    if setting := setting_meant(name, value):
        message = f"this looks like a slip for {quoted(setting)}, so no job runs until it is fixed"
        hint = advice(str(name), {name: value}).hint
    elif as_mapping(value):
        hint = "remove the dash before each of its keys"
    elif isinstance(name, str) and name in _keys.KNOWN:
        hint = "this is a key of a job, so indent it under a job's name"
    elif name in _BESIDE_SCHEDULE:
        hint = _BESIDE_HINT
    elif isinstance(name, str) and (near := near_words(name, _keys.SETTINGS, 0.65)):
        hint = f"did you mean the setting {quoted(near[0])}?"
    return problem("error", "not-a-job", message, hint)


def setting_meant(name: object, value: object) -> str | None:
    """Return the setting that forbids runs, if an entry such as `disabled: true` stands for it."""
    if looks_like_job(value) or not isinstance(name, str) or name in _keys.SETTINGS:
        return None
    slip = _slip(name, {name: value})
    # A mapping under such a name as `enable` is a job that lacks its function.
    fitting = ("skip_during_range",) if isinstance(value, Mapping) else _keys.FORBID_RUNS
    return slip.slip_for if slip and slip.slip_for in fitting else None


def advice(key: str, spec: Spec) -> Advice:
    """Say what `key` was probably meant to be."""
    if looks_like_job(spec[key]) and not _typo_for(_letters(key)):
        return Advice("this looks like a job of its own: put it one level under `schedule`")
    if found := _unindented(key, spec) or _slip(key, spec):
        return found
    if "splay" in key:
        return Advice("write the shortest and longest delay as `splay: {start: 1, end: 9}`")
    if key in _BESIDE_SCHEDULE:
        return Advice(_BESIDE_HINT)
    for owner in ("kwargs", "job_kwargs"):
        if spec.get(owner, {}) is None:
            return Advice(f"`{owner}` is empty: indent this under it")
    return Advice("put it under kwargs or args if it is an argument; else it is the application's")


def _unindented(key: str, spec: Spec) -> Advice | None:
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


def _slip(key: str, spec: Spec) -> Advice | None:
    word, value = key, spec[key]
    if value is None and (joined := re.fullmatch(r"(\w+)[:=](.+)", key)):  # `enabled:false`
        word, value = joined.groups()
    if value is None or not (meant := _meant(_letters(word), value, spec)):
        return None
    ((real, value),) = meant.items()
    patch = {key: None, key_for(real, spec): value}
    hint = f"did you mean {quoted(real)}?"
    if not _fits(real, value):
        hint += " If so, its value must change too"
    elif isinstance(value, bool):
        hint = f"write `{real}: {str(value).lower()}`"
    if _said(real, spec) == _said(real, {**spec, **patch}):
        return Advice(hint, patch)
    slip_for = None if real.startswith(_LABELS) else real
    function = spec.get(key_for("function", spec))
    if key == "test" and value and isinstance(function, str) and function.startswith("state."):
        return _test_run(spec)
    if _letters(word) in _ANY_TRIGGER and not trigger_for(spec[key]):
        return Advice(hint, None, slip_for)  # the unit is a guess
    if word in _CRON_FIELDS and len(_CRON_FIELDS.intersection(spec)) > 1:
        hint = "write one trigger: a time of day under `cron` or `when`, or an interval"
        return Advice(hint, None, slip_for)
    if _is_taken(real, spec):
        hint = "the job says this under another key already: change that one, and remove this"
        return Advice(hint, None, slip_for)
    return Advice(hint, patch, slip_for)


def _test_run(spec: Spec) -> Advice | None:
    """Advise on `test: true` beside a state function, which has a test mode of its own."""
    owner = key_for("kwargs", spec)
    kwargs = as_mapping(spec.get(owner) or {})
    if kwargs and if_valid(flag, kwargs.get("test")):
        return None
    hint = "put it under kwargs to pass it to the function, or use `dry_run` to launch nothing"
    patch = None if kwargs is None else {"test": None, owner: {**kwargs, "test": True}}
    return Advice(hint, patch, "dry_run")


def _meant(word: str, value: object, spec: Spec) -> Patch | None:
    """Return the real key that `word` stands for, with its value."""
    if real := _typo_for(word):
        return {real: value}
    switch = if_valid(flag, value)
    is_disabled = one_typo_apart(word, "disabled") or one_typo_apart(word, "disable")
    if switch is not None and (is_disabled or re.fullmatch(_TURN_OFF, word)):
        return {"enabled": not switch}
    if is_disabled and isinstance(value, str) and value:  # the reason for it
        return {"enabled": False}
    if word in ("week", "weeks") and (weeks := number(value)):
        return {"days": 7 * weeks}
    if word in _ANY_TRIGGER and not (_is_taken("cron", spec) or _is_taken("run_explicit", spec)):
        return trigger_for(value) or {"seconds": value}
    for real in _may_stand_for(word):
        if KEYS[real].read is flag and switch is not None:
            return {real: switch}
        if _fits(real, value) and (one_typo_apart(word, real) or not _is_taken(real, spec)):
            return {real: value}
    return None


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


_KEYS_BY_LETTERS = {_letters(key): key for key in KEYS}


@functools.lru_cache(maxsize=256)  # the search is slow, and every job may have the same key
def _typo_for(word: str) -> str | None:
    """Return the key that `word` misspells beyond doubt."""
    if word in _KEYS_BY_LETTERS or word in _WORDS:
        return _KEYS_BY_LETTERS.get(word)
    for letters in (each for each in _KEYS_BY_LETTERS if one_typo_apart(word, each)):
        # A short key with another letter in it is often a word, such as `alter` or `nonce`.
        has_same_letters = sorted(re.sub(r"(.)\1", r"\1", word)) == sorted(letters)
        is_plain = len(letters) > 5 or has_same_letters or word in (letters[:-1], letters + "s")
        if is_plain and len(word) > 2:
            return _KEYS_BY_LETTERS[letters]
    return None


@functools.lru_cache(maxsize=256)
def _may_stand_for(word: str) -> list[str]:
    """Return the keys that `word` is a synonym of, or that it may misspell."""
    keys = [key for key, words in _SYNONYMS.items() if word in words.split()]
    if len(word) < 3 or word in _WORDS:
        return keys
    # A word that is much longer than a key has its own meaning, as `timeout_ms` does.
    alike = [each for each in _KEYS_BY_LETTERS if each[0] == word[0] and len(word) <= len(each) + 1]
    near = [each for each in alike if one_typo_apart(word, each)] or near_words(word, alike, 0.8)
    return keys + [_KEYS_BY_LETTERS[each] for each in near if each != "fun"]


def _fits(key: str, value: object) -> bool:
    return if_valid(KEYS[key].read, value) is not None


def _is_taken(key: str, spec: Spec) -> bool:
    """Whether the job sets `key` already, or has a trigger that excludes it."""
    rivals = [key]
    if key in _keys.TRIGGER_KEYS - {"once_fmt"}:
        rivals += ["cron", "when", "once", *(() if key in UNITS else UNITS)]
    return any(_said(each, spec) is not None for each in rivals)


def _said(key: str, spec: Spec) -> object:
    """Return what the job says for `key`, under any of its names, or None if that is the default.

    Salt writes some defaults, such as `enabled: true`, into every job.
    """
    if (given := spec.get(key_for(key, spec))) is None:
        return None
    if (value := if_valid(KEYS[key].read, given)) is None:
        return "unreadable"
    is_interval = any(spec.get(unit) is not None for unit in UNITS)
    default = {"enabled": True, "run_on_start": is_interval, "maxrunning": 1}.get(key, False)
    return None if (value or False) == default else value


def trigger_for(value: object) -> Patch | None:
    """Return the trigger key that would take this text, with its value, or None."""
    if seconds := duration_seconds(value):
        return in_largest_unit(seconds)
    if not isinstance(value, str):
        return None
    if value.lower() == "@reboot":
        return {"run_on_start": True}
    for expression in (value, "@" + value):  # `daily` stands for `@daily`
        if value.lower() != "midnight" and if_valid(Cron, expression):
            return {"cron": expression}
    # A step that is longer than its field, as in `*/90 * * * *`.
    if step := re.fullmatch(r"(0 )?\*/([1-9][0-9]{1,4}) (?(1)|\* )\* \* \*", value):
        return {"hours" if step[1] else "minutes": int(step[2])}
    return {"when": value} if if_valid(When, value) else None
