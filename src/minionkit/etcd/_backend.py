"""A schedule store's content under one key, replaced by compare-and-swap.

A revision is etcd's number for that key, and the random id of the write, which a second key holds:
the stamp. Numbers alone would repeat in a cluster that was rebuilt or restored, and an old copy
would then look current.

A save also requires that nobody has touched the stamp since the writer last saw it. So rewriting
the stamp with the same id fences off every save that is still on its way, from any process. It
keeps the revision, and adds no copy of the schedule to etcd's history.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator

from minionkit._messages import quoted
from minionkit.etcd import _requests as kv
from minionkit.etcd._answers import Answer
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError, NoAnswer
from minionkit.etcd._leases import Lease
from minionkit.store import Backend, Stored, StoreError, UnconfirmedWrite

_EMPTY = Stored(None, "0")
_REVISION = re.compile(r"[0-9]{1,18}(-([0-9a-f]{2})*)?")
_RECEIPT_TTL = 600
_ATTEMPTS = 3  # at a save that only fences defeat; the store's own retries come after these


class EtcdBackend(Backend):
    """Keeps a `ScheduleStore` in etcd. Stores with the same `namespace` share one schedule."""

    def __init__(self, etcd: Etcd, namespace: str) -> None:
        self._folder = folder = kv.folder_of(etcd, namespace)
        self._key, self._stamp_key = folder + "schedule", folder + "stamp"
        self._etcd, self._namespace = etcd, namespace
        self._known = _EMPTY
        self._stamped_at = 0  # etcd's number for the stamp, as last seen

    def __str__(self) -> str:
        return f"the schedule of {quoted(self._namespace)} in etcd"

    def load(self) -> Stored:
        """The latest content, by a linearizable read that fetches it only if it has changed."""
        known, reads = self._known, [kv.get(self._key), kv.get(self._stamp_key)]
        try:
            answer = self._etcd._transact(compare=self._is_at(known.revision), failure=reads)
        except EtcdError as error:
            raise StoreError(f"Cannot read {self}: {error}.") from None
        if not answer.succeeded:
            self._known = known = self._stored_in(answer)
        return known

    def save(self, data: bytes, *, expected: str) -> str | None:
        """Replace the content if its revision is `expected`."""
        if not _REVISION.fullmatch(expected):
            return None
        with self._writing():
            # Four more keys fit the request's reserve, or else the server refuses it whole.
            size = len(data) + 6 * len(self._folder)
            self._etcd._check_size("it", size, "split the jobs over several namespaces")
            revision = self._swap(data, expected)
        if revision:
            self._known = Stored(data, revision)
        return revision

    def _fence(self, data: bytes, *, expected: str) -> bool:
        writes = [kv.put(self._stamp_key, bytes.fromhex(expected.partition("-")[2]))]
        with self._writing():
            answer = self._etcd._transact(compare=self._is_at(expected), success=writes)
        if answer.succeeded:
            self._stamped_at = answer.revision
        return answer.succeeded

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Turn etcd's errors into the store's."""
        try:
            yield
        except NoAnswer as error:
            raise UnconfirmedWrite(
                f"A write to {self} may or may not have taken effect: {error}. "
                "Read the store before writing again."
            ) from None
        except EtcdError as error:
            raise StoreError(f"Cannot write {self}: {error}. Nothing was changed.") from None

    def _is_at(self, revision: str) -> list[kv.Json]:
        number, _, write_id = revision.partition("-")
        stamped = [kv.has_value(self._stamp_key, bytes.fromhex(write_id))] if write_id else []
        return [kv.is_at(self._key, int(number)), *stamped]

    def _stored_in(self, answer: Answer) -> Stored:
        """The content in an answer that has read both keys. Notes the stamp's number too."""
        found = {entry.key: entry for entry in answer.entries}
        content, stamp = found.get(self._key), found.get(self._stamp_key)
        self._stamped_at = stamp.revision if stamp else 0
        write_id = stamp.value if stamp else b""
        return Stored(content.value, f"{content.revision}-{write_id.hex()}") if content else _EMPTY

    def _swap(self, data: bytes, expected: str) -> str | None:
        write_id = os.urandom(12)
        # A retry finds this key if the first attempt succeeded, even after later writes.
        receipt = f"{self._folder}receipts/{write_id.hex()}"
        writes = [
            kv.put(self._key, data),
            kv.put(self._stamp_key, write_id),
            kv.put(receipt, b"", Lease(_RECEIPT_TTL)),
        ]
        reads = [kv.get(receipt), kv.get_keys(self._key), kv.get(self._stamp_key)]
        for _ in range(_ATTEMPTS):
            began = time.time()  # the wall clock goes on while the machine is suspended
            unchanged = [*self._is_at(expected), kv.is_at(self._stamp_key, self._stamped_at)]
            answer = self._etcd._transact(compare=unchanged, success=writes, failure=reads)
            receipts = [entry.revision for entry in answer.entries if entry.key == receipt]
            if answer.succeeded or receipts:
                self._stamped_at = number = receipts[0] if receipts else answer.revision
                return f"{number}-{write_id.hex()}"
            if time.time() - began > _RECEIPT_TTL:
                raise NoAnswer("this process was held up for too long to tell")
            if self._stored_in(answer).revision != expected:
                break
        return None
