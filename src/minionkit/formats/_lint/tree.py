"""Checks every schedule under a folder, such as a repository of states and pillar or /etc/salt."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from minionkit.formats._document import read_bytes
from minionkit.formats._entries import aliases_in, is_job
from minionkit.formats._errors import FormatError
from minionkit.formats._lint.config import ConfigFolder, main_file_of
from minionkit.formats._lint.file import CheckedFile, FileInTree, ScheduleFile
from minionkit.formats._lint.search import SUFFIXES, Outline, walk
from minionkit.formats._lint.templates import SOME_ALIASES
from minionkit.formats._load import by_line
from minionkit.jobs import Problem
from minionkit.jobs._internal import Functions, Severity, as_text, check_options, problem

_SAVED = "_schedule.conf"  # where a minion saves its jobs
_TEMPLATES = (".jinja", ".j2")
_INCOMPLETE = ("no-function", "no-trigger")


def check_paths(
    *paths: str | os.PathLike[str],
    salt: bool = False,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> list[CheckedFile]:
    """Check the files that hold schedules, as one tree, and leave out the rest.

    A daemon's config is merged as Salt merges it, even if only one of its files is given. What is
    literal in a template is checked, if the extra `jinja` is installed.

    Args:
        paths: Files and folders. Subfolders are searched too, unless they are hidden.
        salt: Give the problems of `ScheduleFile.salt_problems`, not those of `load_schedule`.
        functions: As for `parse_job`. A master's jobs call runners, and are not checked by it.
        whens: As for `parse_job`. These aliases win over those in the tree's config and pillar.

    Returns:
        A result for each such file, and for each file or folder that could not be read.
    """
    check_options(functions, whens)
    folders = [_Folder(Path(path), salt, functions) for path in paths]
    pillar = {name: time for each in folders for name, time in each.pillar_whens.items()}
    grains = {name: time for each in folders for name, time in each.grain_whens.items()}
    return [one for each in folders for one in each.check({**pillar, **(whens or {})}, grains)]


class _Folder:
    """A folder, or one file of it. Paths are absolute, and are made relative only in results."""

    def __init__(self, given: Path, salt: bool, functions: Functions | None) -> None:
        self._given = given.parent if (is_file := os.path.isfile(given)) else given
        self._root = Path(os.path.abspath(self._given))
        self._salt, self._functions = salt, functions
        self._unreadable: dict[Path, CheckedFile] = {}
        self._paths = {self._root / given.name} if is_file else {*walk(self._root, self._unlisted)}
        self._sls_folders = {path.parent for path in self._paths if path.suffix == ".sls"}
        self._configs: dict[Path, ConfigFolder] = {}
        for main in sorted({main for main in map(main_file_of, self._paths) if main}):
            config = ConfigFolder(main, min(self._root, main.parent))
            self._configs |= dict.fromkeys(config.documents, config)
        self._wanted: dict[Path, Outline] = {}
        self.pillar_whens: dict[str, Any] = {}
        self.grain_whens: dict[str, Any] = {}
        for path in sorted({*self._paths, *filter(os.path.isfile, self._configs)}):
            if outline := self._outline(path):
                self._take_aliases(path, outline)
                if path in self._paths and self._is_wanted(path, outline):
                    self._wanted[path] = outline

    def _take_aliases(self, path: Path, outline: Outline) -> None:
        keys = outline.top_keys
        if config := self._configs.get(path):
            self.grain_whens |= aliases_in({"grains": config.options["grains"]}, None)
            if outline.mentions_whens:
                self._aliases(path)  # for its error, which the merge passes over
        elif path.suffix == ".sls" and "whens" in keys:
            self.pillar_whens.update(self._aliases(path))
        elif outline.mentions_whens and keys & {"whens", "grains"} and "schedule" not in keys:
            self.grain_whens |= self._aliases(path)  # they are for other files

    def _aliases(self, path: Path) -> dict[str, Any]:
        """Return a file's aliases. If it cannot be read, report it as the cause."""
        try:
            return ScheduleFile(path).whens
        except FormatError as error:
            if error.code != "unrendered-jinja":
                self._report(path, error.as_problem())
            self.pillar_whens |= SOME_ALIASES  # these reach every file
            return {}

    def _is_wanted(self, path: Path, outline: Outline) -> bool:
        if path.name == _SAVED:  # a schedule even if it is cut short or full of zeros
            return True
        # A minion does not start if it cannot read one of these, whatever the file is for.
        if self._salt and path.parent.name == "minion.d" and not self._may_be_rendered(path):
            return True
        return outline.may_hold_jobs(path.suffix, is_config=path in self._configs)

    def check(self, whens: dict[str, Any], grain_whens: dict[str, Any]) -> list[CheckedFile]:
        """Check each file. A daemon has its own grains, but other files may go to any minion."""
        self._whens, self._all_whens, wanted = whens, grain_whens | whens, self._wanted
        results = {p: result for p in wanted if (result := self._check_file(p, wanted[p]))}
        pillar = [p for p in results if p.suffix == ".sls" and "schedule" in wanted[p].top_keys]
        if self._salt:
            results |= _accept_partial_jobs({path: results[path] for path in pillar})
        for path, config in self._configs.items():
            if path in config.notes and path not in results and path in self._paths:
                results[path] = CheckedFile(self._label(path), tuple(config.notes[path]))
        return [found for _, found in sorted((self._unreadable | results).items())]

    def _unlisted(self, error: OSError) -> None:
        message = f"cannot search the folder: {error.strerror}"
        found = problem("warning", "unreadable", message, "check its permissions")
        self._report(Path(error.filename), found)

    def _report(self, path: Path, found: Problem) -> None:
        self._unreadable[path] = CheckedFile(self._label(path), (found,))

    def _label(self, path: Path) -> str:
        return str(self._given / os.path.relpath(path, self._root))

    def _is_read_by_salt(self, path: Path) -> bool:
        return path.suffix == ".sls" or path in self._configs or path.name == _SAVED

    def _outline(self, path: Path) -> Outline | None:
        is_named = path.suffix in SUFFIXES or path.name == "grains"
        if not (is_named or path in self._configs or self._has_wrong_suffix(path)):
            return None
        try:
            return Outline(read_bytes(path))
        except FormatError as error:
            if self._is_read_by_salt(path):
                self._report(path, error.as_problem())
            elif error.code != "too-large":
                self._report(path, _as_warning(error.as_problem()))
            return None

    def _may_be_rendered(self, path: Path) -> bool:
        """Tell whether states, or another tool, may render a file before a daemon reads it."""
        return path.name != _SAVED and (
            path not in self._configs
            or not self._sls_folders.isdisjoint(path.parents)
            or not {"files", "templates"}.isdisjoint(Path(self._label(path)).parts)
        )

    def _check_file(self, path: Path, outline: Outline) -> CheckedFile | None:
        label, config, main = self._label(path), self._configs.get(path), main_file_of(path)
        functions = None if main and main.name == "master" else self._functions
        whens = self._whens if config else self._all_whens
        try:
            options = config.options if config else None
            file = FileInTree(path, functions, whens, options, self._may_be_rendered(path))
            result = file.check(salt=self._salt)
        except FormatError as error:
            # Many other programs have a `schedule` key.
            is_ours = outline.has_salt_shape and error.code != "no-schedule"
            is_ours = self._is_read_by_salt(path) or (is_ours and path.suffix not in _TEMPLATES)
            return CheckedFile(label, (error.as_problem(),)) if is_ours else None
        problems = list(result.problems)
        if not self._holds_schedule(path, outline, file, result):
            return self._misplaced(path, outline, problems)
        if config:
            # Salt cannot fail on an entry that it never sees.
            unseen = {as_text(name) for name in config.hidden(path) if self._salt}
            problems = [_as_warning(each) if each.job in unseen else each for each in problems]
            problems += config.shadowed(path, whens, self._label, salt=self._salt)
            problems += config.notes.get(path, ())
        elif self._salt and self._has_wrong_suffix(path):
            message = f"Salt never sees these jobs: it reads only {path.parent.name}/*.conf"
            problems.append(problem("error", "salt-file", message, "rename the file", line=1))
        return attrs.evolve(result, path=label, problems=by_line(problems))

    def _has_wrong_suffix(self, path: Path) -> bool:
        """Tell whether a file is in a folder such as minion.d, but has the wrong ending for it."""
        is_beside_config = main_file_of(path.with_suffix(".conf")) is not None
        return is_beside_config and path.suffix in ("", ".yaml", ".yml", ".json")

    def _holds_schedule(
        self, path: Path, outline: Outline, file: FileInTree, result: CheckedFile
    ) -> bool:
        minions = {each.source for each in file.sections()}
        if minions == {"local"} or path.name == _SAVED:
            return True
        if result.is_template:  # it may be another program's, such as a Helm chart
            is_ours = outline.has_salt_shape or self._is_read_by_salt(path)
            is_broken = any(each.code == "salt-file" for each in result.problems)
            return is_ours and (is_broken or result.jobs_not_checked > 0)
        # Other data can look like a listing, so only one that is surely Salt's counts.
        is_doubtful = any(
            each.code == "outside-schedule" and each.job is None for each in result.problems
        )
        return file.is_store or (bool(minions) and not (is_doubtful or self._is_read_by_salt(path)))

    def _misplaced(self, path: Path, outline: Outline, ours: list[Problem]) -> CheckedFile | None:
        """Report jobs in a file with no schedule, if they seem to be meant for Salt's scheduler."""
        is_config = path in self._configs
        severity: Severity = "error" if is_config else "warning"  # a state may loop over pillar
        found = [attrs.evolve(p, severity=severity) for p in ours if p.code == "outside-schedule"]
        is_meant = is_config or (path.suffix == ".sls" and outline.has_misspelt_schedule)
        return CheckedFile(self._label(path), tuple(found)) if found and is_meant else None


