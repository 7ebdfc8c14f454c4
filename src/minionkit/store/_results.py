"""What a write did."""

import attrs

from minionkit.jobs import Problem


@attrs.frozen(kw_only=True)
class Changes:
    """The names that a write added, changed and removed. False if it changed nothing.

    `shadowed` has those of its names that now stand in more than one source. `revision` is the
    store's afterwards. `warnings` tell what else its caller should know.
    """

    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    shadowed: tuple[str, ...] = ()
    warnings: tuple[Problem, ...] = ()
    revision: str = ""

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)
