"""Every duration that a selector uses, derived from the heartbeat unless it is given."""

import attrs

from minionkit import _checks


@attrs.frozen(kw_only=True)
class Timings:
    heartbeat: float
    misses: int
    connect_timeout: float
    max_backoff: float
    probe_interval: float
    probes: int
    spread: float

    @classmethod
    def derive(
        cls,
        *,
        heartbeat: float,
        misses: int,
        connect_timeout: float | None,
        max_backoff: float | None,
        probe_interval: float | None,
        probes: int,
        spread: float,
    ) -> "Timings":
        beat = _checks.seconds("heartbeat", heartbeat)

        def given_or(option: str, value: float | None, beats: int) -> float:
            return beats * beat if value is None else _checks.seconds(option, value)

        return cls(
            heartbeat=beat,
            misses=_checks.count("misses", misses),
            # 20 s by default, as gRPC allows.
            connect_timeout=given_or("connect_timeout", connect_timeout, 2),
            # 33 to 50 s with jitter: 2.4% of a fleet dials in each second of an outage.
            max_backoff=given_or("max_backoff", max_backoff, 5),
            # With the probes that follow, a failback takes five heartbeats at most.
            probe_interval=given_or("probe_interval", probe_interval, 3),
            probes=_checks.count("probes", probes),
            spread=_checks.seconds("spread", spread, allow_zero=True),
        )

    @property
    def first_backoff(self) -> float:
        return self.heartbeat / 10

    @property
    def head_start(self) -> float:
        """How long an address may keep the next one waiting. RFC 8305 advises 2 s at most."""
        return min(self.heartbeat / 4, 2.0)

    def grace(self, *, late: float) -> float:
        """The extra time for an answer, if the agent itself noticed the deadline `late`.

        A busy event loop is late by about one of its turns, and a round trip takes several.
        """
        return min(6 * late, 6 * self.heartbeat) if late > self.heartbeat / 10 else 0.0
