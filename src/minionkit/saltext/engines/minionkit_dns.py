"""Follow the TTL of the master's name, and move the minion once the new address lets it in.

A working link is kept during a DNS outage, and when the name is a rotating pool. A move leaves the
minion's jobs as they are.

.. code-block:: yaml

    engines:
      - minionkit_dns
"""

import functools
import inspect
import ipaddress
import logging
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NoReturn

import psutil
import salt.crypt
import salt.minion
import salt.utils.network
import salt.utils.schedule
from salt.exceptions import SaltClientError

from minionkit.resolver import ResolveError, Resolver
from minionkit.saltext._follower import Follower

__opts__: dict[str, Any]
__salt__: dict[str, Any]

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 5  # seconds; the link is watched even while the answer is cached
# Seconds for a master to answer. One that its name has just dropped gets less benefit of the doubt.
_PATIENT, _HASTY = 5, 1


def __init__(opts: dict[str, Any]) -> None:  # Salt calls this in the minion's own process
    # After each move, Salt replaces the minion's own jobs with `Schedule.option("schedule")`, which
    # it uses for nothing else. That merges in pillar's jobs, which then ignore every edit, and it
    # can lose those from `schedule.add`. So have it return the minion's own jobs as they are.
    stock = inspect.unwrap(salt.utils.schedule.Schedule.option)

    @functools.wraps(stock)
    def option(self: Any, name: str) -> Any:
        return self.opts["schedule"] if name == "schedule" else stock(self, name)

    salt.utils.schedule.Schedule.option = option


def start() -> NoReturn:
    """Watch each master that is given by name."""
    minion, opts = psutil.Process(os.getppid()), dict(__opts__)
    listed = opts.get("master_list") or opts["master"]
    entries = [listed] if isinstance(listed, str) else listed
    masters = [{**opts, **salt.minion.prep_ip_port({**opts, "master": each})} for each in entries]
    watches = [_Watch(each, minion, len(masters) == 1) for each in masters if _is_name(each)]
    if not watches:
        log.warning("minionkit_dns has nothing to do, as no master is given by name")
    while True:  # even with nothing to do, since Salt restarts an engine that returns
        time.sleep(min([_LONGEST_SLEEP, *(watch.step() for watch in watches)]))


def _is_name(opts: dict[str, Any]) -> bool:
    try:
        ipaddress.ip_address(opts["master"].strip("[]"))
    except ValueError:
        return opts["master_type"] not in ("disable", "func")
    return False


class _Watch:
    """Does the lookups and probes for one master's name, and acts on its Follower's verdict."""

    def __init__(self, opts: dict[str, Any], minion: Any, is_only_master: bool) -> None:
        self._opts, self._minion, self._is_only_master = opts, minion, is_only_master
        self._name, self._port = opts["master"], int(opts["master_port"])
        self._follower, self._resolver = Follower(), self._new_resolver()

    def _new_resolver(self) -> Resolver:
        family: Literal["ipv4", "any"] = "ipv4" if self._opts["ipv6"] is False else "any"
        return Resolver(family=family, max_stale=0)

    def step(self) -> float:
        """Look once, move the minion if it should move, and return the seconds to wait."""
        follower = self._follower
        try:
            answer = self._resolver.resolve(self._name)
        except ResolveError as error:
            log.info("Leaving the minion where it is: %s", error)
            return error.retry_after
        now, address = time.monotonic(), follower.address
        links = self._links(follower.known.union(answer.addresses))
        follower.observe(now, answer.addresses, answer.ttl, links)
        if follower.address != address:
            log.info("The minion's link to %s is at %s", self._name, follower.address)
        may_move = follower.is_misplaced() and follower.may_attempt(now)
        if may_move and (follower.is_repointed(now) or not self._current_master_answers(now)):
            self._move(links)
        if follower.is_settling(now):
            self._resolver = self._new_resolver()  # an empty cache, for a new sample
            return 1
        return answer.ttl if follower.address else 1  # so as not to miss a short first link

    def _links(self, addresses: set[str]) -> set[str]:
        """Return where the minion is subscribed. Salt does not say, but its sockets do."""
        # psutil 6 renamed this method.
        connections = getattr(self._minion, "net_connections", None) or self._minion.connections
        peers = [
            (each.raddr.ip.removeprefix("::ffff:"), each.raddr.port)
            for each in connections("tcp")
            if each.status == psutil.CONN_ESTABLISHED and each.raddr.port != self._port
        ]
        # The master chooses the publish port, and the minion may be on an address that we never
        # saw in DNS, so either one identifies the link.
        usual_port = int(self._opts.get("publish_port") or 4505) if self._is_only_master else None
        return {address for address, port in peers if address in addresses or port == usual_port}

    def _current_master_answers(self, now: float) -> bool:
        timeout = _HASTY if self._follower.is_settling(now) else _PATIENT
        return self._answers(str(self._follower.address), timeout)

    def _answers(self, address: str, timeout: float = _PATIENT) -> bool:
        """Whether a master is alive at this address."""
        try:
            with socket.create_connection((address, self._port), timeout) as probe:
                # The kernel accepts for a frozen process too, but a live ZeroMQ peer speaks first.
                return self._opts["transport"] != "zeromq" or bool(probe.recv(1))
        except OSError as error:
            log.debug("No master answers at %s: %s", address, error)
            return False

    def _move(self, links: set[str]) -> None:
        """Make the minion sign in again, if that is sure to take it to another working master."""
        follower = self._follower
        try:
            # This is the address that Salt will choose. Its resolver may lag behind ours.
            chosen = salt.utils.network.dns_check(self._name, self._port, True, self._opts["ipv6"])
        except SaltClientError:
            return  # Salt has logged it
        address = chosen.strip("[]")
        if address == follower.address or not self._answers(address):
            return
        refusal = self._try_sign_in(address)
        follower.attempted(time.monotonic())
        if refusal:
            log.warning("Not moving to %s at %s, as %s", self._name, address, refusal)
        elif self._links(follower.known) <= links:  # or else Salt has just moved by itself
            log.warning("Moving from %s to %s, to follow %s", follower.address, address, self._name)
            __salt__["event.fire"]({"master": self._name}, "__master_disconnected")

    def _try_sign_in(self, address: str) -> str | None:
        """Sign in on the side, and return why the minion would be stranded there, if it would."""
        opts = {
            **self._opts,
            "master_ip": address,
            "master_uri": f"tcp://{salt.utils.network.ip_bracket(address)}:{self._port}",
            "auth_tries": 1,
            "rejected_retry": True,
        }
        # In a thread, since Salt calls sys.exit() on some refusals.
        with ThreadPoolExecutor(1) as pool:
            trial = pool.submit(lambda: salt.crypt.SAuth(opts).sign_in())
        if error := trial.exception():
            return f"a sign-in there failed: {error!r}"
        if not isinstance(reply := trial.result(), dict):
            return "it did not let this minion in; is its key accepted there?"
        port = int(self._opts.get("publish_port") or reply["publish_port"])
        try:
            socket.create_connection((address, port), _PATIENT).close()
        except OSError as error:
            return f"its publish port is not open: {error}"
        return None
