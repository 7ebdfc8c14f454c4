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
from typing import Any, NoReturn

import salt.utils.event

from minionkit.presence import PresenceTracker, salt_events
from minionkit.saltext._master import StateFile, listen
from minionkit.saltext._options import read_options

__opts__: dict[str, Any]

log = logging.getLogger(__name__)


def start(**overrides: object) -> NoReturn:
    """Listen to the master's event bus, fire presence events, and save the state."""
    options = read_options(__opts__, **overrides)
    interval = options["interval"]
    prefix = "salt" if options["salt_presence_tags"] else "minionkit"
    tracker = PresenceTracker(interval=interval, lost_after=options["lost_after"])
    file = StateFile(__opts__, "presence", tracker)
    file.resume()
    next_roll_call = -math.inf
    slow_minions: set[str] = set()
    with salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"], listen=True) as bus:
        while True:
            now, change = time.monotonic(), tracker.poll()
            file.update(interval, has_changed=bool(change))
            if change.new or change.lost or now >= next_roll_call:
                next_roll_call = now + __opts__["loop_interval"]
                for event in salt_events(change, tracker.present()):
                    bus.fire_event(event["data"], prefix + event["tag"].removeprefix("salt"))
            for _, load in listen(bus, seconds=min(interval / 2, 1)):
                if (minion := _sender(load)) in file.roster:
                    tracker.heard(minion)
                    if _beats_slower(load, interval) and minion not in slow_minions:
                        slow_minions.add(minion)
                        log.warning("%s has a longer minionkit interval than this master", minion)


def _sender(load: object) -> str:
    """Return the id of the minion that sent this event or job return, or else an empty text."""
    match load:
        case {"cmd": "_minion_event" | "_return", "id": str(minion)}:
            return minion
    return ""


def _beats_slower(load: dict[str, Any], interval: float) -> bool:
    match load:
        case {"tag": "minionkit/heartbeat", "data": {"interval": int() | float() as theirs}}:
            return theirs > interval
    return False
