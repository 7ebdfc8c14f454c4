"""Builds a selector from a Salt minion's options, with their meanings in Salt 3008."""

import contextlib
import math
import random
import re
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

import attrs

from minionkit import _checks
from minionkit._addresses import literal
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.masters._endpoints import Master
from minionkit.masters._names import parse_masters
from minionkit.masters._policies import AllActive, Distributed, Failover, Policy, Shuffled
from minionkit.masters._selector import MasterSelector

Options = Mapping[str, Any]

_TYPES = ("str", "failover", "distributed", "func", "disable")
_ZERO_PORT = re.compile(r"^([^:]+|\[.+\]):0$")  # which Salt reads as no port
_TIMINGS = {
    "master_alive_interval": "heartbeat",
    "master_failback_interval": "probe_interval",
    "auth_timeout": "connect_timeout",
    "acceptance_wait_time_max": "max_backoff",
}
# Each reason, and its options with their defaults in Salt.
_WHY_UNUSED: dict[str, dict[str, object]] = {
    "it never gives up; wait(timeout) sets a deadline": {"master_tries": -1},
    "a failed lookup is retried within seconds, without end": {
        "retry_dns": 30,
        "retry_dns_count": None,
    },
    "a name that does not resolve is never replaced by another address": {
        "resolve_dns_fallback": True
    },
    "backoff follows from the heartbeat, and always has jitter": {
        "acceptance_wait_time": 10,
        "recon_default": 1000,
        "recon_max": 10000,
        "recon_randomize": True,
        "tcp_reconnect_backoff": 1,
    },
    "a dial that fails is retried with backoff, without end": {
        "auth_tries": 7,
        "auth_retries": 0,
        "auth_safemode": False,
        "rejected_retry": False,
        "tcp_authentication_retries": 5,
    },
    "the heartbeat finds dead links; master_alive_interval sets it": {
        "ping_interval": 0,
        "zmq_monitor": True,
        "tcp_keepalive": True,
        "tcp_keepalive_idle": 300,
        "tcp_keepalive_intvl": -1,
        "tcp_keepalive_cnt": -1,
    },
    "the selector's spread option delays the first dial after a loss": {"random_reauth_delay": 10},
    "the application decides when to start the connector": {"random_startup_delay": 0},
    "nothing else waits for a connection": {
        "scheduler_before_connect": False,
        "beacons_before_connect": False,
    },
    "the transport belongs to the application's dial": {
        "transport": "zeromq",
        "publish_port": 4505,
        "source_interface_name": "",
        "source_address": "",
        "source_ret_port": 0,
        "source_publish_port": 0,
    },
    "not checked: authentication belongs to the application's dial": {
        "master_finger": "",
        "verify_master_pubkey_sign": False,
        "always_verify_signature": False,
    },
    "requests belong to the application": {
        "request_channel_timeout": 60,
        "request_channel_tries": 3,
        "return_retry_timer": 5,
        "return_retry_timer_max": 10,
        "return_retry_tries": 3,
    },
    "there is no SSDP search; list the masters, or an SRV name": {"discovery": False},
}
UNUSED = {option: why for why, options in _WHY_UNUSED.items() for option in options}
DEFAULTS = {option: value for each in _WHY_UNUSED.values() for option, value in each.items()}


@attrs.frozen(kw_only=True)
class SaltSetup:
    """The result of `from_salt`.

    `selector` is None for a masterless minion. `family` is for the `Resolver`. `unused` maps
    each connection option that was given, but has no effect, to the reason.
    """

    selector: MasterSelector | None
    family: Literal["any", "ipv4", "prefer-ipv6"]
    unused: Mapping[str, str]


def from_salt(
    options: Options,
    *,
    functions: Mapping[str, Callable[[], object]] | None = None,
    **overrides: Any,
) -> SaltSetup:
    """Build a selector from a Salt minion's options.

    Args:
        options: What a minion's files say, or a running minion's `__opts__`.
        functions: Where `master_type: func` finds its function.
        **overrides: Arguments for the `MasterSelector`, in place of whatever the options say.

    Raises:
        UsageError: An option has a value that Salt could not connect with either.
    """
    if not isinstance(options, Mapping):
        raise UsageError(f"options must be a mapping, not {quoted(options)}")
    given = {key: value for key, value in options.items() if value is not None}
    kind = given.get("master_type", "str")
    if kind not in _TYPES:
        raise UsageError(f"master_type must be one of {', '.join(_TYPES)}, not {quoted(kind)}")
    unused = {option: UNUSED[option] for option in _set_by_the_user(given, kind)}
    masterless = given.get("file_client") == "local" and not _flag(given, "use_master_when_local")
    selector = None
    if kind != "disable" and not masterless:
        masters = _masters(given, kind, functions or {}, unused)
        settings: dict[str, Any] = {
            "agent_id": _agent_id(given, kind),
            "port": _checks.port("master_port", _number(given.get("master_port", 4506))),
            "policy": _policy(given, kind, len(masters), unused),
            **_timings(given, unused),
        }
        selector = MasterSelector(masters, **(settings | overrides))
    elif kind != "disable" and given.get("master", "salt") != "salt":
        unused["master"] = "file_client is local; set use_master_when_local to connect as well"
    return SaltSetup(selector=selector, family=_family(given), unused=MappingProxyType(unused))


