"""The hosts file, read again whenever it changes."""

import functools
import json
import os
import sys
import time
from pathlib import Path

from minionkit._addresses import literal

# File times are coarse (2 s on FAT), so a file this young may change again without showing it.
_MTIME_RESOLUTION = 2.0


def default_hosts_file() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32/drivers/etc/hosts")
    return Path("/etc/hosts")


class HostsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        # The file's stamp and its table. They are replaced together, so threads need no lock.
        self._read: tuple[object, dict[str, list[str]]] = None, {}

    def addresses(self, name: str) -> list[str]:
        try:
            status = self._path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if stamp != self._read[0]:
                is_settled = abs(time.time() - status.st_mtime) > _MTIME_RESOLUTION
                self._read = stamp if is_settled else None, _parse(self._path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            self._read = None, {}
        except OSError:
            pass  # locked by an editor, or out of descriptors: keep the last content
        return self._read[1].get(name.removesuffix("."), [])


@functools.lru_cache(maxsize=1)
def _parse(data: bytes) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    # Windows PowerShell writes UTF-16.
    for line in data.decode(json.detect_encoding(data), "replace").splitlines():
        words = line.partition("#")[0].split()
        if words and (address := literal(words[0])):
            for name in words[1:]:
                table.setdefault(name.lower().removesuffix("."), []).append(address)
    return table
