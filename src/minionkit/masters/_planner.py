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
from collections.abc import Container, Sequence

import attrs

from minionkit.masters._endpoints import Endpoint, Master, Socket, socket_of
from minionkit.masters._events import Reason
from minionkit.masters._links import TIMEOUTS, Link, Links
from minionkit.masters._names import Directory
from minionkit.masters._policies import Policy

Endpoints = dict[Socket, Endpoint]

_MAX_FALSE_STARTS = 3
_MAX_OLD_HISTORIES = 128  # of addresses that no name leads to at present


@attrs.define(eq=False)
class Seat:
    """The place for one link in use, and the masters that may fill it, best first."""

    # Why its next link will come. With a link, NEW_LIST says that set_masters() removed the master.
    reason: Reason
    masters: Sequence[Master] = ()
    endpoints: Endpoints = attrs.Factory(dict)
    link: Link | None = None
    trials: list[Link] = attrs.Factory(list)
    turns: dict[Master, float] = attrs.Factory(dict)  # when each master's latest turn began
    joined: dict[Master, float] = attrs.Factory(dict)  # when each SRV target joined a running race
    empty_until: float = -math.inf

    @property
    def is_settled(self) -> bool:
        """Whether it has a link, to an address that its masters still have."""
        return self.link is not None and self.link.socket in self.endpoints


@attrs.define(eq=False)
class Race:
    """Endpoints that compete for a seat, and the trials among them."""

    endpoints: Endpoints
    reason: Reason
    trials: list[Link] = attrs.Factory(list)


