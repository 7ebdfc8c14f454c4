"""The checks of a file's jobs, which `load_schedule` and the store share.

`check_entry` and `outside_schedule` look only at data, so their results outlast a rewrite of the
file. `quoting_problems` looks at how hand-written YAML is spelt.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._salt_states import holds_states
from minionkit.formats._section import DATA_KEYS, Section, is_job, texts_in
from minionkit.formats._yaml.builder import KeyPath, Unquoted
from minionkit.formats._yaml.hints import RENDER_HINT
from minionkit.jobs import Job, Problem, Schedule
from minionkit.jobs._internal import (
    KNOWN,
    SETTINGS,
    check_job,
    check_settings,
    in_context,
    looks_like_job,
    problem,
)

MISSPELT_SCHEDULE = re.compile(r"\W*s[ch]{1,2}[ae]?d[a-z]{1,3}e?[sdr]?\W*", re.IGNORECASE)
# `{{.Name}}` and `{{json .}}` are Go's templates, as passed to docker or kubectl.
_JINJA = re.compile(r"\{%[-+]?\s*[a-z]|\{\{-?\s*(?![\s.-]|\w+ \.)")


def aliases_in(top: Any, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the `whens` for a file: the caller's, over its own, over those in its `grains`."""
    found: dict[str, Any] = {}
    for holder in (top.get("grains"), top) if isinstance(top, dict) else ():
        if isinstance(holder, dict) and isinstance(holder.get("whens"), dict):
            found |= {k: v for k, v in holder["whens"].items() if isinstance(k, str)}
    return {**found, **(given or {})}


def check_section(section: Section, functions: Any, whens: Mapping[str, Any]) -> Schedule:
    """Return the schedule of one section, with a line for each problem."""
    settings, found = check_settings(section.specs, functions=functions)
    problems = [attrs.evolve(each, line=section.line(each.job or each.key)) for each in found]
    jobs = {}
    jinja = not section.is_output and may_hold_jinja(section.document.text)
    for name, spec in section.specs.items():
        if name not in SETTINGS:
            job, found = check_entry(name, spec, functions, whens, jinja, section.is_template)
            problems += [with_line(each, name, section.line) for each in found]
            if job:
                jobs[job.name] = job
    return Schedule(jobs, settings, [*in_context(problems, settings), *quoting_problems(section)])


def may_hold_jinja(text: str) -> bool:
    """Test raw text quickly, so that most files need no search for Jinja."""
    return "{{" in text or "{%" in text


def check_entry(
    name: Any,
    spec: Any,
    functions: Any,
    whens: Mapping[str, Any],
    find_jinja: bool,
    is_template: bool = False,
) -> tuple[Job | None, tuple[Problem, ...]]:
    """Return one job of a file, or None if it is refused, and its problems.

    Salt renders a template, so there Jinja refuses a job. It does not render config, so there a
    job that is valid with its braces runs, with a warning.
    """
    job, problems = check_job(name, spec, functions=functions, whens=whens)
    if problems and isinstance(spec, dict):  # a nested job is always an unknown key too
        message = f"this job is indented inside {quoted(name)}, so it is never run"
        hint = "indent it exactly one level under 'schedule:'"
        nested = [key for key, value in spec.items() if key not in DATA_KEYS and is_job(value)]
        problems += tuple(problem("error", "outside-schedule", message, hint, k) for k in nested)
    if find_jinja and (keys := _keys_with_jinja(name, spec)):
        job = None if is_template else job
        message = "this is Jinja that has not been rendered"
        # Any other problem with such a value would mislead.
        problems = tuple(found for found in problems if found.key is None or found.key not in keys)
        problems += tuple(
            problem(
                "warning" if job else "error", "unrendered-jinja", message, RENDER_HINT, name, k
            )
            for k in keys
        )
    return job, problems


def with_line(found: Problem, name: Any, line: Callable[[Any, Any], int | None]) -> Problem:
    """Return a problem of the entry `name` with its line. `line` takes a name and a key."""
    key = found.job if found.code == "outside-schedule" else found.key
    return attrs.evolve(found, line=line(name, key))


def quoting_problems(section: Section) -> Iterator[Problem]:
    """Find arguments that lack quotes, in YAML that a person wrote."""
    document = section.document
    if section.is_output or document.is_store or document.is_json:
        return
    for name, spec in section.specs.items():
        for key in ("args", "job_args") if isinstance(spec, dict) else ():
            if isinstance(spec.get(key), list) and any(map(_is_split_text, spec[key])):
                message = "an argument has a colon in it, so YAML reads it as a mapping, not text"
                hint = "if it is meant as text, put all of it in single quotes"
                line = section.line(name, key)
                yield problem("warning", "needs-quotes", message, hint, name, key, line=line)
    for name, key, kind in section.unquoted():
        if kind is Unquoted.TEMPLATE and key in DATA_KEYS and _has_jinja(section.specs[name][key]):
            message = "this looks like Jinja that has not been rendered, and is passed on as it is"
            hint = "render the file first, or put the text in quotes if it is meant as it stands"
            line = section.line(name, key)
            yield problem("warning", "unrendered-jinja", message, hint, name, key, line=line)


def _is_split_text(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and " " in str(*value)


def _keys_with_jinja(name: Any, spec: Any) -> list[str | None]:
    """Return the keys with Jinja, and None for the name. In arguments it may be meant as data."""
    values = {None: name}
    if isinstance(spec, dict):
        values |= {k: v for k, v in spec.items() if k in KNOWN and k not in DATA_KEYS}
    return [key for key, value in values.items() if _has_jinja(value)]


def _has_jinja(value: object) -> bool:
    return any(_JINJA.search(text) for text in texts_in(value))


def outside_schedule(
    top: Any, line: Callable[..., int | None], aliased: set[int], *, is_config: bool = True
) -> Iterator[Problem]:
    """Find the jobs, states and settings among a file's other top-level keys."""
    if is_config and holds_states(top):
        message = "the file has both a 'schedule:' key and states, and the states are not read"
        hint = "salt applies states and reads config from separate files: split this one"
        yield problem("error", "outside-schedule", message, hint, line=1)
    for key, value in top.items():
        if key in SETTINGS and is_config and not is_job(value):
            message = "this stands outside 'schedule:', so it has no effect on the jobs"
            hint = "indent it under 'schedule:', or under a job"
            yield problem("warning", "outside-schedule", message, hint, key=key, line=line(key))
        elif key != "minionkit" and not (key == "schedule" and is_config):
            hint = "indent it one level under a top-level 'schedule:' key"
            if MISSPELT_SCHEDULE.fullmatch(str(key)) and not (is_config or "schedule" in top):
                hint = f"rename {quoted(key)} to 'schedule'"
            for path in _jobs_within(value, (key,), aliased):
                under = f", under {quoted(':'.join(map(str, path[:-1])))}" if path[1:] else ""
                message = f"this job stands outside 'schedule:'{under}, so it is never run"
                yield problem(
                    "error", "outside-schedule", message, hint, path[-1], line=line(*path)
                )


def _jobs_within(value: Any, path: KeyPath, aliased: set[int]) -> Iterator[KeyPath]:
    """Find what looks like a job, unless it is a state or a template that aliases use."""
    if not isinstance(value, dict) or id(value) in aliased or path[-1] == "schedule.present":
        return
    if is_job(value) or (len(path) == 1 and looks_like_job(value) and value.keys() <= KNOWN):
        yield path
    else:
        for key, item in value.items():
            yield from _jobs_within(item, (*path, key), aliased)
