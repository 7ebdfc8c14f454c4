"""Puts the last good copy in place of damaged or deleted content."""

from contextlib import nullcontext, suppress

import attrs

from minionkit.store._backend import Backend
from minionkit.store._errors import DamagedStore
from minionkit.store._revisions import Reader


@attrs.frozen(kw_only=True)
class Recovery:
    """Whether `recover()` restored anything, and where it kept the damaged content.

    It is true if it restored, and `str()` tells the outcome in a sentence.
    """

    restored: bool
    kept: str | None = None
    message: str

    def __bool__(self) -> bool:
        return self.restored

    def __str__(self) -> str:
        return self.message


def try_to_recover(backend: Backend, reader: Reader) -> Recovery | None:
    """Recover if need be. None if the content changed meanwhile, and needs another look."""
    stored = backend.load()
    with suppress(DamagedStore):
        state = reader.open(stored)
        if not state.is_deleted:
            condition = "is healthy" if state.stored.data else "has never been written"
            return Recovery(restored=False, message=f"Nothing to restore: {backend} {condition}.")
    with backend._lock():
        if backend.load().revision != stored.revision:
            return None
        copy = _good_copy(backend, reader)
        aside = nullcontext() if stored.data is None else backend._keeping(stored.data, "damaged")
        with aside as kept:
            if backend.save(copy, expected=stored.revision) is None:
                return None
    message = f"Restored the last acknowledged write to {backend}."
    if kept:
        message += f" The damaged content is at {kept}."
    return Recovery(restored=True, kept=kept, message=message)


def _good_copy(backend: Backend, reader: Reader) -> bytes:
    copy = reader.good_copy()
    if copy is None:
        raise DamagedStore(
            f"{backend} is damaged, and there is no good copy to restore; nothing was changed. "
            "Repair it by hand, or move it away to start with an empty schedule."
        )
    return copy[0]
