"""DNS records and faults that a test changes as it goes: what both DNS fakes serve."""

import itertools
import threading
from collections.abc import Iterator
from typing import Any, Literal

from minionkit._addresses import parse_host, record_type
from minionkit._checks import count, seconds
from minionkit._messages import quoted
from minionkit.errors import UsageError
from minionkit.resolver import SrvTarget
from minionkit.resolver._internal import Records

RecordType = Literal["A", "AAAA", "SRV"]
Fault = Literal["fail", "hang"]

_TYPES = ("A", "AAAA", "SRV")
_LONGEST_CHAIN = 16


class Zone:
    """A thread-safe table of DNS records. Names match whatever their case or final dot."""

    def __init__(self) -> None:
        self._zone_lock = threading.Lock()
        self._names: dict[str, dict[str, Iterator[Records]]] = {}  # the answers to come
        self._faults: dict[str, Fault] = {}
        self._queries = 0

    @property
    def queries(self) -> int:
        """How many queries have come in. A name's A and AAAA are two."""
        return self._queries

    def set(
        self, name: str, *addresses: str, ttl: float = 30, per_answer: int | None = None
    ) -> None:
        """Give `name` exactly these IPv4 and IPv6 addresses.

        With `per_answer`, the name is a rotating pool: an answer holds that many addresses of a
        family, and each answer starts one address further along.
        """
        parsed = [_address(address) for address in addresses]
        by_type = {kind: [a for a in parsed if record_type(a) == kind] for kind in ("A", "AAAA")}
        self._put(name, by_type, ttl, per_answer)

    def set_srv(
        self,
        name: str,
        *targets: SrvTarget | tuple[str, int, int, int],
        ttl: float = 30,
        per_answer: int | None = None,
    ) -> None:
        """Give `name` exactly these SRV targets: each (host, port, priority, weight).

        `per_answer` rotates them, as in `set`.
        """
        self._put(name, {"SRV": [_target(target) for target in targets]}, ttl, per_answer)

    def set_cname(self, name: str, target: str, *, ttl: float = 30) -> None:
        """Make `name` an alias of `target`, in place of any records that it had."""
        self._put(name, {"CNAME": [_key(target)]}, ttl)

    def remove(self, name: str) -> None:
        """Make `name` not exist."""
        with self._zone_lock:
            self._names.pop(_key(name), None)

    def fail(self, *, only: RecordType | None = None) -> None:
        """Answer every query, or `only` those of one type, with a server failure."""
        self._set_fault("fail", only)

    def hang(self, *, only: RecordType | None = None) -> None:
        """Leave every query, or `only` those of one type, unanswered."""
        self._set_fault("hang", only)

    def restore(self) -> None:
        """End `fail` and `hang`."""
        self._faults = {}

    def _set_fault(self, fault: Fault, only: str | None) -> None:
        if only is not None and only not in _TYPES:
            raise UsageError(f"only must be one of {', '.join(_TYPES)}, not {quoted(only)}")
        with self._zone_lock:
            self._faults = self._faults | dict.fromkeys([only] if only else _TYPES, fault)

    def _put(
        self, name: str, by_type: dict[str, list[Any]], ttl: float, per_answer: int | None = None
    ) -> None:
        ttl = seconds("ttl", ttl, allow_zero=True)
        if per_answer is not None:
            count("per_answer", per_answer)
        new = {kind: _answers(tuple(values), ttl, per_answer) for kind, values in by_type.items()}
        with self._zone_lock:
            old = self._names.get(_key(name), {})
            self._names[_key(name)] = new if "CNAME" in old | new else old | new

    def _count(self, queries: int) -> None:
        with self._zone_lock:
            self._queries += queries

    def _follow(self, name: str, kind: str) -> tuple[list[tuple[str, str, Records]], bool]:
        """Each (name, type, records) on the way to `kind`, and whether the last name exists."""
        chain: list[tuple[str, str, Records]] = []
        name = name.lower().removesuffix(".")
        with self._zone_lock:
            while name in self._names and len(chain) < _LONGEST_CHAIN:
                step = "CNAME" if "CNAME" in self._names[name] else kind
                answers = self._names[name].get(step)
                records = next(answers) if answers else Records()
                chain.append((name, step, records))
                if step == kind:
                    break
                name = records.values[0]
            return chain, name in self._names


def _answers(values: tuple[Any, ...], ttl: float, per_answer: int | None) -> Iterator[Records]:
    if not (values and per_answer):
        return itertools.repeat(Records(values, ttl))
    starts = itertools.cycle(range(len(values)))
    return (Records((values[start:] + values[:start])[:per_answer], ttl) for start in starts)


def _key(name: str) -> str:
    host, is_literal = parse_host(name)
    if is_literal:
        raise UsageError(f"a name is needed here, not the address {host}")
    return host.removesuffix(".")


def _address(text: str) -> str:
    address, is_literal = parse_host(text)
    if not is_literal or "%" in address:
        raise UsageError(f"{quoted(text)} is not an IP address that DNS can hold")
    return address


def _target(target: object) -> SrvTarget:
    if isinstance(target, tuple) and 2 <= len(target) <= 4:
        target = SrvTarget(*target)
    if isinstance(target, SrvTarget):
        numbers = (target.port, target.priority, target.weight)
        if target.port and all(type(number) is int and 0 <= number < 65536 for number in numbers):
            return SrvTarget(_key(target.host), *numbers)
    raise UsageError("an SRV target is (host, port, priority, weight), with numbers up to 65535")
