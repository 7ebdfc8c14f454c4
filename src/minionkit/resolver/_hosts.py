"""The hosts file, read again whenever it changes."""

import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from minionkit._addresses import literal

# File times are coarse (2 s on FAT), so a file this young may change again without showing it.
_MTIME_RESOLUTION = 2.0


def default_hosts_file() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32/drivers/etc/hosts")
    return Path("/etc/hosts")


class _Snapshot(NamedTuple):
    stamp: tuple[int, ...] | None
    data: bytes
    table: dict[str, list[str]]


class HostsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._snapshot = _Snapshot(None, b"", {})  # replaced whole, so threads need no lock

    def addresses(self, name: str) -> list[str]:
        try:
            self._refresh()
        except (FileNotFoundError, NotADirectoryError):
            self._snapshot = _Snapshot(None, b"", {})
        except OSError:
            pass  # locked by an editor, or out of descriptors: keep the last content
        return self._snapshot.table.get(name.removesuffix("."), [])

    def _refresh(self) -> None:
        old, status = self._snapshot, self._path.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if stamp != old.stamp:
            settled = abs(time.time() - status.st_mtime) > _MTIME_RESOLUTION
            data = self._path.read_bytes()
            table = old.table if data == old.data else _parse(data)
            self._snapshot = _Snapshot(stamp if settled else None, data, table)


def _parse(data: bytes) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    # Windows PowerShell writes UTF-16.
    for line in data.decode(json.detect_encoding(data), "replace").splitlines():
        words = line.partition("#")[0].split()
        if words and (address := literal(words[0])):
            for name in words[1:]:
                table.setdefault(name.lower().removesuffix("."), []).append(address)
    return table
