"""Checks every schedule under a folder, such as a repository of states and pillar or /etc/salt."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._config_folder import ConfigFolder, Hidden, read_mapping
from minionkit.formats._errors import FormatError
from minionkit.formats._file_checks import aliases_in
from minionkit.formats._load import ScheduleFile, by_line, main_file_of
from minionkit.formats._search import SUFFIXES, Outline, walk
from minionkit.formats._templates import not_checked
from minionkit.formats._yaml.decode import decode, read_bytes
from minionkit.jobs import Problem, parse_schedule
from minionkit.jobs._internal import (
    INTERNAL_PREFIX,
    Functions,
    Severity,
    as_text,
    check_options,
    problem,
)

_SAVED = "_schedule.conf"  # where a minion saves its jobs
_INCOMPLETE = ("no-function", "no-trigger")


@attrs.frozen
class CheckedFile:
    """One result of `check_paths`.

    Attributes:
        path: The file, starting with the path that was given.
        problems: All of its problems, in the order of their lines.
        file: The file, for its jobs and corrections. None if it cannot be read as a schedule.
        is_template: Whether Salt must render it, so that it was not checked in full.
    """

    path: str
    problems: tuple[Problem, ...]
    file: ScheduleFile | None = None
    is_template: bool = False


def check_paths(
    *paths: str | os.PathLike[str],
    salt: bool = False,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> list[CheckedFile]:
    """Check the files that hold schedules, as one tree, and leave out the rest.

    A daemon's config is merged as Salt merges it, even if only one of its files is given. A
    template gets a note.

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
    return [found for each in folders for found in each.check({**pillar, **(whens or {})}, grains)]


class _MergedFile(ScheduleFile):
    """A config file whose options are those of all its daemon's files."""

    def __init__(self, path: Path, config: ConfigFolder, **options: Any) -> None:
        super().__init__(path, **options)
        self._config, self._is_config = config, True

    def _options(self, holder: Any) -> dict[Any, Any]:
        return self._config.options


