"""A third driver, with no threads, loop or fakes: the pure core against a table of masters."""

import heapq
import itertools

from minionkit.masters import Close, Dial, Lookup, MasterSelector, Ping, RetryAfter
from minionkit.resolver import Answer, ResolveError, SrvAnswer


class Agent:
    """One selector in a world of its own. It is its own clock."""

    def __init__(self, masters, world, **options):
        self.now, self.world = 0.0, world  # world: address -> up, dead, hung, unplugged or busy
        self.dns = {}  # name -> its records, or a function that gives them
        self.ttl, self.lookups = 2, []
        self.certificates = {}  # address -> the only name that it may be dialled under
        self.handshake = {}  # address -> the seconds that a dial takes
        self.selector = MasterSelector(masters, clock=self, **options)
        self.dials, self.events, self.open = [], [], []
        self.latency, self.on_answer = lambda: 0, lambda: None
        self.forgotten = []  # links whose packets a NAT drops
        self._replies, self._order, self._pinging = [], itertools.count(), set()

    def monotonic(self):
        return self.now

    def in_use(self):
        return [endpoint.address for endpoint in self.selector.status().connected]

    def run(self, until):
        selector, replies = self.selector, self._replies
        while True:
            for step in selector.due():
                self._take(step)
            if not replies or replies[0][0] > self.now:
                delay = selector.next_wakeup()
                at = until + 1 if delay is None else self.now + max(delay, 1e-9)
                self.now = min(at, replies[0][0]) if replies else at
                if self.now > until:
                    self.now = until
                    return
            while replies and replies[0][0] <= self.now:
                _, _, action, result, error = heapq.heappop(replies)
                if isinstance(action, Ping):
                    self._pinging.remove(action.link)
                selector.finish(action, result, error=error)

    def _take(self, step):
        if isinstance(step, Dial):
            self.dials.append((self.now, step.endpoint.address))
            self._contact(step)
        elif isinstance(step, Ping):
            assert step.link in self.open
            assert step.link not in self._pinging
            self._pinging.add(step.link)
            self._contact(step)
        elif isinstance(step, Close):
            self.open.remove(step.link)
            self._reply(step)
        elif isinstance(step, Lookup):
            self.lookups.append(self.now)
            records = self.dns.get(step.name.removesuffix("."))
            if records := records() if callable(records) else records:
                self._reply(step, (SrvAnswer if step.srv else Answer)(tuple(records), self.ttl))
            else:
                self._reply(step, error=ResolveError("no such name"))
        else:
            self.events.append(step)

    def _contact(self, action):
        address, host = action.endpoint.address, action.endpoint.master.host
        is_cut = isinstance(action, Ping) and action.link in self.forgotten
        state = "unplugged" if is_cut else self.world[address]
        if state == "dead":
            self._reply(action, error=ConnectionRefusedError())
        elif state == "busy":
            self._reply(action, error=RetryAfter(3))
        elif isinstance(action, Dial) and self.certificates.get(address, host) != host:
            self._reply(action, error=OSError("wrong certificate"))
        elif state == "unplugged" or (state == "hung" and isinstance(action, Ping)):
            self._reply(action, error=TimeoutError(), after=action.timeout)
        elif isinstance(action, Dial):
            self.open.append(action)
            self._reply(action, action, after=self.handshake.get(address, 0))
        else:
            self.on_answer()
            self._reply(action)

    def _reply(self, action, result=None, *, error=None, after=0):
        at = self.now + after + self.latency()
        heapq.heappush(self._replies, (at, next(self._order), action, result, error))
