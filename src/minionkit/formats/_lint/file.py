"""Checks one file. `check_paths`, `minionkit check` and `ScheduleFile` all come through here."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import attrs

from minionkit._yaml import Document
from minionkit.formats._entries import aliases_in
from minionkit.formats._errors import FormatError
from minionkit.formats._lint.config import main_file_of
from minionkit.formats._lint.correction import Corrections
from minionkit.formats._lint.findings import Findings, Host, not_read
from minionkit.formats._lint.templates import ADDS_JOB, OPENING, SOME_ALIASES, check_template
from minionkit.formats._lint.verdict import judge, refused_by_salt
from minionkit.formats._load import Reader, by_line
from minionkit.formats._shapes import Section, store_sections
from minionkit.jobs import Problem
from minionkit.jobs._internal import Functions, problem

_PILLAR_COMMAND = "salt-call pillar.raw --out=json | minionkit check --salt -"


@attrs.frozen
class CheckedFile:
    """What checking one file found.

    Attributes:
        path: The file, starting with the path that was given.
        problems: All of its problems, in the order of their lines.
        file: The file, for its jobs and corrections. None if it cannot be read as a schedule.
        is_template: Whether Salt must render it, so that only what is literal was checked.
        jobs_checked: How many jobs were checked.
        jobs_valid: How many of those minionkit accepts.
        jobs_not_checked: How many a template hides. A loop over unknown jobs counts as one.
    """

    path: str
    problems: tuple[Problem, ...]
    file: "ScheduleFile | None" = None
    is_template: bool = False
    jobs_checked: int = attrs.field(default=0, kw_only=True)
    jobs_valid: int = attrs.field(default=0, kw_only=True)
    jobs_not_checked: int = attrs.field(default=0, kw_only=True)


class ScheduleFile(Reader):
    """A schedule file, for tools that ask more of it than `load_schedule` does.

    It reads the bytes at once into `data`. They are parsed once, when first needed.

    Args:
        path: A path, or a file opened for bytes.
        functions: As for `parse_job`.
        whens: As for `load_schedule`.

    Raises:
        FormatError: From any member, if the file cannot be read at all.
    """

    @property
    def is_template(self) -> bool:
        """Whether Salt renders it before reading it, and it holds something to render."""
        return self._is_template

    @property
    def whens(self) -> dict[str, Any]:
        """The aliases that apply to it: the caller's, and its own."""
        if not self.is_template:
            return aliases_in(self._document.value, self._whens)
        found = self._as_template
        return {**(SOME_ALIASES if found.obstacle else found.whens), **self._whens}

    def check(self, *, salt: bool = False) -> CheckedFile:
        """Return its problems, and how many jobs were checked.

        In a template, what is literal is checked, and each job that cannot be gets a warning.

        Args:
            salt: Give each problem the severity that it has in Salt 3008.4, as the function
                `salt_problems` does, and add what Salt would do differently.
        """
        host = attrs.evolve(self._host, is_salt=salt)
        with self._labelling_errors():
            found = self._check_template(host) if self.is_template else self._check(host)
        problems = [*found.problems, *self._not_checked(found)]
        if SOME_ALIASES.keys() <= {*self._whens, *found.whens}:
            problems = [_excuse_alias(each) for each in problems]
        encoding = json.detect_encoding(self.data).upper()
        is_read_by_salt = salt and any(each.minion is None for each in found.sections)
        if is_read_by_salt and not encoding.startswith("UTF-8"):
            problems.append(refused_by_salt(f"it is in {encoding}", "save it as UTF-8", 1))
        counts = {"jobs_checked": found.checked, "jobs_valid": found.valid}
        counts["jobs_not_checked"] = len(found.unchecked)
        return CheckedFile(self._label, by_line(problems), self, self.is_template, **counts)

    def salt_problems(self) -> tuple[Problem, ...]:
        """Return the problems of `check(salt=True)`."""
        return self.check(salt=True).problems

    def correction(self, problem: Problem, *, encoding: str = "utf-8") -> str | None:
        """Return a problem's suggestion as text to paste over its job, or None if there is none.

        Characters that `encoding` lacks are written as escapes.
        """
        return self._corrections.text(problem, encoding) if problem.suggestion else None

    def shows_arguments(self, problem: Problem) -> bool:
        """Tell whether a problem's suggestion or correction holds data that may be secret."""
        return bool(problem.suggestion) and self._corrections.shows_arguments(problem)

    @cached_property
    def _host(self) -> Host:
        main = main_file_of(Path(self._label))
        return Host(
            functions=self._functions,
            whens=self._whens,
            is_config=self._label.endswith(".conf") or main is not None,
            is_master=main is not None and main.name == "master",
            is_pillar=self._is_sls,
        )

    @cached_property
    def _may_be_rendered(self) -> bool:
        return not self._host.is_config

    @cached_property
    def _is_template(self) -> bool:
        if self._needs_another_renderer or not OPENING.search(self._text):
            return self._needs_another_renderer
        if self._is_sls:
            return self._uses_jinja
        try:
            if self._on_jinja == "refuse":
                return True
            problems = self.load().problems if self._may_be_rendered and not self.is_store else ()
        except FormatError as error:
            problems = (error.as_problem(),)
        return self._may_be_rendered and any(p.code == "unrendered-jinja" for p in problems)

    @cached_property
    def _as_template(self) -> Findings:
        return self._check_template(attrs.evolve(self._host, is_salt=False))

    @cached_property
    def _sections(self) -> list[Section]:
        """Every section that a problem can be about."""
        if self.is_template:
            return self._as_template.sections
        return self._layout[0] + store_sections(self._document.value)

    @cached_property
    def _corrections(self) -> Corrections:
        document = Document(None, self._text) if self.is_template else self._document
        return Corrections(document, self._sections)

    def _check(self, host: Host) -> Findings:
        return judge(self._document, *self._layout, attrs.evolve(host, on_jinja=self._on_jinja))

    def _check_template(self, host: Host) -> Findings:
        if self._needs_another_renderer:
            return not_read("is written for another renderer than Jinja")
        found = check_template(self._text, host)
        if found.obstacle:
            with suppress(FormatError):  # then the obstacle is all there is to report
                return _as_written(found, self._check(host))
        return found

    def _not_checked(self, found: Findings) -> Iterator[Problem]:
        """Say what a template hides, and which command checks that."""
        if ADDS_JOB.search(self._text):
            hint = f"run 'salt-call minionkit.check_sls {_sls_name(Path(self._label))}' on a minion"
        elif self._is_sls:  # pillar, whose files only the master has
            hint = f"on a minion that gets this pillar, run '{_PILLAR_COMMAND}'"
        else:
            hint = "run 'salt-call minionkit.check' on a minion that gets these jobs"
        obstacle = f"the template {found.obstacle or 'hides it until Salt renders it'}"
        for line, name in found.unchecked:
            message = f"not checked: {obstacle}"
            yield problem("warning", "unrendered-jinja", message, hint, name or None, line=line)
        if found.templated_line:
            message = "the values that Jinja fills in were not checked, and the rest was"
            message = f"checked only as plain YAML: {obstacle}" if found.obstacle else message
            yield problem("note", "unrendered-jinja", message, hint, line=found.templated_line)


