"""The ways in which master `a` is replaced by `b`. Each ends by pointing the name at `b`.

`python -m tests.saltext.faults` measures how soon a minion answers after each.
"""

import signal
import time

from tests.saltext.lab import MASTERS, PRESENCE, open_lab, wait_for

ENGINES = {"engines": ["minionkit_dns", "minionkit_heartbeat"], "minionkit": PRESENCE}
TUNED = {"auth_tries": 1, "auth_timeout": 3, "acceptance_wait_time": 1}
ALIVE = {"master_alive_interval": 5}
WATCH = 60  # seconds after which a measurement says "none"


def still_up(lab, minions):
    lab.point(MASTERS["b"])


def frozen(lab, minions):
    lab.signal("a", signal.SIGSTOP)
    lab.point(MASTERS["b"])


def publisher_dies_first(lab, minions):
    """The minions sign in again to the dying master, and then believe that they are connected."""
    lab.kill_publisher("a")
    wait_for(lambda: all("Re-initialising subsystems" in lab.log(each) for each in minions))
    killed(lab, minions, delay=3)


def killed(lab, minions, delay=10):
    lab.kill("a")
    time.sleep(delay)  # so that Salt's own lookup, within about 5 s, gets the old address
    lab.point(MASTERS["b"])


def measure(lab, fault, minion, config):
    """Return the seconds from the DNS change to an answered `test.ping`, as text."""
    lab.reset()
    lab.start_minion(minion, **config)
    lab.wait_until_on("a", minion)
    time.sleep(5)  # until the engines have started
    fault(lab, [minion])
    start = time.monotonic()
    while time.monotonic() < start + WATCH:
        if "b" in lab.subscriptions(minion) and lab.call("b", minion, "test.ping", timeout=1):
            return f"{time.monotonic() - start:.1f}"
        time.sleep(0.1)
    return f"none in {WATCH}"


if __name__ == "__main__":
    configs = {"defaults": {}, "alive-tuned": ALIVE | TUNED}
    configs |= {"engine": ENGINES, "engine-tuned": ENGINES | TUNED}
    print("| fault |", " | ".join(configs), "|")
    for fault in (still_up, frozen, publisher_dies_first, killed):
        with open_lab() as lab:
            # One minion at a time, since Salt's alive check counts other processes' connections.
            cells = [measure(lab, fault, name, config) for name, config in configs.items()]
        print(f"| {fault.__name__} |", " | ".join(cells), "|", flush=True)
