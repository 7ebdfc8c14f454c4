"""Decides which links to open, use and close.

A *link* is one connection to one address. A *seat* is a place for one link in use: there is one
seat, or with `AllActive` one for each master. A *trial* is a link that has no seat yet. A *race*
is a set of addresses that compete for a seat. Its masters take *turns*, one `head_start` apart.
In its turn, a master has each of its addresses dialled once, one `stagger` apart, and that goes
on while later turns begin.

An example, with masters A and B, failback, and the default timings:

1. The seat is empty, so A and B race. A is dialled first: that link is a trial.
2. A is silent for 2 s, so B is dialled too. B answers a ping and takes the seat. A's trial closes.
3. A is preferred, so it gets a failback race of its own, and is dialled again after its backoff.
4. A answers three pings in a row (`probes`) and takes the seat. B's link closes.
"""

import math
import random
from collections import defaultdict
from collections.abc import Container, Sequence

import attrs

from minionkit.masters._endpoints import Endpoint, Master, Socket, socket_of
from minionkit.masters._events import Reason
from minionkit.masters._links import TIMEOUTS, Link, Links
from minionkit.masters._names import Directory, Name
from minionkit.masters._timings import Timings

Endpoints = dict[Socket, Endpoint]

_MAX_FALSE_STARTS = 3
_MAX_OLD_HISTORIES = 128  # of addresses that no name leads to at present


@attrs.define(eq=False)
class Seat:
    """The place for one link in use, and the masters that may fill it, best first."""

    masters: Sequence[Master] = ()
    endpoints: Endpoints = attrs.Factory(dict)
    link: Link | None = None
    trials: list[Link] = attrs.Factory(list)
    turns: dict[Master, float] = attrs.Factory(dict)  # when each master's latest turn began
    joined: dict[Master, float] = attrs.Factory(dict)  # when each SRV target joined a running race
    reason: Reason = Reason.START
    empty_until: float = -math.inf


