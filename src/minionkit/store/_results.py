"""What a store's writes and `recover()` return."""

import attrs

from minionkit.jobs import Problem


@attrs.frozen(kw_only=True)
class Recovery:
    """What `recover()` did. It is true if it changed anything.

    Attributes:
        restored: Whether the last write was restored.
        lost: Whether `force` had to start again without it, so that jobs may be lost.
        kept: Where the damaged content is now, if there was any.
        message: The outcome in a sentence, as `str()` gives it.
    """

    restored: bool
    lost: bool = False
    kept: str | None = None
    message: str

    def __bool__(self) -> bool:
        return self.restored or self.lost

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
