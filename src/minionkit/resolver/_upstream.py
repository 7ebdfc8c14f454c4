"""What passes between the cache and whatever looks names up for it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import attrs

from minionkit.resolver._answers import Source


class Question(NamedTuple):
    name: str
    types: tuple[str, ...]  # of "A", "AAAA" and "SRV"


@attrs.frozen
class Records:
    """What is known of one record type. With no `values`, that there are none."""

    values: tuple[Any, ...] = ()  # addresses or SrvTargets
    ttl: float = 0.0


@attrs.frozen
class Origin:
    """Who had the records, and under which name once a search domain was added."""

    source: Source
    name: str


@attrs.frozen
class Reply:
    """The result of a lookup. A type that `records` lacks went unanswered, for `failure`."""

    records: Mapping[str, Records] = attrs.Factory(dict)
    origin: Origin | None = None
    failure: str | None = None
    crash: Exception | None = None  # for the log, if the failure was not foreseen

    @property
    def found(self) -> bool:
        return any(records.values for records in self.records.values())


class Upstream(Protocol):
    @property
    def may_block(self) -> bool:
        """Whether `look_up` needs a thread of its own."""

    def look_up(self, question: Question, last: Origin | None) -> Reply:
        """Ask, and return in bounded time. `last` is where the answer in hand came from."""
