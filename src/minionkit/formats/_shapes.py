"""Finds the schedule in a document, whichever of Salt's shapes it has, and any job left outside."""

import re
from collections.abc import Iterator
from typing import Any

from minionkit._messages import quoted
from minionkit.formats._errors import FormatError
from minionkit.formats._salt_states import holds_states, read_states
from minionkit.formats._section import Section, Shape, is_job, names_function, problem
from minionkit.formats._yaml.builder import Path
from minionkit.formats._yaml.document import YamlDocument, read_text
from minionkit.jobs import Problem
from minionkit.jobs._internal import KNOWN, SETTINGS

_WHERE_JOBS_GO = "put jobs under a top-level 'schedule:' key, or in schedule.present states"
_LISTING_TEXT = re.compile(r"schedule:(\s|$)")
_FAILURE = re.compile("did not return|not available|exception|ERROR")
_MISSPELT = re.compile(r"\W*s[ch]{1,2}[ae]?d[a-z]{1,3}e?[sdr]?\W*", re.IGNORECASE)


def find_sections(document: YamlDocument) -> tuple[list[Section], list[Problem]]:
    """Return a section for each minion (so one, as a rule), and the problems of the layout."""
    top = document.value
    problems: list[Problem] = []
    if _is_listing_text(top):
        return [_from_text(top, None, 1)], problems
    if not isinstance(top, dict | None):
        kind = "a list" if isinstance(top, list) else "a single value"
        raise FormatError(
            f"there is no schedule in the file: it holds {kind}, not keys and values",
            _WHERE_JOBS_GO,
            code="no-schedule",
            line=1,
        )
    top = top or {}
    if _is_config(top):
        sections = [_under_key(document, top, (), Shape.CONFIG, problems)]
    elif holds_states(top):
        sections = [read_states(document, top, (), problems)]
    else:
        sections = _listings(document, top, problems)
    if not sections or sections[0].minion is None:
        problems += _left_outside(document, top)
    if not sections and not any(found.code == "other-sources" for found in problems):
        empty = "the file is empty, so " if document.value is None else ""
        message = f"{empty}there is no schedule in {'it' if empty else 'the file'}"
        problems.append(problem("warning", "no-schedule", message, _WHERE_JOBS_GO, line=None))
    return sections, problems


def _is_config(top: dict[Any, Any]) -> bool:
    """`schedule` may also be a state's ID, or the name of a minion."""
    body = top.get("schedule")
    return "schedule" in top and not (holds_states({"": body}) or _is_listing_text(body))


def _under_key(
    document: YamlDocument,
    holder: dict[Any, Any],
    path: Path,
    shape: Shape,
    problems: list[Problem],
) -> Section:
    path = (*path, "schedule")
    specs = holder["schedule"]
    if not isinstance(specs, dict | None) and specs != []:
        raise FormatError(
            "'schedule' must hold a mapping from job names to jobs, not "
            + ("a list" if isinstance(specs, list) else "a single value"),
            "write each job as 'NAME:' on a line of its own, with no dash, and its keys below",
            code="no-schedule",
            line=document.line(*path),
        )
    if shape is Shape.CONFIG and not path[1:] and holds_states(holder):
        message = "the file has both a 'schedule:' key and states, and the states are not read"
        hint = "salt applies states and reads config from separate files: split this one"
        problems.append(problem("error", "outside-schedule", message, hint, line=1))
    return Section(shape, specs or {}, document, path)


def _listings(
    document: YamlDocument, top: dict[Any, Any], problems: list[Problem]
) -> list[Section]:
    """Read `{MINION: answer}`, which is how Salt prints what a function returned."""
    found: list[Problem] = []
    sections, others = [], []
    for minion, answer in top.items():
        if section := _answer(document, minion, answer, found):
            section.minion = str(minion)
            sections.append(section)
        elif answer != {}:
            others.append(minion)
    doubtful = [section for section in sections if not _is_from_salt(section)]
    if len(doubtful) == len(sections) and not all(_is_failure(top[key]) for key in others):
        return []  # config or pillar, with jobs under the wrong key
    for section in doubtful:
        message = f"the jobs stand outside a top-level 'schedule:', under {quoted(section.source)}"
        hint = "this is read as a listing from that minion; in config, Salt would not run them"
        line = document.line(section.path[0])
        found.append(problem("warning", "outside-schedule", message, hint, line=line))
    for minion in others:
        message = f"the minion {quoted(minion)} did not return a schedule"
        line = document.line(minion)
        found.append(problem("warning", "no-schedule", message, "ask it again", line=line))
    problems += found
    return sections


def _is_from_salt(section: Section) -> bool:
    """Salt gives `enabled` to each job that it lists, and `__sls__` to each state that it shows."""
    if section.minion == "local" or section.outer_line:
        return True
    if section.shape is Shape.STATES:
        return all("__sls__" in body for body in _at(section).values() if isinstance(body, dict))
    return all("enabled" in job for job in section.specs.values() if names_function(job))


