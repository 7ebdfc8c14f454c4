"""What the master's engines and their runner share: the bus, the roster and a state file each."""

import json
import logging
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import salt.key

from minionkit import MinionkitError, UsageError
from minionkit._files.replace import rename, write_files

_log = logging.getLogger(__name__)

_VERSION = 1
# A busy engine may write late, which must not be mistaken for a dead one.
_SLACK = 30
_BYTES_A_SECOND = 100_000  # the most that an engine writes while no state changes


class _Tracker(Protocol):
    def expect(self, accepted: frozenset[str], /) -> None: ...
    def snapshot(self) -> Any: ...
    def restore(self, snapshot: Any, /) -> None: ...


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
    """Where an engine keeps its tracker's state, for its next start and for the runner.

    Attributes:
        roster: The accepted minions, as of the last `update`.
    """

    def __init__(self, opts: Mapping[str, Any], engine: str, tracker: _Tracker) -> None:
        self.roster: frozenset[str] = frozenset()
        self._opts, self._engine, self._tracker = opts, engine, tracker
        self._path = Path(opts["cachedir"], f"minionkit_{engine}.json")
        self._next_roster = self._next_save = self._earliest_save = -math.inf
        self._size = 0

    def update(self, interval: float, *, has_changed: bool) -> None:
        """Read the roster and save the state every `interval` seconds, and soon after a change."""
        now = time.monotonic()
        if now >= self._next_roster:
            self._next_roster, self.roster = now + interval, accepted_minions(self._opts)
            self._tracker.expect(self.roster)
        if has_changed:
            self._next_save = self._earliest_save
        if now >= self._next_save:
            pause = max(interval, self._size / _BYTES_A_SECOND)
            self._save(fresh_for=pause + 2 * interval + _SLACK)
            # However large the fleet, saving takes no more than a tenth of the time.
            self._earliest_save = now + min(10 * (time.monotonic() - now), pause)
            self._next_save = now + pause

    def _save(self, fresh_for: float) -> None:
        head = {"version": _VERSION, "fresh_until": time.time() + fresh_for}
        data = json.dumps({**head, "snapshot": self._tracker.snapshot()}).encode()
        self._size, temporary = len(data), f"{self._path}.new"
        try:
            write_files(data, temporary, like=self._path)
            rename(temporary, str(self._path))
        except OSError as error:  # a full disk must not stop the events
            _log.error("Cannot save %s: %s", self._path, error)

    def resume(self) -> None:
        """Load what an earlier engine saved, if there is any that can be read."""
        try:
            self._restore()
        except (OSError, ValueError, MinionkitError) as error:
            level = logging.INFO if isinstance(error, FileNotFoundError) else logging.WARNING
            _log.log(level, "Starting afresh, as %s cannot be read: %s", self._path, error)

    def load(self) -> None:
        """Load what the running engine saved.

        Raises:
            UsageError: The file cannot be read, or no engine has written it lately.
        """
        engine = f"{self._engine} engine"
        advice = f"add minionkit_{self._engine} to the master's engines, and see its log"
        try:
            fresh_until = self._restore()
        except (OSError, ValueError, MinionkitError) as error:
            raise UsageError(f"Cannot read the {engine}'s file ({error}); {advice}") from error
        if time.time() > fresh_until:
            raise UsageError(f"The {engine} has stopped updating {self._path}; {advice}")

    def _restore(self) -> float:
        """Restore the file into the empty tracker, and return the time until which it is fresh."""
        match json.loads(self._path.read_bytes()):
            case {"version": 1, "fresh_until": float(fresh_until), "snapshot": snapshot}:
                self._tracker.restore(snapshot)
                return fresh_until
        raise ValueError(f"it is not a state file of version {_VERSION}")
