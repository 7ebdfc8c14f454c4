"""Builds one schedule from a store's sources, settings and pauses, and says which source wins."""

from collections.abc import Iterator
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._internal import (
    Section,
    Shape,
    aliases_in,
    check_entry,
    may_hold_jinja,
    outside_schedule,
    quoting_problems,
    with_line,
)
from minionkit.jobs import Job, Problem, Schedule, Settings, with_settings
from minionkit.jobs._internal import SETTINGS, in_context, problem
from minionkit.store._format.document import LOCAL, Parsed, StoreDocument, source_for
from minionkit.store._format.lines import Line
from minionkit.store._validation import Validator, unused_settings

_UNSET, _PAUSED = Settings(), Settings(enabled=False)
_Checked = tuple[Job | None, tuple[Problem, ...]]


def _by_precedence(document: StoreDocument) -> tuple[str, ...]:
    """The sources, in the order in which they win a name. Local and internal share a place."""
    return LOCAL, *sorted(document.sources)


def sources_of(document: StoreDocument, name: object) -> tuple[str, ...]:
    """The sources that have `name`, the winner first."""
    found = [source for source in _by_precedence(document) if name in document.entries(source)]
    return tuple([source_for(name) if source == LOCAL else source for source in found])


@attrs.frozen(kw_only=True, repr=False)
class StoredSchedule(Schedule):
    """A `Schedule` as read from a store, with its `jobs`, `settings` and `problems`.

    Attributes:
        revision: Differs whenever the stored content does.
        hidden_problems: The problems of the jobs that another source hides.
    """

    revision: str
    hidden_problems: tuple[Problem, ...] = ()
    _document: StoreDocument = attrs.field(eq=False)

    def sources(self, name: str) -> tuple[str, ...]:
        """The sources that define a job: first the one it came from, then those that it hides."""
        return () if name in SETTINGS else sources_of(self._document, name)


class ScheduleBuilder:
    """Builds schedules. A job is validated again only if its line or the aliases changed."""

    def __init__(self, validator: Validator) -> None:
        self._validator = validator
        self._cache: tuple[object, dict[object, _Checked]] = None, {}  # aliases, and jobs by line
        self._missing: list[str] = []  # the unknown functions of jobs that were set aside

    def has_new_functions(self) -> bool:
        """Whether the application has added a function that a stored job is waiting for."""
        return any(name in (self._validator.functions or ()) for name in self._missing)

    def build(self, parsed: Parsed, revision: str, notes: tuple[Problem, ...]) -> StoredSchedule:
        """The schedule that `parsed` holds."""
        document = parsed.document
        whens = aliases_in(document.other_values, self._validator.whens)
        old_whens, old = self._cache
        old = old if old_whens == whens and not self.has_new_functions() else {}
        missing: set[str] = set()
        new: dict[object, _Checked] = {}
        jobs: dict[str, Job] = {}
        problems = [*notes, *_file_problems(parsed)]
        hidden_problems: list[Problem] = []
        taken: set[object] = set()
        settings = self._settings(parsed, LOCAL, problems)
        for source in _by_precedence(document):
            entries = document.entries(source)
            # Local pauses are in the jobs' text, and local settings are the scheduler's to apply.
            own = _UNSET if source == LOCAL else self._settings(parsed, source, problems)
            defaults = None if own == _UNSET else own
            paused = () if source == LOCAL else document.paused.get(source, ())
            for name, line in entries.items():
                if name in SETTINGS:
                    continue
                overlay = _PAUSED if name in paused else defaults
                key = (line, overlay) if overlay else line
                job, found = new[key] = old.get(key) or self._check(line, overlay, whens)
                if name in taken:
                    problems.append(_shadowed(parsed, source, name))
                elif job is not None:
                    jobs[name] = job
                if found:
                    missing.update(_unknown_functions(line, found))
                    report = hidden_problems if name in taken else problems
                    left = in_context(in_context(list(found), settings), own)
                    report += [_located(parsed, source, name, each) for each in left]
            taken.update(entries)
        self._missing = [name for name in missing if name not in (self._validator.functions or ())]
        self._cache = whens, new  # replaced whole, so that threads need no lock
        return StoredSchedule(
            jobs=jobs,
            settings=settings,
            problems=map(_as_warning, problems),
            hidden_problems=tuple(map(_as_warning, hidden_problems)),
            revision=revision,
            document=document,
        )

    def _check(self, line: Line, overlay: Settings | None, whens: dict[str, Any]) -> _Checked:
        functions, jinja = self._validator.functions, may_hold_jinja(line.text.decode())
        job, problems = check_entry(line.key, line.value, functions, whens, jinja)
        return (with_settings(job, overlay) if job and overlay else job), problems

    def _settings(self, parsed: Parsed, source: str, problems: list[Problem]) -> Settings:
        """The settings of `source`. Adds what is wrong with them to `problems`."""
        entries = parsed.document.entries(source)
        settings, found = self._validator.settings(entries)
        problems += [_located(parsed, source, each.job or each.key, each) for each in found]
        problems += unused_settings(source, entries)
        return settings


def _unknown_functions(line: Line, problems: tuple[Problem, ...]) -> Iterator[str]:
    for found in problems:
        if found.code == "unknown-function" and isinstance(name := line.value.get(found.key), str):
            yield name


def _located(parsed: Parsed, source: str, name: object, found: Problem) -> Problem:
    place = ("schedule",) if source == LOCAL else ("minionkit", "sources", source)
    return with_line(found, name, lambda *path: parsed.line(*place, *path))


def _file_problems(parsed: Parsed) -> Iterator[Problem]:
    """What is wrong outside the jobs, and with the quoting of hand-written YAML."""
    yaml, top = parsed.yaml, parsed.document.other_values
    if yaml:
        top = yaml.value  # the very objects that its aliases refer to
        section = Section(Shape.CONFIG, top["schedule"], yaml, ("schedule",))
        yield from quoting_problems(section)
    yield from outside_schedule(top, parsed.line, yaml.aliased if yaml else set())
    for key in parsed.document.other_own_keys:
        message = f"{quoted(key)} under `minionkit:` is unknown, so it has no effect"
        hint, line = "the keys there are version, paused and sources", parsed.line("minionkit", key)
        yield problem("warning", "unknown-key", message, hint, line=line)


def _as_warning(found: Problem) -> Problem:
    """Turn the error `outside-schedule` into the store's warning `misplaced-job`."""
    if (found.severity, found.code) == ("error", "outside-schedule"):
        return attrs.evolve(found, severity="warning", code="misplaced-job")
    return found


def _shadowed(parsed: Parsed, source: str, name: str) -> Problem:
    winner = sources_of(parsed.document, name)[0]
    message = f"the job from {quoted(source)} is hidden by the one from {quoted(winner)}"
    hint = "remove or rename one of them, unless this is meant"
    return _located(parsed, source, name, problem("warning", "shadowed", message, hint, name))
