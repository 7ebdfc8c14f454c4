"""A Salt engine that runs a minionkit store on a proxy-minion, with the proxy's own functions.

The jobs under `minionkit_jobs` in the proxy's pillar are stored when it starts, and
`minionkit add STORE ...` adds more while it runs. Results go to the master's job cache.

    engines_dirs: [/srv/engines]  # the folder of this file
    engines:
      - proxy_jobs: {store: /var/lib/minionkit/jobs.conf}

It is for proxies only: a regular minion starts its engines before it has pillar.
"""

import threading
from functools import partial
from pathlib import Path

import salt.utils.event

from minionkit.scheduler import JobFailed, Outcome, Runner, Scheduler
from minionkit.store import ScheduleStore

one_at_a_time = threading.Lock()


class Failed(JobFailed):
    """A function returned, but Salt counts its run as a failure."""

    def __init__(self, retcode: int, result: object) -> None:
        super().__init__(f"retcode {retcode}")
        self.retcode, self.result = retcode, result


def start(store: str) -> None:
    """Run the jobs of the store at this path, and follow its changes."""
    # Salt's dunder variables work only in this thread, and jobs run in others.
    opts, functions = dict(__opts__), __salt__.value()  # noqa: F821
    jobs = ScheduleStore(store, functions=functions)
    pillar = functions["pillar.raw"]()
    if "_errors" not in pillar:  # a pillar that failed to render must not erase the stored jobs
        # A bad job is logged, and the others run.
        jobs.sync("pillar", pillar.get("minionkit_jobs", {}), partial=True)
    scheduler = Scheduler(agent_id=opts["id"], state_file=Path(f"{store}.state"))
    calls = {name: partial(call, functions, name) for name in functions}
    report = partial(send_to_master, opts)
    with Runner(scheduler, calls, schedule=jobs.read, on_outcome=report, max_running=1):
        threading.Event().wait()  # until Salt ends the engine


def call(functions, name: str, /, *args, **kwargs) -> object:
    """Call one of Salt's functions, and raise if its command or state failed."""
    # They report that in a context which all of them share, even a run that has timed out.
    context = functions.pack["__context__"]
    with one_at_a_time:
        context["retcode"] = 0
        result = functions[name](*args, **kwargs)
        retcode = context.get("retcode", 0)
    if isinstance(result, dict) and False in (result.get("result"), result.get("success")):
        retcode = retcode or 1
    if retcode:
        raise Failed(retcode, result)
    return result


def send_to_master(opts: dict, outcome: Outcome) -> None:
    """Hand a result to the proxy, which forwards it as it does those of Salt's own scheduler."""
    job, error = outcome.run.job, outcome.error
    if isinstance(error, Failed):
        retcode, result = error.retcode, error.result
    else:
        retcode, result = (0, outcome.result) if error is None else (1, repr(error))
    load = {
        "cmd": "_return",
        "id": opts["id"],
        "jid": "req",  # the master chooses the job id
        "schedule": job.name,
        "fun": job.function,
        "fun_args": [],  # they may be secret
        "return": result,
        "success": not retcode,
        "retcode": retcode,
    }
    with salt.utils.event.get_event("minion", opts=opts, listen=False) as bus:
        bus.fire_event(load, "__schedule_return")
