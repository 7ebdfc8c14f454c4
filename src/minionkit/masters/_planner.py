"""Decides which links to open, use and close.

A *link* is one connection to one address. A *seat* is a place for one link in use: there is one
seat, or with `AllActive` one for each master. A *trial* is a link that has no seat yet. A *race*
is a set of addresses that compete for a seat, dialled one `head_start` apart.

An example, with masters A and B, failback, and the default timings:

1. The seat is empty, so A and B race. A is dialled first: that link is a trial.
2. A is silent for 2 s, so B is dialled too. B answers a ping and takes the seat. A's trial closes.
3. A is preferred, so it gets a failback race of its own, and is dialled again after its backoff.
4. A answers three pings in a row (`probes`) and takes the seat. B's link closes.
"""

import math
import random
from collections.abc import Sequence

import attrs

from minionkit.masters._endpoints import Endpoint, Master, Socket, socket_of
from minionkit.masters._events import Reason
from minionkit.masters._links import Link, Links
from minionkit.masters._names import Directory
from minionkit.masters._timings import Timings

Endpoints = dict[Socket, Endpoint]

_MAX_FALSE_STARTS = 3


@attrs.define(eq=False)
class Seat:
    """The place for one link in use, and the masters that may fill it, best first."""

    masters: Sequence[Master] = ()
    endpoints: Endpoints = attrs.Factory(dict)
    link: Link | None = None
    trials: list[Link] = attrs.Factory(list)
    reason: Reason = Reason.START
    empty_until: float = -math.inf


@attrs.define
class Race:
    """Endpoints that compete for a seat. One wins it by answering `probes` pings in a row."""

    endpoints: Endpoints
    reason: Reason
    probes: int = 1


