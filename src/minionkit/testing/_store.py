"""A schedule store in memory that fails on demand."""

import math
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

from minionkit._checks import count
from minionkit.store import MemoryBackend, ScheduleStore, Stored, StoreError, UnconfirmedWrite
from minionkit.store._internal import NEVER_WRITTEN, split_stamp


class FaultyStore(ScheduleStore):
    """A ScheduleStore in memory, with faults to inject.

    Each fault affects the next `times` calls, or with no `times` every call until `clear_faults`.

    `functions` and `whens` are as for `ScheduleStore`.
    """

    def __init__(
        self,
        *,
        functions: Collection[str] | Mapping[str, Callable[..., Any]] | None = None,
        whens: Mapping[str, Any] | None = None,
    ) -> None:
        self._faulty = _FaultyBackend()
        super().__init__(self._faulty, functions=functions, whens=whens)

    def fail_reads(self, *, times: int | None = None) -> None:
        """Make the store unreachable. Reads raise StoreError; so do writes, which read first."""
        self._faulty.arm("read", times)

    def fail_writes(self, *, times: int | None = None) -> None:
        """Act as a full disk does: a write raises StoreError and changes nothing."""
        self._faulty.arm("write", times)

    def lose_acknowledgements(self, *, times: int | None = None) -> None:
        """Let a write take effect, and then raise UnconfirmedWrite."""
        self._faulty.arm("acknowledge", times)

    def clear_faults(self) -> None:
        """Stop failing. Damage stays until `recover()`."""
        self._faulty.disarm()

    def damage(self) -> None:
        """Cut the content short: reads and writes raise DamagedStore until `recover()`."""
        self._faulty.cut_short()


class _FaultyBackend(MemoryBackend):
    def __init__(self) -> None:
        super().__init__()
        self._fault_lock = threading.Lock()
        self._armed: dict[str, float] = {}
        self._copy: bytes | None = None

    def __str__(self) -> str:
        return "the test store"

    def load(self) -> Stored:
        with self._fault_lock:
            if self._should_fail("read"):
                raise StoreError(f"Cannot read {self}: an injected fault.")
            return super().load()

    def save(self, data: bytes, *, expected: str) -> str | None:
        with self._fault_lock:
            if self._should_fail("write"):
                raise StoreError(f"Cannot write {self}: an injected fault; nothing was changed.")
            revision = super().save(data, expected=expected)
            if revision is not None:
                self._copy = split_stamp(data)[0]
                if self._should_fail("acknowledge"):
                    raise UnconfirmedWrite(f"A write to {self} is unconfirmed: an injected fault.")
            return revision

    def _fence(self, data: bytes, *, expected: str) -> bool:
        return True  # an unconfirmed save has already taken effect

    def arm(self, fault: str, times: int | None) -> None:
        with self._fault_lock:
            self._armed[fault] = math.inf if times is None else count("times", times)

    def disarm(self) -> None:
        with self._fault_lock:
            self._armed.clear()

    def cut_short(self) -> None:
        with self._fault_lock:
            stored = super().load()
            # Even a store that was never written must be able to recover.
            self._copy = self._copy or NEVER_WRITTEN
            data = stored.data or b""
            super().save(data[: len(data) // 2], expected=stored.revision)

    def _last_good(self, current: bytes | None = None) -> bytes | None:
        return self._copy

    def _should_fail(self, fault: str) -> bool:
        left = self._armed.get(fault, 0)
        self._armed[fault] = max(left - 1, 0)
        return left > 0
