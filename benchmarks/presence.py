"""Heartbeats from a million agents, beside the least that could record them."""

import time
import tracemalloc

from benchmarks.contenders import MINIONKIT
from benchmarks.rows import Row, at_most, within
from minionkit.presence import PresenceTracker

AGENTS = 1_000_000
BASELINE = "baseline"


def heartbeat(contender):
    ids = [f"agent-{n:07}" for n in range(AGENTS)]
    tracker, seen, now = PresenceTracker(interval=600), {}, time.monotonic
    for _ in range(2):  # arrivals first, then the round that counts
        began = time.perf_counter()
        if contender == BASELINE:
            for agent_id in ids:
                seen[agent_id] = now()
        else:
            for agent_id in ids:
                tracker.heard(agent_id)
        took = time.perf_counter() - began
    assert len(seen or tracker.present()) == AGENTS
    return {"value": took / AGENTS}


def memory(contender):
    tracemalloc.start()
    tracker = PresenceTracker(interval=600)
    for n in range(AGENTS):
        tracker.heard(f"agent-{n:07}", address=f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}")
    assert len(tracker.poll().new) == AGENTS
    return {"value": tracemalloc.get_traced_memory()[0] / AGENTS}


PRESENCE = [
    Row("One heartbeat", "s", (heartbeat,), (MINIONKIT, BASELINE), (within(10, BASELINE),)),
    Row(
        "Memory per agent, with its id and address",
        "B",
        (memory,),
        (MINIONKIT,),
        (at_most(400, "B"),),
        rounds=1,
    ),
]