def _at(section: Section) -> Any:
    value = section.document.value
    for key in section.path:
        value = value[key]
    return value


def _is_failure(answer: object) -> bool:
    return answer is False or (isinstance(answer, str) and _FAILURE.search(answer) is not None)


def _answer(
    document: YamlDocument, minion: Any, answer: Any, problems: list[Problem]
) -> Section | None:
    path: Path = (minion,)
    if isinstance(answer, dict) and "ret" in answer and "retcode" in answer:  # --full-return
        path, answer = (minion, "ret"), answer["ret"]
    if _is_listing_text(answer):
        return _from_text(answer, minion, document.line(*path))
    if not isinstance(answer, dict) or is_job(answer):
        return None
    if holds_states(answer):  # state.show_sls, or a rendered template
        return read_states(document, answer, path, problems)
    inner = answer.get("schedule")
    if _holds_jobs(inner) or (answer.keys() == {"schedule"} and _is_empty_schedule(inner)):
        return _under_key(document, answer, path, Shape.LISTING, problems)
    section = Section(Shape.LISTING, answer, document, path)
    misspelt = _MISSPELT.fullmatch(str(minion)) and not _is_from_salt(section)
    return section if _holds_jobs(answer) and not misspelt else None


def _holds_jobs(value: Any) -> bool:
    return isinstance(value, dict) and any(map(names_function, value.values()))


def _is_empty_schedule(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() <= {"enabled"}


def _is_listing_text(value: Any) -> bool:
    return isinstance(value, str) and _LISTING_TEXT.match(value) is not None


def _from_text(text: str, minion: Any, line: int | None) -> Section:
    """By default `schedule.list` returns YAML in a string."""
    try:
        inner = read_text(text, embedded=True)
        section = _under_key(inner, inner.value, (), Shape.LISTING, [])
    except FormatError as error:
        whose = "the listing" if minion is None else f"the listing of {quoted(minion)}"
        message = f"in {whose}, at its line {error.line or 1}: {error.message}"
        raise FormatError(message, error.hint, code=error.code, line=line) from None
    section.outer_line = line
    return section


def _left_outside(document: YamlDocument, top: dict[Any, Any]) -> Iterator[Problem]:
    for key, value in top.items():
        if key == "minionkit" and isinstance(value, dict):
            yield from _other_sources(document, value)
        elif key in SETTINGS and _is_config(top) and not is_job(value):
            message = "this stands outside 'schedule:', so it has no effect on the jobs"
            hint, line = "indent it under 'schedule:', or under a job", document.line(key)
            yield problem("warning", "outside-schedule", message, hint, key=key, line=line)
        elif key != "schedule" or not _is_config(top):
            hint = "indent it one level under a top-level 'schedule:' key"
            if _MISSPELT.fullmatch(str(key)) and "schedule" not in top:
                hint = f"rename {quoted(key)} to 'schedule'"
            for path in _jobs_within(document, value, (key,)):
                under = f", under {quoted(':'.join(map(str, path[:-1])))}" if path[1:] else ""
                yield problem(
                    "error",
                    "outside-schedule",
                    f"this job stands outside 'schedule:'{under}, so it is never run",
                    hint,
                    job=path[-1],
                    line=document.line(*path),
                )


def _jobs_within(document: YamlDocument, value: Any, path: Path) -> Iterator[Path]:
    """Find what looks like a job, unless it is a state or a template that aliases use."""
    if not isinstance(value, dict) or document.is_aliased(value) or path[-1] == "schedule.present":
        return
    if is_job(value) or (len(path) == 1 and names_function(value) and value.keys() <= KNOWN):
        yield path
    else:
        for key, item in value.items():
            yield from _jobs_within(document, item, (*path, key))


def _other_sources(document: YamlDocument, extras: dict[Any, Any]) -> Iterator[Problem]:
    if any(value for key, value in extras.items() if key != "version"):
        yield problem(
            "warning",
            "other-sources",
            "the jobs and pauses of other sources, under 'minionkit:', are left out",
            "this is a store's file: read all of it with ScheduleStore(path).read()",
            line=document.line("minionkit"),
        )


def store_sections(document: YamlDocument) -> list[Section]:
    """Return the sources that a store keeps under `minionkit:`, out of Salt's sight."""
    sources = document.value
    for key in ("minionkit", "sources"):
        sources = sources.get(key) if isinstance(sources, dict) else None
    return [
        Section(Shape.CONFIG, specs, document, ("minionkit", "sources", source), str(source))
        for source, specs in (sources.items() if isinstance(sources, dict) else ())
        if isinstance(specs, dict)
    ]
