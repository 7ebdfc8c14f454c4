"""The writing methods, shared by ScheduleStore and Transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, Generic, TypeVar

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs import Job
from minionkit.store._document import LOCAL, Document, is_source_name
from minionkit.store._edits import Draft, Edit
from minionkit.store._entries import Rules, all_or_none
from minionkit.store._errors import StoreError
from minionkit.store._reader import MAX_JOBS
from minionkit.store._results import Changes
from minionkit.store._spelling import copy_patch

_Result = TypeVar("_Result")


class Writer(ABC, Generic[_Result]):
    """The writing methods. Each validates its arguments, then submits an edit to apply later."""

    _rules: Rules
    _document: Callable[[], Document]

    @abstractmethod
    def _submit(self, edit: Edit) -> _Result: ...

    def _rules_for(self, specs: Iterable[object]) -> Rules:
        """The store's rules, with the file's aliases if any of `specs` may use one."""
        if any(isinstance(spec, Mapping) and "when" in spec for spec in specs):
            return self._rules.within(self._document())
        return self._rules

    def put(self, name: str, spec: Mapping[str, Any] | Job) -> _Result:
        """Add or replace one job: an internal one if `name` starts with `__`, else a local one.

        Args:
            name: The job's name.
            spec: A mapping of Salt's schedule keys, or a `Job`.

        Returns:
            The `Changes`, like every write to a store. In a transaction, each returns None.
            Putting an equal job, however it is spelt, is no change.

        Raises:
            InvalidJob: The job could not run.
            StoreError: The store could not be written. Any write may raise this.
        """
        entries = all_or_none([self._rules_for([spec]).check_job(name, spec)])
        return self._submit(lambda draft: draft.put(LOCAL, entries))

    def remove(self, name: str) -> _Result:
        """Remove a local or internal job.

        Raises:
            JobNotFound: There is none of that name, or it belongs to a source such as pillar.
        """
        _check_name(name)
        return self._submit(lambda draft: draft.remove(name))

    def merge(self, patches: Mapping[str, Any]) -> _Result:
        """Patch local jobs, internal jobs and settings key by key, as in RFC 7386.

        None deletes a key, a job or a setting. A typed Job replaces the whole job. A unit of
        time that the job lacks, such as `minutes` for `seconds`, replaces its whole interval.

        Raises:
            InvalidJob: A patched job could not run, or belongs to a source such as pillar.
        """
        _check_mapping("merge", patches)
        own_copy = {name: copy_patch(patch) for name, patch in patches.items()}
        return self._submit(lambda draft: draft.merge(own_copy))

    def sync(self, source: str, jobs: Mapping[str, Any], *, partial: bool = False) -> _Result:
        """Make one source hold exactly `jobs`, and touch no other.

        Args:
            source: "local", "internal", or a name of your choice, such as "pillar".
            jobs: Names and specs. Settings among them are the schedule's if the source is
                local, and otherwise apply to that source's jobs alone.
            partial: Apply the good jobs even if some are bad. A bad job is stored in place of
                its old version, is listed in `Changes.set_aside`, and runs once it is valid.

        Raises:
            InvalidJob: An entry is bad, and `partial` is false.
        """
        if not is_source_name(source):
            raise UsageError(f"a source needs a short name such as 'pillar', not {quoted(source)}")
        _check_mapping("sync", jobs)
        rules = self._rules_for(jobs.values())
        entries = [rules.check_for(source, *item, partial=partial) for item in jobs.items()]
        if not partial:
            all_or_none(entries)
        return self._submit(lambda draft: draft.sync(source, entries))

    def pause(self, name: str) -> _Result:
        """Switch off a job of any source until `resume`. The pause outlasts `put` and `sync`.

        Raises:
            JobNotFound: No source has a job of that name.
        """
        _check_name(name)
        return self._submit(lambda draft: draft.pause(name))

    def resume(self, name: str) -> _Result:
        """Switch a job on again.

        Raises:
            JobNotFound: No source has a job of that name.
        """
        _check_name(name)
        return self._submit(lambda draft: draft.resume(name))

    def pause_all(self) -> _Result:
        """Switch off the whole schedule until `resume_all`."""
        return self._submit(Draft.pause_all)

    def resume_all(self) -> _Result:
        """Switch the whole schedule on again. Jobs that were paused one by one stay paused."""
        return self._submit(Draft.resume_all)


class Transaction(Writer[None]):
    """Writes that take effect together when the `with` block of `store.transaction()` ends."""

    def __init__(self, rules: Rules, document: Callable[[], Document]) -> None:
        self._rules, self._document = rules, cache(document)
        self._edits: list[Edit] = []
        self._is_open = True
        self._changes: Changes | None = None

    @property
    def changes(self) -> Changes:
        """What the transaction did, or in a dry run would do."""
        if self._changes is None:
            raise UsageError("a transaction has changes only after its `with` block has succeeded")
        return self._changes

    def _submit(self, edit: Edit) -> None:
        if not self._is_open:
            raise UsageError("this transaction has ended; write inside its `with` block")
        self._edits.append(edit)


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise UsageError(f"a job's name must be text, not {quoted(name)}")


def _check_mapping(method: str, value: Mapping[str, Any]) -> None:
    if not isinstance(value, Mapping):
        hint = " To empty the source, pass {}." if method == "sync" else ""
        raise UsageError(
            f"{method}() takes a mapping of names to jobs, not {quoted(value)}; "
            f"nothing was changed.{hint}"
        )
    if len(value) > MAX_JOBS:  # before each of them is validated
        raise StoreError(f"Nothing was changed, since a store holds at most {MAX_JOBS:,} jobs.")
