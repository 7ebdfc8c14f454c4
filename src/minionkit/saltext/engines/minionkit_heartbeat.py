"""Send heartbeats to the master, for its ``minionkit_presence`` engine.

.. code-block:: yaml

    engines:
      - minionkit_heartbeat
    minionkit:
      interval: 10  # seconds; the same as on the master
"""

import time
from typing import Any, NoReturn

from minionkit.saltext._options import read_options

__opts__: dict[str, Any]
__salt__: dict[str, Any]


def start(**overrides: object) -> NoReturn:
    """Fire ``minionkit/heartbeat`` on the master once an interval."""
    interval = read_options(__opts__, **overrides)["interval"]
    while True:
        # An event is not a job, so it leaves nothing in the job cache.
        __salt__["event.fire_master"]({"interval": interval}, "minionkit/heartbeat")
        time.sleep(interval)
