"""Combines our own problems with Salt's failures and differences, and sets each one's severity.

An error means that Salt fails. So a job that only we refuse gets a warning, and a job on which
only Salt fails gets an error.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import attrs

from minionkit.formats._salt_lint.failures import job_failures, setting_failures, state_failures
from minionkit.formats._salt_lint.file import setting_warnings, unquoted_time
from minionkit.formats._salt_lint.jobs import ValidJob, as_built, job_warnings, lost_keys
from minionkit.formats._salt_lint.states import compile_failures
from minionkit.formats._salt_lint.times import time_warnings
from minionkit.formats._section import Host, Section, Shape, fails
from minionkit.formats._yaml.builder import Unquoted
from minionkit.jobs import Problem, Schedule
from minionkit.jobs._internal import SETTINGS, Severity, as_text

# These say how we read the file, and nothing about Salt.
_ALWAYS_NOTES = ("several-minions", "extends-elsewhere")
# These stay errors even if no rule of failures.py applies, since those rules cannot see them.
_ALWAYS_ERRORS = ("reserved-name", "outside-schedule")


def section_problems(section: Section, schedule: Schedule, host: Host) -> Iterator[Problem]:
    """Yield every problem of a section's entries. `schedule` is our own reading of it."""
    ours, causes = defaultdict(list), defaultdict(list)
    for found in schedule.problems:
        ours[found.key if found.job is None else found.job].append(found)
    for name, key, kind in section.unquoted():
        if kind is Unquoted.BASE60:
            causes[name].append(unquoted_time(name if name in SETTINGS else key))
    is_empty = section.holder.get("schedule", {}) in (None, [])
    if is_empty and section.shape in (Shape.CONFIG, Shape.RENDERED):
        message = "on an empty 'schedule:', Salt raises an error at every poll, and runs no job"
        found = fails("salt-setting", None, message, "write 'schedule: {}', or remove the key")
        yield attrs.evolve(found, line=section.document.line(*section.path))
    for name in section.specs:
        own = ours.pop(as_text(name), [])
        if section.is_template and any(each.code == "unrendered-jinja" for each in own):
            yield from (each for each in own if each.code == "unrendered-jinja")
            continue  # Salt sees other values than these
        failures, warnings = _failures(section, name, section.as_salt_reads(name), host), []
        causes[name] += section.states[name].warnings if name in section.states else []
        if name in SETTINGS:
            warnings = list(setting_warnings(name, section, schedule.settings))
        elif name in schedule.jobs:
            written = section.specs[name]
            spec = as_built(written) if section.shape is Shape.STATES else written
            valid = ValidJob(spec, schedule.jobs[name], schedule.settings, host)
            warnings = [*lost_keys(written, section), *job_warnings(valid), *time_warnings(valid)]
            failures += [_as(each, "error") for each in own if _never_runs(each, valid)]
            own = [each for each in own if not _never_runs(each, valid)]
        own, added = _combine(own, failures, causes[name], warnings)
        yield from own
        for found in dict.fromkeys(added):
            job = None if name in SETTINGS else as_text(name)
            yield attrs.evolve(found, job=job, line=section.line(name, found.key))
    for nested in ours.values():  # jobs inside other jobs
        yield from nested


def layout_problems(problems: list[Problem], sections: list[Section], host: Host) -> list[Problem]:
    """Give Salt's severity to the problems of no one entry, and add compile errors of states."""
    uncompiled: dict[int | None, list[Problem]] = defaultdict(list)
    tolerated = set()  # the malformed states that Salt applies all the same
    for section in sections:
        if section.shape is Shape.STATES:
            for found in compile_failures(section):
                uncompiled[found.line].append(found)
        for name, spec in section.malformed.items():
            if not _failures(section, name, spec, host):
                tolerated.add(as_text(name))
    result = []
    for found in problems:
        if found.code in _ALWAYS_NOTES:
            found = _as(found, "note")
        elif found.code == "bad-state":
            explains = uncompiled.pop(found.line, []) if found.line else []
            if found.job in tolerated and not explains:
                found = _as(found, "warning")
        result.append(found)
    return result + [found for each in uncompiled.values() for found in each]


def _combine(
    own: list[Problem], failures: list[Problem], causes: list[Problem], warnings: list[Problem]
) -> tuple[list[Problem], list[Problem]]:
    """Return our own problems of one entry with their severity in Salt, and the ones to add.

    A key on which Salt fails is reported once, by the most helpful problem: our own error, which
    may have a correction; else a cause in how the YAML is written; else the failure itself.
    """
    refused = {each.key for each in own if each.severity == "error"}
    if not (failures or any(each.code in _ALWAYS_ERRORS for each in own)):
        own = [_accepted_by_salt(each) if each.severity == "error" else each for each in own]
    failing = {each.key for each in failures}
    explained = refused | {each.key for each in causes}
    added = [_as(each, "error") if each.key in failing else each for each in causes]
    if None not in refused:
        codes = {each.code for each in own if each.severity == "error"}
        added += [each for each in failures if each.key not in explained and each.code not in codes]
    added += [each for each in warnings if each.key not in failing]
    own = [each for each in own if each.severity == "error" or each.key not in failing - {None}]
    return own, [each for each in added if each.key not in refused]


def _as(found: Problem, severity: Severity) -> Problem:
    return attrs.evolve(found, severity=severity)


def _accepted_by_salt(found: Problem) -> Problem:
    message = found.message.removesuffix(", so no job runs until it is fixed")
    message += "; Salt accepts this, but may not do what was meant"
    return attrs.evolve(found, severity="warning", message=message)


def _failures(section: Section, name: Any, spec: Any, host: Host) -> list[Problem]:
    if name in SETTINGS:
        return list(setting_failures(name, spec))
    if section.shape is Shape.STATES:
        return list(state_failures(spec, host)) or list(job_failures("", as_built(spec), host))
    return list(job_failures(name, spec, host))


def _never_runs(found: Problem, valid: ValidJob) -> bool:
    """Tell whether this is our warning that a filter blocks every run, and it holds in Salt too."""
    escapes = ("splay", "run_explicit", "run_after_skip_range", "run_on_start")
    return (
        found.code == "never-runs"
        and len(valid.filters) == 1
        and not (valid.settings.splay or any(valid.spec.get(key) for key in escapes))
    )
