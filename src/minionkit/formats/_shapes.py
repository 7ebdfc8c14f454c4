"""Finds the schedule in a document, whichever of Salt's shapes it has."""

import re
from collections.abc import Iterator
from typing import Any

from minionkit._messages import quoted
from minionkit.formats._errors import FormatError
from minionkit.formats._file_checks import MISSPELT_SCHEDULE, outside_schedule
from minionkit.formats._salt_formula import formula_config, read_formula
from minionkit.formats._salt_states import holds_states, read_states
from minionkit.formats._section import Section, Shape, is_job
from minionkit.formats._yaml.builder import KeyPath
from minionkit.formats._yaml.document import YamlDocument, read_text
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS, looks_like_job, problem

# Text cut at the end of a line is still valid YAML. So a file with a store's first line must also
# have its last. Both are comments, so a program that rewrites the file drops the two together.
STORE_HEAD = '# minionkit schedule. You may edit it, but keep the "# end" line.'
STORE_END = "# end"

_WHERE_JOBS_GO = "put jobs under a top-level 'schedule:' key, or in schedule.present states"
_LISTING_TEXT = re.compile(r"schedule:(\s|$)")
_FAILURE = re.compile("did not return|not available|exception|ERROR")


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
    sections = own_sections(document, top, (), problems) or _listings(document, top, problems)
    if not sections or sections[0].minion is None:
        rest = {key: top[key] for key in top if key != "salt" or not formula_config(top)}
        problems += outside_schedule(
            rest, document.line, document.aliased, is_config=_is_config(top)
        )
        problems += _store_problems(document)
    if not sections and not any(found.code == "other-sources" for found in problems):
        empty = "the file is empty, so " if document.value is None else ""
        message = f"{empty}there is no schedule in {'it' if empty else 'the file'}"
        problems.append(problem("warning", "no-schedule", message, _WHERE_JOBS_GO))
    return sections, problems


def own_sections(
    document: YamlDocument, top: dict[Any, Any], path: KeyPath, problems: list[Problem]
) -> list[Section]:
    """Return the schedules in the data of one config, pillar or state file, which is at `path`."""
    if not _is_config(top) and holds_states(top):
        return [read_states(document, top, path, problems)]
    sections = [_under_key(document, top, path, Shape.CONFIG)] if _is_config(top) else []
    if config := formula_config(top):
        sections.append(read_formula(document, config, path))
    return sections


def _is_state(body: Any) -> bool:
    """Tell whether `body` is that of a state of any module, such as `cron.present: [...]`."""
    if isinstance(body, str):  # there is a Python package called schedule
        return body.endswith((".installed", ".latest", ".removed"))
    keys = [key for key in body if not str(key).startswith("__")] if isinstance(body, dict) else []
    return bool(keys) and all(
        ("." in str(key) or "__sls__" in body)
        and isinstance(body[key], list)
        and not any(map(looks_like_job, body[key]))
        for key in keys
    )


def _is_config(top: dict[Any, Any]) -> bool:
    """Tell whether a `schedule` key holds jobs. It may also be a state's ID or a minion's name."""
    body = top.get("schedule")
    is_state = holds_states({"": body}) or _is_state(body)
    return "schedule" in top and not (is_state or _is_listing_text(body))


def _under_key(
    document: YamlDocument, holder: dict[Any, Any], path: KeyPath, shape: Shape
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
    return Section(shape, specs or {}, document, path, holder=holder)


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
    unconfirmed = [section for section in sections if not _is_from_salt(section)]
    if len(unconfirmed) == len(sections) and not all(_is_failure(top[key]) for key in others):
        return []  # config or pillar, with jobs under the wrong key
    for section in unconfirmed:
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
    """Tell whether Salt printed this. It adds `enabled` to each job and `__sls__` to each state."""
    if section.minion == "local" or section.outer_line or section.shape is Shape.FORMULA:
        return True
    if section.shape is Shape.STATES:
        return all("__sls__" in body for body in section.holder.values() if isinstance(body, dict))
    return all("enabled" in job for job in section.specs.values() if looks_like_job(job))


def _is_failure(answer: object) -> bool:
    return answer is False or (isinstance(answer, str) and _FAILURE.search(answer) is not None)


def _answer(
    document: YamlDocument, minion: Any, answer: Any, problems: list[Problem]
) -> Section | None:
    path: KeyPath = (minion,)
    if isinstance(answer, dict) and "ret" in answer and "retcode" in answer:  # --full-return
        path, answer = (minion, "ret"), answer["ret"]
    if _is_listing_text(answer):
        return _from_text(answer, minion, document.line(*path))
    if not isinstance(answer, dict) or is_job(answer):
        return None
    if holds_states(answer):  # state.show_sls, or a rendered template
        return read_states(document, answer, path, problems)
    inner = answer.get("schedule")
    if answer.keys() == {"schedule"} and _is_printed_schedule(inner):
        return _under_key(document, answer, path, Shape.LISTING)
    if _holds_jobs(inner) or (minion == "local" and _is_config(answer) and not is_job(inner)):
        section = _under_key(document, answer, path, Shape.RENDERED)
        section.is_pillar = True
        return section
    if config := formula_config(answer):
        return read_formula(document, config, path)
    section = Section(Shape.LISTING, answer, document, path)
    misspelt = MISSPELT_SCHEDULE.fullmatch(str(minion)) and not _is_from_salt(section)
    return section if _holds_jobs(answer) and not misspelt else None


def _holds_jobs(value: Any) -> bool:
    return isinstance(value, dict) and any(map(looks_like_job, value.values()))


def _is_printed_schedule(value: Any) -> bool:
    """Tell `schedule.list`, which adds keys to each job, from pillar that Salt has rendered."""
    return isinstance(value, dict) and all(
        isinstance(job, dict) and "enabled" in job and ("name" in job or "saved" in job)
        for name, job in value.items()
        if name not in SETTINGS
    )


def _is_listing_text(value: Any) -> bool:
    return isinstance(value, str) and _LISTING_TEXT.match(value) is not None


def _from_text(text: str, minion: Any, line: int | None) -> Section:
    """Read a listing that is YAML in a string, as `schedule.list` returns by default."""
    try:
        inner = read_text(text, embedded=True)
        section = _under_key(inner, inner.value, (), Shape.LISTING)
    except FormatError as error:
        whose = "the listing" if minion is None else f"the listing of {quoted(minion)}"
        message = f"in {whose}, at its line {error.line or 1}: {error.message}"
        raise FormatError(message, error.hint, code=error.code, line=line) from None
    section.outer_line = line
    return section


def _store_problems(document: YamlDocument) -> Iterator[Problem]:
    """Report the parts of a store's file that `load_schedule` leaves out, and a missing end."""
    own = document.value["minionkit"] if document.is_store else {}
    if own.get("sources") or own.keys() - {"version", "paused", "sources"}:
        message = "the jobs and pauses of other sources, under 'minionkit:', are left out"
        hint = "this is a store's file: read all of it with ScheduleStore(path).read()"
        yield problem("warning", "other-sources", message, hint, line=document.line("minionkit"))
    if document.text.startswith(STORE_HEAD) and STORE_END not in map(str.strip, document.lines):
        message = f"the file lacks its last line, '{STORE_END}', so it may have been cut short"
        yield problem("error", "damaged-store", message, "repair it, or run 'minionkit recover'")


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
