"""The real resolver's cache over scripted records."""

import time
from typing import Any

from minionkit._threads import new_event
from minionkit.clock import Clock
from minionkit.errors import UsageError
from minionkit.resolver import Resolver
from minionkit.resolver._internal import Origin, Question, Records, Reply
from minionkit.testing._zone import Zone

_HOST_OPTIONS = ("nameservers", "search", "hosts_file", "resolv_conf", "system_lookup")


class ScriptedResolver(Zone, Resolver):
    """A `Resolver` whose DNS is a script. It opens no socket and reads no file.

    The cache is the real one: a change shows once the TTL has run out on `clock`, and the last
    answer is served stale during `fail` or `hang`. `options` are the resolver's `family`, TTL
    limits and `timeout`.
    """

    def __init__(self, *, clock: Clock = time, **options: Any) -> None:
        for option in _HOST_OPTIONS:
            if option in options:
                raise UsageError(f"a ScriptedResolver has no use for {option}; try a DnsServer")
        Zone.__init__(self)
        Resolver.__init__(self, clock=clock, **options)
        self._clock, self._restored = clock, new_event(clock)
        self._cache.look_up = self._look_up
        # Answering in the caller's own thread keeps simulations quick and repeatable.
        self._cache.may_block = lambda: "hang" in self._faults.values()

    def restore(self) -> None:
        """End `fail` and `hang`. Lookups that were hanging get their answers."""
        super().restore()
        restored, self._restored = self._restored, new_event(self._clock)
        restored.set()
        new_event(self._clock).wait(0)  # on a FakeClock, until the released lookups have finished

    def _in_hosts_file(self, name: str) -> list[str]:
        return []

    def _look_up(self, question: Question, last: Origin | None) -> Reply:
        self._count(len(question.types))
        restored = self._restored
        reply = self._reply(question)
        if not reply.found and "hang" in map(self._faults.get, question.types):
            restored.wait(self._network.timeout)
            return self._reply(question)
        return reply

    def _reply(self, question: Question) -> Reply:
        records, failure = {}, None
        for kind in question.types:
            chain, exists = self._follow(question.name, kind)
            if fault := self._faults.get(kind):
                failure = "did not answer" if fault == "hang" else "answered SERVFAIL"
            elif not exists:
                records[kind] = Records()
            elif chain[-1][1] != kind:
                failure = "gave a CNAME chain with no end"
            else:
                values = chain[-1][2].values
                records[kind] = Records(values, min(r.ttl for *_, r in chain) if values else 0)
        failure = failure and f"the scripted name server {failure}"
        return Reply(records, Origin("dns", question.name), failure)
