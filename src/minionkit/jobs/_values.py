"""Readers of single values. Each returns the value that a job holds, or raises BadValue."""

import datetime
import math
import re
from collections.abc import Mapping
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs._data import EMPTY_LIST, MAPPINGS, fits_as_key, freeze
from minionkit.jobs._problems import BadValue, kind, near_words
from minionkit.jobs._times.moment import Moment, time_format
from minionkit.jobs._times.moment_syntax import HINT
from minionkit.jobs._times.triggers import Once, Splay, When
from minionkit.jobs._times.window import Window
from minionkit.jobs._times.zones import find_zone

MAX_TIMES = 10_000
_DECIMAL = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)\s*")
_FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_UNIT_WORDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}


def number(value: object) -> float | None:
    """Return the finite number that `value` is or spells, as an int if whole; else None."""
    if isinstance(value, int):
        return int(value) if not isinstance(value, bool) and value.bit_length() < 64 else None
    if isinstance(value, str) and len(value) <= 40 and _DECIMAL.fullmatch(value):
        value = float(value.strip())
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**63 else float(value)
    return None


def duration_seconds(value: object) -> float | None:
    """Return the seconds in a timedelta or in text such as `5m` or `1h 30m`; else None."""
    if isinstance(value, datetime.timedelta):
        return number(value.total_seconds())
    if not isinstance(value, str) or len(value) > 80:
        return None
    text = re.sub(r"^@?every (?=[a-z])", "1", value.strip().lower())
    text = re.sub(r"^@?every ", "", text)
    part = r"([0-9]+(?:\.[0-9]+)?) *([a-z]+)[ ,]*"
    parts = re.findall(part, text)
    if not parts or re.sub(part, "", text) or any(unit not in _UNIT_WORDS for _, unit in parts):
        return None
    return number(sum(float(amount) * _UNIT_WORDS[unit] for amount, unit in parts))


def as_mapping(value: object) -> Mapping[Any, Any] | None:
    """Return a mapping, or the one that a list of one-key maps spells; else None."""
    if isinstance(value, MAPPINGS):
        return value
    if not isinstance(value, list | tuple):
        return None
    if not all(isinstance(item, Mapping) and len(item) == 1 for item in value):
        return None
    merged = {key: each for item in value for key, each in item.items()}
    return merged if len(merged) == len(value) else None


def flag(value: object) -> bool:
    """Read true or false, in any of YAML's spellings, quoted or not."""
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and (word := value.strip().lower()) in _FLAGS:
        return _FLAGS[word]
    raise BadValue("bad-flag", f"{quoted(value)} is not true or false", "write true or false")


def return_job(value: object) -> bool | str:
    """Read true, false or nocache."""
    is_nocache = isinstance(value, str) and value.strip().lower() == "nocache"
    return "nocache" if is_nocache else flag(value)


def count(value: object, least: int = 0, example: str = "write one, such as 3") -> int:
    """Read a whole number. A bad one is not shown: it may be the application's own data."""
    found = number(value)
    if isinstance(found, int) and found >= least:
        return found
    raise BadValue("bad-count", f"this must be a whole number of {least} or more", example)


def maxrunning(value: object) -> int:
    """Read how many runs may overlap."""
    return count(value, 1, "write how many runs may overlap; `enabled: false` stops a job")


def duration(value: object, code: str = "bad-duration") -> float:
    """Read a length of time above 0: seconds, or text such as `10m`."""
    if (seconds := number(value) or duration_seconds(value)) and seconds > 0:
        return seconds
    hint = "write seconds, or text such as 10m, or leave the key out"
    raise BadValue(code, "this must be a length of time above 0", hint)


def timeout(value: object) -> float:
    """Read how long a run may take."""
    return duration(value, "bad-timeout")


def amount(value: object) -> float:
    """Read one part of an interval."""
    if (found := number(value)) is not None and found >= 0:
        return found
    hint = "write a bare number; the key (seconds, minutes, hours or days) gives the unit"
    raise BadValue("bad-interval", f"{quoted(value)} is not a number of 0 or more", hint)


def label(value: object) -> str:
    """Read a short name, such as that of a group or a returner."""
    if isinstance(value, str) and value.strip() and value.isprintable() and fits_as_key(value):
        return str.__str__(value)
    raise BadValue("bad-text", "this must be a short name, on one line", "write it as text")


def optional_label(value: object) -> str | None:
    """Read a name for which empty text means that there is none."""
    return None if isinstance(value, str) and not value else label(value)


