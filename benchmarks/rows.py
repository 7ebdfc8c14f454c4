"""The tables of results, and the trial behind each row."""

from typing import NamedTuple

from benchmarks import claims, firing, floors, recovery, scale, storage
from benchmarks.contenders import APSCHEDULER, FLOOR, MINIONKIT, SALT

ALONE, PAIR, WITH_FLOOR = (MINIONKIT,), (MINIONKIT, APSCHEDULER), (MINIONKIT, FLOOR)
STORES = (*PAIR, SALT)


class Row(NamedTuple):
    """One line of a table. Less is better.

    `trial` is a function and its arguments. The function gets a contender first, and returns
    figures by name, of which the row shows `figure`. Rows with the same trial share its runs.
    """

    title: str
    trial: tuple
    contenders: tuple[str, ...] = ALONE
    figure: str = "seconds"
    unit: str = "s"
    rounds: int = 9
    is_headline: bool = False


def once(*fields):
    return Row(*fields, rounds=1)


PEERS = [
    Row("Fire one of 1,000 daily jobs, on disk", (firing.one, 1_000), PAIR, rounds=5),
    Row("Fire one of 10,000 jobs, on disk", (firing.one, 10_000), PAIR, rounds=3, is_headline=True),
    Row("500 due together, on disk, per job", (firing.burst, 500, True), PAIR, is_headline=True),
    Row("5,000 due together, in memory, per job", (firing.burst, 5_000, False), PAIR),
    Row("The same on asyncio", (firing.async_burst, 5_000), PAIR),
    Row("Add a job to a store of 20", (storage.write, 20), STORES, is_headline=True),
    Row("Add a job to a store of 1,000", (storage.write, 1_000), STORES, rounds=3),
    Row(
        "Add a job to a store of 10,000",
        (storage.write, 10_000),
        STORES,
        rounds=3,
        is_headline=True,
    ),
    Row("Open a store of 1,000", (storage.load, 1_000), STORES, rounds=3),
    Row("Open a store of 10,000", (storage.load, 10_000), STORES, rounds=3),
    Row(
        "Kills during a write that lost jobs, of 50", (storage.kills,), STORES, "lost", "", 1, True
    ),
]
FLOORS = [
    Row("An isolated run", (floors.isolated_run,), WITH_FLOOR, rounds=5),
    Row("An outbox message", (floors.message,), WITH_FLOOR),
    Row("Bytes written for a message", (floors.message,), WITH_FLOOR, "bytes", "B"),
    Row("Bytes written for a run", (floors.journal_bytes,), WITH_FLOOR, "bytes", "B", 3),
    Row("1,000 claims due together on etcd", (claims.claims,), WITH_FLOOR, rounds=3),
]
SCALE = [
    once("1,000 devices: percent of a core", (scale.fleet,), ALONE, "cpu", ""),
    once("1,000 devices: memory", (scale.fleet,), ALONE, "memory", "B"),
    once("Monitor of 10,000 agents: expect them all", (scale.monitor,), ALONE, "expect"),
    once("Monitor: one result", (scale.monitor,), ALONE, "heard"),
    once("Monitor: a quiet poll", (scale.monitor,), ALONE, "poll"),
    once("Monitor: a snapshot", (scale.monitor,), ALONE, "snapshot"),
    once("Monitor: memory", (scale.monitor,), ALONE, "memory", "B"),
]
RECOVERY = [
    once("Master killed, standby listed", (recovery.recover, "killed")),
    once("Master frozen (SIGSTOP)", (recovery.recover, "frozen")),
    once("Master killed, DNS re-pointed later", (recovery.recover, "repointed_later")),
    once("DNS re-pointed, old master healthy, no gap", (recovery.recover, "repointed")),
    once("Preferred master returns, with failback", (recovery.recover, "returned")),
]
TABLES = {
    "peers": ("Beside APScheduler and Salt", PEERS),
    "floors": ("Beside a floor", FLOORS),
    "scale": ("At scale", SCALE),
    "recovery": ("Time to be back on a master, worst of 7", RECOVERY),
}
