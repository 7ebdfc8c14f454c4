"""Parses one field of a cron expression.

croniter expands names and ranges. The forms that it misreads, or that its releases read
differently, are handled here first, so that an expression means the same under every release.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times.days import LAST_DAY, LAST_WEEK, MONTH_NAMES, NEAREST, NTH, WEEKDAY_NAMES

Values = tuple[int, ...]


class Field(NamedTuple):
    name: str
    low: int
    high: int
    column: int  # Its position in the expression that is passed to croniter.
    syntax: str


MINUTE = Field("minute", 0, 59, 0, "0-59")
HOUR = Field("hour", 0, 23, 1, "0-23")
MONTHDAY = Field("day-of-month", 1, 31, 2, "1-31, L, LW or a form like 15W")
MONTH = Field("month", 1, 12, 3, "1-12 or jan-dec")
WEEKDAY = Field("day-of-week", 0, 6, 4, "0-7, sun-sat, or a form like fri#2 or L5")
SECOND = Field("second", 0, 59, 0, "0-59 (seconds come sixth, not first)")
YEAR = Field("year", 1970, 2099, 6, "1970-2099")
FIELDS = (MINUTE, HOUR, MONTHDAY, MONTH, WEEKDAY, SECOND, YEAR)

_VALUE = r"(\d{1,4}|[a-z]{3})"
_RANGE = rf"(?:\*|{_VALUE}(?:-{_VALUE})?)(?:/(\d{{1,9}}))?"
_HASHED = rf"h(?:\({_VALUE}-{_VALUE}\))?(?:/(\d{{1,9}}))?"
_FULL_NAME = "|".join(WEEKDAY_NAMES + MONTH_NAMES).lower()


@lru_cache(maxsize=1024)
def read_field(field: Field, text: str) -> tuple[Values, ...]:
    """Return each set of values that a field can stand for. Only H gives more than one."""
    plain = re.sub(_FULL_NAME, lambda name: name[0][:3], text.lower())
    if plain == "?" and field in (MONTHDAY, WEEKDAY):
        plain = "*"
    try:
        terms = [_choices(field, term) for term in dict.fromkeys(plain.split(","))]
    except ValueError as error:
        message = f"the cron {field.name} field cannot be {quoted(text)}"
        hint = str(error) or f"it takes {field.syntax}, with lists, ranges and steps"
        raise BadValue("bad-cron", message, hint) from None
    count = max(map(len, terms))
    return tuple(
        tuple(sorted({value for term in terms for value in term[pick * len(term) // count]}))
        for pick in range(count)
    )


def _choices(field: Field, term: str) -> list[Values]:
    """Expand one term of a list, or raise ValueError with an optional hint as its text."""
    if not term.isascii():
        raise ValueError
    if re.match(r"r($|[(/])", term):
        raise ValueError("R changes on every start; write H, which stays put for each job")
    if field != YEAR and (match := re.fullmatch(_HASHED, term)):
        return _hashed(field, *match.groups())
    if field == MONTHDAY:
        return [_day_term(term)]
    return [_weekday_term(term) if field == WEEKDAY else _range(field, term)]


def _hashed(field: Field, first: str | None, last: str | None, step: str | None) -> list[Values]:
    if first:
        span = _range(field, f"{first}-{last}")
    else:  # Every month has a 28th.
        span = tuple(range(field.low, (28 if field == MONTHDAY and not step else field.high) + 1))
    stride = _step(field, step) if step else len(span)
    return [span[start::stride] for start in range(min(stride, len(span)))]


def _day_term(term: str) -> Values:
    if term in ("l", "lw"):
        return (LAST_DAY if term == "l" else NEAREST + LAST_DAY,)
    if match := re.fullmatch(r"(\d\d?)w|w(\d\d?)", term):
        return (NEAREST + _value(MONTHDAY, match[1] or match[2]),)
    return _range(MONTHDAY, re.sub(r"-l\b", "-31", term))


def _weekday_term(term: str) -> Values:
    if match := re.fullmatch(rf"l{_VALUE}|{_VALUE}#?l", term):
        return (LAST_WEEK * NTH + _value(WEEKDAY, match[1] or match[2]),)
    if match := re.fullmatch(r"([^*]+)#([1-5])", term):
        return tuple(int(match[2]) * NTH + day for day in _range(WEEKDAY, match[1]))
    # 7 is Sunday too, but this range is the whole week and not an equal one.
    return _range(WEEKDAY, re.sub(r"^(0+|sun)-0*7\b", "0-6", term))


def _range(field: Field, term: str) -> Values:
    """Expand `*`, a value or a range, with any step, in the order of counting."""
    match = re.fullmatch(_RANGE, term)
    if not match:
        raise ValueError
    first, last, step = match.groups()
    low = _value(field, first) if first else field.low
    high = _value(field, last) if last else field.high if step or not first else low
    if low > high and field == YEAR:
        raise ValueError("put the earlier year first")
    if low > high:  # croniter's releases step differently over the wrap.
        span = _expand(field, low, field.high) + _expand(field, field.low, high)
    else:
        span = _expand(field, low, high)
    return span[:: _step(field, step) if step else 1]


def _step(field: Field, text: str) -> int:
    size = field.high - field.low + 1
    if not 1 <= int(text) <= size:
        raise ValueError(
            f"a step counts within its field, so it must be 1 to {size}; "
            "for a longer period use an interval, such as 'minutes: 90'"
        )
    return int(text)


def _value(field: Field, text: str) -> int:
    return _expand(field, text, text)[0]


@lru_cache(maxsize=1024)  # croniter is slow, and most expressions use the same few terms.
def _expand(field: Field, first: int | str, last: int | str) -> Values:
    from croniter import CroniterError, croniter

    columns = ["*"] * max(5, field.column + 1)
    # croniter reads an equal range as the whole field.
    columns[field.column] = str(first) if first == last else f"{first}-{last}"
    try:
        values = croniter.expand(" ".join(columns))[0][field.column]
    except CroniterError:
        raise ValueError from None
    return tuple(range(field.low, field.high + 1) if values == ["*"] else map(int, values))
