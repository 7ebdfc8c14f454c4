"""What a store's methods return."""

import attrs

from minionkit.jobs import Problem, Schedule
from minionkit.jobs._internal import SETTINGS
from minionkit.store._format.document import StoreDocument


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
        return () if name in SETTINGS else self._document.sources_of(name)


@attrs.frozen(kw_only=True)
class Recovery:
    """What `recover()` did. It is true if it restored anything.

    Attributes:
        restored: Whether the last write was restored.
        kept: Where the damaged content is now, if there was any.
        message: The outcome in a sentence, as `str()` gives it.
    """

    restored: bool
    kept: str | None = None
    message: str

    def __bool__(self) -> bool:
        return self.restored

    def __str__(self) -> str:
        return self.message


@attrs.frozen(kw_only=True)
class Changes:
    """What a write did. It is false if the write changed nothing.

    Attributes:
        added: The names that it added.
        changed: The names that it changed.
        removed: The names that it removed.
        shadowed: Those of its names that more than one source defines.
        set_aside: The bad entries of a partial `sync`. Their errors are in `warnings`.
        warnings: What else the caller should know. They are also logged.
        revision: The store's revision after the write.
    """

    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    shadowed: tuple[str, ...] = ()
    set_aside: tuple[str, ...] = ()
    warnings: tuple[Problem, ...] = ()
    revision: str = ""

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)
