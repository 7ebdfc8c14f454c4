"""Combines our own problems with Salt's failures and differences, and sets each one's severity.

An error means that Salt fails. So a job that only we refuse gets a warning, and a job on which
only Salt fails gets an error.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import yaml

from minionkit._messages import quoted
from minionkit._yaml import Document, Sexagesimal, entries, line_of, plain
from minionkit.formats._document import parse
from minionkit.formats._entries import DATA_KEYS, aliases_in
from minionkit.formats._errors import FormatError
from minionkit.formats._lint import rules
from minionkit.formats._lint.findings import RAISES, Findings, Host
from minionkit.formats._lint.states import compile_failures
from minionkit.formats._load import combine, read_sections
from minionkit.formats._shapes import Section, Shape, store_sections
from minionkit.formats._states import job_of
from minionkit.jobs import Job, Problem, Schedule
from minionkit.jobs._internal import SETTINGS, Severity, as_text, problem, texts_in, warning

# These say how we read the file, and nothing about Salt.
_ALWAYS_NOTES = ("several-minions", "extends-elsewhere")
# These stay errors even if no rule about Salt applies, since the rules cannot see them.
_ALWAYS_ERRORS = ("reserved-name", "outside-schedule")
_OUR_EFFECT = ", so no job runs until it is fixed"  # which is not true of Salt
_TIME_KEYS = ("when", "once", "after", "until", "range", "skip_during_range")
_SLS_ERROR = re.compile(r"\b(Rendering|in) SLS\b|^No matching sls found")


def judge(
    document: Document, sections: list[Section], layout: list[Problem], host: Host
) -> Findings:
    """Check the sections of a file, of a variant of a template, or of data that Salt has loaded."""
    top, whens = document.value, aliases_in(host.options, host.whens)
    schedules = read_sections(top, sections, host.functions, whens, host.on_jinja)
    if host.is_salt:
        layout = [*_document_problems(document, sections), *_layout(layout, sections, host)]
        for section, ours in schedules.items():
            problems = _section_problems(section, ours, host.of(section, ours.settings, top))
            schedules[section] = attrs.evolve(ours, problems=problems)
        if not sections and _is_salt_error(top):
            message = "this is an error message from Salt, which could not render the file"
            layout = [problem("error", "salt-file", message, "run the command alone, to read it")]
    whole, checked = combine(schedules), sum(len(each.names) for each in sections)
    return Findings([*layout, *whole.problems], sections, len(whole.jobs), checked)


def _is_salt_error(top: object) -> bool:
    """Tell whether this is what `state.show_sls` prints in place of states: a list of messages."""
    answers = top.values() if isinstance(top, dict) else ()
    return any(map(_SLS_ERROR.search, texts_in([x for x in answers if isinstance(x, list)])))


def _document_problems(document: Document, sections: list[Section]) -> Iterator[Problem]:
    """Yield what concerns the whole of a text that Salt reads."""
    if not (document.text and sections) or sections[0].minion is not None:
        return
    faults = [(each.message, each.hint, each.line) for each in document.salt_refuses]
    if document.is_json:
        hint = "write 1000.0 for 1e3, write characters in place of \\u escapes, and use no tabs"
        try:
            if parse(f"# not JSON\n{document.text}").value != document.value:
                message = "Salt reads JSON as YAML, which reads this file differently"
                yield problem("warning", "salt-file", message, hint, line=1)
        except FormatError:
            faults.append(("it reads JSON as YAML, and this is not valid YAML", hint, 1))
    yield from (refused_by_salt(*fault) for fault in faults)
    for section in store_sections(top := document.value):
        message = f"Salt does not see the jobs of the source {quoted(section.source)}"
        hint = "give Salt these jobs through its own pillar or config"
        line = section.line(next(iter(section.specs), None))
        yield problem("warning", "salt-extension", message, hint, line=line)
    for parent in (top, top.get("grains")) if aliases_in(top, None) else ():
        whens = parent.get("whens") if isinstance(parent, dict) else None
        for _, time, line in entries(whens) if isinstance(whens, dict) else ():
            if isinstance(time, Sexagesimal):
                yield attrs.evolve(_unquoted_time("when"), key=None, line=line)


def refused_by_salt(cause: str, hint: str, line: int | None) -> Problem:
    """Report that Salt cannot load a file."""
    message = f"Salt refuses the whole file, because {cause}"
    return problem("error", "salt-file", message, hint, line=line)


def _layout(problems: list[Problem], sections: list[Section], host: Host) -> list[Problem]:
    """Give Salt's severity to the problems of no one entry, and add compile errors of states."""
    uncompiled: dict[int | None, list[Problem]] = defaultdict(list)
    tolerated = set()  # the malformed states that Salt applies all the same
    for section in (each for each in sections if each.shape is Shape.STATES):
        for found in compile_failures(section.parent):
            uncompiled[found.line].append(found)
        for name, state in section.states.malformed.items():
            is_job = state.function == "present" and state.key and name not in SETTINGS
            if is_job and not _errors(rules.check_state(job_of(state), None, host)):
                tolerated.add(as_text(name))
    result = []
    for found in problems:
        if found.code in _ALWAYS_NOTES:
            found = _as(found, "note")
        elif found.code == "outside-schedule" and found.job is found.key is None:
            # Salt takes config or pillar for just that, and never for a listing.
            found = _as(found, "error") if host.is_config or host.is_pillar else found
        elif found.code == "bad-state":
            explains = uncompiled.pop(found.line, []) if found.line else []
            if found.job in tolerated and not explains:
                found = _as(found, "warning")
        result.append(found)
    return result + [found for each in uncompiled.values() for found in each]


