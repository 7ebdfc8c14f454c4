"""Validates the jobs and settings that callers write, and turns them into lines."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from minionkit._messages import quoted
from minionkit.formats._internal import aliases_in
from minionkit.jobs import InvalidJob, Problem, Settings
from minionkit.jobs._internal import (
    INTERNAL_PREFIX,
    SETTINGS,
    BadValue,
    Functions,
    check_job,
    check_settings,
    flag,
    problem,
)
from minionkit.store._document import INTERNAL, LOCAL, Document, Entries, values
from minionkit.store._lines import Line, make_line
from minionkit.store._spelling import copy_data, job_spelling, setting_spelling

ENABLED = "enabled"  # both a job's key and the setting for the whole schedule


class Rules(NamedTuple):
    """What a store's jobs may refer to: functions, and aliases for times."""

    functions: Functions | None
    whens: Mapping[str, Any]

    def within(self, document: Document) -> "Rules":
        """These rules, with the aliases that `document` defines too."""
        return Rules(self.functions, aliases_in(values(document.other_keys), self.whens))

    def settings(self, entries: Entries) -> tuple[Settings, tuple[Problem, ...]]:
        """The settings among `entries`, and their problems."""
        given = {name: entries[name].value for name in SETTINGS if name in entries}
        return check_settings(given, functions=self.functions)


class Checked(NamedTuple):
    """Entries that are ready to store, and their problems. Only a partial sync has bad ones."""

    lines: Entries
    problems: list[Problem]
    bad: list[Any]  # names; those with no line cannot be stored
    malformed: set[Any]  # the bad names that no agent could run, whatever functions it has


def check(entries: Mapping[str, Any], rules: Rules, *, source: str | None = None) -> Checked:
    """Check jobs and settings. With a `source`, also check that it may have those names."""
    checked = Checked({}, [], [], set())
    for name, value in entries.items():
        if source and (source_for(name) == INTERNAL) != (source == INTERNAL):
            checked.problems.append(_wrong_source(source, name))
            checked.bad.append(name)
            continue
        line, found = (_setting_line if name in SETTINGS else job_line)(name, value, rules)
        checked.problems.extend(found)
        if line:
            checked.lines[line.key] = line
        else:
            checked.bad.append(name)
    return checked


def all_or_none(checked: Checked) -> Checked:
    """Return `checked`, or raise InvalidJob with every problem if any entry is bad."""
    if checked.bad:
        raise InvalidJob(sorted(checked.problems, key=lambda each: each.severity != "error"))
    return checked


def check_partly(entries: Mapping[str, Any], rules: Rules, source: str) -> Checked:
    """Check `entries`, and make lines of the bad ones too, if they can be stored."""
    checked = check(entries, rules, source=source)
    bad = {name: entries[name] for name in checked.bad}
    elsewhere = check(bad, rules._replace(functions=None), source=source)
    checked.lines.update(elsewhere.lines)
    refused = {each.job for each in elsewhere.problems if each.code in ("bad-name", "wrong-source")}
    if source == LOCAL:
        refused.update(SETTINGS)  # the schedule is better off with its old settings than with none
    for name in elsewhere.bad:
        if isinstance(name, str) and name not in refused:
            with suppress(BadValue):  # the edit reports an entry that has no line
                line = make_line(str.__str__(name), copy_data(entries[name]))
                checked.lines[line.key] = line
                checked.malformed.add(line.key)
    return checked


def job_line(name: str, spec: Any, rules: Rules) -> tuple[Line | None, tuple[Problem, ...]]:
    """The line for a job, unless it is refused, and its problems."""
    job, problems = check_job(name, spec, functions=rules.functions, whens=rules.whens)
    return (make_line(job.name, job_spelling(spec, job)) if job else None), problems


def _setting_line(name: str, value: Any, rules: Rules) -> tuple[Line | None, tuple[Problem, ...]]:
    settings, problems = check_settings({name: value}, functions=rules.functions)
    if any(each.severity == "error" for each in problems):
        return None, problems
    return make_line(str.__str__(name), setting_spelling(name, value, settings)), problems


def _wrong_source(source: str, name: object) -> Problem:
    if source == INTERNAL:
        message = "the source 'internal' holds only names that start with '__'"
        hint = "rename it, or write it to another source"
    else:
        message = f"a name that starts with '__' is internal, so not for {quoted(source)}"
        hint = "rename it, or write it with put() or sync('internal', ...)"
    return problem("error", "wrong-source", message, hint, name)


def source_for(name: object) -> str:
    """The source that `name` belongs to when it stands under `schedule:`."""
    return INTERNAL if isinstance(name, str) and name.startswith(INTERNAL_PREFIX) else LOCAL


def is_disabled(line: Line | None) -> bool:
    """Whether a job, or the setting `enabled`, is switched off in its own text."""
    if line is None:
        return False
    value = line.value
    if line.key != ENABLED:
        value = value.get(ENABLED, True) if isinstance(value, dict) else True
    try:
        return not flag(value)
    except BadValue:
        return True  # an unreadable `enabled` counts as off


def unused_settings(source: str, entries: Entries) -> Iterator[Problem]:
    """A job has no `skip_function` of its own, so a source cannot give its jobs one."""
    if source != LOCAL and "skip_function" in entries:
        message = f"skip_function has no effect in the source {quoted(source)}"
        hint = "set it for the whole schedule, with merge()"
        yield problem("warning", "unused-setting", message, hint)
