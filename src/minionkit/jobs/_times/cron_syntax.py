"""Writes one field of a cron expression out as plain values.

The releases of croniter read ranges and steps differently, so it is never given one.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times.days import MONTH_NAMES, WEEKDAY_NAMES, Values


class Field(NamedTuple):
    name: str
    low: int
    high: int
    syntax: str
    names: tuple[str, ...] = ()


MINUTE = Field("minute", 0, 59, "0-59")
HOUR = Field("hour", 0, 23, "0-23")
MONTHDAY = Field("day-of-month", 1, 31, "1-31, L, LW or a form like 15W")
MONTH = Field("month", 1, 12, "1-12 or jan-dec", MONTH_NAMES)
WEEKDAY = Field("day-of-week", 0, 6, "0-7, sun-sat, or a form like fri#2 or L5", WEEKDAY_NAMES)
SECOND = Field("second", 0, 59, "0-59 (seconds come sixth, not first)")
YEAR = Field("year", 1970, 2099, "1970-2099")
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
    picks = (
        {v for term in terms for v in term[pick * len(term) // count]} for pick in range(count)
    )
    return tuple(tuple(sorted(each, key=lambda v: (isinstance(v, str), v))) for each in picks)


def is_relative(dates: Values, weekdays: Values) -> bool:
    """Whether the day fields use `W`, `#` or a last weekday."""
    return isinstance(weekdays[-1], str) or any("w" in str(each) for each in dates)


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
        return ("l" if term == "l" else "31w",)  # in a shorter month, 31W is its last weekday
    if match := re.fullmatch(r"(\d\d?)w|w(\d\d?)", term):
        return (f"{_value(MONTHDAY, match[1] or match[2])}w",)
    return _range(MONTHDAY, re.sub(r"-l\b", "-31", term))


def _weekday_term(term: str) -> Values:
    if match := re.fullmatch(rf"l{_VALUE}|{_VALUE}#?l", term):
        return (f"l{_value(WEEKDAY, match[1] or match[2])}",)
    if match := re.fullmatch(r"([^*]+)#([1-5])", term):
        return tuple(f"{day}#{match[2]}" for day in _range(WEEKDAY, match[1]))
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
    size = field.high - field.low + 1  # a range may wrap round, as in 22-2
    span = (field.low + (low - field.low + n) % size for n in range((high - low) % size + 1))
    return tuple(span)[:: _step(field, step) if step else 1]


def _step(field: Field, text: str) -> int:
    size = field.high - field.low + 1
    if not 1 <= int(text) <= size:
        raise ValueError(
            f"a step counts within its field, so it must be 1 to {size}; "
            "for a longer period use an interval, such as 'minutes: 90'"
        )
    return int(text)


def _value(field: Field, text: str) -> int:
    names = [name[:3].lower() for name in field.names]
    if text in names:
        return names.index(text) + field.low
    if field is WEEKDAY and text.lstrip("0") == "7":
        return 0
    if not text.isdigit() or not field.low <= int(text) <= field.high:
        raise ValueError
    return int(text)
