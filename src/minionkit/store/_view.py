"""Builds one schedule from a document's sources, settings and pauses."""

import operator
from collections.abc import Iterator
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._internal import misplaced, read_entry
from minionkit.jobs import Job, Problem, Schedule, Settings, with_settings
from minionkit.jobs._internal import SETTINGS, in_context, problem
from minionkit.store._document import LOCAL, OWN_KEY, Document, Parsed
from minionkit.store._entries import Rules, source_for, unused_settings
from minionkit.store._lines import Line
from minionkit.store._snapshots import Snapshot

_UNSET, _PAUSED = Settings(), Settings(enabled=False)
_identity = operator.attrgetter("parsed", "revision", "losses")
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

    def sources(self, name: str) -> tuple[str, ...]:
        """The sources that define a job: first the one it came from, then those that it hides."""
        found = [] if name in SETTINGS else self._document.sources_of(name)
        return tuple(source_for(name) if source == LOCAL else source for source in found)


class View:
    """The schedule of one snapshot. A line that `earlier` has checked is not checked again."""

    def __init__(self, snapshot: Snapshot, rules: Rules, earlier: "View | None") -> None:
        self._snapshot, self._parsed = snapshot, snapshot.parsed
        self._rules = rules.within(snapshot.parsed.document)
        self._checked: dict[tuple[Line, Settings | None], _Result] = {}
        self._awaited: set[str] = set()  # the functions that jobs name, and the application lacks
        if earlier and (earlier._rules.whens != self._rules.whens or earlier._has_new_function()):
            earlier = None
        self.schedule = self._build(earlier)

    def shows(self, snapshot: Snapshot) -> bool:
        """Whether this is still the schedule of `snapshot`."""
        return _identity(self._snapshot) == _identity(snapshot) and not self._has_new_function()

    def _has_new_function(self) -> bool:
        return any(name in (self._rules.functions or ()) for name in self._awaited)

    def _build(self, earlier: "View | None") -> StoredSchedule:
        document = self._parsed.document
        problems = [*self._snapshot.losses, *dict.fromkeys(_outside_jobs(self._parsed))]
        hidden_problems: list[Problem] = []
        jobs: dict[str, Job] = {}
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
                job, found = self._check(line, overlay, earlier)
                if is_hidden := winners.setdefault(name, source) != source:
                    problems += self._located(source, line, [_shadowed(name, source, winners)])
                elif job is not None:
                    jobs[job.name] = job
                if found:
                    left = in_context(in_context(list(found), settings), own)
                    report = hidden_problems if is_hidden else problems
                    report += self._located(source, line, left)
                    nested |= {p.job: source for p in found if p.code == "outside-schedule"}
            winners = nested | winners
        return StoredSchedule(
            jobs=jobs,
            settings=settings,
            problems=problems,
            hidden_problems=tuple(hidden_problems),
            revision=self._snapshot.revision,
            document=document,
        )

    def _check(self, line: Line, overlay: Settings | None, earlier: "View | None") -> _Result:
        result = earlier._checked.get((line, overlay)) if earlier else None
        if result is None:
            job, found = read_entry(line.key, line.value, *self._rules)
            job = with_settings(job, overlay) if job and overlay else job
            old = earlier.schedule.jobs.get(line.key) if earlier else None
            result = old if old and old == job and not old.warnings + found else job, found
        for each in result[1]:
            name = line.value.get(each.key) if each.code == "unknown-function" else None
            if isinstance(name, str) and name not in (self._rules.functions or ()):
                self._awaited.add(name)
        self._checked[line, overlay] = result
        return result

    def _settings(self, source: str, problems: list[Problem]) -> Settings:
        """The settings of `source`. Adds what is wrong with them to `problems`."""
        entries = self._parsed.document.sources[source]
        settings, found = self._rules.settings(entries)
        for each in found:
            problems += self._located(source, entries[each.job or each.key], [each])
        problems += unused_settings(source, entries)
        return settings

    def _located(self, source: str, line: Line, problems: list[Problem]) -> list[Problem]:
        return [_in_store(each, self._parsed.line_of_entry(source, line)) for each in problems]


def _outside_jobs(parsed: Parsed) -> Iterator[Problem]:
    """What is wrong outside the jobs and settings."""
    for key, line in parsed.document.other_keys.items():
        for found in misplaced({key: line.value}):
            yield _in_store(found, parsed.line(key))
    for key in parsed.document.unknown_keys:
        message = f"{quoted(key)} under `{OWN_KEY}:` is unknown, so it has no effect"
        hint = "the keys there are version, paused, set_aside and sources"
        yield problem("warning", "unknown-key", message, hint, line=parsed.line(OWN_KEY, key))


def _in_store(found: Problem, line: int | None) -> Problem:
    """Give a problem a line if it has none. A misplaced job is only a warning in a store."""
    if (found.severity, found.code) == ("error", "outside-schedule"):
        found = attrs.evolve(found, severity="warning", code="misplaced-job")
    return found if found.line else attrs.evolve(found, line=line)


def _shadowed(name: str, source: str, winners: dict[Any, str]) -> Problem:
    message = f"the job from {quoted(source)} is hidden by the one from {quoted(winners[name])}"
    hint = "remove or rename one of them, unless this is meant"
    return problem("warning", "shadowed", message, hint, name)
