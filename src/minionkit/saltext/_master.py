"""What the master's engines and their runner share: the bus, the roster and a state file each."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import salt.key
import salt.utils.atomicfile

from minionkit import MinionkitError

_log = logging.getLogger(__name__)

_VERSION = 1
# A busy engine may write late, which must not be mistaken for a dead one.
_SLACK = 30


class _Tracker(Protocol):
    def snapshot(self) -> Any: ...
    def restore(self, snapshot: Any, /) -> None: ...


class Unreadable(MinionkitError):
    """A state file is missing, damaged, or of another version."""


def accepted_minions(opts: Mapping[str, Any]) -> frozenset[str]:
    """Return the ids whose keys this master has accepted."""
    with salt.key.get_key(opts) as keys:
        return frozenset(keys.list_keys()["minions"])


def listen(bus: Any, seconds: float) -> Iterator[tuple[str, Any]]:
    """Yield the tag and data of each event, for this long."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if event := bus.get_event(wait=left, full=True, auto_reconnect=True):
            yield event["tag"], event["data"]


class StateFile:
    """Where an engine keeps its tracker's state, for its next start and for the runner."""

    def __init__(self, opts: Mapping[str, Any], engine: str, tracker: _Tracker) -> None:
        self.path, self._tracker = Path(opts["cachedir"], f"{engine}.json"), tracker

    def save(self, interval: float) -> None:
        """Replace the file, or log why not. The engine does so every `interval` seconds."""
        content = {
            "version": _VERSION,
            "fresh_until": time.time() + 3 * interval + _SLACK,
            "snapshot": self._tracker.snapshot(),
        }
        try:
            with salt.utils.atomicfile.atomic_open(str(self.path), "w") as file:
                file.write(json.dumps(content))
        except OSError as error:  # a full disk must not stop the events
            _log.error("Cannot save %s: %s", self.path, error)

    def load(self) -> bool:
        """Restore the file into the empty tracker, and return whether an engine wrote it lately.

        Raises:
            Unreadable: With the cause.
        """
        try:
            match json.loads(self.path.read_bytes()):
                case {"version": 1, "fresh_until": float(fresh_until), "snapshot": snapshot}:
                    self._tracker.restore(snapshot)
                    return time.time() <= fresh_until
        except (OSError, ValueError, MinionkitError) as error:
            raise Unreadable(str(error)) from error
        raise Unreadable(f"it is not a state file of version {_VERSION}")

    def resume(self) -> None:
        """Load what an earlier engine saved, if there is any that can be read."""
        try:
            self.load()
        except Unreadable as error:
            level = logging.WARNING if self.path.exists() else logging.INFO
            _log.log(level, "Starting afresh, as %s cannot be read: %s", self.path, error)