def returners(value: object) -> tuple[str, ...]:
    """Read one returner, a list of them, or Salt's comma-separated form."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    return tuple(dict.fromkeys(map(label, value if isinstance(value, list | tuple) else [value])))


def data_list(value: object) -> Any:
    """Read positional arguments."""
    if isinstance(value, (list, tuple)):
        return freeze(value)
    if isinstance(value, Mapping) and not value:
        return EMPTY_LIST
    hint = "put square brackets around the arguments; named ones go under kwargs"
    raise BadValue("not-a-list", f"this must be a list, not {kind(value)}", hint)


def data_mapping(value: object) -> Any:
    """Read keyword arguments or other named values."""
    if (mapping := as_mapping(value)) is not None:
        return freeze(mapping)
    hint = "write it as {name: value, other: value}"
    raise BadValue("not-a-mapping", f"this must be a mapping, not {kind(value)}", hint)


def timezone(value: Any) -> str:
    """Read the name of a time zone. A ZoneInfo stands for its name."""
    name = getattr(value, "key", value) if isinstance(value, datetime.tzinfo) else value
    if name is datetime.timezone.utc:
        return "UTC"
    find_zone(name)
    return str.__str__(name)


def splay(value: Any) -> Splay:
    """Read the longest delay in seconds, or `{start, end}`."""
    if isinstance(value, Splay):
        return value
    if isinstance(value, Mapping | list | tuple):
        ends = _parts(value, "bad-splay", ("start", "end"))
        return Splay(**{key: _number_or_same(end) for key, end in ends.items()})
    longest = 0 if value is False else _number_or_same(value)
    return Splay(1 if (number(longest) or 0) >= 1 else 0, longest)  # Salt draws from 1 to N


def _number_or_same(value: object) -> Any:
    return value if (found := number(value)) is None else found


def window(value: object) -> Window:
    """Read `{start, end, invert}`."""
    if isinstance(value, Window):
        value = {"start": value.start, "end": value.end, "invert": value.invert}
    entries = value if isinstance(value, list) else ()
    if sum(isinstance(each, Mapping) and len(each) > 1 for each in entries) > 1:
        hint = "keep one; `range` and `skip_during_range` combine, and cron can list hours"
        raise BadValue("bad-window", "this lists several windows, but takes only one", hint)
    parts = _parts(value, "bad-window", ("start", "end"), "invert")
    return Window(parts["start"], parts["end"], invert=flag(parts.get("invert", False)))


def bound(value: object) -> Moment:
    """Read `after` or `until`, each of which acts as a window with one end."""
    moment = Moment.parse(value)
    Window(moment, None)  # which refuses a day that does not come in every month
    return moment


def when(value: object, whens: Mapping[str, Any] | None = None) -> When:
    """Read a time or a list of times, any of which may be one of the aliases in `whens`."""
    return When(*(_time_or_alias(item, whens or {}) for item in _listed(value)))


def _time_or_alias(item: object, whens: Mapping[str, Any]) -> Moment:
    if not isinstance(item, str):
        return Moment.parse(item)
    try:
        return Moment.parse(whens.get(item, item))
    except BadValue as bad:
        message, hint = bad.message, bad.hint
        if item in whens:
            message = f"the alias {quoted(item)} is not usable: {message}"
            hint = "correct it in `whens`"
        elif near := near_words(item, (each for each in whens if isinstance(each, str)), 0.8):
            hint = f"did you mean the alias {' or '.join(map(quoted, near))}?"
        elif hint == HINT and re.fullmatch(r"[A-Za-z _-]+", item):
            hint += ", or define it in `whens`"
        raise BadValue(bad.code, message, hint) from None


def once(value: object, fmt: str | None = None) -> Once:
    """Read the time of a single run."""
    if isinstance(value, list | tuple):
        hint = "write one time, or list several under `when`"
        raise BadValue("bad-time", "this must be one time, not a list", hint)
    return Once(Moment.parse(value, fmt))


def explicit_times(value: object) -> tuple[Moment, ...]:
    """Read dated times, each written alone or as Salt's `{time, time_fmt}`."""
    return tuple(sorted(set(map(_explicit_time, _listed(value))), key=str))


def _explicit_time(item: object) -> Moment:
    entry = item if isinstance(item, Mapping) else {"time": item}
    parts = _parts(entry, "bad-time", ("time",), "time_fmt")
    fmt = time_format(parts["time_fmt"]) if "time_fmt" in parts else None
    if (found := Moment.parse(parts["time"], fmt)).dated:
        return found
    message = f"{quoted(str(found))} has no date, so it does not name one run"
    raise BadValue("bad-time", message, "write a date and time, such as '2030-04-16T12:50:00'")


def _listed(value: object) -> list[Any]:
    times = list(value) if isinstance(value, list | tuple) else [value]
    if len(times) > MAX_TIMES:
        raise BadValue("data-too-large", f"this lists more than {MAX_TIMES:,} times", "use cron")
    return times


def _parts(value: object, code: str, required: tuple[str, ...], *optional: str) -> dict[str, Any]:
    """Read a small mapping with fixed keys. An unknown one is refused: it would be ignored."""
    shape = "write it as {" + ", ".join(f"{key}: ..." for key in required) + "}"
    mapping = as_mapping(value)
    if mapping is None:
        raise BadValue(code, f"this must be a mapping, not {kind(value)}", shape)
    parts = {key: item for key, item in mapping.items() if item is not None}
    for key in parts:
        if key not in (known := required + optional):
            raise BadValue(code, f"{quoted(key)} is not one of {', '.join(known)}", shape)
    for key in required:
        if key not in parts:
            raise BadValue(code, f"it has no {key}", shape)
    return parts