@attrs.define(eq=False)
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
    last_resorts: Container[Master] = ()  # those that DNS does not confirm at present
    waiting: dict[Socket, float] = attrs.Factory(dict)  # when each wanted address may be dialled
    next_plan: float = math.inf

    def arrange(self, masters: Sequence[Master], now: float) -> None:
        """Apply a new order of masters, or new addresses."""
        before = self._confirmed()
        self.listed = [e for master in masters for e in self.directory.endpoints(master)]
        self.last_resorts = set(filter(self.directory.is_last_resort, masters)) or ()
        for seat in self.seats.values():
            self._queue_new_targets(seat, masters, now)
            seat.masters = ()
        replacing = any(link.unlisted for link in self.links.open.values())
        for key in masters if self.all_active else [None]:
            new = Seat(reason=Reason.NEW_LIST if replacing else Reason.START)
            self.seats.setdefault(key, new).masters = [key] if key else masters
        for seat in self.seats.values():
            remembered = self._endpoints(seat.masters, last_resorts=True)
            seat.endpoints = remembered | self._endpoints(seat.masters)
            seat.turns = {master: at for master, at in seat.turns.items() if master in masters}
        self._update_histories(gained=self._confirmed() - before)
        self.links.changed = True

    def note_new_list(self) -> None:
        """Mark the links of masters that set_masters() has removed, and cancel their trials."""
        for seat in self.seats.values():
            if seat.link:
                seat.link.unlisted = seat.link.master not in self.directory.masters
            for trial in seat.trials[:]:
                if trial.master not in self.directory.masters and self.links.is_open(trial):
                    self._cancel_trial(seat, trial)

    def failing_names(self) -> list[Name]:
        """The names that are needed for a seat, and of which every address has failed."""
        names = [name for name in self.directory.names.values() if name.samples]
        if not names:
            return []
        trials = [socket for socket, link in self.links.open.items() if not link.answers]
        failed = {s for s in [*self.waiting, *trials] if self.links.histories[s].error is not None}
        sockets: defaultdict[str, set[Socket]] = defaultdict(set)
        for endpoint in self.listed if failed else ():
            sockets[endpoint.master.host].add(socket_of(endpoint))
        for name in names:
            sockets[name.text].update(*(sockets[target.host] for target in name.targets))
        return [name for name in names if sockets[name.text] and sockets[name.text] <= failed]

    def plan(self, now: float) -> None:
        self.waiting, self.next_plan = {}, math.inf
        for key, seat in list(self.seats.items()):
            self._notice_losses(seat, now)
            self._fill(seat, now)
            if key and not seat.masters and not seat.link:
                del self.seats[key]

    def _queue_new_targets(self, seat: Seat, masters: Sequence[Master], now: float) -> None:
        """Put new SRV targets behind the masters that wait, or a pool could starve those."""
        if (seat.turns or seat.trials) and not self.all_active:
            new = {m: now for m in masters if m not in seat.masters and self.directory.is_target(m)}
            seat.joined = {m: at for m, at in (seat.joined | new).items() if m in masters}

    def _confirmed(self) -> set[Endpoint]:
        return {endpoint for endpoint in self.listed if endpoint.master not in self.last_resorts}

    def _update_histories(self, gained: set[Endpoint]) -> None:
        histories = self.links.histories
        # A name that gains an address says that it works. A pool's members are gained only once.
        for socket in histories.keys() & map(socket_of, gained):
            histories[socket].start_afresh()
        old = histories.keys() - map(socket_of, self.listed) - self.links.open.keys()
        by_use = sorted(old, key=lambda s: (max(histories[s].tried, histories[s].away_until), s))
        for socket in by_use[:-_MAX_OLD_HISTORIES]:
            del histories[socket]

    def _notice_losses(self, seat: Seat, now: float) -> None:
        seat.trials = [trial for trial in seat.trials if self.links.is_open(trial)]
        lost = seat.link
        if lost is None or self.links.is_open(lost):
            return
        seat.link, seat.reason, seat.turns, seat.joined = None, Reason.RECOVERY, {}, {}
        seat.empty_until = now + self.rng.uniform(0, self.timings.spread)
        # The standbys' backoff is out of date, so each may be dialled at once. The exception is a
        # master that keeps dying after one answer, which would cause a tight reconnect loop.
        for socket in seat.endpoints.keys() - {socket_of(lost.endpoint)}:
            history = self.links.histories[socket]
            if lost.answers > 1 or history.false_starts <= _MAX_FALSE_STARTS:
                history.tried = -math.inf
        # Restart a probe that has had no answer, after the other standbys: the master may be back,
        # and the probe's packets lost.
        for trial in seat.trials[:]:
            history = self.links.histories[socket_of(trial.endpoint)]
            if not trial.answers and isinstance(history.error, TIMEOUTS):
                self._cancel_trial(seat, trial)
                history.tried, history.waived = now, True

    def _fill(self, seat: Seat, now: float) -> None:
        races = (
            self._replacement_races(seat, seat.link)
            if seat.link
            else [Race(seat.endpoints, seat.reason)]
        )
        entrants: list[list[Link]] = [[] for _ in races]
        for trial in seat.trials[:]:
            if race := self._race_of(seat, trial, races):
                entrants[races.index(race)].append(trial)
            else:
                self._cancel_trial(seat, trial)
        for race, trials in zip(races, entrants, strict=True):
            if self._advance(seat, race, trials, now):
                return
        if seat.link and self._is_redundant(seat, seat.link):
            self._release(seat.link, Reason.NEW_LIST if seat.link.unlisted else Reason.DNS)
            seat.link = None

    def _race_of(self, seat: Seat, trial: Link, races: list[Race]) -> Race | None:
        """The race that a trial runs in, or None if it is of no more use."""
        for race in races:
            if socket_of(trial.endpoint) in race.endpoints:
                return race
        # Its address has left the answer. The dial is finished all the same, or a name that changes
        # faster than a handshake would never give a link.
        if seat.link is None:
            return races[0] if seat.masters else None
        for race in races:
            if any(endpoint.master == trial.master for endpoint in race.endpoints.values()):
                # It may win a failback, but one old address is not left for another.
                most = race.probes if race.reason is Reason.FAILBACK else 0
                return race if trial.answers <= most else None
        return None

    def _replacement_races(self, seat: Seat, link: Link) -> list[Race]:
        """The races whose winner would replace the link in use."""
        socket, races = socket_of(link.endpoint), []
        if link.master not in seat.masters and socket in seat.endpoints:
            link.master = seat.endpoints[socket].master
        if link.master not in seat.masters:
            if link.unlisted:
                return [Race(self._endpoints(seat.masters), Reason.NEW_LIST)]
            return [Race(self._endpoints(seat.masters), Reason.DNS)] if self.follow_dns else []
        link.unlisted = False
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
        """Whether the seat's master has left the link's address, and another seat can take over."""
        if not self.all_active or socket_of(link.endpoint) in seat.endpoints:
            return False
        if not seat.masters and self._empty_seat_for(link):
            return True  # the master was only renamed
        if not (self.follow_dns or link.unlisted):
            return False
        if not seat.masters and self.directory.awaits_first_answers():
            return False  # a new name may turn out to be this master, renamed
        if link.unlisted and self._awaits_new_masters():
            return False
        return any(
            socket_of(other.link.endpoint) in (seat if seat.masters else other).endpoints
            for other in self.seats.values()
            if other.link
        )

    def _awaits_new_masters(self) -> bool:
        """Whether each link to a removed master still stands in for a new master that has none."""
        in_use = {socket: link for socket, link in self.links.open.items() if link.reason}
        old = sum(link.unlisted and not self._empty_seat_for(link) for link in in_use.values())
        new = [s for s in self.seats.values() if s.masters and s.reason is Reason.NEW_LIST]
        return old <= sum(not s.link and in_use.keys().isdisjoint(s.endpoints) for s in new)

    def _advance(self, seat: Seat, race: Race, trials: list[Link], now: float) -> bool:
        """Advance a race by one step, and return whether it was won."""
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
        old, seat.link, seat.turns, seat.joined = seat.link, leader, {}, {}
        if leader.endpoint.master in seat.masters:
            leader.master = leader.endpoint.master
        self.links.use(leader, race.reason)
        if old:
            self._release(old, race.reason)
        return True

    def _release(self, link: Link, reason: Reason) -> None:
        """Close a link that has lost its seat, or move it to an empty seat for that address."""
        if other := self._empty_seat_for(link):
            other.link, link.unlisted, self.links.changed = link, False, True
        else:
            self.links.drop(link, reason)

    def _empty_seat_for(self, link: Link) -> Seat | None:
        socket = socket_of(link.endpoint)
        return next((s for s in self.seats.values() if not s.link and socket in s.endpoints), None)

    def _cancel_trial(self, seat: Seat, trial: Link) -> None:
        seat.trials.remove(trial)
        self.links.drop(trial, Reason.STOPPED)

    def _dial_next(self, seat: Seat, race: Race, trials: list[Link], now: float) -> None:
        """Dial one address if its time has come, or note when to look again."""
        timings, turns = self.timings, seat.turns
        cap = timings.probe_interval if seat.link else timings.max_backoff
        earliest = -math.inf if seat.link else seat.empty_until
        latest_dials = {trial.master: trial.started for trial in trials}
        latest_turn = max((turns.get(m, at) for m, at in latest_dials.items()), default=-math.inf)
        ready: dict[Socket, tuple[bool, float, bool, float]] = {}
        for socket, endpoint in race.endpoints.items():
            if socket in self.links.open:
                continue
            history, master = self.links.histories[socket], endpoint.master
            turn = turns.get(master, -math.inf)
            needs_turn = history.tried >= turn
            at = max(
                earliest,
                history.retry_at(timings.first_backoff, cap),
                latest_dials.get(master, -math.inf) + timings.stagger,
                latest_turn + timings.head_start if needs_turn else -math.inf,
            )
            if race.reason in (Reason.START, Reason.DNS, Reason.NEW_LIST):
                at = max(at, self._wait_for_lookups_until(seat, master))
            self.waiting[socket] = at
            if at <= now:
                # Whatever has waited longest goes first, or a few that hang could starve the rest.
                since = max(turn, seat.joined.get(master, -math.inf))
                ready[socket] = needs_turn, since, master in self.last_resorts, history.tried
            elif at < self.next_plan:
                self.next_plan = at
        if ready:
            socket = min(ready, key=ready.__getitem__)
            master = race.endpoints[socket].master
            if ready[socket][0]:
                turns[master] = now
            seat.trials.append(self.links.dial(self._name_to_dial(seat, socket), master, now))
            if len(ready) > 1:
                self.links.changed = True  # to give the others their turn

    def _name_to_dial(self, seat: Seat, socket: Socket) -> Endpoint:
        """Names that share an address take turns after a failure: a certificate may fit one."""
        names = [endpoint for endpoint in self.listed if socket_of(endpoint) == socket]
        if seat.link and seat.link.master in seat.masters and not self.all_active:
            no_worse = seat.masters[: seat.masters.index(seat.link.master) + 1]
            names = [endpoint for endpoint in names if endpoint.master in no_worse]
        names.sort(key=lambda endpoint: endpoint.master in self.last_resorts)
        return names[self.links.histories[socket].turn % len(names)]

    def _wait_for_lookups_until(self, seat: Seat, master: Master) -> float:
        """The time until which `master` waits for the first lookups of preferred masters."""
        if self.all_active:
            return -math.inf
        # Without this wait, the quickest lookup would choose the master.
        better = seat.masters[: seat.masters.index(master)]
        names = [self.directory.leading_srv(), *(self.directory.names.get(m.host) for m in better)]
        if seat.link and seat.link.unlisted:  # any new name may turn out to lead to it
            names = list(self.directory.names.values())
        asked = [name.first_asked for name in names if name and name.first_asked is not None]
        return max(asked, default=-math.inf) + self.timings.head_start

    def _endpoints(self, masters: Sequence[Master], *, last_resorts: bool = False) -> Endpoints:
        """Each address once, under the best of the names that lead to it."""
        found: Endpoints = {}
        for master in masters:
            if last_resorts or master not in self.last_resorts:
                for endpoint in self.directory.endpoints(master):
                    found.setdefault(socket_of(endpoint), endpoint)
        return found
