"""Stops a save whose outcome was unknown from taking effect after a later write has returned.

A delayed save is harmless once the backend's revision has changed. A backend promises a new
revision only for new data, so every write, even a no-op, saves data that ends in a random stamp.
The stamp of a no-op also records the revision before it, which the store goes on showing.
"""

import hashlib
import os

from minionkit.store._backend import Backend, Stored
from minionkit.store._format.document import STAMP, split_stamp


def fenced(backend: Backend) -> Backend:
    """`backend`, wrapped unless the class that defines its `save` has a `_fence` for it."""
    saver = next(each for each in type(backend).__mro__ if "save" in vars(each))
    return backend if "_fence" in vars(saver) else _StampedBackend(backend)


class _StampedBackend(Backend):
    """Adds a stamp to what it saves, and hides the stamp in what it loads."""

    def __init__(self, inner: Backend) -> None:
        self._inner = inner
        self._latest: tuple[str, Stored] | None = None  # the inner revision, and what we show

    def __str__(self) -> str:
        return str(self._inner)

    def load(self) -> Stored:
        stored, latest = self._inner.load(), self._latest
        if latest is None or latest[0] != stored.revision:
            self._latest = latest = stored.revision, _unstamped(stored)
        return latest[1]

    def save(self, data: bytes, *, expected: str) -> str | None:
        revision = self._save_stamped(data, expected)
        if revision is not None:
            self._latest = revision, Stored(data, revision)
        return revision

    def _fence(self, data: bytes, *, expected: str) -> bool:
        if not data.endswith(b"\n"):
            data += b"\n"
        note = b" %s %s" % (_digest(data), str(expected).encode().hex().encode())
        return self._save_stamped(data, expected, note) is not None

    def _save_stamped(self, data: bytes, expected: str, note: bytes = b"") -> str | None:
        latest = self._latest
        if latest is None or latest[1].revision != expected:
            return None
        stamp = STAMP + os.urandom(8).hex().encode() + note
        return self._inner.save(data + stamp + b"\n", expected=latest[0])


def _unstamped(stored: Stored) -> Stored:
    if stored.data is None:
        return stored
    data, words = split_stamp(stored.data)
    if len(words) == 3 and words[1] == _digest(data):  # nobody has edited it since the no-op
        return Stored(data, bytes.fromhex(words[2].decode()).decode(errors="replace"))
    return Stored(data, stored.revision)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:16].encode()
