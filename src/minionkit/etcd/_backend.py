"""A schedule store's content under one key, replaced by compare-and-swap.

A revision is etcd's number for that key, and the random stamp of the write. Numbers alone would
repeat in a cluster that was rebuilt or restored, and an old copy would then look current.
"""

import os
import time

from minionkit._messages import quoted
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError, NoAnswer
from minionkit.etcd._leases import Leases
from minionkit.etcd._requests import Json, entries, folder_of, get, holds, is_at, put, span
from minionkit.store import Backend, Stored, StoreError, UnconfirmedWrite

_EMPTY = Stored(None, "0")
_RECEIPT_TTL = 600


class EtcdBackend(Backend):
    """Keeps a `ScheduleStore` in etcd. Stores with the same `namespace` share one schedule."""

    def __init__(self, etcd: Etcd, namespace: str) -> None:
        self._folder = folder = folder_of(etcd, namespace)
        self._key, self._stamp_key = folder + "schedule", folder + "stamp"
        self._etcd, self._namespace = etcd, namespace
        self._leases = Leases(etcd, folder, _RECEIPT_TTL)
        self._known = _EMPTY

    def __str__(self) -> str:
        return f"the schedule of {quoted(self._namespace)} in etcd"

    def load(self) -> Stored:
        """The latest content, by a linearizable read that fetches it only if it has changed."""
        known, reads = self._known, [get(self._key), get(self._stamp_key)]
        request = {"compare": self._compare_revision(known.revision), "failure": reads}
        try:
            answer = self._etcd._call("kv/txn", request)
        except EtcdError as error:
            raise StoreError(f"Cannot read {self}: {error}.") from None
        if not answer.get("succeeded"):
            known = _EMPTY
            found = {entry.key: entry for entry in entries(answer)}
            if content := found.get(self._key):
                stamp = found[self._stamp_key].value if self._stamp_key in found else b""
                known = Stored(content.value, f"{content.revision}-{stamp.hex()}")
            self._known = known
        return known

    def save(self, data: bytes, *, expected: str) -> str | None:
        """Replace the content if its revision is `expected`."""
        try:
            size = len(data) + 6 * len(self._folder)  # the request names six keys
            self._etcd._check_size("it", size, "split the jobs over several namespaces")
            revision = self._swap(data, expected)
        except NoAnswer as error:
            raise UnconfirmedWrite(
                f"A write to {self} may or may not have taken effect: {error}. "
                "Read the store before writing again."
            ) from None
        except EtcdError as error:
            raise StoreError(f"Cannot write {self}: {error}. Nothing was changed.") from None
        if revision:
            self._known = Stored(data, revision)
        return revision

    def _compare_revision(self, revision: str) -> list[Json]:
        number, _, stamp = revision.partition("-")
        stamped = [holds(self._stamp_key, bytes.fromhex(stamp))] if stamp else []
        return [is_at(span(self._key), number), *stamped]

    def _swap(self, data: bytes, expected: str) -> str | None:
        stamp = os.urandom(12)
        # A retry finds this key if the first attempt succeeded, even after later writes.
        receipt = f"{self._folder}receipts/{stamp.hex()}"

        def request(lease: str) -> Json:
            writes = [put(self._key, data), put(self._stamp_key, stamp), put(receipt, b"", lease)]
            return {
                "compare": self._compare_revision(expected),
                "success": writes,
                "failure": [get(receipt)],
            }

        began = time.time()  # the wall clock goes on while the machine is suspended
        answer = self._leases.transact(request)
        if answer.get("succeeded"):
            return f"{answer['header']['revision']}-{stamp.hex()}"
        if found := entries(answer):
            return f"{found[0].revision}-{stamp.hex()}"
        if time.time() - began > _RECEIPT_TTL:
            raise NoAnswer("this process was held up for too long to tell")
        return None
