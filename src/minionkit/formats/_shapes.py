"""Finds the schedule in a document, whichever of Salt's shapes it has."""

import enum
import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit._yaml import Document, Map, entries, line_of
from minionkit.formats._document import STORE_END, STORE_HEAD, parse
from minionkit.formats._entries import MISSPELT_SCHEDULE, is_job, misplaced
from minionkit.formats._errors import FormatError
from minionkit.formats._states import AppliedStates, apply_states, holds_states
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS, looks_like_job, problem

_WHERE_JOBS_GO = "put jobs under a top-level 'schedule:' key, or in schedule.present states"
_LISTING_TEXT = re.compile(r"schedule:(\s|$)")
_FAILURE = re.compile("did not return|not available|exception|ERROR")


class Shape(enum.Enum):
    """The kind of file that a section came from."""

    CONFIG = enum.auto()  # _schedule.conf, minion config or pillar
    STATES = enum.auto()
    FORMULA = enum.auto()  # pillar from which salt-formula writes a minion's config
    LISTING = enum.auto()  # what `schedule.list` prints
    RENDERED = enum.auto()  # pillar as `slsutil.renderer` or `pillar.raw` prints it


@attrs.define(eq=False, repr=False)
class Section:
    """One minion's schedule: the mapping that would stand under `schedule:`, unchecked."""

    shape: Shape
    specs: dict[Any, Any]
    parent: dict[Any, Any]  # the states, or else the mapping with `schedule` and `whens`
    minion: str | None = None  # or the source, in a store's file
    states: AppliedStates = attrs.Factory(AppliedStates)

    @property
    def source(self) -> str:
        """Its name among the sections of its file."""
        return "local" if self.minion is None else self.minion

    @property
    def is_output(self) -> bool:
        """Whether Salt printed this, so that it says nothing of how a person wrote it."""
        return self.shape in (Shape.LISTING, Shape.RENDERED)

    @property
    def names(self) -> list[Any]:
        """The names of its jobs, valid or not."""
        return [name for name in {**self.specs, **self.states.malformed} if name not in SETTINGS]

    def line(self, name: Any, key: Any = None) -> int | None:
        """Return the line of a job's key, or else of the job."""
        return line_of(self.specs.get(name), key) or line_of(self.specs, name)


def find_sections(document: Document) -> tuple[list[Section], list[Problem]]:
    """Return a section for each minion (so one, as a rule), and the problems of the layout."""
    top, problems = document.value, list[Problem]()
    if _is_listing_text(top):
        return [_from_text(top, "the listing", 1)], problems
    if not isinstance(top, dict | None):
        kind = "a list" if isinstance(top, list) else "a single value"
        message = f"there is no schedule in the file: it holds {kind}, not keys and values"
        raise FormatError(message, _WHERE_JOBS_GO, code="no-schedule", line=1)
    top = top or {}
    sections = own_sections(top) or _listings(top, problems)
    problems += [found for section in sections for found in section.states.problems]
    if not sections or sections[0].minion is None:
        rest = Map(each for each in entries(top) if each[0] != "salt" or not _formula(top))
        problems += [*misplaced(rest, is_config=_is_config(top)), *_store_problems(document)]
    if not sections and not any(found.code == "other-sources" for found in problems):
        empty = "the file is empty, so " if document.value is None else ""
        message = f"{empty}there is no schedule in {'it' if empty else 'the file'}"
        problems.append(problem("warning", "no-schedule", message, _WHERE_JOBS_GO))
    return sections, problems


def own_sections(top: dict[Any, Any]) -> list[Section]:
    """Return the schedules in the data of one config, pillar or state file."""
    if _is_config(top):
        return [_under_key(top, Shape.CONFIG), *_formula(top)]
    return [_from_states(top)] if holds_states(top) else _formula(top)


def count_jobs(data: Mapping[str, Any] | None) -> int:
    """Count the jobs, valid or not, in rendered states or pillar."""
    try:
        return sum(len(section.names) for section in own_sections(dict(data or {})))
    except FormatError:  # `sls_problems` reports it
        return 0


def _is_config(top: dict[Any, Any]) -> bool:
    """Tell whether a `schedule` key holds jobs. It may also be a state's ID or a minion's name."""
    body = top.get("schedule")
    is_state = holds_states({"": body}) or _is_state(body)
    return "schedule" in top and not (is_state or _is_listing_text(body))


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


def _from_states(top: dict[Any, Any]) -> Section:
    applied = apply_states(top)
    return Section(Shape.STATES, applied.specs, top, states=applied)


def _under_key(parent: dict[Any, Any], shape: Shape) -> Section:
    specs = parent["schedule"]
    if not isinstance(specs, dict | None) and specs != []:
        kind = "a list" if isinstance(specs, list) else "a single value"
        message = f"'schedule' must hold a mapping from job names to jobs, not {kind}"
        hint = "write each job as 'NAME:' on a line of its own, with no dash, and its keys below"
        raise FormatError(message, hint, code="no-schedule", line=line_of(parent, "schedule"))
    return Section(shape, specs or {}, parent)


def _formula(top: dict[Any, Any]) -> list[Section]:
    """Read salt-formula's `salt:minion:schedule`. Jobs and their keys may each have a dash."""
    config = top["salt"].get("minion") if isinstance(top.get("salt"), dict) else None
    if not (isinstance(config, dict) and config.get("schedule")):
        return []
    if not isinstance(jobs := _undashed(config["schedule"]), dict):
        message = "'salt:minion:schedule' holds something other than jobs"
        hint = "write each job as '- NAME:', with its keys below"
        raise FormatError(message, hint, code="no-schedule", line=line_of(config, "schedule"))
    specs = Map((name, _undashed(spec), line) for name, spec, line in entries(jobs))
    return [Section(Shape.FORMULA, specs, config)]


