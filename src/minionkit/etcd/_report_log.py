"""A large presence report as a log of changes, which is cut into parts that each fit a request.

An entry of the log is one gzipped line of JSON. It has a report's four tables, with only the agents
that changed, and the list `forgotten`. The first entry therefore holds the whole fleet. A head
holds the report's other fields, and says which log to read and how far. There is no I/O here.
"""

import gzip
import json
import os
from collections import deque
from collections.abc import Mapping
from typing import Any

VERSION = 2  # of the head. A whole report is version 1

_LISTS, _MAPPINGS = ("present", "suspect"), ("lost", "left")
_TABLES = _LISTS + _MAPPINGS
_MAX_ENTRIES = 2_000  # a new reader must fetch them all

# Each agent's state, with its two times if it is gone, and otherwise with ().
_Agents = dict[str, tuple[str, tuple[int, ...]]]


def pack(document: Mapping[str, Any]) -> bytes:
    return gzip.compress(json.dumps(document, separators=(",", ":")).encode() + b"\n", 6)


class LogWriter:
    """One log of one observer's reports."""

    def __init__(self, part_size: int) -> None:
        self.name = os.urandom(8).hex()
        self.unsent: deque[tuple[int, bytes]] = deque()  # numbered parts
        self.parts = 0
        self.sizes: list[int] = []  # of the entries
        self._part_size = part_size
        self._agents: _Agents = {}

    @property
    def is_long(self) -> bool:
        """Whether to begin a new log, as the changes have outgrown the first entry."""
        return len(self.sizes) >= _MAX_ENTRIES or sum(self.sizes[1:]) > sum(self.sizes[:1])

    def append(self, report: Mapping[str, Any]) -> bytes:
        """Add to `unsent` what has changed since the last report, and return the new head."""
        old, self._agents = self._agents, _agents_of(report)
        changed = {agent: now for agent, now in self._agents.items() if old.get(agent) != now}
        forgotten = [agent for agent in old if agent not in self._agents]
        if changed or forgotten or not self.parts:
            entry = pack(_tables_of(changed) | {"forgotten": forgotten})
            self.sizes.append(len(entry))
            for start in range(0, len(entry), self._part_size):
                self.unsent.append((self.parts, entry[start : start + self._part_size]))
                self.parts += 1
        fields = {key: value for key, value in report.items() if key not in _TABLES}
        return pack(fields | {"version": VERSION, "log": self.name, "parts": self.parts})


class LogReader:
    """The agents of one log, as far as it has been read."""

    def __init__(self, name: str) -> None:
        self.name, self.parts = name, 0
        self._agents: _Agents = {}

    def extend(self, parts: list[bytes]) -> None:
        """Apply the next parts, which end at the end of an entry."""
        for line in gzip.decompress(b"".join(parts)).splitlines():
            entry = json.loads(line)
            for agent in entry["forgotten"]:
                self._agents.pop(agent, None)
            self._agents |= _agents_of(entry)
        self.parts += len(parts)

    def report(self, head: Mapping[str, Any]) -> dict[str, Any]:
        """The report that `head` stands for."""
        return {**head, "version": 1, **_tables_of(self._agents)}


def _agents_of(tables: Mapping[str, Any]) -> _Agents:
    agents: _Agents = {}
    for state in _LISTS:
        agents |= dict.fromkeys(tables[state], (state, ()))
    for state in _MAPPINGS:
        agents |= {agent: (state, tuple(times)) for agent, times in tables[state].items()}
    return agents


def _tables_of(agents: _Agents) -> dict[str, Any]:
    tables: dict[str, dict[str, tuple[int, ...]]] = {state: {} for state in _TABLES}
    for agent, (state, times) in agents.items():
        tables[state][agent] = times
    return {state: list(table) if state in _LISTS else table for state, table in tables.items()}
