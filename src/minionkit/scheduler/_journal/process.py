"""Identifies a process, so that another can tell later whether it is still alive."""

import functools
import os
import sys
from pathlib import Path


@functools.lru_cache(maxsize=1)
def _boot_id() -> str:
    """Text that changes when the machine restarts. Empty where the system has none."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


@functools.lru_cache(maxsize=1)
def own_identity(pid: int) -> str:
    """The `identity` of this process. `pid` renews the cache after a fork."""
    return identity(pid) or ""


def identity(pid: int) -> str | None:
    """Text that tells a process from a later one with its pid, on Linux. None if it has ended."""
    try:
        if sys.platform == "linux":
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            state, start_time = fields[0], int(fields[19])
            return None if state == b"Z" else f"{_boot_id()} {start_time}"
        return "alive" if _is_alive(pid) else None
    except OSError:
        return None


def _is_alive(pid: int) -> bool:
    if sys.platform == "win32":  # where os.kill would end the process
        import _winapi

        handle = _winapi.OpenProcess(0x1000, False, pid)  # PROCESS_QUERY_LIMITED_INFORMATION
        try:
            return _winapi.GetExitCodeProcess(handle) == _winapi.STILL_ACTIVE
        finally:
            _winapi.CloseHandle(handle)
    os.kill(pid, 0)
    return True
