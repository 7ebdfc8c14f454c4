"""The writing methods, shared by ScheduleStore and Transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.jobs import InvalidJob, Job, Problem
from minionkit.jobs._internal import problem
from minionkit.store._format.document import INTERNAL, is_source_name, source_for
from minionkit.store._merge import Draft
from minionkit.store._results import Changes
from minionkit.store._revisions import RevisionCache
from minionkit.store._validation import Accepted, Validator, copy_patch

Edit = Callable[[Draft], None]
_Result = TypeVar("_Result")


class Writer(ABC, Generic[_Result]):
    """The writing methods. Each validates its arguments, then submits an edit to apply later."""

    _validator: Validator
    _revisions: RevisionCache

    @abstractmethod
    def _submit(self, edit: Edit) -> _Result: ...

    def _accept(self, check: Callable[[Validator], Accepted]) -> Accepted:
        try:
            accepted = check(self._validator)
            if not (accepted.bad_names and any(found.key == "when" for found in accepted.problems)):
                return accepted
        except InvalidJob as error:
            if all(found.key != "when" for found in error.problems):
                raise
        # The time may be an alias that the file defines. Only then is the file read this early.
        document = self._revisions.latest().parsed.document
        return check(self._validator.for_document(document))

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
        accepted = self._accept(lambda rules: rules.accept([(name, spec)], settings=False))
        return self._submit(lambda draft: draft.put(accepted))

    def remove(self, name: str) -> _Result:
        """Remove a local or internal job.

        Raises:
            JobNotFound: There is none of that name, or it belongs to a source such as pillar.
        """
        _check_name(name)
        return self._submit(lambda draft: draft.remove(name))

    def merge(self, patches: Mapping[str, Any]) -> _Result:
        """Patch local jobs, internal jobs and settings key by key, as in RFC 7386.

        None deletes a key, a job or a setting. A typed Job replaces the whole job.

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
        foreign = [name for name in jobs if (source_for(name) == INTERNAL) != (source == INTERNAL)]
        refusals = [_wrong_source(source, name) for name in foreign]
        if partial:
            skip = set(foreign)
            own = {name: spec for name, spec in jobs.items() if name not in skip}
            accepted = self._accept(lambda rules: rules.accept_partly(own))
            accepted.bad_names.extend(foreign)
            accepted.problems.extend(refusals)
        elif refusals:
            raise InvalidJob(refusals)
        else:
            accepted = self._accept(lambda rules: rules.accept(jobs.items()))
        return self._submit(lambda draft: draft.sync(source, accepted))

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

    def __init__(self, validator: Validator, revisions: RevisionCache) -> None:
        self._validator, self._revisions = validator, revisions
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


def _check_mapping(method: str, value: object) -> None:
    if not isinstance(value, Mapping):
        hint = " To empty the source, pass {}." if method == "sync" else ""
        raise UsageError(
            f"{method}() takes a mapping of names to jobs, not {quoted(value)}; "
            f"nothing was changed.{hint}"
        )


def _wrong_source(source: str, name: object) -> Problem:
    if source == INTERNAL:
        message = "the source 'internal' holds only names that start with '__'"
        hint = "rename it, or write it to another source"
    else:
        message = (
            f"a name that starts with '__' is internal, so not for the source {quoted(source)}"
        )
        hint = "rename it, or write it with put() or sync('internal', ...)"
    return problem("error", "wrong-source", message, hint, str(name))
