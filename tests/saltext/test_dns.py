"""Salt's DNS failures, on one minion with the engine and one without."""

from importlib.metadata import version

import pytest

from tests.saltext import faults
from tests.saltext.lab import MASTERS, UNUSED, wait_for

pytestmark = [pytest.mark.salt, pytest.mark.timeout(600)]

FAILOVER = {"master_type": "failover", "retry_dns": 0}
JOB = "{function: test.ping, days: 1}"


def start(lab, **minions):
    """Start minions on master `a`, and wait until their engines have seen them there."""
    for name, config in minions.items():
        lab.start_minion(name, **config)
    for name, config in minions.items():
        lab.wait_until_on("a", name)
        if config:
            wait_for(lambda name=name: f"is at {MASTERS['a']}" in lab.log(name))


def sign_ins(lab, minion):
    return lab.log(minion).count("Re-initialising subsystems")


def let_engines_look(lab, times):
    """Wait for this many more lookups, each of which is two queries."""
    enough = lab.queries() + 2 * times
    wait_for(lambda: lab.queries() >= enough)


@pytest.mark.parametrize("fault", [faults.still_up, faults.frozen, faults.publisher_dies_first])
def test_only_the_minion_with_the_engine_follows_the_name(lab, fault):
    if fault is faults.publisher_dies_first and version("salt") < "3008":
        pytest.skip("an older minion does not sign in again when its link closes")
    lab.reset()
    stock, follower = f"stock-{fault.__name__[:5]}", f"dns-{fault.__name__[:5]}"
    start(lab, **{stock: {}, follower: faults.ENGINES})
    fault(lab, [stock, follower])
    lab.wait_until_on("b", follower)
    settled = sign_ins(lab, follower)
    let_engines_look(lab, 2)
    assert sign_ins(lab, follower) == settled
    assert lab.subscriptions(follower) == ["b"]
    assert "b" not in lab.subscriptions(stock)


def test_a_working_link_is_left_only_for_a_master_that_lets_the_minion_in(lab):
    lab.reset()
    lab.kill("b")
    lab.start_master("b", auto_accept=False)
    pool = {**faults.ENGINES, "master": "pool.test"}
    lab.point(MASTERS["a"], name="pool.test")
    start(lab, careful=faults.ENGINES, pooled=pool)
    lab.write("b/pki/minions/pooled", lab.read("pooled/pki/minion.pub"))  # so that it could move

    lab.dns("fail")
    wait_for(lambda: lab.log("careful").count("Leaving the minion where it is") >= 3)
    lab.dns("restore")
    lab.point(UNUSED)
    lab.point(*MASTERS.values(), name="pool.test", per_answer=1)
    let_engines_look(lab, 16)
    assert (lab.subscriptions("careful"), sign_ins(lab, "careful")) == (["a"], 0)

    lab.point(MASTERS["b"])
    wait_for(lambda: "is its key accepted there?" in lab.log("careful"))
    assert (lab.subscriptions("careful"), sign_ins(lab, "careful")) == (["a"], 0)
    assert lab.run("b", "salt-key", "-y", "-a", "careful")[0] == 0
    lab.wait_until_on("b", "careful")
    assert sign_ins(lab, "careful") == 1
    assert (lab.subscriptions("pooled"), sign_ins(lab, "pooled")) == (["a"], 0)


def test_a_proxy_and_a_failover_minion_follow_too_and_their_jobs_are_unharmed(lab):
    lab.reset()
    lab.write("pillar/top.sls", "base: {listed: [roaming]}")
    lab.write("pillar/roaming.sls", f"schedule: {{edited: {JOB}, deleted: {JOB}}}")
    lab.point(UNUSED, name="spare.test")
    lab.start_proxy("roamer", proxy={"proxytype": "dummy"}, **faults.ENGINES)
    start(lab, listed={**faults.ENGINES, "master": ["salt.test", "spare.test"], **FAILOVER})
    wait_for(lambda: f"is at {MASTERS['a']}" in lab.log("roamer"))
    lab.call("a", "listed", "schedule.add", "added", "function=test.ping", "days=3")
    lab.point(MASTERS["b"])
    lab.wait_until_on("b", "roamer")
    lab.wait_until_on("b", "listed")

    lab.write("pillar/roaming.sls", "schedule: {edited: {function: test.ping, days: 2}}")
    lab.call("b", "listed", "saltutil.refresh_pillar", "wait=True")
    jobs = lab.call("b", "listed", "schedule.list", "return_yaml=False")["ret"]
    assert {name: job["days"] for name, job in jobs.items()} == {"edited": 2, "added": 3}
    assert lab.call("b", "listed", "minionkit.check")["ret"] == {"result": True, "problems": []}
