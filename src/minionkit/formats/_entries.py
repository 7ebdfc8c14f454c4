"""The checks of a file's jobs, which `load_schedule`, the store and `minionkit check` share.

They take plain data too. A problem has a line if its mapping knows one.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from minionkit._messages import quoted
from minionkit._yaml import Unquoted, entries, line_of
from minionkit.formats._states import holds_states
from minionkit.formats._syntax import JINJA, RENDER_HINT
from minionkit.jobs import Job, Problem
from minionkit.jobs._internal import (
    KEYS,
    KNOWN,
    SETTINGS,
    TRIGGER_KEYS,
    Functions,
    check_job,
    looks_like_job,
    problem,
    texts_in,
)

OnJinja = Literal["ignore", "warn", "refuse"]
MISSPELT_SCHEDULE = re.compile(r"\W*s[ch]{1,2}[ae]?d[a-z]{1,3}e?[sdr]?\W*", re.IGNORECASE)
# These hold the application's own data, in which any text and any shape is legitimate.
DATA_KEYS = tuple(name for name, key in KEYS.items() if key.kind in ("list", "mapping"))


def aliases_in(top: Any, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the `whens` for a file: the caller's, over its own, over those in its `grains`."""
    found: dict[str, Any] = {}
    for parent in (top.get("grains"), top) if isinstance(top, dict) else ():
        if isinstance(parent, dict) and isinstance(parent.get("whens"), dict):
            found |= {k: v for k, v in parent["whens"].items() if isinstance(k, str)}
    return {**found, **(given or {})}


def is_job(value: Any) -> bool:
    """Tell whether `value` has both a function and a trigger, and so is surely a job."""
    return looks_like_job(value) and ("run_on_start" in value or not TRIGGER_KEYS.isdisjoint(value))


def read_entry(
    name: Any,
    spec: Any,
    functions: Functions | None,
    whens: Mapping[str, Any],
    *,
    line: int | None = None,
    jinja: OnJinja = "warn",
) -> tuple[Job | None, tuple[Problem, ...]]:
    """Return one job of a file, or None if it is refused, and its problems.

    To the problems of `check_job` it adds those of YAML: a job indented too far, missing quotes
    and Jinja. Salt does not render config, so by default a job that is valid with its braces runs,
    with a warning. `line` is that of its name.
    """
    job, found = check_job(name, spec, functions=functions, whens=whens, line=line)
    keys = spec if isinstance(spec, dict) else {}
    for key, value in ((None, name), *keys.items()):
        if _is_flat(value):
            continue
        at = line_of(spec, key) or line
        texts = [*filter(JINJA.search, texts_in(value))] if jinja != "ignore" else []
        if key not in DATA_KEYS and is_job(value):
            message = f"this job is indented inside {quoted(name)}, so it is never run"
            hint = "indent it exactly one level under 'schedule:'"
            found += (problem("error", "outside-schedule", message, hint, key, line=at),)
        elif texts and key not in DATA_KEYS and (key is None or key in KNOWN):
            job = None if jinja == "refuse" else job
            what = "unrendered-jinja", "this is Jinja that has not been rendered", RENDER_HINT
            # Any other problem with such a value would mislead.
            found = tuple(each for each in found if key is None or each.key != key)
            found += (problem("warning" if job else "error", *what, name, key, line=at),)
        elif key in DATA_KEYS and any(isinstance(text, Unquoted) for text in texts):
            message = "this looks like Jinja that has not been rendered, and is passed on as it is"
            hint = "render the file, or quote the text if it is meant as it stands"
            found += (problem("warning", "unrendered-jinja", message, hint, name, key, line=at),)
        if key in ("args", "job_args") and any(map(_is_split, value)):
            message = "an argument has a colon in it, so YAML reads it as a mapping, not text"
            hint = "if it is meant as text, put all of it in single quotes"
            found += (problem("warning", "needs-quotes", message, hint, name, key, line=at),)
    return job, found


def _is_flat(value: object) -> bool:
    """Tell whether a value, like most, has no brace or nesting that could hide a mistake."""
    for item in value if isinstance(value, list) else (value,):
        if "{" in item if isinstance(item, str) else isinstance(item, (dict, list)):
            return False
    return True


def _is_split(argument: object) -> bool:
    keys = [*argument] if isinstance(argument, dict) else []
    return len(keys) == 1 and isinstance(keys[0], Unquoted) and " " in keys[0]


def misplaced(top: dict[Any, Any], *, is_config: bool = True) -> Iterator[Problem]:
    """Find the jobs, states and settings among a file's top-level keys other than `schedule`."""
    if is_config and holds_states(top):
        message = "the file has both a 'schedule:' key and states, and the states are not read"
        hint = "salt applies states and reads config from separate files: split this one"
        yield problem("error", "outside-schedule", message, hint, line=1)
    for key, value, line in entries(top):
        if key in SETTINGS and is_config and not is_job(value):
            message = "this stands outside 'schedule:', so it has no effect on the jobs"
            hint = "indent it under 'schedule:', or under a job"
            yield problem("warning", "outside-schedule", message, hint, key=key, line=line)
        elif key not in ("minionkit", "minionkit_store") and not (key == "schedule" and is_config):
            hint = "indent it one level under a top-level 'schedule:' key"
            if MISSPELT_SCHEDULE.fullmatch(str(key)) and not (is_config or "schedule" in top):
                hint = f"rename {quoted(key)} to 'schedule'"
            for (*above, name), at in _jobs_within(value, (key,), line):
                under = f", under {quoted(':'.join(map(str, above)))}" if above else ""
                message = f"this job stands outside 'schedule:'{under}, so it is never run"
                yield problem("error", "outside-schedule", message, hint, name, line=at)


def _jobs_within(
    value: Any, path: tuple[Any, ...], line: int | None
) -> Iterator[tuple[tuple[Any, ...], int | None]]:
    """Find what looks like a job, unless it is a state or defaults that aliases use."""
    is_exempt = getattr(value, "anchor", None) or path[-1] == "schedule.present"
    if not isinstance(value, dict) or is_exempt:
        return
    if is_job(value) or (len(path) == 1 and looks_like_job(value) and value.keys() <= KNOWN):
        yield path, line
    else:
        for key, item, at in entries(value):
            yield from _jobs_within(item, (*path, key), at)
