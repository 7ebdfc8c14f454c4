"""Validates the jobs and settings that callers write, and turns them into lines."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from minionkit._messages import quoted
from minionkit.formats._internal import aliases_in
from minionkit.jobs import InvalidJob, Problem, Settings
from minionkit.jobs._internal import (
    SETTINGS,
    BadValue,
    Functions,
    check_job,
    check_settings,
    problem,
)
from minionkit.store._document import INTERNAL, LOCAL, Document, Entries, source_for
from minionkit.store._lines import Line, make_line
from minionkit.store._spelling import copy_data, job_spelling, setting_spelling


class Checked(NamedTuple):
    """An entry that a caller gave. A bad one has a line only if a partial sync can store it."""

    name: Any
    line: Line | None
    problems: tuple[Problem, ...]
    is_bad: bool = False


class Rules(NamedTuple):
    """What a store's jobs may refer to: functions, and aliases for times."""

    functions: Functions | None
    whens: Mapping[str, Any]

    def within(self, document: Document) -> "Rules":
        """These rules, with the aliases that `document` defines too."""
        return Rules(self.functions, aliases_in(document.other_keys, self.whens))

    def has(self, function: str) -> bool:
        """Whether the application has said that it has this function."""
        return function in (self.functions or ())

    def settings(self, entries: Entries) -> tuple[Settings, tuple[Problem, ...]]:
        """The settings among `entries`, and their problems."""
        given = {name: line.value for name, line in entries.items()}  # any may be a slip for one
        return check_settings(given, functions=self.functions)

    def check_job(self, name: str, spec: Any) -> Checked:
        """Check a job, and spell it for the store."""
        job, problems = check_job(name, spec, functions=self.functions, whens=self.whens)
        line = make_line(job.name, job_spelling(spec, job)) if job else None
        return Checked(name, line, problems, is_bad=line is None)

    def check(self, name: str, value: Any) -> Checked:
        """Check a job or a setting, and spell it for the store."""
        if name not in SETTINGS:
            return self.check_job(name, value)
        settings, problems = check_settings({name: value}, functions=self.functions)
        if any(each.severity == "error" for each in problems):
            return Checked(name, None, problems, is_bad=True)
        line = make_line(str.__str__(name), setting_spelling(name, value, settings))
        return Checked(name, line, problems)

    def check_for(self, source: str, name: str, value: Any, *, partial: bool) -> Checked:
        """Check an entry for `source`. With `partial`, give even a bad one a line if possible."""
        if (source_for(name) == INTERNAL) != (source == INTERNAL):
            return Checked(name, None, (_wrong_source(source, name),), is_bad=True)
        checked = self.check(name, value)
        if not (checked.is_bad and partial):
            return checked
        # If only its function is missing here, it is well formed, and Salt may see it.
        line = self._replace(functions=None).check(name, value).line
        has_name = isinstance(name, str) and all(p.code != "bad-name" for p in checked.problems)
        # The schedule is better off with its old settings than with none.
        if line is None and has_name and not (source == LOCAL and name in SETTINGS):
            with suppress(BadValue):  # the edit reports an entry that has no line
                line = make_line(str.__str__(name), copy_data(value))
                # One malformed job under `schedule:` can stop Salt from running the others.
                line.is_aside = source in (LOCAL, INTERNAL)
        return checked._replace(line=line)


def all_or_none(entries: list[Checked]) -> list[Checked]:
    """Return `entries`, or raise InvalidJob with every problem if any of them is bad."""
    if any(entry.is_bad for entry in entries):
        problems = (each for entry in entries for each in entry.problems)
        raise InvalidJob(sorted(problems, key=lambda each: each.severity != "error"))
    return entries


def _wrong_source(source: str, name: object) -> Problem:
    if source == INTERNAL:
        message = "the source 'internal' holds only names that start with '__'"
        hint = "rename it, or write it to another source"
    else:
        message = f"a name that starts with '__' is internal, so not for {quoted(source)}"
        hint = "rename it, or write it with put() or sync('internal', ...)"
    return problem("error", "wrong-source", message, hint, name)


def unused_settings(source: str, entries: Entries) -> Iterator[Problem]:
    """A job has no `skip_function` of its own, so a source cannot give its jobs one."""
    if source != LOCAL and "skip_function" in entries:
        message = f"skip_function has no effect in the source {quoted(source)}"
        hint = "set it for the whole schedule, with merge()"
        yield problem("warning", "unused-setting", message, hint)