class _Folder:
    """A folder, or one file of it. Paths are absolute, and are made relative only in results."""

    def __init__(self, given: Path, salt: bool, functions: Functions | None) -> None:
        self._given = given.parent if (is_file := os.path.isfile(given)) else given
        self._root = Path(os.path.abspath(self._given))
        self._salt, self._functions = salt, functions
        self._unreadable: list[CheckedFile] = []
        self._paths = {self._root / given.name} if is_file else {*walk(self._root, self._unlisted)}
        self._sls_folders = {path.parent for path in self._paths if path.suffix == ".sls"}
        self._configs: dict[Path, ConfigFolder] = {}
        for main in sorted({main for main in map(main_file_of, self._paths) if main}):
            config = ConfigFolder(main, min(self._root, main.parent))
            self._configs |= dict.fromkeys(config.documents, config)
        self._wanted: dict[Path, Outline] = {}
        self.pillar_whens: dict[str, Any] = {}
        self.grain_whens: dict[str, Any] = {}
        for path in sorted(self._paths):
            if outline := self._outline(path):
                self._take_in(path, outline)

    def _take_in(self, path: Path, outline: Outline) -> None:
        """Keep a file's aliases, and its outline if it is to be checked."""
        keys = outline.top_keys
        if config := self._configs.get(path):
            self.grain_whens |= aliases_in({"grains": config.options["grains"]}, None)
        elif path.suffix == ".sls" and "whens" in keys:
            self.pillar_whens |= aliases_in(read_mapping(path).value, None)
        elif keys & {"whens", "grains"} and "schedule" not in keys:  # they are for other files
            self.grain_whens |= aliases_in(read_mapping(path).value, None)
        is_saved = path.name == _SAVED  # a schedule even if it is cut short or full of zeros
        # A minion does not start if it cannot read one of these, whatever the file is for.
        must_load = (
            self._salt and path.parent.name == "minion.d" and not self._may_be_rendered(path)
        )
        if is_saved or must_load or outline.may_hold_jobs(path.suffix, is_config=bool(config)):
            self._wanted[path] = outline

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
        return sorted([*results.values(), *self._unreadable], key=lambda each: Path(each.path))

    def _unlisted(self, error: OSError) -> None:
        message = f"cannot search the folder: {error.strerror}"
        found = problem("warning", "unreadable", message, "check its permissions")
        self._unreadable.append(CheckedFile(self._label(Path(error.filename)), (found,)))

    def _label(self, path: Path) -> str:
        return str(self._given / os.path.relpath(path, self._root))

    def _is_read_by_salt(self, path: Path) -> bool:
        return path.suffix == ".sls" or path in self._configs or path.name == _SAVED

    def _outline(self, path: Path) -> Outline | None:
        is_named = path.suffix in SUFFIXES or path.name == "grains"
        if not (is_named or path in self._configs or self._has_wrong_suffix(path)):
            return None
        try:
            return Outline(decode(read_bytes(path), "ignore")[0])
        except FormatError as error:
            found: tuple[Problem, ...] = (error.as_problem(),)
            if not self._is_read_by_salt(path):
                found = () if error.code == "too-large" else _as_warnings(found)
            if found:
                self._unreadable.append(CheckedFile(self._label(path), found))
            return None

    def _may_be_rendered(self, path: Path) -> bool:
        """Tell whether states, or another tool, may render a file before a daemon reads it."""
        return (
            path not in self._configs
            or not self._sls_folders.isdisjoint(path.parents)
            or not {"files", "templates"}.isdisjoint(Path(self._label(path)).parts)
        )

    def _check_file(self, path: Path, outline: Outline) -> CheckedFile | None:
        label, config, main = self._label(path), self._configs.get(path), main_file_of(path)
        functions = None if main and main.name == "master" else self._functions
        whens = self._whens if config else self._all_whens
        options: dict[str, Any] = {"functions": functions, "whens": whens}
        try:
            file = _MergedFile(path, config, **options) if config else ScheduleFile(path, **options)
            ours = file.load().problems
            if not self._holds_schedule(path, file, ours):
                return self._misplaced(path, outline, ours)
            problems = file.salt_problems() if self._salt else ours
        except FormatError as error:
            return self._refused(path, outline, error)
        jinja = [each for each in (*problems, *ours) if each.code == "unrendered-jinja"]
        if is_template := file.is_template or (bool(jinja) and self._may_be_rendered(path)):
            unread = {each.job for each in jinja} - {None}
            problems = tuple(p for p in problems if p not in jinja and p.job not in unread)
            if jinja:  # else Salt is sure to fail on it, and that has been reported
                problems += (not_checked("note", label, jinja[0].line, is_read=True),)
        if config:
            problems = self._with_merge_problems(path, config, problems)
        elif self._salt and self._has_wrong_suffix(path):
            message = f"Salt never sees these jobs: it reads only {path.parent.name}/*.conf"
            problems += (problem("error", "salt-file", message, "rename the file", line=1),)
        return CheckedFile(label, by_line(problems), file, is_template)

    def _has_wrong_suffix(self, path: Path) -> bool:
        """Tell whether a file is in a folder such as minion.d, but has the wrong ending for it."""
        is_beside_config = main_file_of(path.with_suffix(".conf")) is not None
        return is_beside_config and path.suffix in ("", ".yaml", ".yml", ".json")

    def _holds_schedule(self, path: Path, file: ScheduleFile, ours: tuple[Problem, ...]) -> bool:
        if file.is_store or set(file.minions) == {"local"} or path.name == _SAVED:
            return True
        # Other data can look like a listing, so only one that is surely Salt's counts.
        is_doubtful = any(each.code == "outside-schedule" and each.job is None for each in ours)
        return bool(file.minions) and not (is_doubtful or self._is_read_by_salt(path))

    def _misplaced(
        self, path: Path, outline: Outline, ours: tuple[Problem, ...]
    ) -> CheckedFile | None:
        """Report jobs in a file with no schedule, if they seem to be meant for Salt's scheduler."""
        found = tuple(each for each in ours if each.code == "outside-schedule")
        if found and path in self._configs:
            errors = tuple(attrs.evolve(each, severity="error") for each in found)
            return CheckedFile(self._label(path), errors)
        if found and path.suffix == ".sls" and outline.has_misspelt_schedule:
            return CheckedFile(self._label(path), _as_warnings(found))  # a state may loop over them
        return None

    def _refused(self, path: Path, outline: Outline, error: FormatError) -> CheckedFile | None:
        label = self._label(path)
        has_jinja = error.code == "unrendered-jinja" and self._may_be_rendered(path)
        if has_jinja or path.suffix in (".jinja", ".j2"):
            if not (outline.has_salt_shape or self._is_read_by_salt(path)):
                return None  # another program's template, such as a Helm chart
            found = (not_checked("note", label, error.line, is_read=False),)
            if self._salt and path.suffix == ".sls":
                in_salt = ScheduleFile(path).salt_problems()
                found = next(((each,) for each in in_salt if each.severity == "error"), found)
            return CheckedFile(label, found, is_template=True)
        if self._is_read_by_salt(path) or (outline.has_salt_shape and error.code != "no-schedule"):
            return CheckedFile(label, (error.as_problem(),))
        return None  # another program's file, with a `schedule` key of its own

    def _with_merge_problems(
        self, path: Path, config: ConfigFolder, problems: tuple[Problem, ...]
    ) -> tuple[Problem, ...]:
        # Salt cannot fail on an entry that it never sees.
        unseen = {as_text(each.name) for each in config.hidden.get(path, ()) if self._salt}
        return (
            *(each for each in problems if each.job not in unseen),
            *_as_warnings(each for each in problems if each.job in unseen),
            *self._hidden(path, config),
            *config.notes.get(path, ()),
        )

    def _hidden(self, path: Path, config: ConfigFolder) -> Iterator[Problem]:
        for hidden in config.hidden.get(path, ()):
            name, other = hidden.name, quoted(self._label(hidden.by), limit=200)
            if str(name).startswith(INTERNAL_PREFIX) or self._is_copy(path, hidden, config):
                continue
            severity: Severity = "error" if self._salt and not hidden.is_replaced else "warning"
            if hidden.is_replaced:
                message = f"Salt uses the entry of the same name in {other} in place of this one"
                hint = "rename or remove one of the two"
            else:
                message = f"Salt never sees this, since 'schedule' in {other} replaces it whole"
                hint = "move it to a file beside that one"
            line = config.documents[path].line("schedule", name)
            yield problem(severity, "shadowed", message, hint, name, line=line)

    def _is_copy(self, path: Path, hidden: Hidden, config: ConfigFolder) -> bool:
        """Tell whether an entry is hidden by its equal. A minion saves each job that it has."""
        if not hidden.is_replaced:
            return False
        whens = aliases_in(config.options, self._whens)
        specs = [
            config.documents[each].value["schedule"][hidden.name] for each in (path, hidden.by)
        ]
        first, second = (parse_schedule({hidden.name: spec}, whens=whens).jobs for spec in specs)
        return bool(specs[0] == specs[1] or (first and first == second))


def _accept_partial_jobs(pillar: dict[Path, CheckedFile]) -> dict[Path, CheckedFile]:
    """Accept an entry such as `{enabled: false}` if another file has the rest of the job.

    Salt merges pillar key by key. Only a minion knows which files it gets, so this leaves a note.
    """
    whole = {name for each in pillar.values() if each.file for name in each.file.load().jobs}
    message = "not checked: this is only part of a job, and another file has one of this name"
    hint = "run 'salt-call minionkit.check' on a minion that gets both files"
    results = {}
    for path, each in pillar.items():
        # If there is a corrected job, `function` is there and is only misspelt.
        missing = (p for p in each.problems if p.code == "no-function" and not p.suggestion)
        lines = {p.job: p.line for p in missing if p.job in whole}
        kept = [p for p in each.problems if not (p.job in lines and p.code in _INCOMPLETE)]
        kept += [
            problem("note", "extends-elsewhere", message, hint, j, line=lines[j]) for j in lines
        ]
        results[path] = attrs.evolve(each, problems=by_line(kept))
    return results


def _as_warnings(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Lower each error to a warning."""
    return tuple(
        attrs.evolve(each, severity="warning") if each.severity == "error" else each
        for each in problems
    )
