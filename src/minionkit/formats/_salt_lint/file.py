"""Warns of whatever a real Salt 3008 would refuse in a file, or run differently."""

from collections.abc import Iterator
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._errors import FormatError
from minionkit.formats._salt_lint.jobs import (
    DROPPED_BY_STATES,
    RAISES,
    Subject,
    config_quirks,
    false_text,
    job_quirks,
    splay_spelling,
    state_quirks,
)
from minionkit.formats._salt_lint.times import time_quirks, window_quirks
from minionkit.formats._section import DATA_KEYS, Section, Shape, differs, problem, remark
from minionkit.formats._shapes import store_sections
from minionkit.formats._yaml.builder import Unquoted
from minionkit.formats._yaml.document import YamlDocument, read_text
from minionkit.jobs import Problem, Schedule

_TIME_KEYS = ("when", "after", "until", "range", "skip_during_range")


def file_problems(
    document: YamlDocument, encoding: str, sections: list[Section]
) -> Iterator[Problem]:
    """Yield what concerns the file as a whole. Salt only prints a listing, and never reads it."""
    if not any(section.minion is None for section in sections):
        return
    faults = list(document.salt_refuses)
    if not encoding.startswith("utf-8"):
        faults.append((f"it is in {encoding.upper()}", "save it as UTF-8", 1))
    if document.is_json and not _reads_alike_as_yaml(document):
        message = "Salt reads JSON as YAML, which refuses this file or reads it differently"
        hint = "write 1000.0 for 1e3, write characters in place of \\u escapes, and use no tabs"
        yield problem("warning", "salt-file", message, hint, line=1)
    for cause, hint, line in faults:
        message = f"Salt refuses the whole file, because {cause}"
        yield problem("warning", "salt-file", message, hint, line=line)
    for section in store_sections(document):
        message = f"Salt does not see the jobs of the source {quoted(section.source)}"
        hint = "give Salt these jobs through its own pillar or config"
        yield problem("warning", "salt-extension", message, hint, line=document.line(*section.path))
    for path in document.base60:
        if path[0] == "whens" or path[:2] == ("grains", "whens"):
            yield attrs.evolve(_base60("when"), key=None, line=document.line(*path))


def _reads_alike_as_yaml(document: YamlDocument) -> bool:
    try:
        return bool(read_text(f"# not JSON\n{document.text}").value == document.value)
    except FormatError:
        return False


def section_problems(
    section: Section, schedule: Schedule, whens: dict[str, Any], is_pillar: bool, prefix: str
) -> Iterator[Problem]:
    """Yield the warnings about a section's settings and its valid jobs."""
    unquoted: dict[Any, list[Problem]] = {}
    for name, key, kind in section.unquoted():
        if kind is Unquoted.BASE60:
            unquoted.setdefault(name, []).append(_base60(key if name in schedule.jobs else name))
    for found in [*unquoted.get("skip_during_range", ()), *_settings(section, schedule, is_pillar)]:
        yield attrs.evolve(found, line=section.line(found.key))
    top = section.document.value
    loop_interval = top.get("loop_interval") if section.shape is Shape.CONFIG else None
    for name, job in schedule.jobs.items():
        spec, quirks = section.specs[name], unquoted.get(name, [])
        if section.shape is Shape.STATES:
            quirks += [*section.states[name].quirks, *state_quirks(spec)]
            spec = {key: value for key, value in spec.items() if key not in DROPPED_BY_STATES}
        else:
            quirks += config_quirks(spec, is_pillar=is_pillar)
        subject = Subject(spec, job, schedule.settings, section.shape, whens, loop_interval)
        quirks += [*job_quirks(subject), *time_quirks(subject)]
        for found in dict.fromkeys(quirks):
            yield attrs.evolve(found, job=prefix + name, line=section.line(name, found.key))


def _base60(key: Any) -> Problem:
    message = "Salt reads an unquoted time such as 17:00 as the number 1020"
    if key in _TIME_KEYS:
        message += f", and {RAISES}"
    elif key in DATA_KEYS:
        message += ", and passes that on"
    return differs("salt-unquoted-time", key, message, "put it in quotes, as in '17:00'")


def _settings(section: Section, schedule: Schedule, is_pillar: bool) -> Iterator[Problem]:
    specs, settings = section.specs, schedule.settings
    yield from false_text("enabled", specs.get("enabled"))
    if is_pillar and section.shape is Shape.CONFIG and "enabled" in specs:
        message = "in pillar, a schedule's own 'enabled' makes Salt's next pillar refresh fail"
        yield differs("salt-setting", "enabled", message, "set 'enabled' on each job")
    if settings.splay:
        yield from splay_spelling(specs["splay"])
        if isinstance(specs["splay"], int):
            message = "a number as the schedule's own 'splay' makes Salt's schedule.list fail"
            yield differs("salt-setting", "splay", message, "set 'splay' on each job")
    if settings.skip_during_range:
        yield from window_quirks("skip_during_range", specs["skip_during_range"])
    for key in ("splay", "skip_during_range"):
        if getattr(settings, key):
            message = f"Salt copies '{key}' into each job and saves it, so later edits miss them"
            yield remark("salt-setting", key, message, f"set '{key}' on each job")
    if settings.skip_function:
        message = "once 'skip_function' has stood in for a job, Salt calls it for every later run"
        yield differs("salt-setting", "skip_function", message, "remove it")
