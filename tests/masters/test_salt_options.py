import random
import re

import pytest

from minionkit import UsageError
from minionkit.masters import Dial, from_salt
from minionkit.masters._salt_options import UNUSED
from minionkit.testing import FakeClock, ScriptedMasters
from tests import ROOT

A, B, C = (f"192.0.2.{n}" for n in range(1, 4))
FAILOVER = {"master": [A, B, C], "master_type": "failover"}


def listed(options, **overrides):
    status = from_salt(options, **overrides).selector.status()
    return [str(target.endpoint or target.name) for target in status.targets]


def first_dials(options, **overrides):
    steps = from_salt(options, clock=FakeClock(), **overrides).selector.due()
    return [step.endpoint.address for step in steps if isinstance(step, Dial)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["salt"]),
        ({"master": A, "master_port": "4600"}, [f"{A}:4600"]),
        ({"master": [f"{A}:1", B], "master_port": 2}, [f"{A}:1", f"{B}:2"]),
        ({"master": ["[::1]:1", "[::2]", "::3"]}, ["[::1]:1", "[::2]:4506", "[::3]:4506"]),
        ({"master": A, "master_type": "failover"}, [f"{A}:4506"]),
        ({"master": A, "master_uri_format": "ip_only"}, [f"{A}:4506"]),
        ({"master": A, "master_port": None, "id": 1234, "grains": {}}, [f"{A}:4506"]),
    ],
)
def test_spellings_of_master(options, expected):
    assert listed(options) == expected


def test_master_types():
    assert first_dials({"master": [A, B, C]}) == [A, B, C]
    assert first_dials(FAILOVER) == [A]
    assert from_salt({"master_type": "disable"}).selector is None
    by_function = {"master": "site.masters", "master_type": "func"}
    assert first_dials(by_function, functions={"site.masters": lambda: [B, A]}) == [B]
    distributed = FAILOVER | {"master_type": "distributed"}
    assert {first_dials(distributed | {"id": f"web-{n}"})[0] for n in range(30)} == {A, B, C}


@pytest.mark.parametrize("option", ["random_master", "master_shuffle"])
def test_random_master_leaves_the_first_in_place_only_with_failback(option):
    def orders(**options):
        return {tuple(listed(FAILOVER | options, rng=random.Random(n))) for n in range(50)}

    assert len(orders(**{option: True})) == 6
    assert len(orders(**{option: "False"})) == 1
    with_failback = orders(**{option: True}, master_failback=True)
    assert [order[0] for order in with_failback] == [f"{A}:4506"] * 2


def test_failback_and_the_alive_interval():
    clock = FakeClock()
    masters = ScriptedMasters(A, B, clock=clock)
    options = FAILOVER | {"master_failback": True, "master_alive_interval": 30}
    setup = from_salt(options | {"master_failback_interval": 5}, clock=clock)
    masters.crash(A)
    with masters.connector(setup.selector) as connector:
        clock.advance(600)
        masters.start(A)
        clock.advance(59)
        assert connector.wait().address == B
        clock.advance(6)
        assert connector.wait().address == A


@pytest.mark.parametrize(
    ("options", "overrides", "timeout"),
    [
        ({"master_alive_interval": 0}, {}, 20),
        ({"master_alive_interval": "2.5"}, {}, 5),
        ({"master_alive_interval": 30}, {"heartbeat": 1}, 2),
        ({"auth_timeout": 7}, {}, 7),
    ],
)
def test_timings(options, overrides, timeout):
    (dial,) = from_salt({"master": A} | options, **overrides).selector.due()
    assert dial.timeout == timeout


@pytest.mark.parametrize(
    ("value", "family"), [(None, "any"), (False, "ipv4"), (True, "prefer-ipv6")]
)
def test_ipv6(value, family):
    assert from_salt({"ipv6": value}).family == family


def test_options_without_effect_are_listed():
    options = {"master": [A, B], "retry_dns": 30, "random_master": True, "master_failback": True}
    unused = from_salt(options | {"log_level": "debug"}).unused
    assert set(unused) == {"retry_dns", "random_master", "master_failback"}
    assert "every master is connected at once" in unused["random_master"]
    assert from_salt(FAILOVER | {"random_master": True}).unused == {}


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("master", ""),
        ("master", []),
        ("master", 7),
        ("master", {"master": A}),
        ("master", "a.test,b.test"),
        ("master", "tcp://a.test:4506"),
        ("master", ["a.test:99999"]),
        ("master_type", "standby"),
        ("master_type", ["failover"]),
        ("master_type", "func"),
        ("master_type", "distributed"),
        ("master_port", 0),
        ("master_port", True),
        ("master_port", "http"),
        ("master_uri_format", "url"),
        ("master_uri_format", "ip_only"),
        ("master_alive_interval", -1),
        ("master_alive_interval", "30s"),
        ("master_failback_interval", "nan"),
        ("master_failback", "maybe"),
        ("random_master", 2),
        ("retry_dns", "soon"),
        ("ipv6", []),
        ("id", ["web"]),
    ],
)
def test_bad_values_are_refused_by_name(option, value):
    with pytest.raises(UsageError, match=rf"^{option}\b"):
        from_salt({option: value})


def test_the_manual_names_every_unused_option():
    page = (ROOT / "docs" / "salt-options.md").read_text(encoding="utf-8")
    assert set(UNUSED) <= set(re.findall(r"`(\w+)`", page))
