"""The interface to a store's storage, and a backend in memory."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

import attrs


@attrs.frozen
class Stored:
    """A backend's content at one moment. `data` is None if nothing was ever saved.

    `revision` is any text that differs whenever `data` does.
    """

    data: bytes | None = attrs.field(repr=False)
    revision: str


class Backend(ABC):
    """Storage for a store's text: one value, with compare-and-swap.

    A subclass gives `load` and `save`, which must be safe across threads and raise StoreError on
    failure. `str()` of a backend names it in messages.

    Once any write to the store returns, an earlier unconfirmed one must never take effect. So the
    store calls `save` even when the schedule has not changed, with a new stamp in the text.
    """

    @abstractmethod
    def load(self) -> Stored:
        """The latest content. Every read and write of the store calls this, so keep it cheap."""

    @abstractmethod
    def save(self, data: bytes, *, expected: str) -> str | None:
        """Durably replace the content, if its revision is still `expected`.

        Returns:
            The new revision, or None if the revision was another and nothing was changed. The
            store then applies its write to the new content and tries again, until its `timeout`.

        Raises:
            UnconfirmedWrite: The outcome is unknown.
        """

    def __str__(self) -> str:
        return type(self).__name__

    def _fence(self, data: bytes, *, expected: str) -> bool:
        """Finish a no-op write: make sure that no save sent earlier can still take effect.

        `data` is the current content. Return False if the revision is not `expected`, and
        otherwise keep the revision. A backend that lacks this method is wrapped (`_fencing.py`).
        """
        raise NotImplementedError

    # The hooks below serve the file backend, whose content others may edit or damage.

    def _lock(self) -> AbstractContextManager[None]:
        """Keep other writers out during `save` and its retries."""
        return nullcontext()

    def _last_good(self) -> bytes | None:
        """A separate copy of what was last saved."""
        return None

    def _is_being_saved(self, data: bytes) -> bool:
        """Whether a save has stored `data`, but has yet to renew the copy."""
        return False

    def _backing_up(self, data: bytes, label: str) -> AbstractContextManager[str | None]:
        """Back up `data`, which the block may overwrite, and yield the backup's name."""
        return nullcontext()

    def _lost_properties(self) -> Collection[str]:
        """What the last save could not keep, such as a file's group. Call it under the lock."""
        return ()

    def _make_durable(self, data: bytes) -> None:  # noqa: B027
        """Finish saving `data`, in case its writer crashed before fsync."""


class MemoryBackend(Backend):
    """A backend that lives as long as the object. Several stores may share one."""

    def __init__(self) -> None:
        self._stored = Stored(None, "0")
        self._swap = threading.Lock()

    def load(self) -> Stored:
        """The latest content."""
        return self._stored

    def save(self, data: bytes, *, expected: str) -> str | None:
        """Replace the content if its revision is `expected`."""
        with self._swap:
            if self._stored.revision != expected:
                return None
            self._stored = Stored(data, str(int(expected) + 1))
            return self._stored.revision

    def _fence(self, data: bytes, *, expected: str) -> bool:
        return True  # a save cannot outlive its call
