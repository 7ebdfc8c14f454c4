"""Tell which of the minions' scheduled jobs failed, or did not run. The minions need nothing.

``salt-run minionkit.jobs`` shows the result. Each change fires ``minionkit/jobs/STATE/MINION``.

.. code-block:: yaml

    engines:
      - minionkit_jobs
    minionkit:
      grace: 300  # seconds by which a result may be late
"""

import logging
import math
import time
from typing import Any, NoReturn

import salt.client
import salt.utils.event
from salt.exceptions import SaltException

from minionkit.saltext._job_watch import JobWatch
from minionkit.saltext._master import StateFile, accepted_minions, listen
from minionkit.saltext._options import read_options
from minionkit.saltext._question import QUESTION

__opts__: dict[str, Any]

log = logging.getLogger(__name__)

_SAVE_INTERVAL = 10  # seconds, when nothing changes


def start(**overrides: object) -> NoReturn:
    """Listen to the master's event bus, ask minions for their schedules, and fire the changes."""
    watch = JobWatch(grace=read_options(__opts__, **overrides)["grace"])
    file = StateFile(__opts__, "minionkit_jobs", watch)
    file.resume()
    next_save = earliest_save = -math.inf
    with (
        salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"], listen=True) as bus,
        salt.client.LocalClient(mopts=dict(__opts__)) as client,
    ):
        while True:
            now, events = time.monotonic(), watch.poll()
            if events:
                next_save = earliest_save
            if now >= next_save:
                watch.set_roster(accepted_minions(__opts__))
                file.save(_SAVE_INTERVAL)
                # However large the fleet, saving takes no more than a tenth of the time.
                earliest_save = now + 10 * (time.monotonic() - now)
                next_save = max(earliest_save, now + _SAVE_INTERVAL)
            for event in events:
                bus.fire_event(event, f"minionkit/jobs/{event['state']}/{event['minion']}")
            if minions := watch.to_ask():
                _ask(client, watch, minions)
            for tag, data in listen(bus, seconds=1):
                try:
                    watch.hear(tag, data)
                except Exception as error:  # one minion's odd data must not stop the engine
                    # Only the type, since the text may quote a job's arguments.
                    log.error("Cannot read event %r: %s", tag, type(error).__name__)


def _ask(client: Any, watch: JobWatch, minions: list[str]) -> None:
    try:
        # `nocache` keeps the answers, which hold the jobs' arguments, out of the job cache.
        job = client.run_job(minions, list(QUESTION), list(QUESTION.values()), "list", nocache=True)
    except SaltException as error:
        log.warning("Cannot ask minions for their schedules yet: %s", error)
    else:
        if job:
            watch.asked(minions)
