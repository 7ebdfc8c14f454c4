"""A Salt engine that runs a minionkit store on a proxy-minion, with the proxy's own functions.

The jobs under `minionkit_jobs` in the proxy's pillar are stored when it starts, and
`minionkit add STORE ...` adds more while it runs. Results go to the master's job cache.

    engines_dirs: [/srv/engines]  # the folder of this file
    engines:
      - proxy_jobs: {store: /var/lib/minionkit/jobs.conf}

It is for proxies only: a regular minion starts its engines before it has pillar.
"""

import logging
import time
from pathlib import Path

import salt.utils.event

from minionkit.scheduler import Outcome, Runner, Scheduler
from minionkit.store import ScheduleStore, StoreError

log = logging.getLogger(__name__)


def start(store: str) -> None:
    """Run the jobs of the store at this path, and follow its changes."""
    # Salt's dunder variables work only in this thread, and jobs run in others.
    opts, functions = dict(__opts__), __salt__.value()  # noqa: F821
    jobs = ScheduleStore(store, functions=functions)
    from_pillar = functions["pillar.get"]("minionkit_jobs", {}, unmask=True)
    jobs.sync("pillar", from_pillar, partial=True)  # a bad job is logged, and the others run
    scheduler = Scheduler(agent_id=opts["id"], state_file=Path(f"{store}.state"))
    scheduler.update(jobs.read())
    with Runner(scheduler, functions, on_outcome=lambda outcome: send_to_master(opts, outcome)):
        while True:
            time.sleep(1)
            try:
                scheduler.update(jobs.read())
            except StoreError as error:
                log.error("Keeping the current jobs: %s", error)


def send_to_master(opts: dict, outcome: Outcome) -> None:
    """Hand a result to the proxy, which forwards it as it does those of Salt's own scheduler."""
    job, failed = outcome.run.job, outcome.error is not None
    load = {
        "cmd": "_return",
        "id": opts["id"],
        "jid": "req",  # the master chooses the job id
        "schedule": job.name,
        "fun": job.function,
        "fun_args": [],  # they may be secret
        "return": repr(outcome.error) if failed else outcome.result,
        "success": not failed,
        "retcode": int(failed),
    }
    with salt.utils.event.get_event("minion", opts=opts, listen=False) as bus:
        bus.fire_event(load, "__schedule_return")
