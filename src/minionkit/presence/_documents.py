"""Snapshots and reports as plain data. Their times are whole milliseconds."""

import math
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.errors import MinionkitError
from minionkit.presence._states import GONE, HERE, State
from minionkit.presence._table import AgentRecord, AgentTable

VERSION = 1
_LARGEST = 2**44  # milliseconds: 557 years, which keeps every date within the range of datetime
_RECORDED = {state.value: state for state in (*HERE, *GONE)}
_POLLED = _RECORDED | {State.NEVER_SEEN.value: State.NEVER_SEEN}


class InvalidPresenceData(MinionkitError, ValueError):
    """A snapshot or report is malformed, or of a newer version. Nothing was changed."""


@attrs.frozen
class Report:
    """One observer's report. Its times count from the start of its run, on its own clock."""

    observer: str
    run: str
    sequence: int
    interval: float
    at: float
    here: Mapping[str, State]
    gone: Mapping[str, tuple[State, float, float]]  # state, since, last heard


def write_snapshot(table: AgentTable, now: float, wall: float) -> dict[str, Any]:
    agents = {
        agent_id: [str(each.state), _ms(now - each.since), _ms(now - each.heard), each.address]
        for agent_id, each in table.records.items()
    }
    polled_as = {agent_id: str(state) for agent_id, state in table.polled_as.items()}
    return _header("snapshot") | {"at": _ms(wall), "agents": agents, "polled_as": polled_as}


def read_snapshot(
    data: object, now: float, wall: float
) -> tuple[dict[str, AgentRecord], dict[str, State]]:
    reader = _FieldReader("snapshot", data)
    # If the wall clock has gone back, the time since the snapshot is taken as none.
    taken = now - max(wall - reader.field("at", _is_time, "a time in milliseconds") / 1000, 0)
    rows = reader.table("agents", _is_record, "[state, age, silence, address]")
    records = {
        agent_id: AgentRecord(_RECORDED[state], taken - age / 1000, taken - silence / 1000, address)
        for agent_id, (state, age, silence, address) in rows.items()
    }
    polled_as = reader.table("polled_as", lambda state: _is_in(state, _POLLED), "a state")
    return records, {agent_id: _POLLED[state] for agent_id, state in polled_as.items()}


@attrs.define
class ReportWriter:
    """Writes and numbers the reports of one run of a tracker."""

    interval: float
    suspect_after: float
    zero: float  # when the run started
    # No clock can be trusted to order two runs of one observer, so each has a random id.
    run: str = attrs.Factory(lambda: os.urandom(8).hex())
    sequence: int = 0

    def write(self, table: AgentTable, observer: str, now: float) -> dict[str, Any]:
        # After a restore, or a stall with no poll since, some in `fresh` are overdue.
        fresh, heard_since, zero = list(table.fresh), now - self.suspect_after, self.zero
        overdue = bisect_left(fresh, heard_since, key=lambda each: table.fresh[each].heard)
        gone: dict[str, dict[str, list[int]]] = {str(state): {} for state in GONE}
        for agent_id, each in table.records.items():
            if each.state in GONE:
                gone[each.state][agent_id] = [_ms(each.since - zero), _ms(each.heard - zero)]
        self.sequence += 1
        return _header("report") | {
            "observer": observer,
            "run": self.run,
            "sequence": self.sequence,
            "interval": math.ceil(self.interval * 1000),
            "at": _ms(now - zero),
            "present": fresh[overdue:],
            "suspect": [*table.suspect, *fresh[:overdue]],
            **gone,
        }


def read_report(data: object) -> Report:
    reader = _FieldReader("report", data)
    here = {
        agent_id: state
        for state in HERE
        for agent_id in reader.field(state.value, _is_names, "a list of ids")
    }
    gone = {
        agent_id: (state, since / 1000, heard / 1000)
        for state in GONE
        for agent_id, (since, heard) in reader.table(state.value, _is_pair, "two times").items()
    }
    if len(here.keys() | gone.keys()) < sum(len(reader.data[state]) for state in _RECORDED):
        raise reader.error("it lists an agent twice")
    return Report(
        observer=reader.field("observer", _is_name, "a name"),
        run=reader.field("run", _is_name, "a name"),
        sequence=reader.field("sequence", _is_count, "a whole number above 0"),
        interval=reader.field("interval", _is_count, "a number of milliseconds above 0") / 1000,
        at=reader.field("at", _is_time, "a time in milliseconds") / 1000,
        here=here,
        gone=gone,
    )


def _header(kind: str) -> dict[str, Any]:
    return {"format": f"minionkit-presence-{kind}", "version": VERSION}


class _FieldReader:
    """Reads and checks fields. Unknown ones are ignored, so a version can gain optional ones."""

    def __init__(self, kind: str, data: object) -> None:
        self._kind = kind
        if not isinstance(data, Mapping):
            raise self.error(f"it is {type(data).__name__}, not a mapping (decode JSON first)")
        self.data = data
        expected = _header(kind)["format"]
        self.field("format", lambda value: value == expected, f"'{expected}'")
        if (version := self.field("version", _is_count, "a whole number above 0")) > VERSION:
            raise InvalidPresenceData(
                f"this presence {kind} has version {version}, and this minionkit reads up to "
                f"version {VERSION}; upgrade minionkit here"
            )

    def field(self, key: str, is_valid: Callable[[Any], bool], shape: str) -> Any:
        if key not in self.data:
            raise self.error(f"'{key}' is missing")
        if not is_valid(self.data[key]):
            raise self.error(f"'{key}' must be {shape}")
        return self.data[key]

    def table(self, key: str, is_valid: Callable[[Any], bool], shape: str) -> Mapping[str, Any]:
        rows: Mapping[str, Any] = self.field(key, lambda v: isinstance(v, Mapping), "a mapping")
        for agent_id, row in rows.items():
            if not (_is_name(agent_id) and is_valid(row)):
                bad = quoted(agent_id)
                raise self.error(f"'{key}' must map each id to {shape}, and fails at {bad}")
        return rows

    def error(self, fault: str) -> InvalidPresenceData:
        return InvalidPresenceData(
            f"this is not a presence {self._kind}: {fault}; "
            f"pass what PresenceTracker.{self._kind}() returned, unchanged"
        )


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _is_time(value: Any) -> bool:
    return type(value) is int and abs(value) < _LARGEST


def _is_count(value: Any) -> bool:
    return _is_time(value) and value > 0


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def _is_in(value: Any, names: Iterable[str]) -> bool:
    return isinstance(value, str) and value in names


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_name, value))


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_time, value))


def _is_record(value: Any) -> bool:
    match value:
        case [state, age, silence, str() | None]:
            return _is_in(state, _RECORDED) and _is_pair((age, silence)) and min(age, silence) >= 0
    return False