@attrs.define
class Planner:
    directory: Directory
    links: Links
    policy: Policy
    follow_dns: bool
    seats: dict[Master | None, Seat] = attrs.Factory(dict)
    listed: Sequence[Endpoint] = ()  # of every master, in order
    last_resorts: Container[Master] = ()  # those that DNS does not confirm at present
    waiting: dict[Socket, float] = attrs.Factory(dict)  # when each wanted address may be dialled
    next_plan: float = math.inf

    def arrange(self, now: float, *, is_new_list: bool) -> None:
        """Apply the directory's masters and addresses, after a change."""
        masters = self.directory.masters
        before = {endpoint for endpoint in self.listed if endpoint.master not in self.last_resorts}
        self.listed = [e for master in masters for e in self.directory.endpoints(master)]
        self.last_resorts = set(filter(self.directory.is_last_resort, masters)) or ()
        self._update_histories(before)
        if is_new_list:
            self._note_removals(masters)
        is_replacing = any(s.link and s.reason is Reason.NEW_LIST for s in self.seats.values())
        for key in masters if self.policy._uses_all else [None]:
            self.seats.setdefault(key, Seat(Reason.NEW_LIST if is_replacing else Reason.START))
        for key, seat in self.seats.items():
            own = masters if key is None else [key] if key in masters else []
            self._give_masters(seat, own, now)
        self.links.changed, self.directory.changed = True, False

    def plan(self, now: float) -> None:
        """Make one pass over the seats. Another is needed for as long as the links change."""
        self.waiting, self.next_plan = {}, math.inf
        for seat in self.seats.values():
            if seat.link and not seat.link.is_open:
                self._note_loss(seat, seat.link, now)
        for seat in self.seats.values():
            if seat.link and not seat.is_settled:
                self._pass_on(seat, seat.link)
        for key, seat in list(self.seats.items()):
            self._fill(seat, now)
            if key and not seat.masters and not seat.link:
                del self.seats[key]
        if self.directory.names and not self.links.changed:
            dialling = [socket for socket, link in self.links.open.items() if not link.answers]
            failed = {s for s, history in self.links.histories.items() if history.error is not None}
            self.directory.note_failures(self.listed, failed & {*self.waiting, *dialling})

    def _note_removals(self, masters: Sequence[Master]) -> None:
        for seat in self.seats.values():
            if seat.link and seat.link.master not in masters:
                seat.reason = Reason.NEW_LIST
            for trial in seat.trials:
                if trial.is_open and trial.master not in masters:
                    self.links.drop(trial)

    def _give_masters(self, seat: Seat, masters: Sequence[Master], now: float) -> None:
        if seat.turns or seat.trials:
            # New SRV targets go behind the masters that wait, or a pool could starve those.
            new = {m: now for m in masters if m not in seat.masters and self.directory.is_target(m)}
            seat.joined = {m: at for m, at in (seat.joined | new).items() if m in masters}
        seat.masters = masters
        seat.endpoints = self._endpoints(masters, last_resorts=True) | self._endpoints(masters)
        seat.turns = {master: at for master, at in seat.turns.items() if master in masters}

    def _update_histories(self, known: set[Endpoint]) -> None:
        histories = self.links.histories
        # A name that gains an address says that it works. A pool's members are gained only once.
        gained = {e for e in self.listed if e.master not in self.last_resorts} - known
        for socket in histories.keys() & map(socket_of, gained):
            histories[socket].start_afresh()
        old = histories.keys() - map(socket_of, self.listed) - self.links.open.keys()
        by_use = sorted(old, key=lambda s: (max(histories[s].tried, histories[s].away_until), s))
        for socket in by_use[:-_MAX_OLD_HISTORIES]:
            del histories[socket]

    def _note_loss(self, seat: Seat, lost: Link, now: float) -> None:
        seat.link, seat.reason, seat.turns, seat.joined = None, Reason.RECOVERY, {}, {}
        seat.empty_until = now + self.links.rng.uniform(0, self.links.timings.spread)
        # The standbys' backoff is out of date, so each may be dialled at once. The exception is a
        # master that keeps dying after one answer, which would cause a tight reconnect loop.
        for socket in seat.endpoints.keys() - {lost.socket}:
            history = self.links.histories[socket]
            if lost.answers > 1 or history.false_starts <= _MAX_FALSE_STARTS:
                history.tried = -math.inf
        # Restart a probe that has had no answer, after the other standbys: the master may be back,
        # and the probe's packets lost.
        for trial in seat.trials:
            if trial.is_open and not trial.answers and isinstance(trial.history.error, TIMEOUTS):
                self.links.drop(trial)
                trial.history.tried, trial.history.waived = now, True

    def _pass_on(self, seat: Seat, link: Link) -> None:
        """If a link's address now belongs to another seat, the two seats swap what they hold."""
        for other in self.seats.values():
            if link.socket in other.endpoints and not other.is_settled:
                seat.link, other.link, self.links.changed = other.link, link, True
                return

    def _fill(self, seat: Seat, now: float) -> None:
        link = seat.link
        races = self._replacement_races(seat, link) if link else [Race(seat.endpoints, seat.reason)]
        seat.trials = [trial for trial in seat.trials if trial.is_open]
        for trial in seat.trials:
            if race := self._race_of(seat, trial, races):
                race.trials.append(trial)
            else:
                self.links.drop(trial)
        if any(self._advance(seat, race, now) for race in races):
            return
        if link and self.policy._uses_all and not seat.is_settled and self._is_spare(seat):
            self.links.drop(link, seat.reason)
            seat.link = None

    def _replacement_races(self, seat: Seat, link: Link) -> list[Race]:
        """The races whose winner would replace the link in use."""
        if link.master not in seat.masters and seat.is_settled:  # it was only renamed
            link.master = seat.endpoints[link.socket].master
        if link.master not in seat.masters:
            must_leave = seat.reason is Reason.NEW_LIST or self.follow_dns
            return [Race(self._endpoints(seat.masters), seat.reason)] if must_leave else []
        seat.reason, own = Reason.DNS, self._endpoints([link.master])
        races = [Race(own, Reason.DNS)] if self.follow_dns and link.socket not in own else []
        for master in seat.masters if self.policy.failback else ():
            better = self._endpoints([master])
            if master == link.master or link.socket in better:
                break
            # An address runs in one race only, or one would dial what another has cancelled.
            fresh = {s: e for s, e in better.items() if not any(s in r.endpoints for r in races)}
            races.append(Race(fresh, Reason.FAILBACK))
        return races

    def _race_of(self, seat: Seat, trial: Link, races: list[Race]) -> Race | None:
        """The race that a trial runs in, or None if it is of no more use."""
        for race in races:
            if trial.socket in race.endpoints:
                return race
        # Its address has left the answer. The dial is finished all the same, or a name that changes
        # faster than a handshake would never give a link.
        if seat.link is None:
            return races[0] if seat.masters else None
        for race in races:
            if any(endpoint.master == trial.master for endpoint in race.endpoints.values()):
                # It may win a failback, but one old address is not left for another.
                most = self.links.timings.probes if race.reason is Reason.FAILBACK else 0
                return race if trial.answers <= most else None
        return None

    def _is_spare(self, seat: Seat) -> bool:
        """Whether other seats do the job of a link whose master has gone, or left its address."""
        seats, is_removed = self.seats.values(), seat.reason is Reason.NEW_LIST
        served = {each.link.socket for each in seats if each.link and each.is_settled}
        if not served or not (self.follow_dns or is_removed):
            return False
        if seat.masters:
            return not served.isdisjoint(seat.endpoints)
        # Each link to a removed master stands in for a new master that has none yet.
        changing = [each for each in seats if each.reason is Reason.NEW_LIST]
        old = sum(not each.masters for each in changing if each.link)
        new = sum(served.isdisjoint(each.endpoints) for each in changing if each.masters)
        # A new name may turn out to be this master, renamed.
        return not (is_removed and old <= new) and not self.directory.first_lookups()

    def _advance(self, seat: Seat, race: Race, now: float) -> bool:
        """Advance a race by one step, and return whether it was won."""
        leader = next((trial for trial in race.trials if trial.answers), None)
        if leader is None:
            self._dial_next(seat, race, now)
            return False
        for trial in race.trials:
            if not trial.answers:
                self.links.drop(trial)
        probes = max(self.links.timings.probes, leader.history.min_probes)
        if race.reason is Reason.FAILBACK and leader.answers < probes:
            return False
        seat.trials.remove(leader)
        old, seat.link, seat.turns, seat.joined = seat.link, leader, {}, {}
        seat.reason = Reason.DNS
        if leader.endpoint.master in seat.masters:
            leader.master = leader.endpoint.master
        self.links.use(leader, race.reason)
        if old:
            self.links.drop(old, race.reason)
        return True

    def _dial_next(self, seat: Seat, race: Race, now: float) -> None:
        """Dial one address if its time has come, or note when to look again."""
        timings, turns = self.links.timings, seat.turns
        cap = timings.probe_interval if seat.link else timings.max_backoff
        latest_dials = {trial.master: trial.started for trial in race.trials}
        latest_turn = max((turns.get(m, at) for m, at in latest_dials.items()), default=-math.inf)
        ready: dict[Socket, tuple[bool, float, bool, float]] = {}
        for socket, endpoint in race.endpoints.items():
            if socket in self.links.open:
                continue
            history, master = self.links.histories[socket], endpoint.master
            turn = turns.get(master, -math.inf)
            needs_turn = history.tried >= turn
            self.waiting[socket] = at = max(
                -math.inf if seat.link else seat.empty_until,
                history.retry_at(timings.first_backoff, cap),
                latest_dials.get(master, -math.inf) + timings.stagger,
                latest_turn + timings.head_start if needs_turn else -math.inf,
                self._lookups_awaited_since(seat, race, master) + timings.head_start,
            )
            if at <= now:
                # Whatever has waited longest goes first, or a few that hang could starve the rest.
                since = max(turn, seat.joined.get(master, -math.inf))
                ready[socket] = needs_turn, since, master in self.last_resorts, history.tried
            else:
                self.next_plan = min(self.next_plan, at)
        if ready:
            socket = min(ready, key=ready.__getitem__)
            master = race.endpoints[socket].master
            if ready[socket][0]:
                turns[master] = now
            seat.trials.append(self.links.dial(self._name_to_dial(seat, socket), master, now))
            self.links.changed |= len(ready) > 1  # to give the others their turn

    def _name_to_dial(self, seat: Seat, socket: Socket) -> Endpoint:
        """Names that share an address take turns after a failure: a certificate may fit one."""
        names = [endpoint for endpoint in self.listed if socket_of(endpoint) == socket]
        if seat.link and seat.link.master in seat.masters and not self.policy._uses_all:
            no_worse = seat.masters[: seat.masters.index(seat.link.master) + 1]
            names = [endpoint for endpoint in names if endpoint.master in no_worse]
        names.sort(key=lambda endpoint: endpoint.master in self.last_resorts)
        return names[self.links.histories[socket].turn % len(names)]

    def _lookups_awaited_since(self, seat: Seat, race: Race, master: Master) -> float:
        """A master waits for the first lookups of better ones, or the quickest lookup would win."""
        if self.policy._uses_all or race.reason in (Reason.RECOVERY, Reason.FAILBACK):
            return -math.inf
        # If the link's master is no longer listed, any new name may turn out to lead to it.
        ahead_of = None if seat.link and race.reason is Reason.NEW_LIST else master
        return max(self.directory.first_lookups(ahead_of), default=-math.inf)

    def _endpoints(self, masters: Sequence[Master], *, last_resorts: bool = False) -> Endpoints:
        """Each address once, under the best of the names that lead to it."""
        found: Endpoints = {}
        for master in masters:
            if last_resorts or master not in self.last_resorts:
                for endpoint in self.directory.endpoints(master):
                    found.setdefault(socket_of(endpoint), endpoint)
        return found
