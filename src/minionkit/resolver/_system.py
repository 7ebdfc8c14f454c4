"""The system resolver, for names that are not in DNS: mDNS, NetBIOS, a VPN's own domains."""

import os
import socket
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from minionkit._threads import call_in_thread

SystemLookup = Callable[[str], Iterable[str]]

KEEP_LATE_RESULT = 60.0  # seconds from the call's start


def getaddrinfo(name: str) -> list[str]:
    """The system resolver's addresses for `name`: none if it has none, OSError if it fails."""
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        if error.errno in (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME)):
            return []
        raise
    return [f"{at[0]}%{at[-1]!s}" if any(at[3:]) else str(at[0]) for *_, at in found]


class SystemCalls:
    """Calls of the system resolver. They cannot be interrupted, so a retry joins a slow one."""

    def __init__(self, system_lookup: SystemLookup) -> None:
        self._look_up = system_lookup
        # By process too, since a forked child has none of its parent's threads. No lock: a name
        # has one lookup at a time.
        self._calls: dict[tuple[int, str], tuple[float, Future[list[str]]]] = {}

    def start_or_join(self, name: str) -> Future[list[str]]:
        now = time.monotonic()
        for key, (began, call) in self._calls.copy().items():
            if now - began > KEEP_LATE_RESULT and call.done():
                self._calls.pop(key, None)
        if earlier := self._calls.get((os.getpid(), name)):
            return earlier[1]
        call = call_in_thread(time, lambda: list(self._look_up(name)), name="minionkit-system")
        self._calls[os.getpid(), name] = (now, call)
        return call

    def forget(self, name: str) -> None:
        self._calls.pop((os.getpid(), name), None)
