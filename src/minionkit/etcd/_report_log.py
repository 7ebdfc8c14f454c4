"""A large presence report as a log of changes, which is cut into parts that each fit a request.

An entry of the log is one gzipped line of JSON. It has a report's four tables, with only the agents
that changed, and the list `forgotten`. The first entry therefore holds the whole fleet. A head
holds the report's other fields, and says which log to read and how far. There is no I/O here.
"""

import gzip
import itertools
import json
import os
from collections import deque
from collections.abc import Mapping
from typing import Any

VERSION = 2  # of the head. A whole report is version 1

_LISTS, _MAPPINGS = ("present", "suspect"), ("lost", "left")
_TABLES = _LISTS + _MAPPINGS
_MAX_ENTRIES = 2_000  # a new reader must fetch them all

# For each state, its agents: with their two times if they are gone, and otherwise with ().
_Tables = dict[str, dict[str, tuple[int, ...]]]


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
        self._tables: _Tables = {state: {} for state in _TABLES}

    @property
    def is_long(self) -> bool:
        """Whether to begin a new log, as the changes have outgrown the first entry."""
        return len(self.sizes) >= _MAX_ENTRIES or sum(self.sizes[1:]) > sum(self.sizes[:1])

    def append(self, report: Mapping[str, Any]) -> bytes:
        """Add to `unsent` what has changed since the last report, and return the new head."""
        tables = _tables_of(report)
        if tables != self._tables or not self.parts:
            entry = pack(_changes(self._tables, tables))
            self.sizes.append(len(entry))
            for start in range(0, len(entry), self._part_size):
                self.unsent.append((self.parts, entry[start : start + self._part_size]))
                self.parts += 1
            self._tables = tables
        fields = {key: value for key, value in report.items() if key not in _TABLES}
        return pack(fields | {"version": VERSION, "log": self.name, "parts": self.parts})


class LogReader:
    """The agents of one log, as far as it has been read."""

    def __init__(self, name: str) -> None:
        self.name, self.parts = name, 0
        self._tables: _Tables = {state: {} for state in _TABLES}

    def extend(self, parts: list[bytes]) -> None:
        """Apply the next parts, which end at the end of an entry."""
        for line in gzip.decompress(b"".join(parts)).splitlines():
            entry = json.loads(line)
            changed = _tables_of(entry)
            for state, table in self._tables.items():
                for agent_id in itertools.chain(entry["forgotten"], *changed.values()):
                    table.pop(agent_id, None)
                table.update(changed[state])
        self.parts += len(parts)

    def report(self, head: Mapping[str, Any]) -> dict[str, Any]:
        """The report that `head` stands for."""
        return {**head, "version": 1, **_fields_of(self._tables)}


def _tables_of(fields: Mapping[str, Any]) -> _Tables:
    tables: _Tables = {state: dict.fromkeys(fields[state], ()) for state in _LISTS}
    for state in _MAPPINGS:
        tables[state] = {agent_id: tuple(times) for agent_id, times in fields[state].items()}
    return tables


def _fields_of(tables: _Tables) -> dict[str, Any]:
    return {state: list(table) if state in _LISTS else table for state, table in tables.items()}


def _changes(old: _Tables, new: _Tables) -> dict[str, Any]:
    changed: _Tables = {}
    removed: list[str] = []
    for state, before in old.items():
        after = new[state]
        changed[state] = {each: times for each, times in after.items() if before.get(each) != times}
        removed += itertools.filterfalse(after.__contains__, before)
    forgotten = [each for each in removed if not any(each in table for table in changed.values())]
    return _fields_of(changed) | {"forgotten": forgotten}
