"""The file in which the presence engine keeps its state, for its next start and for the runner."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.key
import salt.utils.atomicfile

from minionkit.presence import InvalidPresenceData, PresenceTracker

_VERSION = 1
# A busy engine may write late, which must not be mistaken for a dead one.
_SLACK = 30


def path_of(opts: Mapping[str, Any]) -> Path:
    """Return the file's path on this master."""
    return Path(opts["cachedir"], "minionkit_presence.json")


def accepted_minions(opts: Mapping[str, Any]) -> frozenset[str]:
    """Return the ids whose keys this master has accepted."""
    with salt.key.get_key(opts) as keys:
        return frozenset(keys.list_keys()["minions"])


def save(path: Path, tracker: PresenceTracker, interval: float) -> None:
    """Replace the file. The engine does so at least once every `interval` seconds."""
    content = {
        "version": _VERSION,
        "fresh_until": time.time() + 3 * interval + _SLACK,
        "snapshot": tracker.snapshot(),
    }
    with salt.utils.atomicfile.atomic_open(str(path), "w") as file:
        json.dump(content, file)


def load(path: Path, tracker: PresenceTracker) -> bool:
    """Restore the file into an empty tracker, and return whether an engine wrote it lately.

    Raises:
        OSError: The file cannot be opened.
        InvalidPresenceData: It is damaged, or of another version.
    """
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InvalidPresenceData(f"it is not JSON: {error}") from error
    match content:
        case {"version": 1, "fresh_until": float(fresh_until), "snapshot": snapshot}:
            tracker.restore(snapshot)
            return time.time() <= fresh_until
    raise InvalidPresenceData(f"it is not a presence file of version {_VERSION}")
