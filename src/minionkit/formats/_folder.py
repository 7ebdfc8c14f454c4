"""Checks every schedule under a folder, such as a repository of states and pillar or /etc/salt."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._config_folder import ConfigFolder, Hidden, read_mapping
from minionkit.formats._errors import FormatError
from minionkit.formats._file_checks import MISSPELT_SCHEDULE, aliases_in
from minionkit.formats._load import ScheduleFile, by_line, main_file_of, read_bytes
from minionkit.formats._section import as_text, problem
from minionkit.formats._templates import not_checked
from minionkit.formats._yaml.decode import MAX_BYTES, check_size
from minionkit.jobs import Problem, parse_schedule
from minionkit.jobs._internal import INTERNAL_PREFIX, Functions, Severity, check_options

_SUFFIXES = (".sls", ".conf", ".yaml", ".yml", ".json", ".jinja", ".j2")
_SKIPPED_FOLDERS = ("pki", "node_modules", "__pycache__", "site-packages")
# Quick tests of a file's text, which spare most files the parser.
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_STATE = re.compile(
    r"\bschedule\.(present|absent|enabled|disabled)\b|^ +schedule\.\w+:", re.MULTILINE
)
_TOP_KEY = re.compile(r"""^["']?([\w-]+)["']? *:""", re.MULTILINE)
_SCHEDULE_KEY = re.compile(r"""\bschedule["']? *:""")
_FUNCTION_KEY = re.compile(r"""\bfun(c|ction)?["']? *:""")


@attrs.frozen
class CheckedFile:
    """One result of `check_folder`.

    Attributes:
        path: The file, starting with the folder as it was given.
        problems: All of its problems, in the order of their lines.
        file: The file, for its jobs and corrections. None if it cannot be read as a schedule.
        is_template: Whether Salt must render it, so that it was not checked in full.
    """

    path: str
    problems: tuple[Problem, ...]
    file: ScheduleFile | None = None
    is_template: bool = False


def check_folder(
    folder: str | os.PathLike[str],
    *,
    salt: bool = False,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> list[CheckedFile]:
    """Check the files under a folder that hold schedules, and leave out the rest.

    A daemon's config files are merged as Salt merges them. A template gets a note.

    Args:
        folder: Its subfolders are searched too, unless they are hidden.
        salt: Give the verdicts of `ScheduleFile.salt_problems`, not those of `load_schedule`.
        functions: As for `parse_job`. A master's jobs call runners, and are not checked by it.
        whens: As for `parse_job`. These aliases win over those in the folder's config and pillar.

    Returns:
        A result for each such file, and for each file or folder that could not be read.
    """
    check_options(functions, whens)
    return _Folder(Path(folder), salt, functions, whens).check()


class _MergedFile(ScheduleFile):
    """A config file whose options are those of all its daemon's files."""

    def __init__(self, path: Path, config: ConfigFolder, **options: Any) -> None:
        super().__init__(path, **options)
        self._config, self._is_config = config, True

    def _options(self, holder: Any) -> dict[Any, Any]:
        return self._config.options


class _Folder:
    """One check of a folder. Its paths are absolute, and are made relative only in results."""

    def __init__(
        self, given: Path, salt: bool, functions: Functions | None, whens: Mapping[str, Any] | None
    ) -> None:
        self._given, self._root = given, Path(os.path.abspath(given))
        self._salt, self._functions = salt, functions
        self._unreadable: list[CheckedFile] = []
        self._paths = list(self._walk())
        self._sls_folders = {path.parent for path in self._paths if path.suffix == ".sls"}
        self._configs: dict[Path, ConfigFolder] = {}
        for main in sorted({main for main in map(main_file_of, self._paths) if main}):
            config = ConfigFolder(main, min(self._root, main.parent))
            self._configs |= dict.fromkeys(config.documents, config)
        self._whens: dict[str, Any] = {}
        self._given_whens = whens or {}

    def check(self) -> list[CheckedFile]:
        texts = (
            (path, self._text(path))
            for path in self._paths
            if path.suffix in _SUFFIXES or path in self._configs
        )
        wanted = []
        for path, text in texts:
            # Any pillar file may give aliases to a job in any other.
            if path.suffix == ".sls" and "whens" in _TOP_KEY.findall(text):
                self._whens |= aliases_in(read_mapping(path).value, None)
            if self._may_hold_schedule(path, text):
                wanted.append(path)
        self._whens |= self._given_whens
        results = {path: result for path in wanted if (result := self._check_file(path))}
        for path, config in self._configs.items():
            if path in config.notes and path not in results and path.is_relative_to(self._root):
                results[path] = CheckedFile(self._label(path), tuple(config.notes[path]))
        return sorted([*results.values(), *self._unreadable], key=lambda each: Path(each.path))

    def _walk(self) -> Iterator[Path]:
        """Yield each regular file. A link to a folder is followed, as Salt does, but only once."""
        real_root = Path(os.path.realpath(self._root))
        seen, pending = set(real_root.parents), [self._root]
        while pending:
            top = pending.pop(0)
            for folder, subfolders, names in os.walk(top, onerror=self._cannot_list):
                if (real := Path(os.path.realpath(folder))) in seen:
                    subfolders.clear()
                    continue
                seen.add(real)
                subfolders[:] = sorted(filter(_is_searched, subfolders))
                # Links go last, so that a folder with two names is shown under its own.
                pending += filter(os.path.islink, (Path(folder, name) for name in subfolders))
                paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
                yield from filter(os.path.isfile, paths)

    def _cannot_list(self, error: OSError) -> None:
        message = f"cannot search the folder: {error.strerror}"
        found = problem("warning", "unreadable", message, "check its permissions")
        self._unreadable.append(CheckedFile(self._label(Path(error.filename)), (found,)))

    def _label(self, path: Path) -> str:
        return str(self._given / os.path.relpath(path, self._root))

    def _is_read_by_salt(self, path: Path) -> bool:
        return path.suffix == ".sls" or path in self._configs or path.name == "_schedule.conf"

    def _text(self, path: Path) -> str:
        """Return a file's ASCII characters, in any Unicode encoding, without comment lines."""
        try:
            data = read_bytes(path)
            if len(data) > MAX_BYTES and not self._is_read_by_salt(path):
                return ""
            check_size(data)
        except FormatError as error:
            severity: Severity = "error" if self._is_read_by_salt(path) else "warning"
            found = attrs.evolve(error.as_problem(), severity=severity)
            self._unreadable.append(CheckedFile(self._label(path), (found,)))
            return ""
        if path.name == "_schedule.conf":
            return "schedule:"  # even if it is cut short or full of zeros
        text = data.replace(b"\0", b"").replace(b"\r", b"\n").decode("ascii", "ignore")
        return _COMMENT.sub("", text)

    def _may_hold_schedule(self, path: Path, text: str) -> bool:
        has_job = _FUNCTION_KEY.search(text) is not None
        if _STATE.search(text) or (has_job and _SCHEDULE_KEY.search(text)):
            return True
        if not self._is_read_by_salt(path):
            return False
        keys = _TOP_KEY.findall(text)
        is_misplaced = path in self._configs or any(map(MISSPELT_SCHEDULE.fullmatch, keys))
        return "schedule" in keys or (has_job and is_misplaced)

    def _is_source(self, path: Path) -> bool:
        """Tell whether a file stands among states, which may render it before a daemon reads it."""
        return not self._sls_folders.isdisjoint(path.parents) or path not in self._configs

    def _check_file(self, path: Path) -> CheckedFile | None:
        label, config, main = self._label(path), self._configs.get(path), main_file_of(path)
        functions = None if main and main.name == "master" else self._functions
        options: dict[str, Any] = {"functions": functions, "whens": self._whens}
        try:
            file = _MergedFile(path, config, **options) if config else ScheduleFile(path, **options)
            ours = file.load().problems
            if not self._holds_schedule(path, file, ours):
                return self._misplaced(path, file, ours)
            problems = file.salt_problems() if self._salt else ours
        except FormatError as error:
            return self._refused(path, error)
        has_jinja = any(each.code == "unrendered-jinja" for each in ours)
        is_template = file.is_template or (has_jinja and self._is_source(path))
        if is_template:
            jinja = [each for each in (*problems, *ours) if each.code == "unrendered-jinja"]
            unread = {each.job for each in jinja} - {None}
            problems = tuple(p for p in problems if p not in jinja and p.job not in unread)
            problems += (not_checked("note", label, jinja[0].line if jinja else 1, is_read=True),)
        if config:
            if self._salt:  # Salt cannot fail on an entry that it never sees
                unseen = {as_text(each.name) for each in config.hidden.get(path, ())}
                problems = tuple(
                    attrs.evolve(p, severity="warning")
                    if p.job in unseen and p.severity == "error"
                    else p
                    for p in problems
                )
            problems += (*self._hidden(path, config), *config.notes.get(path, ()))
        return CheckedFile(label, by_line(problems), file, is_template)

    def _holds_schedule(self, path: Path, file: ScheduleFile, ours: tuple[Problem, ...]) -> bool:
        if file.is_store or file.minions == ("local",) or path.name == "_schedule.conf":
            return True
        # Other data can look like a listing, so only one that is surely Salt's counts.
        is_doubtful = any(each.code == "outside-schedule" and each.job is None for each in ours)
        return (
            bool(file.minions)
            and not is_doubtful
            and (set(file.minions) == {"local"} or not self._is_read_by_salt(path))
        )

    def _misplaced(
        self, path: Path, file: ScheduleFile, ours: tuple[Problem, ...]
    ) -> CheckedFile | None:
        """Report jobs in a file with no schedule, if they seem to be meant for Salt's scheduler."""
        misplaced = [each for each in ours if each.code == "outside-schedule"]
        if path in self._configs:
            misplaced = [attrs.evolve(each, severity="error") for each in misplaced]
        elif path.suffix == ".sls":  # a state may well loop over such pillar, so this only warns
            keys = [str(key) for key in read_mapping(path).value if key != "schedule"]
            is_misspelt = any(map(MISSPELT_SCHEDULE.fullmatch, keys))
            misplaced = [
                attrs.evolve(each, severity="warning") for each in misplaced if is_misspelt
            ]
        else:
            return None
        return CheckedFile(self._label(path), tuple(misplaced)) if misplaced else None

    def _refused(self, path: Path, error: FormatError) -> CheckedFile | None:
        label = self._label(path)
        has_jinja = error.code == "unrendered-jinja" and self._is_source(path)
        if has_jinja or path.suffix in (".jinja", ".j2"):
            verdict = (
                ScheduleFile(path).salt_problems() if self._salt and path.suffix == ".sls" else ()
            )
            errors = tuple(each for each in verdict if each.severity == "error")
            note = not_checked("note", label, error.line, is_read=False)
            return CheckedFile(label, errors or (note,), is_template=True)
        if not self._is_read_by_salt(path):
            text = self._text(path)
            has_our_shape = "schedule" in _TOP_KEY.findall(text) or _STATE.search(text)
            if error.code == "no-schedule" or not has_our_shape:
                return None  # another program's file, with a `schedule` key of its own
        return CheckedFile(label, (error.as_problem(),))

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


def _is_searched(name: str) -> bool:
    return not name.startswith(".") and name not in _SKIPPED_FOLDERS
