"""Shares presence reports between masters, with one expiring key for each observer."""

import gzip
import json
import logging
import zlib
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from minionkit._messages import quoted
from minionkit.etcd._client import Etcd
from minionkit.etcd._leases import hold_lease
from minionkit.etcd._requests import Entry, end_of, entries, escape, folder_of, put, span
from minionkit.presence import MergedPresence
from minionkit.presence._internal import read_report

_log = logging.getLogger("minionkit.etcd")


class EtcdPresence:
    """Carries presence reports between the masters that share a `namespace`."""

    def __init__(self, etcd: Etcd, namespace: str) -> None:
        self._folder = folder_of(etcd, namespace) + "presence/"
        self._etcd = etcd
        self._merged: WeakKeyDictionary[MergedPresence, set[Entry]] = WeakKeyDictionary()

    def publish(self, report: Mapping[str, Any]) -> None:
        """Replace an observer's report with this one from its tracker. Raises EtcdError."""
        checked = read_report(report)
        key = self._folder + escape(checked.observer)
        value = gzip.compress(json.dumps(dict(report)).encode(), 6)
        remedy = "spread the agents over several trackers"
        self._etcd._check_size("the compressed report", len(key) + len(value), remedy)
        # A short TTL, since a reader that has just started treats every report as new.
        lease = hold_lease(self._etcd, key, 2 * checked.interval + 1)
        self._etcd._call("kv/txn", {"success": [put(key, value, lease)]})

    def collect(self, view: MergedPresence) -> None:
        """Merge into `view` every report that it has not had yet. Raises EtcdError.

        A report that cannot be read is logged and left out.
        """
        everyone = span(self._folder, end_of(self._folder))
        listed = set(entries(self._etcd._call("kv/range", {**everyone, "keys_only": True})))
        for changed in listed - self._merged.get(view, set()):
            for entry in entries(self._etcd._call("kv/range", span(changed.key))):
                try:
                    view.merge(json.loads(gzip.decompress(entry.value)))
                except (ValueError, OSError, EOFError, RecursionError, zlib.error) as error:
                    _log.warning("cannot read the report at %s: %s", quoted(entry.key), error)
        self._merged[view] = listed
