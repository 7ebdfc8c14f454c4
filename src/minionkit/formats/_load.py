"""The way in: a file of any shape, and what can be asked of it."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import IO, Any, TypeAlias

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.formats._errors import FormatError
from minionkit.formats._file_checks import combine, judge
from minionkit.formats._section import Section
from minionkit.formats._shapes import find_sections, store_sections
from minionkit.formats._yaml.decode import decode, encoding_of, read_bounded
from minionkit.formats._yaml.document import read_text
from minionkit.jobs import Problem, Schedule, parse_schedule

File: TypeAlias = "str | os.PathLike[str] | IO[bytes]"
Functions: TypeAlias = Collection[str] | Mapping[str, Callable[..., Any]]


def load_schedule(
    path: File,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
    minion: str | None = None,
) -> Schedule:
    """Read `_schedule.conf`, minion config, pillar, states or the output of `schedule.list`.

    `path` may also be a file opened for bytes. A bad job is left out and reported in `problems`,
    with its line; a file that cannot be read at all raises FormatError. `functions` and `whens`
    are as for `parse_job`. `minion` picks one minion's answer from a listing.
    """
    if isinstance(path, str) and "\n" in path and not os.path.exists(path):
        raise UsageError("this takes a file's path; to read text, pass io.BytesIO(text.encode())")
    return ScheduleFile(path).load(source=minion, functions=functions, whens=whens)


class ScheduleFile:
    """A file read once, for the command, which asks more of it than `load_schedule` does."""

    def __init__(self, path: File) -> None:
        self.label = _label(path)
        try:
            self.data = _read(path)
            self.document = read_text(decode(self.data))
            self._sections, self._problems = find_sections(self.document)
        except FormatError as error:
            error.label = self.label
            raise
        self._hidden = store_sections(self.document)

    @property
    def sources(self) -> tuple[str, ...]:
        """The separate schedules in it: a listing's minions, a store's sources, or just "local"."""
        return tuple(section.source for section in (*self._sections, *self._hidden))

    def load(
        self,
        *,
        source: str | None = None,
        functions: Functions | None = None,
        whens: Mapping[str, Any] | None = None,
    ) -> Schedule:
        """Return what `load_schedule` does, or else only one of the `sources`."""
        parse_schedule({}, functions=functions, whens=whens)  # refuses bad options, jobs or not
        whens = self._whens(whens)
        sections = self._sections if source is None else [self._section(source)]
        whole = combine({each.source: judge(each, functions, whens) for each in sections})
        layout = self._problems if source is None else []
        return Schedule(whole.jobs, whole.settings, _by_line([*layout, *whole.problems]))

    def salt_problems(self, *, whens: Mapping[str, Any] | None = None) -> tuple[Problem, ...]:
        """Warn of whatever Salt 3008 would refuse or run differently, in the jobs that load."""
        from minionkit.formats._salt_lint.file import file_problems, section_problems

        whens = self._whens(whens)
        found = list(file_problems(self.document, encoding_of(self.data), self._sections))
        for section in self._sections:
            found += section_problems(
                section,
                judge(section, None, whens),
                whens,
                is_pillar=self.label.endswith(".sls"),
                prefix=f"{section.source}/" if len(self._sections) > 1 else "",
            )
        return _by_line(found)

    def correction(self, problem: Problem, *, encoding: str = "utf-8") -> str | None:
        """Return a problem's suggestion as text to paste over the job, if there is such a text."""
        from minionkit.formats._correction import snippet

        return snippet(problem, [*self._sections, *self._hidden], encoding)

    def _section(self, source: str) -> Section:
        for section in (*self._sections, *self._hidden):
            if section.source == source:
                return section
        known = ", ".join(map(quoted, self.sources[:10])) or "none"
        raise UsageError(f"the file has no schedule of {quoted(source)}; it has {known}")

    def _whens(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """Each wins over those before it: the file's grains, its pillar, the caller's aliases."""
        found: dict[str, Any] = {}
        top = self.document.value
        for holder in (top.get("grains"), top) if isinstance(top, dict) else ():
            if isinstance(holder, dict) and isinstance(holder.get("whens"), dict):
                found |= {k: v for k, v in holder["whens"].items() if isinstance(k, str)}
        return {**found, **(given or {})}


def _by_line(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(sorted(problems, key=lambda problem: problem.line or 0))


def _label(path: object) -> str:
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