def _section_problems(section: Section, schedule: Schedule, host: Host) -> Iterator[Problem]:
    """Yield every problem of a section's entries. `schedule` is our own reading of it."""
    ours = defaultdict(list)
    for found in schedule.problems:
        ours[found.key if found.job is None else found.job].append(found)
    is_empty = section.parent.get("schedule", {}) in (None, [])
    if is_empty and section.shape in (Shape.CONFIG, Shape.RENDERED):
        message = "on an empty 'schedule:', Salt raises an error at every poll, and runs no job"
        hint, line = "write 'schedule: {}', or remove the key", line_of(section.parent, "schedule")
        yield problem("error", "salt-setting", message, hint, line=line)
    for name in section.specs:
        own, job = ours.pop(as_text(name), []), schedule.jobs.get(name)
        problems = _entry_problems(section, name, own, job, host)
        yield from _with_mended_state(section, name, problems, host)
    for nested in ours.values():  # jobs inside other jobs
        yield from nested


def _entry_problems(
    section: Section, name: Any, own: list[Problem], job: Job | None, host: Host
) -> list[Problem]:
    """Return our own problems of one entry with their severity in Salt, and add Salt's.

    A key on which Salt fails is reported once, by the most helpful problem: our own error, which
    may have a correction; else a cause in how the YAML is written; else the failure itself.
    """
    spec, causes = _as_salt_loads(section, name)
    theirs = _in_salt(section, name, spec, job, host)
    failures = _errors(theirs)
    failures += [_as(each, "error") for each in own if _never_runs(each, spec, host)]
    failing = {each.key for each in failures}
    refused, codes = {p.key for p in _errors(own)}, {p.code for p in _errors(own)}
    added = [_as(each, "error") if each.key in failing else each for each in causes]
    if None not in refused:
        explained = {each.key for each in causes}
        added += [each for each in failures if each.key not in explained and each.code not in codes]
    if job or name in SETTINGS:  # how Salt would run a job that we refuse can wait
        added += [each for each in theirs if each.key not in failing]
    fails = bool(failures) or any(each.code in _ALWAYS_ERRORS for each in own)
    kept = (each for each in own if each.severity == "error" or each.key not in failing - {None})
    label = None if name in SETTINGS else as_text(name)
    return [_for_salt(each, fails) for each in kept] + [
        attrs.evolve(each, job=label, line=section.line(name, each.key))
        for each in dict.fromkeys(added)
        if each.key not in refused
    ]


