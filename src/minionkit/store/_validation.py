"""Validates what callers write, and turns it into lines."""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

from minionkit._messages import quoted
from minionkit.formats._internal import aliases_in
from minionkit.jobs import InvalidJob, Problem, Settings
from minionkit.jobs._internal import (
    SETTINGS,
    BadValue,
    Functions,
    check_job,
    check_options,
    check_settings,
    problem,
)
from minionkit.store._format.document import LOCAL, Entries, StoreDocument
from minionkit.store._format.lines import Line, make_line
from minionkit.store._format.salt_spelling import copy_data, job_spelling, setting_spelling


class Accepted(NamedTuple):
    """Entries that are ready to store, and their problems. Only a partial sync has bad ones."""

    lines: Entries  # valid, at least for an agent that has their functions
    problems: list[Problem]
    bad_names: list[Any]
    malformed: Entries  # invalid for any agent, and kept as they were given


class Validator:
    """The rules for jobs and settings, with one store's functions and aliases."""

    def __init__(self, functions: Functions | None, whens: Mapping[str, Any] | None) -> None:
        check_options(functions, whens)
        self.functions = functions
        self.whens = whens

    def for_document(self, document: StoreDocument) -> "Validator":
        """The same rules, with the aliases that `document` defines too."""
        return Validator(self.functions, aliases_in(document.other_values, self.whens))

    def settings(self, entries: Entries) -> tuple[Settings, tuple[Problem, ...]]:
        """The settings among `entries`, and their problems."""
        given = {name: entries[name].value for name in SETTINGS if name in entries}
        return check_settings(given, functions=self.functions)

    def accept(self, entries: Collection[tuple[str, Any]], *, settings: bool = True) -> Accepted:
        """Check all of `entries`, and raise InvalidJob with every problem if any is refused."""
        accepted = self._check(entries, settings)
        if accepted.bad_names:
            raise InvalidJob(sorted(accepted.problems, key=lambda each: each.severity != "error"))
        return accepted

    def accept_partly(self, entries: Mapping[str, Any]) -> Accepted:
        """Check all of `entries`, and make lines of the bad ones too if they can be stored."""
        accepted = self._check(entries.items(), True)
        bad = [(name, entries[name]) for name in accepted.bad_names]
        elsewhere = Validator(None, self.whens)._check(bad, True)
        accepted.lines.update(elsewhere.lines)
        unnamed = {found.job for found in elsewhere.problems if found.code == "bad-name"}
        for name in elsewhere.bad_names:
            if isinstance(name, str) and name not in unnamed:
                with suppress(BadValue):  # the draft reports an entry that has no line
                    line = make_line(str.__str__(name), copy_data(entries[name]))
                    accepted.malformed[line.key] = line
        return accepted

    def _check(self, entries: Collection[tuple[str, Any]], settings: bool) -> Accepted:
        accepted = Accepted({}, [], [], {})
        for name, value in entries:
            is_setting = settings and name in SETTINGS
            line, found = (self._setting_line if is_setting else self._job_line)(name, value)
            accepted.problems.extend(found)
            if line:
                accepted.lines[line.key] = line
            else:
                accepted.bad_names.append(name)
        return accepted

    def _job_line(self, name: str, spec: Any) -> tuple[Line | None, tuple[Problem, ...]]:
        job, problems = check_job(name, spec, functions=self.functions, whens=self.whens)
        return (make_line(job.name, job_spelling(spec, job)) if job else None), problems

    def _setting_line(self, name: str, value: Any) -> tuple[Line | None, tuple[Problem, ...]]:
        settings, problems = check_settings({name: value}, functions=self.functions)
        if any(each.severity == "error" for each in problems):
            return None, problems
        return make_line(str.__str__(name), setting_spelling(name, value, settings)), problems


def is_equal_job(old: Line, new: Line) -> bool:
    """Whether storing `new` would only spell `old` in another way, as by writing a default out."""
    # With no aliases, since a time and an alias for it may not stay equal.
    job, problems = check_job(old.key, old.value, functions=None, whens=None)
    if job is None or job_spelling(old.value, job) != old.value:  # Salt misreads the old one
        return False
    if new.value.get("splay", 0) is None and "splay" not in old.value:
        return False  # to Salt, a null switches off the schedule's splay
    other, other_problems = check_job(new.key, new.value, functions=None, whens=None)
    return job == other and len(problems) <= len(other_problems)


def copy_patch(patch: object) -> object:
    """Copy a patch, so that its caller cannot change it. It is validated later, once applied."""
    if isinstance(patch, Mapping):
        return {key: _copy_value(value) for key, value in patch.items()}
    return patch


def _copy_value(value: object) -> object:
    try:
        return copy_data(value)
    except BadValue as bad:
        if isinstance(value, Mapping) and bad.code in ("data-too-deep", "data-too-large"):
            return MappingProxyType(value)  # not a dict, so refused without being walked
        return copy.copy(value) if isinstance(value, dict | list) else value


def unused_settings(source: str, entries: Entries) -> Iterator[Problem]:
    """A job has no `skip_function` of its own, so a source cannot give its jobs one."""
    if source != LOCAL and "skip_function" in entries:
        message = f"skip_function has no effect in the source {quoted(source)}"
        hint = "set it for the whole schedule, with merge()"
        yield problem("warning", "unused-setting", message, hint)