def _undashed(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return Map(entry for item in value for entry in entries(item))
    return value


def _listings(top: dict[Any, Any], problems: list[Problem]) -> list[Section]:
    """Read `{MINION: answer}`, which is how Salt prints what a function returned."""
    sections, others, doubtful = [], [], []
    for minion, answer, line in entries(top):
        if isinstance(answer, dict) and "ret" in answer and "retcode" in answer:  # --full-return
            answer, line = answer["ret"], line_of(answer, "ret")
        if section := _answer(minion, answer, line):
            section.minion = str(minion)
            sections.append(section)
            if not (isinstance(answer, str) or _is_from_salt(section)):
                doubtful.append(minion)
        elif top[minion] != {}:
            others.append(minion)
    if len(doubtful) == len(sections) and not all(_is_failure(top[key]) for key in others):
        return []  # config or pillar, with jobs under the wrong key
    for minion in doubtful:
        message = f"the jobs stand outside a top-level 'schedule:', under {quoted(str(minion))}"
        hint = "this is read as a listing from that minion; in config, Salt would not run them"
        line = line_of(top, minion)
        problems.append(problem("warning", "outside-schedule", message, hint, line=line))
    for minion in others:
        what = "no-schedule", f"the minion {quoted(minion)} did not return a schedule"
        problems.append(problem("warning", *what, "ask it again", line=line_of(top, minion)))
    if len(sections) > 1:
        message = f"the file lists {len(sections)} minions, so each job is named MINION/JOB"
        hint = "to read one minion's schedule, use load_schedule(path, minion=MINION)"
        problems.append(problem("warning", "several-minions", message, hint))
    return sections


def _is_from_salt(section: Section) -> bool:
    """Tell whether Salt printed this. It adds `enabled` to each job and `__sls__` to each state."""
    if section.minion == "local" or section.shape is Shape.FORMULA:
        return True
    if section.shape is Shape.STATES:
        return all("__sls__" in body for body in section.parent.values() if isinstance(body, dict))
    return all("enabled" in job for job in section.specs.values() if looks_like_job(job))


def _is_failure(answer: object) -> bool:
    return answer is False or (isinstance(answer, str) and _FAILURE.search(answer) is not None)


def _answer(minion: Any, answer: Any, line: int | None) -> Section | None:
    if _is_listing_text(answer):
        return _from_text(answer, f"the listing of {quoted(minion)}", line or 1)
    if not isinstance(answer, dict) or is_job(answer):
        return None
    if holds_states(answer):  # state.show_sls, or a rendered template
        return _from_states(answer)
    inner = answer.get("schedule")
    if answer.keys() == {"schedule"} and _is_printed_schedule(inner):
        return _under_key(answer, Shape.LISTING)
    if _holds_jobs(inner) or (minion == "local" and _is_config(answer) and not is_job(inner)):
        section = _under_key(answer, Shape.RENDERED)
        if any(is_job(job) and job.get("function") == "*" * 10 for job in section.specs.values()):
            hint = "ask with pillar.raw, or add unmask=True"
            raise FormatError("Salt has masked the values", hint, code="no-schedule", line=line)
        return section
    if formula := _formula(answer):
        return formula[0]
    section = Section(Shape.LISTING, answer, {})
    is_misspelt = MISSPELT_SCHEDULE.fullmatch(str(minion)) and not _is_from_salt(section)
    return section if _holds_jobs(answer) and not is_misspelt else None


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


def _from_text(text: str, whose: str, line: int) -> Section:
    """Read a listing that is YAML in a string, as `schedule.list` returns by default."""
    try:
        section = _under_key(parse(text, embedded=True).value, Shape.LISTING)
    except FormatError as error:
        message = f"in {whose}, at its line {error.line or 1}: {error.message}"
        raise FormatError(message, error.hint, code=error.code, line=line) from None
    for mapping in (section.parent, section.specs, *section.specs.values()):
        if isinstance(mapping, Map):  # in the file, they all stand where the string does
            mapping.lines = dict.fromkeys(mapping, line)
    return section


def store_key(top: Any) -> str | None:
    """Return the key of a store's own block. Format 1 shared it with the Salt extension."""
    for key in ("minionkit_store", "minionkit") if isinstance(top, dict) else ():
        if isinstance(top.get(key), dict) and top[key].keys() & {"version", "sources", "paused"}:
            return key
    return None


def store_sections(top: Any) -> list[Section]:
    """Return the sources that a store keeps out of Salt's sight."""
    sources = top[key].get("sources") if (key := store_key(top)) else None
    return [
        Section(Shape.CONFIG, specs, {}, str(source))
        for source, specs in (sources.items() if isinstance(sources, dict) else ())
        if isinstance(specs, dict)
    ]


def _store_problems(document: Document) -> Iterator[Problem]:
    """Report the parts of a store's file that `load_schedule` leaves out, and a missing end."""
    top, text = document.value, document.text
    if (key := store_key(top)) and (top[key].get("sources") or top[key].get("set_aside")):
        message = f"the jobs and pauses of other sources, under '{key}:', are left out"
        hint = "this is a store's file: read all of it with ScheduleStore(path).read()"
        yield problem("warning", "other-sources", message, hint, line=line_of(top, key))
    if text.startswith(STORE_HEAD) and not re.search(rf"(?m)^[ \t]*{STORE_END}[ \t]*$", text):
        message = f"the file lacks its last line, '{STORE_END}', so it may have been cut short"
        yield problem("error", "damaged-store", message, "repair it, or run 'minionkit recover'")