class FileInTree(ScheduleFile):
    """A file of a tree, which tells more of it than its name does.

    `options` are those of all its daemon's files, or None if it is not config.
    """

    def __init__(
        self,
        path: Path,
        functions: Functions | None,
        whens: dict[str, Any],
        options: dict[str, Any] | None,
        may_be_rendered: bool,
    ) -> None:
        super().__init__(path, functions=functions, whens=aliases_in(options, whens))
        self._may_be_rendered = may_be_rendered
        if options is not None:
            self._host = attrs.evolve(self._host, whens=whens, options=options, is_config=True)

    def sections(self) -> list[Section]:
        """Return the schedules in it, or in the variants of a template."""
        return self._sections


def _excuse_alias(found: Problem) -> Problem:
    """Do not blame a job for a `when` that may be an alias whose name is unknown."""
    if (found.code, found.key) != ("bad-time", "when"):
        return found
    message = "not checked: this may be an alias from a template, or from an unreadable file"
    return attrs.evolve(found, severity="note", message=message, hint="give it with --when")


def _as_written(unparsed: Findings, written: Findings) -> Findings:
    """Of a template that is valid YAML as it stands, keep the findings that need no rendering."""
    hidden = {p.job: p.line or 1 for p in written.problems if p.code == "unrendered-jinja"}
    return attrs.evolve(
        written,
        problems=[*unparsed.problems, *(p for p in written.problems if p.job not in hidden)],
        checked=max(written.checked - len(hidden), 0),
        unchecked=[(line, name or "") for name, line in hidden.items()],
        obstacle=unparsed.obstacle,
        templated_line=None if hidden or unparsed.problems else 1,
    )


def _sls_name(path: Path) -> str:
    """Return Salt's name for an SLS: its path from the likeliest root of states, joined by dots."""
    if path.suffix != ".sls":
        return "NAME"
    path = path.absolute()
    target = path.parent if path.stem == "init" else path.with_suffix("")
    roots = [each for each in target.parents if (each / "top.sls").is_file()]
    roots += [each for each in target.parents if re.fullmatch("salt|states|.+-formula", each.name)]
    roots += [each for each in target.parents if (each / ".git").exists()]  # as gitfs serves it
    name = ".".join(target.relative_to(roots[0]).parts) if roots else target.name
    return name if re.fullmatch(r"[\w.-]+", name) else "NAME"  # it is meant to go into a shell
