import asyncio

from minionkit.scheduler import AsyncRunner, Runner, Scheduler, current_run
from tests.scheduler.rig import Rig, hms, schedule

PLACES = ["job", "claim", "on_start", "on_outcome", "on_skip"]


class Bench(Rig):
    """Runs a test, written as a generator that yields the seconds to let pass, on one runner."""

    def __init__(self, flavour, **options):
        super().__init__(**options)
        self.flavour = flavour
        self.outcomes = []
        sleep = asyncio.sleep if flavour == "tasks" else self.clock.sleep
        self.functions = {"test.ping": lambda *a, **k: True, "test.sleep": sleep}

    def play(self, jobs, script=(), **options):
        self.scheduler.update(jobs)
        options = {"on_outcome": self.outcomes.append, **options}
        if self.flavour == "threads":
            with Runner(self.scheduler, self.functions, **options) as self.runner:
                self.clock.advance(0)
                for seconds in script:
                    self.clock.advance(seconds)
        else:
            self.clock.run(self._play_async(script, options))

    async def _play_async(self, script, options):
        async with AsyncRunner(self.scheduler, self.functions, **options) as self.runner:
            await asyncio.sleep(0.001)
            for seconds in script:
                await asyncio.sleep(seconds)

    def started(self, name):
        return [hms(o.run.at) for o in self.outcomes if o.run.job.name == name]


def sleeper(duration, **spec):
    return {"function": "test.sleep", "args": [duration], "hours": 1, **spec}


def play_with(bench, place, misbehave, seconds=10.5, **options):
    """Call `misbehave` in `place` for the job `bad`, beside a job `good`. Returns good's runs."""
    good = []

    def plain(*_):
        if current_run().job.name == "bad":
            misbehave()
        return True

    async def asynchronous(*_):
        if current_run().job.name == "bad" and (pending := misbehave()):
            await pending
        return True

    code = asynchronous if bench.flavour == "tasks" else plain
    on_skip = code if place == "on_skip" else None
    bench.scheduler = Scheduler(clock=bench.clock, aligned=True, on_skip=on_skip)
    bench.functions["test.good"] = lambda: good.append(1)
    if place == "job":
        bench.functions["test.ping"] = code
    elif place != "on_skip":
        options[place] = code
    bad = {"seconds": 1, "dry_run": place == "on_skip"}
    bench.play(
        schedule(bad=bad, good={"function": "test.good", "seconds": 1}), [seconds], **options
    )
    return len(good)