def _set_by_the_user(given: Options, kind: str) -> list[str]:
    """The options of `UNUSED` that are given, less those that Salt itself has filled in."""
    present = [option for option in UNUSED if option in given]
    if len(present) < len(UNUSED) / 2:  # written by hand: Salt's loader fills in nearly all
        return present
    filled_in = list(DEFAULTS.items())
    if kind in ("failover", "distributed"):
        filled_in.append(("auth_tries", 0))
    if kind == "failover":
        filled_in.append(("retry_dns", 0))
    if "proxy_keep_alive" in given or sys.platform == "darwin":
        filled_in.append(("master_tries", 1))
    return [option for option in present if (option, given[option]) not in filled_in]


class _FirstThenShuffled(Shuffled):
    """With failback, Salt's `random_master` leaves the first master first."""

    def order(
        self, masters: Sequence[Master], agent_id: str, rng: random.Random
    ) -> Sequence[Master]:
        return [*masters[:1], *super().order(masters[1:], agent_id, rng)]


def _policy(given: Options, kind: str, count: int, unused: dict[str, str]) -> Policy:
    shuffle = [key for key in ("random_master", "master_shuffle") if _flag(given, key)]
    failback = _flag(given, "master_failback")
    if kind == "str" and count > 1:
        idle = shuffle + ["master_failback"] * failback
        unused |= dict.fromkeys(idle, "with master_type: str, every master is connected at once")
        return AllActive()
    if kind == "distributed":
        unused |= dict.fromkeys(shuffle, "with master_type: distributed, the id sets the order")
        return Distributed(failback=failback)
    if shuffle:
        return _FirstThenShuffled(failback=True) if failback else Shuffled()
    return Failover(failback=failback)


def _masters(
    given: Options, kind: str, functions: Mapping[str, Callable[[], object]], unused: dict[str, str]
) -> list[str]:
    # A running minion has replaced `master` with the one in use, or with its function's result.
    option = "master_list" if given.get("master_list") else "master"
    value = given.get(option, "salt")
    if kind == "func" and option == "master" and "__master_func_evaluated" not in given:
        if not isinstance(value, str) or value not in functions:
            raise UsageError(
                f"master_type is func, so master ({quoted(value)}) must be in functions"
            )
        value, option = functions[value](), f"the result of master function {quoted(value)}"
    listed = value if isinstance(value, list | tuple) else [value]
    masters, errors = [], []
    for entry in listed:
        master = _ZERO_PORT.sub(r"\1", entry) if isinstance(entry, str) else entry
        try:
            parse_masters([master], 1)
            masters.append(master)
        except UsageError as error:
            errors.append(str(error))
    # Only with `str` does Salt connect to each master separately, and so start despite a bad one.
    if not masters or (errors and kind != "str"):
        raise UsageError(f"{option}: {errors[0] if errors else 'list at least one master'}")
    if errors:
        unused[option] = f"left out {len(errors)} of {len(listed)}: {errors[0]}"
    if given.get("master_uri_format") == "ip_only":
        for master in masters:
            if not literal(master):
                raise UsageError(f"master_uri_format is ip_only, but master has {quoted(master)}")
    return masters


def _agent_id(given: Options, kind: str) -> str:
    """Without an id, Salt takes the host's name. Here only the distributed order needs one."""
    return str(given.get("id", "")) or (socket.gethostname() if kind == "distributed" else "")


def _timings(given: Options, unused: dict[str, str]) -> dict[str, float]:
    """The selector's timings. One that is switched off, with 0, -1 or false, keeps its default."""
    timings, needed_to_start = {}, ["auth_timeout"]
    if given.get("transport") != "tcp":
        needed_to_start.append("master_alive_interval")
    for option, name in _TIMINGS.items():
        value = _number(given[option]) if _flag(given, option) else 0
        if isinstance(value, int | float):
            if 0 < value < math.inf:
                timings[name] = float(value)
        elif option in needed_to_start:
            raise UsageError(f"{option} must be a number of seconds, not {quoted(value)}")
        else:  # Salt starts with it, so we do too
            unused[option] = f"{quoted(value)} is not a number of seconds"
    return timings


def _family(given: Options) -> Literal["any", "ipv4", "prefer-ipv6"]:
    if given.get("ipv6", "") == "":
        return "any"
    return "prefer-ipv6" if _flag(given, "ipv6") else "ipv4"


def _flag(given: Options, option: str) -> bool:
    """Python's truth, as in Salt, except that a quoted 'false' means what it says."""
    value = given.get(option)
    return bool(value) and str(value).lower() != "false"


def _number(value: object) -> object:
    """Templates often quote numbers, and a quoted number has one plain meaning."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return int(value) if value.isdecimal() else float(value)
    return value
