"""Tell which of the minions' scheduled jobs failed, or did not run. The minions need nothing.

``salt-run minionkit.jobs`` shows the result. Each change fires ``minionkit/jobs/STATE/MINION``.

.. code-block:: yaml

    engines:
      - minionkit_jobs
    minionkit:
      grace: 300  # seconds by which a result may be late
"""

import logging
from typing import Any, NoReturn

import salt.client
import salt.utils.event
from salt.exceptions import SaltException

from minionkit.saltext._job_watch import JobWatch
from minionkit.saltext._master import StateFile, listen
from minionkit.saltext._options import read_options
from minionkit.saltext._question import QUESTION

__opts__: dict[str, Any]

log = logging.getLogger(__name__)

_SAVE_INTERVAL = 10  # seconds, when nothing changes


def start(**overrides: object) -> NoReturn:
    """Listen to the master's event bus, ask minions for their schedules, and fire the changes."""
    watch = JobWatch(grace=read_options(__opts__, **overrides)["grace"])
    file = StateFile(__opts__, "jobs", watch)
    file.resume()
    with (
        salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"], listen=True) as bus,
        salt.client.LocalClient(mopts=dict(__opts__)) as client,
    ):
        while True:
            events = watch.poll()
            file.update(_SAVE_INTERVAL, has_changed=bool(events))
            for event in events:
                bus.fire_event(event, f"minionkit/jobs/{event['state']}/{event['minion']}")
            if minions := watch.to_ask():
                _ask(client, minions)
            for tag, data in listen(bus, seconds=1):
                try:
                    watch.hear(tag, data)
                except Exception as error:  # one minion's odd data must not stop the engine
                    # Only the type, since the text may quote a job's arguments.
                    log.error("Cannot read event %r: %s", tag, type(error).__name__)


def _ask(client: Any, minions: list[str]) -> None:
    arguments = [[{"__kwarg__": True, **keywords}] for keywords in QUESTION.values()]
    try:
        client.run_job(minions, list(QUESTION), arguments, "list", nocache=True)
    except SaltException as error:
        log.warning("Cannot ask minions for their schedules: %s", error)
