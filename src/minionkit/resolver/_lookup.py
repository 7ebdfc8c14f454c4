"""A real lookup: DNS, and then the system resolver.

All of this runs in a lookup's own thread and waits on real sockets, so it keeps real time.
"""

import time
from concurrent.futures import wait
from pathlib import Path

import attrs

from minionkit._addresses import literal, record_type
from minionkit._messages import printable
from minionkit.resolver._resolv_conf import Config, Server, read_config
from minionkit.resolver._system import SystemCalls
from minionkit.resolver._upstream import Origin, Question, Records, Reply

BRIEF_TIMEOUT = 0.3  # DNS's timeout for a name that it has just failed to resolve
RECHECK = 1.0  # how often DNS is asked again while the system resolver is busy


@attrs.frozen(kw_only=True)
class Network:
    servers: tuple[Server, ...] | None
    search: tuple[str, ...] | None
    resolv_conf: Path | None
    system: SystemCalls | None
    assumed_ttl: float
    timeout: float
    may_block: bool = True

    def look_up(self, question: Question, last: Origin | None) -> Reply:
        config = self._config()
        timeout = min(BRIEF_TIMEOUT, self.timeout) if _from_system(last) else self.timeout
        reply = _ask_dns(question, config, last, timeout)
        if reply.found or self.servers or "SRV" in question.types or not self.system:
            return reply
        if reply.failure and last and last.source == "dns" and config.servers:
            return reply  # the system resolver would only wait for the same servers again
        return self._fall_back(self.system, question, config, last, reply)

    def _config(self) -> Config:
        config = read_config(self.resolv_conf)
        search = config.search if self.search is None else self.search
        return attrs.evolve(config, servers=self.servers or config.servers, search=search)

    def _fall_back(
        self,
        system: SystemCalls,
        question: Question,
        config: Config,
        last: Origin | None,
        reply: Reply,
    ) -> Reply:
        """Ask the system resolver. It may take long, so keep asking DNS meanwhile."""
        call = system.start_or_join(question.name)
        deadline = time.monotonic() + self.timeout
        while not wait([call], min(RECHECK, deadline - time.monotonic())).done:
            if time.monotonic() >= deadline:
                return _without_system(reply, last, "did not answer")
            if (again := _ask_dns(question, config, last, BRIEF_TIMEOUT)).found:
                return again
        system.forget(question.name)
        try:
            addresses = [address for text in call.result() if (address := literal(text))]
        except OSError as error:
            return _without_system(reply, last, f"failed ({printable(str(error))})")
        # If DNS has only just come back, this answer is really from there, with a TTL of its own.
        maybe_dns = reply.failure and config.servers and not _from_system(last)
        found = _system_reply(question, addresses, 0 if maybe_dns else self.assumed_ttl)
        # Some systems say "no such name" when they are merely cut off from DNS.
        return found if found.found or _from_system(last) else reply


def _ask_dns(question: Question, config: Config, last: Origin | None, timeout: float) -> Reply:
    from minionkit.resolver._search import Search  # dnspython takes 100 ms to import

    reply = Search(question, config, last, timeout).run()
    if reply.failure and not config.servers:
        return attrs.evolve(reply, failure=f"no name server is configured, so {reply.failure}")
    return reply


def _from_system(last: Origin | None) -> bool:
    return last is not None and last.source == "system"


def _system_reply(question: Question, addresses: list[str], ttl: float) -> Reply:
    records = {}
    for kind in question.types:
        values = tuple(address for address in addresses if record_type(address) == kind)
        records[kind] = Records(values, ttl if values else 0)
    return Reply(records, Origin("system", question.name))


def _without_system(reply: Reply, last: Origin | None, fault: str) -> Reply:
    """The reply when the system resolver fails: DNS's, unless that failed or never had the name."""
    if reply.failure or _from_system(last):
        return Reply(failure=f"{reply.failure or 'not in DNS'}; the system resolver {fault}")
    return reply