def _as_salt_loads(section: Section, name: Any) -> tuple[Any, list[Problem]]:
    """Return an entry as Salt's loader reads it, and where that differs from our reading."""
    spec, state = section.specs[name], section.states.makers.get(name)
    is_job = isinstance(spec, dict) and name not in SETTINGS
    # Data that is from no file has no lines, and no limit on its depth.
    values = (spec if is_job else {name: spec}) if section.line(name) else {}
    causes = [
        _unquoted_time(key if is_job or name in SETTINGS else None)
        for key, value in values.items()
        if any(isinstance(text, Sexagesimal) for text in texts_in(value))
    ]
    spec = plain(spec, lambda time: yaml.safe_load(time[:100])) if causes else spec
    for key in state.misindented if state else ():
        message = f"the keys under '{key}' are not indented past it, so to Salt it is empty"
        causes.append(warning("salt-spelling", key, message, "indent them two more spaces"))
        spec = spec | {key: None}
    return spec, causes


def _unquoted_time(key: Any) -> Problem:
    message = "Salt reads an unquoted time such as 17:00 as the number 1020"
    if key in _TIME_KEYS:
        message += f", and {RAISES}"
    elif key in DATA_KEYS:
        message += ", and passes that on"
    return warning("salt-unquoted-time", key, message, "put it in quotes, as in '17:00'")


def _with_mended_state(
    section: Section, name: Any, problems: list[Problem], host: Host
) -> list[Problem]:
    """Offer with each error of a state the arguments that mend all of them, if there are any."""
    if section.shape is not Shape.STATES or not (errors := _errors(problems)):
        return problems
    is_valid = all(each.code.startswith("salt-") or each.code == "bad-arguments" for each in errors)
    spec = next((p.suggestion for p in errors if p.suggestion), is_valid and section.specs[name])
    mended = rules.as_arguments(spec or {})
    if mended == section.specs[name] or _errors(rules.check_state(mended, None, host)):
        return problems
    return [attrs.evolve(p, suggestion=plain(mended)) if p in errors else p for p in problems]


def _errors(problems: Iterable[Problem]) -> list[Problem]:
    return [each for each in problems if each.severity == "error"]


def _as(found: Problem, severity: Severity) -> Problem:
    return attrs.evolve(found, severity=severity)


def _for_salt(found: Problem, fails: bool) -> Problem:
    """Restate one of our own problems, by whether Salt `fails` on its entry."""
    message = found.message.removesuffix(_OUR_EFFECT)
    # Salt ignores a slip such as `disabled: true`, and so runs the job for real.
    if fails or found.severity != "error" or found.code == "misspelt-key":
        return attrs.evolve(found, message=message)
    message += "; Salt accepts this, but may not do what was meant"
    return attrs.evolve(found, severity="warning", message=message)


def _in_salt(section: Section, name: Any, spec: Any, job: Job | None, host: Host) -> list[Problem]:
    if name in SETTINGS:
        return [*rules.check_setting(name, spec, host)]
    if section.shape is Shape.STATES:
        return [*rules.check_state(spec, job, host)]
    return [*rules.check_job(name, spec, job, host)]


def _never_runs(found: Problem, spec: Any, host: Host) -> bool:
    """Tell whether this is our finding that a filter blocks every run, and it holds in Salt too."""
    escapes = ("splay", "run_explicit", "run_after_skip_range", "run_on_start")
    return (
        found.code == "never-runs"
        and len(rules.filters_of(spec, host)) == 1
        and not (host.settings.splay or any(map(spec.get, escapes)))
    )
