"""What a reader sees: each name's winning job, validated once for as long as its text stays."""

from collections.abc import Iterator

import attrs

from minionkit._messages import quoted
from minionkit.jobs import Job, Problem, Schedule, Settings
from minionkit.jobs._internal import SETTINGS, assemble, in_context
from minionkit.store._format.document import LOCAL, Document, Reading, holds_job
from minionkit.store._format.lines import Line
from minionkit.store._specs import Checker, Verdict, problem, unused_settings

_UNSET, _PAUSED = Settings(), Settings(enabled=False)


@attrs.frozen(kw_only=True, repr=False)
class StoredSchedule(Schedule):
    """A schedule as read from a store. `revision` differs whenever the stored content does."""

    revision: str
    _document: Document = attrs.field(eq=False)

    def sources(self, name: str) -> tuple[str, ...]:
        """The sources that define a job: first the one it came from, then those that it hides."""
        return () if name in SETTINGS else self._document.sources_of(name)


class Viewer:
    """Builds schedules, and remembers the last one's verdicts for the next."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._verdicts: dict[object, Verdict] = {}

    def view(self, reading: Reading, revision: str, notes: tuple[Problem, ...]) -> StoredSchedule:
        """The schedule that `reading` holds."""
        document = reading.document
        jobs: dict[str, Job] = {}
        problems = [*notes, *_strays(reading)]
        verdicts: dict[object, Verdict] = {}
        taken = set(SETTINGS)
        settings = self._settings(reading, LOCAL, problems)
        for source in (LOCAL, *sorted(document.sources)):
            entries = document.entries(source)
            # Local pauses are in the jobs' text, and local settings are the scheduler's to apply.
            own = _UNSET if source == LOCAL else self._settings(reading, source, problems)
            defaults = None if own == _UNSET else own
            paused = () if source == LOCAL else document.paused.get(source, ())
            for name, line in entries.items():
                if name in taken:
                    problems.extend(_shadowed(reading, source, name))
                    continue
                overlay = _PAUSED if name in paused else defaults
                key = (line, overlay) if overlay else line
                job, found = verdicts[key] = self._verdicts.get(key) or self._judge(line, overlay)
                if job is not None:
                    jobs[name] = job
                if found:
                    left = in_context(in_context(list(found), settings), own)
                    problems.extend(_located(reading, source, name, each) for each in left)
            taken.update(entries)
        self._verdicts = verdicts  # replaced whole, so that threads need no lock
        return StoredSchedule(
            jobs=jobs, settings=settings, problems=problems, revision=revision, document=document
        )

    def _judge(self, line: Line, overlay: Settings | None) -> Verdict:
        job, problems = self._checker.job(line.key, line.value)
        if job is None or overlay is None:
            return job, problems
        fields = vars(job) | {
            "enabled": job.enabled and overlay.enabled,
            "splay": job.splay or overlay.splay,
            "skip_during_range": job.skip_during_range or overlay.skip_during_range,
        }
        return assemble(job.name, fields, job.warnings), problems

    def _settings(self, reading: Reading, source: str, problems: list[Problem]) -> Settings:
        """The settings of `source`. Adds what is wrong with them to `problems`."""
        entries = reading.document.entries(source)
        settings, found = self._checker.settings(entries)
        problems += [_located(reading, source, each.job or each.key, each) for each in found]
        problems += unused_settings(source, entries)
        return settings


def _located(reading: Reading, source: str, name: object, found: Problem) -> Problem:
    return attrs.evolve(found, line=reading.line(source, name, found.key))


def _strays(reading: Reading) -> Iterator[Problem]:
    """Keys that are kept and ignored, where a slip of the hand may have hidden jobs or pauses."""
    for key, line in reading.document.other_keys.items():
        if holds_job(line.value):
            message = f"{quoted(key)} stands outside `schedule:`, so no job in it runs"
            hint = "check its spelling and its indentation"
            found = problem("warning", "misplaced-job", None, message, hint)
            yield attrs.evolve(found, line=reading.line_at(key))
    for key in reading.document.other_own_keys:
        message = f"{quoted(key)} under `minionkit:` is unknown, so it has no effect"
        hint = "the keys there are version, paused and sources"
        found = problem("warning", "unknown-key", None, message, hint)
        yield attrs.evolve(found, line=reading.line_at("minionkit", key))


def _shadowed(reading: Reading, source: str, name: str) -> Iterator[Problem]:
    if name not in SETTINGS:
        winner = reading.document.sources_of(name)[0]
        message = f"the job from {quoted(source)} is hidden by the one from {quoted(winner)}"
        hint = "remove or rename one of them, unless this is meant"
        yield _located(reading, source, name, problem("warning", "shadowed", name, message, hint))
