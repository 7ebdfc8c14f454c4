import fnmatch
import random
import re
import socket

import pytest

from minionkit import UsageError
from minionkit.masters import Dial, from_salt
from minionkit.masters._salt_options import DEFAULTS, UNUSED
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
        ({"master": [f"{A}:0", "[::1]:0", "::1:0"]}, [f"{A}:4506", "[::1]:4506", "[::1:0]:4506"]),
        (
            {"master": B, "master_list": [A, B], "master_type": "failover"},
            [f"{A}:4506", f"{B}:4506"],
        ),
        ({"master": A, "master_type": "func", "__master_func_evaluated": True}, [f"{A}:4506"]),
        ({"master": A, "file_client": "local", "use_master_when_local": True}, [f"{A}:4506"]),
        ({"master": A, "master_uri_format": "url", "retry_dns": "soon", "id": 1.5}, [f"{A}:4506"]),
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
        ("master_port", 0),
        ("master_port", True),
        ("master_port", "http"),
        ("master_uri_format", "ip_only"),
        ("master_alive_interval", "30s"),
        ("auth_timeout", "soon"),
    ],
)
def test_bad_values_are_refused_by_name(option, value):
    with pytest.raises(UsageError, match=rf"^{option}\b"):
        from_salt({option: value})


@pytest.mark.parametrize("off", [0, -1, "-1", False, "False", None, float("inf")])
@pytest.mark.parametrize(
    "option",
    [
        "master_alive_interval",
        "master_failback_interval",
        "auth_timeout",
        "acceptance_wait_time_max",
    ],
)
def test_a_timing_that_is_switched_off_keeps_the_default(option, off):
    setup = from_salt({"master": A, option: off})
    assert [dial.timeout for dial in setup.selector.due()] == [20]
    assert setup.unused == {}


def test_a_bad_timing_that_salt_starts_with_is_reported():
    unused = from_salt({"master_failback_interval": "1m"}).unused
    assert unused == {"master_failback_interval": "'1m' is not a number of seconds"}
    assert (
        "master_alive_interval"
        in from_salt({"master_alive_interval": "1m", "transport": "tcp"}).unused
    )


@pytest.mark.parametrize(("value", "on"), [(2, True), ("yes", True), ("", False), ([], False)])
def test_a_flag_is_true_when_salt_takes_it_to_be(value, on):
    assert ("random_master" in from_salt({"master": [A, B], "random_master": value}).unused) == on


def test_distributed_without_an_id_goes_by_the_host_name(monkeypatch):
    distributed = FAILOVER | {"master_type": "distributed"}
    for n in range(10):
        monkeypatch.setattr(socket, "gethostname", lambda n=n: f"web-{n}")
        assert listed(distributed) == listed(distributed | {"id": f"web-{n}"})


def test_a_bad_master_is_left_out_only_where_salt_starts_despite_it():
    options = {"master": [A, "bad name", None]}
    assert listed(options) == [f"{A}:4506"]
    assert "2 of 3: 'bad name'" in from_salt(options).unused["master"]
    with pytest.raises(UsageError, match="master: 'bad name'"):
        from_salt(options | {"master_type": "failover"})


def test_a_masterless_minion_has_no_selector():
    setup = from_salt({"file_client": "local"})
    assert (setup.selector, setup.unused) == (None, {})
    assert (
        "use_master_when_local" in from_salt({"file_client": "local", "master": A}).unused["master"]
    )


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({}, set()),
        (
            {"retry_dns": 0, "auth_tries": 0, "master_finger": "ab"},
            {"retry_dns", "auth_tries", "master_finger"},
        ),
        (FAILOVER | {"retry_dns": 0, "auth_tries": 0}, set()),  # Salt sets these itself
        (FAILOVER | {"auth_tries": 3}, {"auth_tries"}),
    ],
)
def test_of_full_options_only_what_the_user_changed_is_unused(options, unused):
    assert set(from_salt(DEFAULTS | options).unused) == unused


def test_the_manual_names_every_unused_option():
    page = (ROOT / "docs" / "from-salt.md").read_text(encoding="utf-8")
    patterns = re.findall(r"`(\w+\*?)`", page.partition("## Connection options")[2])
    assert {each for pattern in patterns for each in fnmatch.filter(UNUSED, pattern)} == set(UNUSED)
