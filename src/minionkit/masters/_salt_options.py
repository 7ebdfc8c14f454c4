"""Builds a selector from a Salt minion's options, with their meanings in Salt 3008."""

import contextlib
import random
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
_TIMINGS = {
    "master_alive_interval": "heartbeat",
    "master_failback_interval": "probe_interval",
    "auth_timeout": "connect_timeout",
    "acceptance_wait_time_max": "max_backoff",
}
_WHY_UNUSED = {
    "master_tries": "it never gives up; wait(timeout) sets a deadline",
    "retry_dns retry_dns_count": "a failed lookup is retried within seconds, without end",
    "resolve_dns_fallback": "a name that does not resolve is never replaced by another address",
    "acceptance_wait_time recon_default recon_max recon_randomize tcp_reconnect_backoff": (
        "backoff follows from the heartbeat, and always has jitter"
    ),
    "auth_tries auth_retries auth_safemode rejected_retry tcp_authentication_retries": (
        "a dial that fails is retried with backoff, without end"
    ),
    "ping_interval zmq_monitor tcp_keepalive tcp_keepalive_idle tcp_keepalive_intvl "
    "tcp_keepalive_cnt": "the heartbeat finds dead links; master_alive_interval sets it",
    "random_reauth_delay": "the selector's spread option delays the first dial after a loss",
    "random_startup_delay": "the application decides when to start the connector",
    "scheduler_before_connect beacons_before_connect": "nothing else waits for a connection",
    "transport publish_port source_interface_name source_address source_ret_port "
    "source_publish_port": "the transport belongs to the application's dial",
    "master_finger verify_master_pubkey_sign always_verify_signature": (
        "not checked: authentication belongs to the application's dial"
    ),
    "request_channel_timeout request_channel_tries return_retry_timer return_retry_timer_max "
    "return_retry_tries": "requests belong to the application",
    "discovery": "there is no SSDP search; list the masters, or an SRV name",
}
UNUSED = {option: why for options, why in _WHY_UNUSED.items() for option in options.split()}


@attrs.frozen(kw_only=True)
class SaltSetup:
    """The result of `from_salt`.

    `selector` is None for `master_type: disable`. `family` is for the `Resolver`. `unused` maps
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
    """Build a selector from a Salt minion's `options`, refusing bad values by name.

    `functions` is where `master_type: func` finds its function. `overrides` go to the
    `MasterSelector`, in place of whatever the options say.
    """
    if not isinstance(options, Mapping):
        raise UsageError(f"options must be a mapping, not {quoted(options)}")
    given = {key: value for key, value in options.items() if value is not None}
    unused = {option: why for option, why in UNUSED.items() if option in given}
    _seconds(given, "retry_dns")
    kind = _choice(given, "master_type", _TYPES)
    selector = None
    if kind != "disable":
        masters = _masters(given, kind, functions or {})
        settings: dict[str, Any] = {
            "agent_id": _agent_id(given),
            "port": _checks.port("master_port", _number(given.get("master_port", 4506))),
            "policy": _policy(given, kind, len(masters), unused),
            **{name: value for key, name in _TIMINGS.items() if (value := _seconds(given, key))},
        }
        selector = MasterSelector(masters, **(settings | overrides))
    return SaltSetup(selector=selector, family=_family(given), unused=MappingProxyType(unused))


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


def _masters(given: Options, kind: str, functions: Mapping[str, Callable[[], object]]) -> list[str]:
    value, option = given.get("master", "salt"), "master"
    if kind == "func":
        if not isinstance(value, str) or value not in functions:
            raise UsageError(
                f"master_type is func, so master ({quoted(value)}) must be in functions"
            )
        value, option = functions[value](), f"the result of master function {quoted(value)}"
    masters = list(value) if isinstance(value, list | tuple) else [value]
    try:
        parse_masters(masters, 1)
    except UsageError as error:
        raise UsageError(f"{option}: {error}") from None
    if _choice(given, "master_uri_format", ("default", "ip_only")) == "ip_only":
        for master in masters:
            if not literal(master):
                raise UsageError(f"master_uri_format is ip_only, but master has {quoted(master)}")
    return masters


def _agent_id(given: Options) -> str:
    value = given.get("id", "")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise UsageError(f"id must be text, not {quoted(value)}")
    if value == "" and given.get("master_type") == "distributed":
        raise UsageError("master_type is distributed, which chooses by id: set id")
    return str(value)


def _family(given: Options) -> Literal["any", "ipv4", "prefer-ipv6"]:
    if "ipv6" not in given:
        return "any"
    return "prefer-ipv6" if _flag(given, "ipv6") else "ipv4"


def _choice(given: Options, option: str, choices: Sequence[str]) -> str:
    value: str = given.get(option, choices[0])
    if value not in choices:
        raise UsageError(f"{option} must be one of {', '.join(choices)}, not {quoted(value)}")
    return value


def _flag(given: Options, option: str) -> bool:
    value = given.get(option, False)
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if not isinstance(value, int) or value not in (0, 1):
        raise UsageError(f"{option} must be true or false, not {quoted(value)}")
    return bool(value)


def _seconds(given: Options, option: str) -> float:
    return _checks.seconds(option, _number(given.get(option, 0)), allow_zero=True)


def _number(value: object) -> object:
    """Templates often quote numbers, and a quoted number has one plain meaning."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return int(value) if value.isdecimal() else float(value)
    return value
