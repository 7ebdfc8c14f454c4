"""The interface between the cache and its source of records: the network, or a fake."""

from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import attrs

from minionkit.resolver._answers import Source

Server = tuple[str, int]

# The longest TTL of an answer that lacks a family, or did not wait for a preferred server.
PROVISIONAL_TTL = 5.0


class Question(NamedTuple):
    name: str
    types: tuple[str, ...]  # of "A", "AAAA" and "SRV"


@attrs.frozen
class Records:
    """The records of one type. Empty `values` means that there are none."""

    values: tuple[Any, ...] = ()  # addresses or SrvTargets
    ttl: float = 0.0
    no_such_name: bool = False


@attrs.frozen
class Origin:
    """The source of some records, and their full name with any search domain."""

    source: Source
    name: str


@attrs.frozen
class Reply:
    """The result of a lookup. If a type is missing from `records`, `failure` says why."""

    records: Mapping[str, Records] = attrs.Factory(dict)
    origin: Origin | None = None
    failure: str | None = None
    late: "Future[Reply] | None" = None  # replaces this one, if slow servers are still awaited

    @property
    def found(self) -> bool:
        return any(records.values for records in self.records.values())
