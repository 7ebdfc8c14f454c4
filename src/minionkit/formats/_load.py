"""Loads a schedule file of any shape, or the list of a minion's functions."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.formats._errors import FormatError
from minionkit.formats._file_checks import aliases_in, check_section
from minionkit.formats._section import Host, Section, Shape
from minionkit.formats._shapes import STORE_HEAD, find_sections, store_sections
from minionkit.formats._templates import (
    first_template_line,
    jinja_failures,
    not_checked,
    read_sls,
    renderers,
)
from minionkit.formats._yaml.decode import File, decode, read_bytes
from minionkit.formats._yaml.document import YamlDocument, read_text
from minionkit.jobs import InvalidJob, Problem, Schedule, with_settings
from minionkit.jobs._internal import Functions, Severity, check_options, problem

_DAEMONS = ("minion", "master", "proxy")
_SLS_ERROR = re.compile(r"\b(Rendering|in) SLS\b|^No matching sls found")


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
    words = _function_names(read_text(decode(read_bytes(path))[0]).value)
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


class ScheduleFile:
    """A schedule file, for tools that ask more of it than `load_schedule` does.

    It reads the bytes at once into `data`. They are parsed and validated once, when first needed.

    Args:
        path: A path, or a file opened for bytes.
        functions: As for `parse_job`.
        whens: As for `load_schedule`.

    Raises:
        FormatError: From any member, if the file cannot be read at all.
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
        main_file = main_file_of(Path(self._label))
        self._is_config = main_file is not None or self._label.endswith(".conf")
        self._is_master = main_file is not None and main_file.name == "master"
        self._is_sls = self._label.endswith(".sls")
        self._schedules: dict[Section, Schedule] = {}
        with self._labelling_errors():
            self.data = read_bytes(path)
            self._text, self._encoding = decode(self.data)

    @property
    def is_store(self) -> bool:
        """Whether a ScheduleStore wrote it, in which case only a store sees all of its jobs."""
        return self._text.startswith(STORE_HEAD) or self._document.is_store

    @property
    def minions(self) -> tuple[str, ...]:
        """The minions of a listing. Any other file with a schedule has just "local"."""
        return tuple(section.source for section in self._layout[0])

    @property
    def is_template(self) -> bool:
        """Whether Salt renders it before reading it, and it holds something to render."""
        if not self._is_sls:
            try:
                if not any(section.is_template for section in self._layout[0]):
                    return False
            except FormatError as error:
                return error.code == "unrendered-jinja" and not self._is_config
        return first_template_line(self._text) is not None

    @property
    def whens(self) -> dict[str, Any]:
        """The aliases that apply to it: the caller's, and its own."""
        return self._aliases(self._document.value)

    def load(self, *, minion: str | None = None) -> Schedule:
        """Return what `load_schedule` does, for the whole file or for one `minion` of a listing."""
        sections, problems = self._layout if minion is None else ([self._section(minion)], [])
        whole = _combine({each: self._schedule(each) for each in sections})
        return Schedule(whole.jobs, whole.settings, by_line([*problems, *whole.problems]))

    def salt_problems(self) -> tuple[Problem, ...]:
        """Return every problem, with the severity that it has in Salt 3008.4.

        The severities are those of the function `salt_problems`. A template is checked as far as
        it can be read. It gets an `unrendered-jinja` warning if that leaves a job unchecked, and
        otherwise a note.
        """
        if not self.is_template:
            return by_line(self._salt_findings())
        try:
            found, is_read = list(self._salt_findings()), True
        except FormatError as error:
            if error.code != "unrendered-jinja":
                raise
            found, is_read = [], False
        rest = [each for each in found if each.code != "unrendered-jinja"]
        severity: Severity = "note" if is_read and rest == found else "warning"
        line = first_template_line(self._text)
        unchecked = [not_checked(severity, self._label, line, is_read=is_read)]
        return by_line([*(list(jinja_failures(self._text)) or unchecked), *rest])

    def correction(self, problem: Problem, *, encoding: str = "utf-8") -> str | None:
        """Return a problem's suggestion as text to paste over its job, or None if there is none.

        Characters that `encoding` lacks are written as escapes.
        """
        from minionkit.formats._correction import correction

        return correction(problem, self._all_sections, encoding) if problem.suggestion else None

    def _salt_findings(self) -> Iterator[Problem]:
        # Imported late, like the corrections, since an agent needs neither.
        from minionkit.formats._salt_lint.file import file_problems
        from minionkit.formats._salt_lint.severity import layout_problems, section_problems

        sections, problems = self._layout
        is_output = any(each.minion is not None for each in sections)
        if sections and not is_output:
            yield from file_problems(self._document, self._encoding)
        if not sections and _is_salt_error(self._document.value):
            message = "this is an error message from Salt, which could not render the file"
            yield problem("error", "salt-file", message, "run the Salt command alone, to read it")
            return
        for found in layout_problems(problems, sections, self._host({})):
            # Salt takes a file with such a name for config or pillar, and never for a listing.
            if found.code == "outside-schedule" and is_output and (self._is_sls or self._is_config):
                found = attrs.evolve(found, severity="error")
            yield found
        for each in sections:
            prefix = f"{each.source}/" if is_output and len(sections) > 1 else ""
            for found in section_problems(each, self._schedule(each), self._host(each.holder)):
                yield attrs.evolve(found, job=found.job and prefix + found.job)

    @cached_property
    def _document(self) -> YamlDocument:
        with self._labelling_errors():
            return read_sls(self._text) if self._is_sls else read_text(self._text)

    @cached_property
    def _layout(self) -> tuple[list[Section], list[Problem]]:
        with self._labelling_errors():
            sections, problems = find_sections(self._document)
        is_rendered = "jinja" in renderers(self._text)
        for each in sections:
            if each.minion is None:
                each.is_pillar = self._is_sls and each.shape is Shape.CONFIG
                each.is_template = is_rendered and (self._is_sls or each.shape is Shape.STATES)
        return sections, problems

    @cached_property
    def _all_sections(self) -> list[Section]:
        return self._layout[0] + store_sections(self._document)

    def _options(self, holder: Any) -> dict[Any, Any]:
        """Return the options that stand beside a schedule. A config folder has more of them."""
        return holder if isinstance(holder, dict) else {}

    def _aliases(self, holder: Any) -> dict[str, Any]:
        nearer = aliases_in(self._options(holder), self._given_whens)
        return aliases_in(self._document.value, nearer)

    def _host(self, holder: dict[Any, Any]) -> Host:
        options, aliases = self._options(holder), self._aliases(holder)
        seen = aliases_in({"grains": options.get("grains")}, self._given_whens)
        return Host(
            functions=self._functions,
            whens=aliases,
            loop_interval=options.get("loop_interval", 60 if self._is_master else 1),
            is_master=self._is_master,
            misplaced_whens=frozenset(aliases.keys() - seen.keys() if self._is_config else ()),
        )

    def _schedule(self, section: Section) -> Schedule:
        if section not in self._schedules:
            aliases = self._aliases(section.holder)
            self._schedules[section] = check_section(section, self._functions, aliases)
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


def main_file_of(path: Path) -> Path | None:
    """Return the main config file to which `path` belongs by Salt's defaults, if there is one."""
    if path.name in _DAEMONS:
        return path
    folder = path.parent
    daemon = folder.name.removesuffix(".d")
    is_included = folder.name.endswith(".d") and daemon in _DAEMONS and path.suffix == ".conf"
    return folder.with_name(daemon) if is_included else None


def _is_salt_error(top: object) -> bool:
    """Tell whether this is what `state.show_sls` prints in place of states: a list of messages."""
    return isinstance(top, dict) and any(
        isinstance(answer, list)
        and any(isinstance(each, str) and _SLS_ERROR.search(each) for each in answer)
        for answer in top.values()
    )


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
