"""Checks one file. `check_paths`, `minionkit check` and `ScheduleFile` all come through here."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import attrs

from minionkit._yaml import Document
from minionkit.formats._entries import aliases_in
from minionkit.formats._errors import FormatError
from minionkit.formats._lint import verdict
from minionkit.formats._lint.config import main_file_of
from minionkit.formats._lint.correction import Corrections
from minionkit.formats._lint.findings import Findings, Host
from minionkit.formats._lint.templates import ADDS_JOB, OPENING, check_template, not_read
from minionkit.formats._load import Reader, by_line, read_section
from minionkit.formats._shapes import Section, Shape
from minionkit.jobs import Problem
from minionkit.jobs._internal import problem

_SLS_ERROR = re.compile(r"\b(Rendering|in) SLS\b|^No matching sls found")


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

    It reads the bytes at once into `data`. They are parsed and validated once, when first needed.

    Args:
        path: A path, or a file opened for bytes.
        functions: As for `parse_job`.
        whens: As for `load_schedule`.

    Raises:
        FormatError: From any member, if the file cannot be read at all.
    """

    _merged_options: dict[str, Any] | None = None  # those of all its daemon's files, in a tree

    @property
    def is_template(self) -> bool:
        """Whether Salt renders it before reading it, and it holds something to render."""
        return self._is_template

    @cached_property
    def _is_template(self) -> bool:
        if self._needs_another_renderer or not OPENING.search(self._text):
            return self._needs_another_renderer
        if self._is_sls:
            return "jinja" in self._renderers
        try:
            if any(map(self._is_rendered, self._layout[0])):
                return True
            codes = {each.code for each in self.load().problems if not self.is_store}
        except FormatError as error:
            codes = {error.code}
        return self._may_be_rendered and "unrendered-jinja" in codes

    @property
    def whens(self) -> dict[str, Any]:
        """The aliases that apply to it: the caller's, and its own."""
        top = {"whens": self._findings(False).whens} if self.is_template else self._document.value
        return self._aliases(top, {})

    def check(self, *, salt: bool = False) -> CheckedFile:
        """Return its problems, and how many jobs were checked.

        In a template, what is literal is checked, and each job that cannot be gets a warning.

        Args:
            salt: Give each problem the severity that it has in Salt 3008.4, as the function
                `salt_problems` does, and add what Salt would do differently.
        """
        found = self._findings(salt)
        return CheckedFile(
            self._label,
            by_line([*found.problems, *self._not_checked(found)]),
            self,
            self.is_template,
            jobs_checked=found.checked,
            jobs_valid=found.valid,
            jobs_not_checked=len(found.unchecked),
        )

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
    def _is_config(self) -> bool:
        is_named_so = self._label.endswith(".conf") or main_file_of(Path(self._label))
        return bool(is_named_so) or self._merged_options is not None

    @cached_property
    def _may_be_rendered(self) -> bool:
        return not self._is_config

    @cached_property
    def _found(self) -> dict[bool, Findings]:
        return {}

    @cached_property
    def _corrections(self) -> Corrections:
        if self.is_template:
            found = next(iter(self._found.values()), None) or self._findings(False)
            return Corrections(Document(None, self._text), found.sections)
        return Corrections(self._document, self._all_sections)

    def _findings(self, salt: bool) -> Findings:
        if salt not in self._found:
            check = self._check_template if self.is_template else self._check
            self._found[salt] = check(salt)
        return self._found[salt]

    def _check(self, salt: bool) -> Findings:
        (sections, layout), schedule = self._layout, self.load()
        problems = self._judge(self._document, sections, layout) if salt else [*schedule.problems]
        checked = sum(len(each.names) for each in sections)
        return Findings(problems, sections, len(schedule.jobs), checked)

    def _check_template(self, salt: bool) -> Findings:
        if self._needs_another_renderer:
            return not_read("is written for another renderer than Jinja")
        function = next(iter(self._functions or ()), "test.ping")
        judge = partial(self._judge, salt=salt, is_variant=True)
        is_for_salt = self._is_sls or ADDS_JOB.search(self._text) is not None
        found = check_template(self._text, judge, function, is_for_salt=is_for_salt)
        if found.obstacle:
            with suppress(FormatError):  # then the obstacle is all there is to report
                return _as_written(found, self._check(salt))
        return found

    def _judge(
        self,
        document: Document,
        sections: list[Section],
        layout: list[Problem],
        *,
        salt: bool = True,
        is_variant: bool = False,
    ) -> list[Problem]:
        """Return the problems of the file's own document, or of a variant of a template."""
        found = [*self._whole_file(document, sections, layout)] if salt else [*layout]
        for section in sections:
            host = self._host(document.value, section)
            if is_variant:
                schedule = read_section(section, self._functions, host.whens, "ignore")
            else:
                schedule = self._schedule(section)
            own = verdict.section_problems(section, schedule, host) if salt else schedule.problems
            if section.minion is not None and len(sections) > 1:
                own = (attrs.evolve(p, job=p.job and f"{section.source}/{p.job}") for p in own)
            found += own
        return found

    def _whole_file(
        self, document: Document, sections: list[Section], layout: list[Problem]
    ) -> Iterator[Problem]:
        is_output = any(each.minion is not None for each in sections)
        if sections and not is_output:
            if not (encoding := json.detect_encoding(self.data)).startswith("utf-8"):
                yield verdict.refused_by_salt(f"it is in {encoding.upper()}", "save it as UTF-8", 1)
            yield from verdict.document_problems(document)
        if not sections and _is_salt_error(document.value):
            message = "this is an error message from Salt, which could not render the file"
            yield problem("error", "salt-file", message, "run the Salt command alone, to read it")
            return
        host = Host(functions=self._functions, whens=self._aliases(document.value, {}))
        for found in verdict.layout_problems(layout, sections, host):
            # Salt takes a file with such a name for config or pillar, and never for a listing.
            if found.code == "outside-schedule" and is_output and (self._is_sls or self._is_config):
                found = attrs.evolve(found, severity="error")
            yield found

    def _aliases(self, top: Any, holder: dict[Any, Any]) -> dict[str, Any]:
        return super()._aliases(top, self._merged_options or holder)

    def _host(self, top: Any, section: Section) -> Host:
        options = self._merged_options or section.holder
        aliases = self._aliases(top, section.holder)
        seen = aliases_in({"grains": options.get("grains")}, self._given_whens)
        main_file = main_file_of(Path(self._label))
        is_master = main_file is not None and main_file.name == "master"
        is_pillar_file = self._is_sls and section.shape is Shape.CONFIG
        return Host(
            functions=self._functions,
            whens=aliases,
            loop_interval=options.get("loop_interval", 60 if is_master else 1),
            is_master=is_master,
            is_pillar=is_pillar_file or section.shape is Shape.RENDERED,
            misplaced_whens=frozenset(aliases.keys() - seen.keys() if self._is_config else ()),
        )

    def _not_checked(self, found: Findings) -> Iterator[Problem]:
        """Say what a template hides, and which command checks that."""
        if ADDS_JOB.search(self._text):
            hint = f"run 'salt-call minionkit.check_sls {_sls_name(Path(self._label))}' on a minion"
        elif self._is_sls:  # pillar, whose files only the master has
            hint = (
                "on a minion that gets this pillar, run"
                " 'salt-call pillar.raw --out=json | minionkit check --salt -'"
            )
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
    """A file of a tree, which tells more of it than its name does."""

    def place(self, merged_options: dict[str, Any] | None, *, may_be_rendered: bool) -> None:
        """Give it the options of all its daemon's files, if it is config."""
        self._merged_options, self._may_be_rendered = merged_options, may_be_rendered

    def sections(self, *, salt: bool) -> list[Section]:
        """Return the sections that `check` found."""
        return self._findings(salt).sections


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


def _is_salt_error(top: object) -> bool:
    """Tell whether this is what `state.show_sls` prints in place of states: a list of messages."""
    return isinstance(top, dict) and any(
        isinstance(answer, list)
        and any(isinstance(each, str) and _SLS_ERROR.search(each) for each in answer)
        for answer in top.values()
    )


def _sls_name(path: Path) -> str:
    """Return Salt's name for an SLS: its path from the folder with top.sls, joined by dots."""
    if path.suffix != ".sls":
        return "NAME"
    path = path.absolute()
    target = path.parent if path.stem == "init" else path.with_suffix("")
    roots = [each for each in target.parents if (each / "top.sls").is_file()]
    roots += [each for each in target.parents if each.name in ("salt", "states")]
    name = ".".join(target.relative_to(roots[0]).parts) if roots else target.name
    return name if re.fullmatch(r"[\w.-]+", name) else "NAME"  # it is meant to go into a shell
