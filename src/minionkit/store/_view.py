"""Builds one schedule from a document's sources, settings and pauses."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit._yaml import line_of
from minionkit.formats._internal import misplaced, read_entry
from minionkit.jobs import Job, Problem, Schedule, Settings, with_settings
from minionkit.jobs._internal import SETTINGS, in_context, problem
from minionkit.store._document import LOCAL, OWN_KEY, Document, source_for
from minionkit.store._entries import Rules, unused_settings
from minionkit.store._lines import Line
from minionkit.store._reader import with_line_numbers

_UNSET, _PAUSED = Settings(), Settings(enabled=False)
_Result = tuple[Job | None, tuple[Problem, ...]]


@attrs.frozen(kw_only=True, repr=False)
class StoredSchedule(Schedule):
    """A `Schedule` as read from a store, with its `jobs`, `settings` and `problems`.

    Attributes:
        revision: Differs whenever the stored content does. It is "0" if there is none.
        hidden_problems: The problems of the jobs that another source hides.
    """

    revision: str
    hidden_problems: tuple[Problem, ...] = ()
    _document: Document = attrs.field(eq=False)
    _missing_functions: tuple[str, ...] = attrs.field(eq=False)

    def sources(self, name: str) -> tuple[str, ...]:
        """The sources that define a job: first the one it came from, then those that it hides."""
        found = [] if name in SETTINGS else self._document.sources_of(name)
        return tuple(source_for(name) if source == LOCAL else source for source in found)


class ScheduleBuilder:
    """Builds the schedule of one document. A line that was checked before is not checked again."""

    def __init__(self, document: Document, rules: Rules) -> None:
        self._document, self._rules = document, rules.within(document)
        # In hand-written text, a job's problems also depend on its quotes and its line numbers.
        self._context = f"{self._rules.whens} {document.yaml and document.revision}"

    def build(self, revision: str, losses: Iterable[Problem]) -> StoredSchedule:
        """The schedule, with `losses` first among its problems."""
        document = self._document
        problems = [*losses, *dict.fromkeys(self._outside_jobs())]
        hidden_problems: list[Problem] = []
        jobs: dict[str, Job] = {}
        missing: set[str] = set()
        # A job that is invalid, or wrongly indented, still hides others of its name.
        winners = {each.job: LOCAL for each in problems if each.code == "misplaced-job"}
        settings = self._settings(LOCAL, problems)
        for source in document.by_precedence():
            # The schedule's own settings are the scheduler's to apply.
            own = _UNSET if source == LOCAL else self._settings(source, problems)
            defaults = None if own == _UNSET else own
            nested: dict[str | None, str] = {}
            for name, line in document.sources[source].items():
                if name in SETTINGS:
                    continue
                overlay = _PAUSED if document.is_paused(source, name) else defaults
                job, found = self._check(line, overlay)
                if is_hidden := winners.setdefault(name, source) != source:
                    problems.append(self._located(_shadowed(name, source, winners), source, line))
                elif job is not None:
                    jobs[job.name] = job
                if found:
                    left = in_context(in_context(list(found), settings), own)
                    report = hidden_problems if is_hidden else problems
                    report += [self._located(each, source, line) for each in left]
                    nested |= {p.job: source for p in found if p.code == "outside-schedule"}
                    missing.update(self._missing_functions(line, found))
            winners = nested | winners
        return StoredSchedule(
            jobs=jobs,
            settings=settings,
            problems=problems,
            hidden_problems=tuple(hidden_problems),
            revision=revision,
            document=document,
            missing_functions=tuple(missing),
        )

    def _check(self, line: Line, overlay: Settings | None) -> _Result:
        old_context, old_overlay, old, old_problems = line.verdict or (None, None, None, ())
        if old_context == self._context and old_overlay == overlay:
            return old, old_problems
        spec = line.as_written if self._document.yaml else line.value
        job, found = read_entry(line.key, spec, *self._rules)
        job = with_settings(job, overlay) if job and overlay else job
        job = old if old and job and (old, old.warnings) == (job, job.warnings) else job
        if job or not self._missing_functions(line, found):  # the application may gain one
            line.verdict = self._context, overlay, job, found
        return job, found

    def _missing_functions(self, line: Line, problems: Iterable[Problem]) -> list[str]:
        names = (line.value.get(each.key) for each in problems if each.code == "unknown-function")
        return [name for name in names if isinstance(name, str) and not self._rules.has(name)]

    def _settings(self, source: str, problems: list[Problem]) -> Settings:
        """The settings of `source`. Adds what is wrong with them to `problems`."""
        entries = self._document.sources[source]
        settings, found = self._rules.settings(entries)
        problems += [self._located(each, source, entries[each.job or each.key]) for each in found]
        problems += unused_settings(source, entries)
        return settings

    def _outside_jobs(self) -> Iterator[Problem]:
        """What is wrong outside the jobs and settings."""
        document = self._document
        for key in document.other_keys:
            for found in misplaced({key: (document.yaml or document.other_keys)[key]}):
                yield self._at(found, key)
        for key in document.unknown_keys:
            message = f"{quoted(key)} under `{OWN_KEY}:` is unknown, so it has no effect"
            hint = "the keys there are version, paused, set_aside and sources"
            yield self._at(problem("warning", "unknown-key", message, hint), OWN_KEY, key)

    def _located(self, found: Problem, source: str, line: Line) -> Problem:
        if source != LOCAL:
            return self._at(found, self._document.own_key, "sources", source, line.key)
        if line.is_aside:
            return self._at(found, self._document.own_key, "set_aside", line.key)
        return self._at(found, "schedule", line.key)

    def _at(self, found: Problem, *path: object) -> Problem:
        """Give a problem with no line that of the deepest key of `path` that has one."""
        if (found.severity, found.code) == ("error", "outside-schedule"):  # a store only warns
            found = attrs.evolve(found, severity="warning", code="misplaced-job")
        number, node = None, self._numbered
        for key in path:
            if line_of(node, key):
                number, node = line_of(node, key), node[key]
        return found if found.line else attrs.evolve(found, line=number)

    @cached_property
    def _numbered(self) -> Mapping[Any, Any]:
        # Most schedules have no problem to give a line to, so a document keeps no line numbers.
        return with_line_numbers(self._document)


def _shadowed(name: str, source: str, winners: dict[Any, str]) -> Problem:
    message = f"the job from {quoted(source)} is hidden by the one from {quoted(winners[name])}"
    hint = "remove or rename one of them, unless this is meant"
    return problem("warning", "shadowed", message, hint, name)
