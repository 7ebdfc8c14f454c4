"""Which links to have: compares those that exist with those that are wanted, and closes the gap."""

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

_FALSE_STARTS_FORGIVEN = 3


@attrs.define(eq=False)
class Seat:
    """The place for one link in use, and the masters that may fill it, best first.

    There is one seat for all masters, or with `AllActive` one for each.
    """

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
        """Take up a new order of masters, or new addresses."""
        for seat in self.seats.values():
            seat.masters = ()
        for key in masters if self.all_active else [None]:
            self.seats.setdefault(key, Seat()).masters = [key] if key else masters
        for seat in self.seats.values():
            seat.endpoints = self._endpoints(seat.masters)
        # An address that a name has just gained starts afresh, whatever became of it before.
        before, self.listed = self.listed, [e for m in masters for e in self.directory.endpoints(m)]
        gained = set(map(socket_of, set(self.listed).difference(before)))
        for socket in self.links.records.keys() - (set(map(socket_of, self.listed)) - gained):
            del self.links.records[socket]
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
        # What is known of the standbys is old by now, so each gets a try at once. But masters that
        # answer and then die must not pass the agent round in a loop.
        for socket in seat.endpoints.keys() - {socket_of(lost.endpoint)}:
            record = self.links.records[socket]
            if lost.answers > 1 or record.false_starts <= _FALSE_STARTS_FORGIVEN:
                record.tried = -math.inf

    def _fill(self, seat: Seat, now: float) -> None:
        races = (
            self._challengers(seat, seat.link) if seat.link else [Race(seat.endpoints, seat.reason)]
        )
        for trial in seat.trials[:]:
            if not any(socket_of(trial.endpoint) in race.endpoints for race in races):
                self._withdraw(seat, trial)
        for race in races:
            if self._run(seat, race, now):
                return
        if seat.link and self._is_redundant(seat, seat.link):
            self._retire(seat.link, Reason.DNS)
            seat.link = None

    def _challengers(self, seat: Seat, link: Link) -> list[Race]:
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
            # An address runs in one race only, or one would dial what another has withdrawn.
            fresh = {s: e for s, e in better.items() if not any(s in r.endpoints for r in races)}
            races.append(Race(fresh, Reason.FAILBACK, self.timings.probes))
        return races

    def _is_redundant(self, seat: Seat, link: Link) -> bool:
        """Whether the link's address is no longer listed, and another seat has its successor."""
        if not (self.all_active and self.follow_dns) or socket_of(link.endpoint) in seat.endpoints:
            return False
        if not seat.masters and self.directory.awaits_first_answers():
            return False  # a new SRV target may turn out to be this one, renamed
        return any(
            socket_of(other.link.endpoint) in (seat if seat.masters else other).endpoints
            for other in self.seats.values()
            if other.link
        )

    def _run(self, seat: Seat, race: Race, now: float) -> bool:
        """Move a race on by one step, and say whether it was won."""
        trials = [trial for trial in seat.trials if socket_of(trial.endpoint) in race.endpoints]
        leader = next((trial for trial in trials if trial.answers), None)
        if leader is None:
            self._dial_next(seat, race, trials, now)
            return False
        for trial in trials:
            if trial is not leader and not trial.answers:
                self._withdraw(seat, trial)
        socket = socket_of(leader.endpoint)
        least = self.links.records[socket].least_probes if race.reason is Reason.FAILBACK else 0
        if leader.answers < max(race.probes, least):
            return False
        seat.trials.remove(leader)
        old, seat.link = seat.link, leader
        leader.endpoint = race.endpoints[socket]
        leader.master = leader.endpoint.master
        self.links.use(leader, race.reason)
        if old:
            self._retire(old, race.reason)
        return True

    def _retire(self, link: Link, reason: Reason) -> None:
        """Close a link that its seat is done with, unless an empty seat wants that very address."""
        socket = socket_of(link.endpoint)
        for heir in self.seats.values():
            if heir.link is None and socket in heir.endpoints:
                heir.link, self.links.changed = link, True
                return
        self.links.drop(link, reason)

    def _withdraw(self, seat: Seat, trial: Link) -> None:
        seat.trials.remove(trial)
        self.links.drop(trial, Reason.STOPPED)

    def _dial_next(self, seat: Seat, race: Race, trials: list[Link], now: float) -> None:
        """Dial one address if its turn has come, or note when to look again."""
        timings, records = self.timings, self.links.records
        cap = timings.probe_interval if seat.link else timings.max_backoff
        turn = trials[-1].started + timings.head_start if trials else -math.inf
        if seat.link is None:
            turn = max(turn, seat.empty_until)
        ready = []
        for socket, endpoint in race.endpoints.items():
            if socket in self.links.open:
                continue
            record = records[socket]
            at = max(turn, record.retry_at(timings.first_backoff, cap))
            if race.reason in (Reason.START, Reason.DNS):
                at = max(at, self._outranked_until(seat, endpoint.master))
            self.waiting[socket] = at
            if at <= now:
                ready.append(socket)
            elif at < self.next_plan:
                self.next_plan = at
        if ready:
            # The longest untried goes first, or a few that hang could starve the rest.
            socket = min(ready, key=lambda socket: records[socket].tried)
            seat.trials.append(self.links.dial(race.endpoints[socket], now))
            if len(ready) > 1:
                self.links.changed = True  # to give the others their turn

    def _outranked_until(self, seat: Seat, master: Master) -> float:
        """Give better masters' first lookups a head start, or the quickest lookup would choose."""
        if self.all_active:
            return -math.inf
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
