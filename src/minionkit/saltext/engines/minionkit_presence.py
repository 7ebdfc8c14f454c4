"""Track which minions are there by their identity, so that NAT does not hide them.

Minions run the ``minionkit_heartbeat`` engine, and ``salt-run minionkit.status`` shows the result.

.. code-block:: yaml

    engines:
      - minionkit_presence
    minionkit:
      interval: 10  # seconds; the same as on the minions
      lost_after: 70  # seconds; seven intervals by default
      salt_presence_tags: false  # true fires salt/presence/* in place of minionkit/presence/*
"""

import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import salt.utils.event

from minionkit.presence import InvalidPresenceData, PresenceTracker, salt_events
from minionkit.saltext import _presence_file
from minionkit.saltext._options import read_options

__opts__: dict[str, Any]

log = logging.getLogger(__name__)


def start(**overrides: object) -> NoReturn:
    """Listen to the master's event bus, fire presence events, and save the state."""
    options = read_options(__opts__, **overrides)
    interval, path = options["interval"], _presence_file.path_of(__opts__)
    prefix = "salt" if options["salt_presence_tags"] else "minionkit"
    tracker = PresenceTracker(interval=interval, lost_after=options["lost_after"])
    _restore(path, tracker)
    next_save = next_roll_call = -math.inf
    roster: frozenset[str] = frozenset()
    slow_minions: set[str] = set()
    with salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"], listen=True) as bus:
        while True:
            now, change = time.monotonic(), tracker.poll()
            if change or now >= next_save:
                next_save, roster = now + interval, _presence_file.accepted_minions(__opts__)
                tracker.expect(roster)
                _save(path, tracker, interval)
            if change.new or change.lost or now >= next_roll_call:
                next_roll_call = now + __opts__["loop_interval"]
                for event in salt_events(change, tracker.present()):
                    bus.fire_event(event["data"], prefix + event["tag"].removeprefix("salt"))
            for minion, load in _messages(bus, seconds=min(interval / 2, 1)):
                if minion in roster:
                    tracker.heard(minion)
                    if _beats_slower(load, interval) and minion not in slow_minions:
                        slow_minions.add(minion)
                        log.warning("%s has a longer minionkit interval than this master", minion)


def _messages(bus: Any, seconds: float) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the events and job returns that minions send, with their ids, for this long."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        match load := bus.get_event(wait=left, auto_reconnect=True):
            case {"cmd": "_minion_event" | "_return", "id": str(minion)}:
                yield minion, load


def _beats_slower(load: dict[str, Any], interval: float) -> bool:
    match load:
        case {"tag": "minionkit/heartbeat", "data": {"interval": int() | float() as theirs}}:
            return theirs > interval
    return False


def _restore(path: Path, tracker: PresenceTracker) -> None:
    try:
        _presence_file.load(path, tracker)
    except FileNotFoundError:
        log.info("Starting with no saved presence, as there is no %s", path)
    except (OSError, InvalidPresenceData) as error:
        log.warning("Starting with no saved presence, as %s cannot be read: %s", path, error)


def _save(path: Path, tracker: PresenceTracker, interval: float) -> None:
    try:
        _presence_file.save(path, tracker, interval)
    except OSError as error:  # a full disk must not stop the events
        log.error("Cannot save presence in %s: %s", path, error)
