"""Shares presence reports between masters, with one expiring key for each observer.

That key holds a small report whole. For a large one it holds the head of a log of changes.
"""

import gzip
import json
import threading
import zlib
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from minionkit._log import Log
from minionkit._messages import printable, quoted
from minionkit.etcd import _requests as kv
from minionkit.etcd._answers import Entry
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError
from minionkit.etcd._leases import Lease
from minionkit.etcd._report_log import VERSION, LogReader, LogWriter, pack
from minionkit.presence import MergedPresence
from minionkit.presence._internal import read_report

_log = Log("minionkit.etcd")

_SMALL_FLEET = 1_000  # agents; a report of fewer takes some 25 kB at most
_PART_SIZE = 131_072  # bytes
_HEAD_SIZE = 256  # bytes, besides the observer's name
_PARTS_PER_READ = 16


class EtcdPresence:
    """Carries presence reports between the masters that share a `namespace`.

    Keep the object between calls: it remembers what it has sent and read, and moves only changes.
    """

    def __init__(self, etcd: Etcd, namespace: str) -> None:
        folder = kv.folder_of(etcd, namespace)
        self._reports, self._logs = folder + "presence/", folder + "presence-log/"
        self._etcd = etcd
        self._publishing, self._collecting = threading.Lock(), threading.Lock()
        self._writers: dict[str, LogWriter] = {}  # by observer, as it is spelled in keys
        self._readers: dict[str, LogReader] = {}
        self._merged: WeakKeyDictionary[MergedPresence, set[Entry]] = WeakKeyDictionary()

    def publish(self, report: Mapping[str, Any]) -> None:
        """Replace an observer's report with this one from its tracker.

        Raises:
            InvalidPresenceData: It is not a tracker's report.
            EtcdError: etcd did not confirm it. Readers get this report or the last, never a mix.
        """
        checked = read_report(report)
        observer, interval = kv.escape(checked.observer), checked.interval
        small = len(checked.here) + len(checked.gone) < _SMALL_FLEET
        keys = 10 * len(self._part_key(observer, "0" * 16, 0))  # the most that a request names
        self._etcd._check_size("a report's head", keys + _HEAD_SIZE, "use shorter names")
        room = self._etcd._room - keys
        with self._publishing:
            if small and len(whole := pack(dict(report))) <= room:
                self._writers.pop(observer, None)
                self._etcd._transact(success=[self._put(observer, whole, interval)])
                return
            writer = self._writers.get(observer)
            if writer and not writer.is_long and self._append(observer, writer, report, interval):
                return
            writer = self._writers[observer] = LogWriter(min(room, _PART_SIZE))
            if not self._append(observer, writer, report, interval):
                raise EtcdError(
                    f"the report of {quoted(checked.observer)} was deleted as it was written; "
                    "give each master a name of its own"
                )

    def collect(self, view: MergedPresence) -> None:
        """Merge into `view` every report that it has not had yet. Raises EtcdError.

        A report that cannot be read is logged and left out.
        """
        with self._collecting:
            keys = kv.get_keys(self._reports, kv.end_of(self._reports))
            listed = set(self._etcd._transact(success=[keys]).entries)
            merged = self._merged.setdefault(view, set())
            merged &= listed
            for observer in self._readers.keys() - {_name(entry) for entry in listed}:
                del self._readers[observer]
            for entry in listed - merged:
                try:
                    self._merge(entry.key, view)
                except (ValueError, OSError, EOFError, RecursionError, zlib.error) as error:
                    self._readers.pop(_name(entry), None)
                    why = printable(str(error))
                    _log.warning("cannot read the report at %s: %s", quoted(entry.key), why)
                merged.add(entry)

    def _put(self, observer: str, value: bytes, interval: float) -> kv.Json:
        # A short TTL, since a reader that has just started treats every report as new.
        key = self._reports + observer
        return kv.put(key, value, Lease(2 * interval + 1, key))

    def _part_key(self, observer: str, log: str, number: int) -> str:
        return f"{self._logs}{observer}/{log}/{number:08d}"

    def _append(
        self, observer: str, writer: LogWriter, report: Mapping[str, Any], interval: float
    ) -> bool:
        """Extend a log and then move its head. False if etcd has lost some of the log."""
        head = writer.append(report)
        logs = f"{self._logs}{observer}/"
        log = f"{logs}{writer.name}/"

        def transact(part: int, writes: list[kv.Json]) -> bool:
            """Write only if the log's first part, and the one before `part`, are still there."""
            needed = {0, part - 1} if part else set()
            intact = [kv.exists(self._part_key(observer, writer.name, each)) for each in needed]
            return self._etcd._transact(compare=intact, success=writes).succeeded

        # The log outlasts its head, so that a short outage does not mean sending it all again.
        lease = Lease(6 * interval + 60, log)
        # After a failure, the next call resumes with the same parts, so a late request is harmless.
        while writer.unsent:
            number, part = writer.unsent[0]
            key = self._part_key(observer, writer.name, number)
            if not transact(number, [kv.put(key, part, lease)]):
                return False
            writer.unsent.popleft()
        self._etcd._leases.id_of(lease)  # renews it, even if nothing has changed
        other_logs = [kv.delete(logs, log), kv.delete(kv.end_of(log), kv.end_of(logs))]
        return transact(writer.parts, [self._put(observer, head, interval), *other_logs])

    def _merge(self, key: str, view: MergedPresence) -> None:
        answer = self._etcd._call("kv/range", kv.span(key))
        for entry in answer.entries:
            document = json.loads(gzip.decompress(entry.value))
            if isinstance(document, dict) and document.get("version") == VERSION:
                try:
                    document = self._follow(_name(entry), document, answer.revision)
                except (TypeError, KeyError, AttributeError) as error:
                    raise ValueError(f"its head or its log is malformed ({error!r})") from None
            view.merge(document)

    def _follow(self, observer: str, head: Mapping[str, Any], revision: int) -> dict[str, Any]:
        """Read a log up to its head, as it was at `revision`: it may be replaced meanwhile."""
        log, count = kv.escape(head["log"]), head["parts"]
        reader = self._readers.get(observer)
        if reader is None or reader.name != log or reader.parts > count:
            reader = self._readers[observer] = LogReader(log)
        parts: list[bytes] = []
        for start in range(reader.parts, count, _PARTS_PER_READ):
            end = min(start + _PARTS_PER_READ, count)
            keys = kv.span(self._part_key(observer, log, start), self._part_key(observer, log, end))
            found = self._etcd._call("kv/range", {**keys, "revision": revision}).entries
            if len(found) != end - start:
                raise ValueError("part of its log is missing")
            parts += (entry.value for entry in found)
        reader.extend(parts)
        return reader.report(head)


def _name(entry: Entry) -> str:
    """The observer that a key belongs to."""
    return entry.key.rpartition("/")[2]