def _accept_partial_jobs(pillar: dict[Path, CheckedFile]) -> dict[Path, CheckedFile]:
    """Accept an entry such as `{enabled: false}` if another file has the rest of the job.

    Salt merges pillar key by key. Only a minion knows which files it gets, so this leaves a note.
    """
    files = [each.file for each in pillar.values() if isinstance(each.file, FileInTree)]
    specs = [section.specs for file in files for section in file.sections()]
    whole = {name for each in specs for name in each if is_job(each[name])}
    message = "not checked: this is only part of a job, and another file has one of this name"
    hint = "run 'salt-call minionkit.check' on a minion that gets both files"
    results = {}
    for path, each in pillar.items():
        # If there is a corrected job, `function` is there and is only misspelt.
        missing = (p for p in each.problems if p.code == "no-function" and not p.suggestion)
        lines = {p.job: p.line for p in missing if p.job in whole}
        kept = [p for p in each.problems if not (p.job in lines and p.code in _INCOMPLETE)]
        for name, line in lines.items():
            kept.append(problem("note", "extends-elsewhere", message, hint, name, line=line))
        results[path] = attrs.evolve(each, problems=by_line(kept))
    return results


def _as_warning(found: Problem) -> Problem:
    return attrs.evolve(found, severity="warning") if found.severity == "error" else found
