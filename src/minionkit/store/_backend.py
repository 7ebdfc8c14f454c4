"""The interface to a store's storage, and a backend in memory.

Outside a file, each saved text ends with a stamp, `# write SERIAL IDS`. It gives every save a new
revision, which defeats any earlier save that is still on its way. It also shows whether a text
comes from the last one that a store read, or was edited or restored from a backup.
"""

import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import attrs

# Format 1's stamp has no serial.
_STAMP = re.compile(rb"# write (?:([0-9]{1,15}) ([0-9a-f]+)|[0-9a-f]{16}[0-9a-f ]*)\n")
_ID_LENGTH, _IDS_KEPT = 8, 32


@attrs.frozen
class Stored:
    """A backend's content at one moment. `data` is None if there is none.

    `revision` is any text that differs whenever `data` does.
    """

    data: bytes | None = attrs.field(repr=False)
    revision: str


class Stamp(NamedTuple):
    """The number of a write, and the random ids of it and the writes before it, newest first."""

    serial: int = 0
    ids: bytes = b""

    def follows(self, earlier: "Stamp") -> bool:
        """Whether this write builds on `earlier`. Past the ids that are kept, it is taken to."""
        ancestor = self.ids[(self.serial - earlier.serial) * _ID_LENGTH :][:_ID_LENGTH]
        return self.serial > earlier.serial and earlier.ids.startswith(ancestor)


class Commit(NamedTuple):
    """The outcome of a write."""

    stored: Stored
    kept: Mapping[str, str] = {}  # where each backup is, by its label
    lost: Collection[str] = ()  # properties that could not be kept, such as a file's group


class Backend(ABC):
    """Storage for a store's text: one value, with compare-and-swap.

    A subclass gives `load` and `save`, which must be safe across threads and raise StoreError on
    failure. `str()` of a backend names it in messages.

    Once any write to the store returns, an earlier unconfirmed one must never take effect. So the
    store calls `save` even when the schedule has not changed, with a new last line in the text.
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

    def _commit(self, text: bytes, over: Stored, keep: Mapping[str, bytes]) -> Commit | None:
        """Save `text` in place of `over`, as `save` does. First back up `keep`, if that can be."""
        serial, ids = split_stamp(over.data or b"")[1]
        ids = os.urandom(_ID_LENGTH // 2).hex().encode() + ids
        data = text + b"# write %d %s\n" % (serial + 1, ids[: _ID_LENGTH * _IDS_KEPT])
        revision = self.save(data, expected=over.revision)
        return None if revision is None else Commit(Stored(data, revision))

    def _fence(self, data: bytes, *, expected: str) -> bool:
        """Finish a write that changes nothing: make `data` durable, and defeat earlier saves.

        Return False if the revision is not `expected`.
        """
        text = split_stamp(data)[0].removesuffix(b"\n") + b"\n"
        return self._commit(text, Stored(data, expected), {}) is not None

    def _lock(self) -> AbstractContextManager[None]:
        """Keep other writers out during `_commit` and its retries."""
        return nullcontext()

    def _last_good(self, current: bytes | None = None) -> bytes | None:
        """A separate copy of the last write, if one is kept. `current` is the content, if any."""
        return None

    def _move_unreadable(self) -> str | None:
        """Put aside any content that cannot even be read, and return where it is now."""
        return None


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


def split_stamp(data: bytes) -> tuple[bytes, Stamp]:
    """`data` without its stamp, and the stamp."""
    start = data.rfind(b"\n", 0, -1) + 1
    if found := _STAMP.fullmatch(data, start):
        return data[:start], Stamp(int(found[1] or 0), found[2] or b"")
    return data, Stamp()