@attrs.define(kw_only=True)
class Planner:
    directory: Directory
    links: Links
    timings: Timings
    rng: random.Random
    all_active: bool
    failback: bool
    follow_dns: bool
    seats: dict[Master | None, Seat] = attrs.Factory(dict)
    listed: Sequence[Endpoint] = ()
    waiting: dict[Socket, float] = attrs.Factory(dict)  # when each wanted address may be dialled
    next_plan: float = math.inf

    def arrange(self, masters: Sequence[Master]) -> None:
        """Apply a new order of masters, or new addresses."""
        for seat in self.seats.values():
            seat.masters = ()
        for key in masters if self.all_active else [None]:
            self.seats.setdefault(key, Seat()).masters = [key] if key else masters
        for seat in self.seats.values():
            seat.endpoints = self._endpoints(seat.masters)
        # An address that a name has just gained starts with no history of failures.
        before, self.listed = self.listed, [e for m in masters for e in self.directory.endpoints(m)]
        gained = set(map(socket_of, set(self.listed).difference(before)))
        for socket in self.links.histories.keys() - (set(map(socket_of, self.listed)) - gained):
            del self.links.histories[socket]
        self.links.changed = True

    def plan(self, now: float) -> None:
        self.waiting, self.next_plan = {}, math.inf
        for key, seat in list(self.seats.items()):
            self._notice_losses(seat, now)
            self._fill(seat, now)
            if key and not seat.masters and not seat.link:
                del self.seats[key]

    def _notice_losses(self, seat: Seat, now: float) -> None:
        alive = self.links.open.values()
        seat.trials = [trial for trial in seat.trials if trial in alive]
        lost = seat.link
        if lost is None or lost in alive:
            return
        seat.link, seat.reason = None, Reason.RECOVERY
        seat.empty_until = now + self.rng.uniform(0, self.timings.spread)
        # The standbys' backoff is out of date, so each may be dialled at once. The exception is a
        # master that keeps dying after one answer, which would cause a tight reconnect loop.
        for socket in seat.endpoints.keys() - {socket_of(lost.endpoint)}:
            history = self.links.histories[socket]
            if lost.answers > 1 or history.false_starts <= _MAX_FALSE_STARTS:
                history.tried = -math.inf

    def _fill(self, seat: Seat, now: float) -> None:
        races = (
            self._replacement_races(seat, seat.link)
            if seat.link
            else [Race(seat.endpoints, seat.reason)]
        )
        for trial in seat.trials[:]:
            if not any(socket_of(trial.endpoint) in race.endpoints for race in races):
                self._cancel_trial(seat, trial)
        for race in races:
            if self._advance(seat, race, now):
                return
        if seat.link and self._is_redundant(seat, seat.link):
            self._release(seat.link, Reason.DNS)
            seat.link = None

    def _replacement_races(self, seat: Seat, link: Link) -> list[Race]:
        """The races whose winner would replace the link in use."""
        socket, races = socket_of(link.endpoint), []
        if link.master not in seat.masters and socket in seat.endpoints:
            link.master = seat.endpoints[socket].master
        if link.master not in seat.masters:
            return [Race(seat.endpoints, Reason.DNS)] if self.follow_dns else []
        own = self._endpoints([link.master])
        if self.follow_dns and socket not in own:
            races.append(Race(own, Reason.DNS))
        for master in seat.masters if self.failback else ():
            better = self._endpoints([master])
            if master == link.master or socket in better:
                break
            # An address runs in one race only, or one would dial what another has cancelled.
            fresh = {s: e for s, e in better.items() if not any(s in r.endpoints for r in races)}
            races.append(Race(fresh, Reason.FAILBACK, self.timings.probes))
        return races

    def _is_redundant(self, seat: Seat, link: Link) -> bool:
        """Whether the link's address is no longer listed, and another seat has its replacement."""
        if not (self.all_active and self.follow_dns) or socket_of(link.endpoint) in seat.endpoints:
            return False
        if not seat.masters and self.directory.awaits_first_answers():
            return False  # a new SRV target may turn out to be this one, renamed
        return any(
            socket_of(other.link.endpoint) in (seat if seat.masters else other).endpoints
            for other in self.seats.values()
            if other.link
        )

    def _advance(self, seat: Seat, race: Race, now: float) -> bool:
        """Advance a race by one step, and return whether it was won."""
        trials = [trial for trial in seat.trials if socket_of(trial.endpoint) in race.endpoints]
        leader = next((trial for trial in trials if trial.answers), None)
        if leader is None:
            self._dial_next(seat, race, trials, now)
            return False
        for trial in trials:
            if trial is not leader and not trial.answers:
                self._cancel_trial(seat, trial)
        socket = socket_of(leader.endpoint)
        minimum = self.links.histories[socket].min_probes if race.reason is Reason.FAILBACK else 0
        if leader.answers < max(race.probes, minimum):
            return False
        seat.trials.remove(leader)
        old, seat.link = seat.link, leader
        leader.endpoint = race.endpoints[socket]
        leader.master = leader.endpoint.master
        self.links.use(leader, race.reason)
        if old:
            self._release(old, race.reason)
        return True

    def _release(self, link: Link, reason: Reason) -> None:
        """Close a link that has lost its seat, or move it to an empty seat for that address."""
        socket = socket_of(link.endpoint)
        for other in self.seats.values():
            if other.link is None and socket in other.endpoints:
                other.link, self.links.changed = link, True
                return
        self.links.drop(link, reason)

    def _cancel_trial(self, seat: Seat, trial: Link) -> None:
        seat.trials.remove(trial)
        self.links.drop(trial, Reason.STOPPED)

    def _dial_next(self, seat: Seat, race: Race, trials: list[Link], now: float) -> None:
        """Dial one address if its turn has come, or note when to look again."""
        timings, histories = self.timings, self.links.histories
        cap = timings.probe_interval if seat.link else timings.max_backoff
        turn = trials[-1].started + timings.head_start if trials else -math.inf
        if seat.link is None:
            turn = max(turn, seat.empty_until)
        ready = []
        for socket, endpoint in race.endpoints.items():
            if socket in self.links.open:
                continue
            history = histories[socket]
            at = max(turn, history.retry_at(timings.first_backoff, cap))
            if race.reason in (Reason.START, Reason.DNS):
                at = max(at, self._wait_for_lookups_until(seat, endpoint.master))
            self.waiting[socket] = at
            if at <= now:
                ready.append(socket)
            elif at < self.next_plan:
                self.next_plan = at
        if ready:
            # The longest untried goes first, or a few that hang could starve the rest.
            socket = min(ready, key=lambda socket: histories[socket].tried)
            seat.trials.append(self.links.dial(race.endpoints[socket], now))
            if len(ready) > 1:
                self.links.changed = True  # to give the others their turn

    def _wait_for_lookups_until(self, seat: Seat, master: Master) -> float:
        """The time until which `master` waits for the first lookups of preferred masters."""
        if self.all_active:
            return -math.inf
        # Without this wait, the quickest lookup would choose the master.
        better = seat.masters[: seat.masters.index(master)]
        names = [self.directory.leading_srv(), *(self.directory.names[m.host] for m in better)]
        asked = [name.first_asked for name in names if name and name.first_asked is not None]
        return max(asked, default=-math.inf) + self.timings.head_start

    def _endpoints(self, masters: Sequence[Master]) -> Endpoints:
        """Each address once, under the best of the names that lead to it."""
        found: Endpoints = {}
        for master in masters:
            for endpoint in self.directory.endpoints(master):
                found.setdefault(socket_of(endpoint), endpoint)
        return found
