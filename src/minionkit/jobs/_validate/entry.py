"""Checks one entry of a schedule: its name and its spec. Adds the corrected spec to offer."""

from collections.abc import Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.jobs._keys import KNOWN
from minionkit.jobs._problems import Problem, as_text, kind, nearest, problem
from minionkit.jobs._settings import SETTINGS, reserved_name
from minionkit.jobs._suggest.spec import corrected
from minionkit.jobs._validate.arguments import MAX_KEY, fits_as_key, has_surrogate
from minionkit.jobs._validate.signature import Functions
from minionkit.jobs._validate.spec import MAX_KEYS, SpecReader
from minionkit.jobs._validate.values import as_mapping

_BESIDE_SCHEDULE = ("loop_interval", "schedule_returner", "scheduler_before_connect")


def check_entry(
    name: object,
    spec: object,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> tuple[dict[str, Any] | None, tuple[Problem, ...]]:
    """Return the fields of the job, or None if it is refused, and all of its problems."""
    problems = check_name(name)
    fields = suggestion = None
    if (type(spec) is dict or isinstance(spec, Mapping)) and len(spec) <= MAX_KEYS:
        reader = SpecReader(name, spec, functions, whens)
        fields = reader.fields
        if not problems and not reader.problems:
            return fields, ()
        problems += reader.problems
        if any(each.suggestion for each in problems):
            suggestion = corrected(reader)
    else:
        problems.append(_not_a_job(name, spec))
        if (mapping := as_mapping(spec)) and len(mapping) <= MAX_KEYS:
            suggestion = corrected(SpecReader(name, mapping, functions, whens))
    problems.sort(key=lambda each: each.severity != "error")
    for index, each in enumerate(problems):
        offered = suggestion if each.suggestion or each.severity == "error" else None
        problems[index] = attrs.evolve(each, job=as_text(name), suggestion=offered)
    return (None if problems[0].severity == "error" else fields), tuple(problems)


def check_name(name: object) -> list[Problem]:
    """Report what is wrong with the name of a job."""
    if not isinstance(name, str):
        hint = "put the name in quotes, so that YAML reads it as text"
        return [problem("error", "bad-name", f"a job's name must be text, not {kind(name)}", hint)]
    if name in SETTINGS:
        return [reserved_name(name)]
    if 0 < len(name) < 80 and name.isprintable() and name[0] != " ":
        return []
    if not name.strip() or not fits_as_key(name) or has_surrogate(name):
        message = f"the name is blank, is broken text, or takes over {MAX_KEY} characters to write"
        return [problem("error", "bad-name", message, "give the job a short name")]
    if not name.isprintable() or name[0] == " ":
        message = "the name has a leading space or a character that cannot be seen"
        return [problem("warning", "unusual-name", message, "retype the name")]
    return []


def _not_a_job(name: object, spec: object) -> Problem:
    if isinstance(spec, Mapping):
        message = f"it has over {MAX_KEYS} keys"
        return problem("error", "not-a-job", message, "check the indentation")
    hint = "write its keys, such as function and minutes, indented under its name"
    if as_mapping(spec):
        hint = "remove the dash before each of its keys"
    elif isinstance(name, str):
        if name in KNOWN:
            hint = "this is a key of a job, so indent it under a job's name"
        elif name in _BESIDE_SCHEDULE:
            hint = "this is an option of Salt's, which stands beside `schedule`, not under it"
        elif setting := nearest(name, SETTINGS, 0.75):
            hint = f"did you mean the setting {quoted(setting)}?"
    return problem("error", "not-a-job", f"a job must be a mapping, not {kind(spec)}", hint)
