"""Loads a schedule file of any shape, or the list of a minion's functions."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit._yaml import Document, entries
from minionkit.errors import UsageError
from minionkit.formats._document import STORE_HEAD, File, check_count, parse, read_bytes, to_text
from minionkit.formats._entries import OnJinja, aliases_in, read_entry
from minionkit.formats._errors import FormatError
from minionkit.formats._shapes import Section, Shape, find_sections, store_key, store_sections
from minionkit.jobs import InvalidJob, Problem, Schedule, with_settings
from minionkit.jobs._internal import (
    SETTINGS,
    Functions,
    check_options,
    check_settings,
    in_context,
    problem,
)

_SHEBANG = re.compile(r"#!(?!/)(.*)")


def load_schedule(
    path: File,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
    minion: str | None = None,
) -> Schedule:
    """Read `_schedule.conf`, minion config, pillar, states or the output of `schedule.list`.

    Args:
        path: A path, or a file opened for bytes.
        functions: As for `parse_job`.
        whens: As for `parse_job`. These aliases win over the file's own.
        minion: The one minion to read, of a listing.

    Returns:
        The valid jobs. A bad job is left out and reported in `problems`, with its line.

    Raises:
        FormatError: The file cannot be read at all.
    """
    return Reader(path, functions=functions, whens=whens).load(minion=minion)


def load_functions(path: File) -> frozenset[str]:
    """Read what `sys.list_functions` prints, for use as `functions=`.

    Args:
        path: A path, or a file opened for bytes. It holds Salt's default, JSON or YAML output, or
            one name on each line.

    Returns:
        The names that any of the minions listed.

    Raises:
        FormatError: The file cannot be read, or names no function.
    """
    words = _function_names(parse(to_text(read_bytes(path))).value)
    names = frozenset(word for word in words if re.fullmatch(r"[\w-]+\.\w+", word))
    if not names:
        hint = "save the output of 'salt-call sys.list_functions --out=json'"
        raise FormatError("the file names no function", hint, code="unreadable")
    return names


def _function_names(value: object, *, is_answer: bool = False) -> Iterator[str]:
    """Yield the names in a list, but not a minion's name, nor its text if it did not answer."""
    if isinstance(value, dict):
        for answer in value.values():
            yield from _function_names(answer, is_answer=True)
    elif isinstance(value, list):
        yield from (item for item in value if isinstance(item, str))
    elif isinstance(value, str) and not is_answer:
        yield from value.split()


class Reader:
    """One file, and its schedule. `ScheduleFile` adds the linter to it."""

    def __init__(
        self,
        path: File,
        *,
        functions: Functions | None = None,
        whens: Mapping[str, Any] | None = None,
    ) -> None:
        check_options(functions, whens)
        self._functions, self._given_whens = functions, whens
        self._label = _label(path)
        self._is_sls = self._label.endswith(".sls")
        self._schedules: dict[Section, Schedule] = {}
        self._problem_count = 0
        with self._labelling_errors():
            self.data = read_bytes(path)
            self._text = to_text(self.data)
        self._has_braces = "{" in self._text

    @property
    def is_store(self) -> bool:
        """Whether a ScheduleStore wrote it, in which case only a store sees all of its jobs."""
        return self._text.startswith(STORE_HEAD) or store_key(self._document.value) is not None

    @property
    def minions(self) -> tuple[str, ...]:
        """The minions of a listing. Any other file with a schedule has just "local"."""
        return tuple(section.source for section in self._layout[0])

    def load(self, *, minion: str | None = None) -> Schedule:
        """Return what `load_schedule` does, for the whole file or for one `minion` of a listing."""
        sections, problems = self._layout if minion is None else ([self._section(minion)], [])
        whole = _combine({each: self._schedule(each) for each in sections})
        return Schedule(whole.jobs, whole.settings, by_line([*problems, *whole.problems]))

    @cached_property
    def _renderers(self) -> set[str]:
        """Those that the first line asks for, or else Salt's default."""
        found = _SHEBANG.match(self._text)
        return set(re.findall(r"(?:^|[|_])\s*([a-z]+)", found[1])) if found else {"jinja", "yaml"}

    @property
    def _needs_another_renderer(self) -> bool:
        return self._is_sls and not self._renderers <= {"jinja", "yaml", "json", "gpg", "nacl"}

    @cached_property
    def _document(self) -> Document:
        with self._labelling_errors():
            if self._needs_another_renderer:
                message = "the file is written for another of Salt's renderers"
                raise FormatError(message, "render it first", code="unrendered-jinja", line=1)
            return parse(self._text)

    @cached_property
    def _layout(self) -> tuple[list[Section], list[Problem]]:
        with self._labelling_errors():
            return find_sections(self._document)

    @cached_property
    def _all_sections(self) -> list[Section]:
        return self._layout[0] + store_sections(self._document.value)

    def _aliases(self, top: Any, holder: dict[Any, Any]) -> dict[str, Any]:
        return aliases_in(top, aliases_in(holder, self._given_whens))

    def _is_rendered(self, section: Section) -> bool:
        """Tell whether Salt renders a section, so that its Jinja is not meant as it stands."""
        is_source = section.minion is None and (self._is_sls or section.shape is Shape.STATES)
        return is_source and "jinja" in self._renderers

    def _schedule(self, section: Section) -> Schedule:
        if section not in self._schedules:
            jinja: OnJinja = "refuse" if self._is_rendered(section) else "warn"
            jinja = jinja if self._has_braces else "ignore"
            aliases = self._aliases(self._document.value, section.holder)
            with self._labelling_errors():
                self._schedules[section] = read_section(section, self._functions, aliases, jinja)
                self._problem_count += len(self._schedules[section].problems)
                check_count(self._problem_count, "problems")
        return self._schedules[section]

    def _section(self, source: str) -> Section:
        for section in self._all_sections:
            if section.source == source:
                return section
        known = ", ".join(quoted(each.source) for each in self._all_sections[:10]) or "none"
        raise UsageError(f"the file has no schedule of {quoted(source)}; it has {known}")

    @contextmanager
    def _labelling_errors(self) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            error.label = self._label
            raise


