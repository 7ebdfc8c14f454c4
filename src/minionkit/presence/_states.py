"""The states of an agent, and the events that moving between them gives."""

import enum
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import attrs

from minionkit._datetimes import to_datetime
from minionkit._messages import printable, quoted
from minionkit.errors import UsageError


class State(str, enum.Enum):
    """What is believed of an agent. Each member equals its text, such as "never-seen"."""

    PRESENT = "present"
    """It was heard lately."""
    SUSPECT = "suspect"
    """It is overdue, and still counts as present."""
    LOST = "lost"
    """It stayed silent past its deadline."""
    LEFT = "left"
    """It said goodbye."""
    NEVER_SEEN = "never-seen"
    """There is no record of it."""
    UNKNOWN = "unknown"
    """The observer that had it has gone silent. Only a merged view says this."""

    def __str__(self) -> str:
        return self.value


HERE = (State.PRESENT, State.SUSPECT)
GONE = (State.LOST, State.LEFT)


@attrs.frozen(kw_only=True)
class Status:
    """What a tracker believes of `agent_id`: its `state`, and why. `str()` gives a line.

    Its times are aware UTC datetimes.
    """

    agent_id: str
    state: State
    since: datetime | None = None
    """When it entered this state."""
    last_heard: datetime | None = None
    """When its last heartbeat or its goodbye came."""
    address: str | None = None
    """The last address that it was heard from."""

    def __str__(self) -> str:
        text = f"{self.agent_id}: {self.state}"
        if self.since and self.last_heard:
            text += f" since {self.since.isoformat(timespec='seconds')}"
            text += f", last heard {self.last_heard.isoformat(timespec='seconds')}"
        if self.address:
            text += f" from {self.address}"
        return printable(text)


@attrs.frozen(kw_only=True)
class Change:
    """How things differ from the poll before, as sorted tuples of ids. False if all are empty.

    An agent that leaves and returns between two polls, or comes and goes, is in neither `new`
    nor `lost`.
    """

    at: datetime = attrs.field(eq=False)
    """The time of this poll."""
    new: tuple[str, ...] = ()
    """Arrived, for the first time or after being lost."""
    lost: tuple[str, ...] = ()
    """Gone, whether by silence or on purpose."""
    left: tuple[str, ...] = ()
    """Those of `lost` that said goodbye."""
    suspect: tuple[str, ...] = ()
    """Became suspect."""
    unknown: tuple[str, ...] = ()
    """Became unknown."""
    recovered: tuple[str, ...] = ()
    """Were suspect or unknown, and are present again."""
    forgotten: tuple[str, ...] = ()
    """Their record was dropped."""

    def __bool__(self) -> bool:
        uncertain = self.suspect or self.unknown or self.recovered
        return bool(self.new or self.lost or self.forgotten or uncertain)


def _events(old: State, new: State) -> list[str]:
    """The fields of a Change that name an agent which went from `old` to `new`."""
    was_in = old in HERE or old is State.UNKNOWN
    happened = {
        "new": not was_in and (new in HERE or new is State.UNKNOWN),
        "lost": (was_in and new in GONE) or (old in HERE and new is State.NEVER_SEEN),
        "left": was_in and new is State.LEFT,
        "suspect": new is State.SUSPECT,
        "unknown": new is State.UNKNOWN,
        "recovered": was_in and new is State.PRESENT,
        "forgotten": new is State.NEVER_SEEN,
    }
    return [event for event, did in happened.items() if did and old is not new]


_EVENTS = {(old, new): _events(old, new) for old in State for new in State}


def change_from(moves: Iterable[tuple[str, State, State]], at: float) -> Change:
    """Gather (id, state at the last poll, state now) into a Change."""
    ids = defaultdict(list)
    for agent_id, old, new in moves:
        for event in _EVENTS[old, new]:
            ids[event].append(agent_id)
    return Change(at=to_datetime(at), **{event: tuple(sorted(ids[event])) for event in ids})


def salt_events(change: Change, present: Iterable[str]) -> list[dict[str, Any]]:
    """The events that a Salt master would fire for one poll, each as {"tag": ..., "data": ...}.

    `salt/presence/change` comes first, if anyone is new or lost, then `salt/presence/present`.

    Args:
        change: What `poll()` returned.
        present: What `present()` returns.
    """
    stamp = change.at.isoformat(timespec="microseconds")
    events = []
    if change.new or change.lost:
        data = {"new": list(change.new), "lost": list(change.lost), "_stamp": stamp}
        events.append({"tag": "salt/presence/change", "data": data})
    data = {"present": sorted(present), "_stamp": stamp}
    return [*events, {"tag": "salt/presence/present", "data": data}]


def as_state(value: object) -> State:
    try:
        return State(value)
    except ValueError:
        choices = ", ".join(State)
        raise UsageError(f"state must be one of {choices}, not {quoted(value)}") from None


def as_name(what: str, value: object) -> str:
    if isinstance(value, str) and value:
        return value
    raise UsageError(f"{what} must be text that is not empty, not {quoted(value)}")
