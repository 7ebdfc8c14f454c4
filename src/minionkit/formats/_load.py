"""Reads a schedule file of any shape: `load_schedule` and `ScheduleFile`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any

import attrs

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.formats._errors import FormatError
from minionkit.formats._file_checks import aliases_in, check_section
from minionkit.formats._section import Section, problem
from minionkit.formats._shapes import STORE_HEAD, find_sections, store_sections
from minionkit.formats._yaml.decode import decode, read_bounded
from minionkit.formats._yaml.document import YamlDocument, read_text
from minionkit.jobs import InvalidJob, Problem, Schedule
from minionkit.jobs._internal import Functions, check_options, with_settings

File = str | os.PathLike[str] | IO[bytes]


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
    return ScheduleFile(path, functions=functions, whens=whens).load(minion=minion)


class ScheduleFile:
    """A schedule file, for tools that ask more of it than `load_schedule` does.

    It takes the same arguments, and reads the bytes at once into `data`. They are parsed and
    validated once, when first needed, so any member may raise FormatError.
    """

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
        with self._labelling_errors():
            self.data = _read(path)
            self._text, self._encoding = decode(self.data)

    @property
    def is_store(self) -> bool:
        """Whether a ScheduleStore wrote it, in which case only a store sees all of its jobs."""
        return self._text.startswith(STORE_HEAD) or self._document.is_store

    @property
    def minions(self) -> tuple[str, ...]:
        """The minions of a listing. Any other file with a schedule has just "local"."""
        return tuple(section.source for section in self._layout[0])

    def load(self, *, minion: str | None = None) -> Schedule:
        """Return what `load_schedule` does."""
        sections, problems = self._layout if minion is None else ([self._section(minion)], [])
        whole = _combine({each.source: self._schedule(each) for each in sections})
        return Schedule(whole.jobs, whole.settings, _by_line([*problems, *whole.problems]))

    def salt_problems(self) -> tuple[Problem, ...]:
        """Warn of whatever Salt 3008.4 would refuse or run differently, in the jobs that load."""
        # Imported late, like the corrections, since an agent needs neither.
        from minionkit.formats._salt_lint.file import file_problems, section_problems

        sections = self._layout[0]
        found = list(file_problems(self._document, self._encoding, sections))
        for each in sections:
            prefix = f"{each.source}/" if len(sections) > 1 else ""
            found += section_problems(each, self._schedule(each), self._whens, self._is_sls, prefix)
        return _by_line(found)

    def correction(self, problem: Problem, *, encoding: str = "utf-8") -> str | None:
        """Return a problem's suggestion as text to paste over its job, or None if there is none.

        Characters that `encoding` lacks are written as escapes.
        """
        from minionkit.formats._correction import correction

        return correction(problem, self._all_sections, encoding) if problem.suggestion else None

    @cached_property
    def _document(self) -> YamlDocument:
        with self._labelling_errors():
            return read_text(self._text)

    @cached_property
    def _layout(self) -> tuple[list[Section], list[Problem]]:
        with self._labelling_errors():
            return find_sections(self._document)

    @cached_property
    def _all_sections(self) -> list[Section]:
        return self._layout[0] + store_sections(self._document)

    @cached_property
    def _whens(self) -> dict[str, Any]:
        return aliases_in(self._document.value, self._given_whens)

    def _schedule(self, section: Section) -> Schedule:
        if section not in self._schedules:
            schedule = check_section(section, self._functions, self._whens, is_sls=self._is_sls)
            self._schedules[section] = schedule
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


def _combine(schedules: Mapping[str, Schedule]) -> Schedule:
    """Make one schedule of several minions', in which each job is named MINION/JOB."""
    if len(schedules) < 2:
        return next(iter(schedules.values()), Schedule())
    message = f"the file lists {len(schedules)} minions, so each job is named MINION/JOB"
    hint = "to read one minion's schedule, use load_schedule(path, minion=MINION)"
    problems = [problem("warning", "several-minions", message, hint)]
    jobs = {}
    for minion, schedule in schedules.items():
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


def _by_line(problems: Iterable[Problem]) -> tuple[Problem, ...]:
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


def _read(path: File) -> bytes:
    try:
        if not isinstance(path, str | os.PathLike):
            return read_bounded(path)
        with open(path, "rb") as stream:
            return read_bounded(stream)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        is_folder = isinstance(error, IsADirectoryError)
        hint = "name the files in it" if is_folder else "check the path and its permissions"
        raise FormatError(f"cannot read the file: {cause}", hint, code="unreadable") from error