def read_section(
    section: Section, functions: Functions | None, whens: Mapping[str, Any], jinja: OnJinja
) -> Schedule:
    """Return the schedule of one section, with a line for each problem."""
    check_count(len(section.specs), "jobs")
    settings, found = check_settings(section.specs, functions=functions)
    problems = list(found)
    jobs, jinja = {}, "ignore" if section.is_output else jinja
    for name, spec, line in entries(section.specs):
        if name not in SETTINGS:
            job, found = read_entry(name, spec, functions, whens, line=line, jinja=jinja)
            problems += [p for p in found if not (section.is_output and p.code == "needs-quotes")]
            check_count(len(problems), "problems")
            if job:
                jobs[job.name] = job
    return Schedule(jobs, settings, in_context(problems, settings))


def _combine(schedules: Mapping[Section, Schedule]) -> Schedule:
    """Make one schedule of a file's sections. With several minions, a job is named MINION/JOB."""
    if len(schedules) < 2:
        return next(iter(schedules.values()), Schedule())
    if all(section.minion is None for section in schedules):
        pillar, formula = schedules.values()  # the formula's jobs become config, which wins
        both = [*pillar.problems, *formula.problems]
        return Schedule({**pillar.jobs, **formula.jobs}, pillar.settings, both)
    message = f"the file lists {len(schedules)} minions, so each job is named MINION/JOB"
    hint = "to read one minion's schedule, use load_schedule(path, minion=MINION)"
    problems = [problem("warning", "several-minions", message, hint)]
    jobs = {}
    for section, schedule in schedules.items():
        minion = section.source
        for found in schedule.problems:
            problems.append(attrs.evolve(found, job=found.job and f"{minion}/{found.job}"))
        for job in schedule.jobs.values():
            name, group = f"{minion}/{job.name}", job.group and f"{minion}/{job.group}"
            try:
                jobs[name] = attrs.evolve(
                    with_settings(job, schedule.settings), name=name, group=group
                )
            except InvalidJob as error:  # the name has become too long
                problems += error.problems
    return Schedule(jobs, problems=problems)


def by_line(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Sort problems by their lines."""
    return tuple(sorted(problems, key=lambda problem: problem.line or 0))


def _label(path: object) -> str:
    if isinstance(path, str) and "\n" in path and not os.path.exists(path):
        raise UsageError("this takes a file's path; to read text, pass io.BytesIO(text.encode())")
    if isinstance(path, str | os.PathLike):
        return os.fsdecode(path)
    if not hasattr(path, "read") or hasattr(path, "encoding"):
        raise UsageError(f"give the path of a file, or a file opened for bytes, not {quoted(path)}")
    name = getattr(path, "name", None)
    return name if isinstance(name, str) else "<stream>"
