"""Every duration that a selector uses, derived from the heartbeat unless it is given."""

from minionkit import _checks


class Timings:
    def __init__(
        self,
        heartbeat: float,
        misses: int,
        connect_timeout: float | None,
        max_backoff: float | None,
        probe_interval: float | None,
        probes: int,
        spread: float,
    ) -> None:
        def given_or(option: str, value: float | None, beats: int) -> float:
            return beats * self.heartbeat if value is None else _checks.seconds(option, value)

        self.heartbeat = _checks.seconds("heartbeat", heartbeat)
        self.misses = _checks.count("misses", misses)
        # 20 s by default, as gRPC allows.
        self.connect_timeout = given_or("connect_timeout", connect_timeout, 2)
        # 33 to 50 s with jitter: 2.4% of a fleet dials in each second of an outage.
        self.max_backoff = given_or("max_backoff", max_backoff, 5)
        # With the probes that follow, a failback takes five heartbeats at most.
        self.probe_interval = given_or("probe_interval", probe_interval, 3)
        self.probes = _checks.count("probes", probes)
        self.spread = _checks.seconds("spread", spread, allow_zero=True)
        self.first_backoff = self.heartbeat / 10
        # The delay between the masters of a race. RFC 8305 advises 2 s at most.
        self.head_start = min(self.heartbeat / 4, 2.0)
        # The delay between the addresses of one master: 250 ms, as in RFC 8305.
        self.stagger = min(self.head_start, 0.25)

    def early_lookup(self, made: int) -> float:
        """The wait between lookups of a name whose addresses all fail, after `made` of them."""
        return max(min(self.first_backoff * 2.0 ** min(made, 10), self.probe_interval), 1.0)

    def grace(self, *, late: float) -> float:
        """The extra time for an answer, if the agent itself noticed the deadline `late`.

        A busy event loop is late by about one iteration, and a round trip takes several.
        """
        return min(6 * late, 6 * self.heartbeat) if late > self.heartbeat / 10 else 0.0
