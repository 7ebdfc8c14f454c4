"""Loads a schedule file of any shape, or the list of a minion's functions."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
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
)

_SHEBANG = re.compile(r"#!(?!/)(.*)")
_KNOWN_RENDERERS = {"jinja", "yaml", "json", "gpg", "nacl"}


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
        self._functions, self._whens = functions, whens or {}
        self._label = _label(path)
        with self._labelling_errors():
            self.data = read_bytes(path)
            self._text = to_text(self.data)
        self._is_sls = self._label.endswith(".sls")
        first = _SHEBANG.match(self._text)
        renderers = set(re.findall(r"(?:^|[|_])\s*([a-z]+)", first[1] if first else "jinja"))
        self._uses_jinja = "jinja" in renderers
        self._needs_another_renderer = self._is_sls and not renderers <= _KNOWN_RENDERERS

    @property
    def is_store(self) -> bool:
        """Whether a ScheduleStore wrote it, in which case only a store sees all of its jobs."""
        return self._text.startswith(STORE_HEAD) or store_key(self._document.value) is not None

    @property
    def minions(self) -> tuple[str, ...]:
        """The minions of a listing. Any other file with a schedule has just "local"."""
        return tuple(dict.fromkeys(section.source for section in self._layout[0]))

    def load(self, *, minion: str | None = None) -> Schedule:
        """Return what `load_schedule` does, for the whole file or for one `minion` of a listing."""
        if minion is not None and minion not in self._sources:
            known = ", ".join(map(quoted, islice(self._sources, 10))) or "none"
            raise UsageError(f"the file has no schedule of {quoted(minion)}; it has {known}")
        sections, problems = self._layout if minion is None else (self._sources[minion], [])
        top, whens = self._document.value, self._whens
        with self._labelling_errors():
            whole = combine(read_sections(top, sections, self._functions, whens, self._on_jinja))
        return Schedule(whole.jobs, whole.settings, by_line([*problems, *whole.problems]))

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
    def _sources(self) -> dict[str, list[Section]]:
        sources: dict[str, list[Section]] = {}
        for section in self._layout[0] + store_sections(self._document.value):
            sources.setdefault(section.source, []).append(section)
        return sources

    @cached_property
    def _on_jinja(self) -> OnJinja:
        """Salt renders states and `.sls` files, so Jinja there is not meant as it stands."""
        shapes = {each.shape for each in self._layout[0] if each.minion is None}
        is_rendered = shapes and (self._is_sls or Shape.STATES in shapes)
        return "refuse" if is_rendered and self._uses_jinja else "warn"

    @contextmanager
    def _labelling_errors(self) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            error.label = self._label
            raise


def read_sections(
    top: Any,
    sections: list[Section],
    functions: Functions | None,
    given: Mapping[str, Any],
    on_jinja: OnJinja,
) -> dict[Section, Schedule]:
    """Return the schedule of each section of the document `top`. The `given` aliases win."""
    schedules, earlier = {}, 0
    for section in sections:
        check_count(len(section.specs), "jobs")
        whens = aliases_in(top, aliases_in(section.parent, given))
        jinja = "ignore" if section.is_output else on_jinja
        settings, found = check_settings(section.specs, functions=functions)
        jobs, problems = {}, list(found)
        for name, spec, line in entries(section.specs):
            if name in SETTINGS:
                continue
            job, found = read_entry(name, spec, functions, whens, line=line, jinja=jinja)
            problems += [p for p in found if not (section.is_output and p.code == "needs-quotes")]
            check_count(earlier + len(problems), "problems")
            if job:
                jobs[job.name] = job
        schedules[section] = Schedule(jobs, settings, in_context(problems, settings))
        earlier += len(problems)
    return schedules


def combine(schedules: Mapping[Section, Schedule]) -> Schedule:
    """Make one schedule of a file's sections. With several minions, a job is named MINION/JOB."""
    if len(schedules) < 2:
        return next(iter(schedules.values()), Schedule())
    if all(section.minion is None for section in schedules):
        pillar, formula = schedules.values()  # the formula's jobs become config, which wins
        both = [*pillar.problems, *formula.problems]
        return Schedule({**pillar.jobs, **formula.jobs}, pillar.settings, both)
    jobs, problems = {}, []
    for section, schedule in schedules.items():
        prefix, settings = f"{section.source}/", schedule.settings
        problems += [attrs.evolve(p, job=p.job and prefix + p.job) for p in schedule.problems]
        for job in schedule.jobs.values():
            name, group = prefix + job.name, job.group and prefix + job.group
            try:
                jobs[name] = attrs.evolve(with_settings(job, settings), name=name, group=group)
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
