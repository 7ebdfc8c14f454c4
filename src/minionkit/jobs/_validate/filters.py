"""Readers for the keys about time, which give triggers, windows and moments."""

import datetime
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._problems import Doubt, kind, nearest
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment, parts_of, time_format
from minionkit.jobs._times.moment_syntax import HINT
from minionkit.jobs._times.triggers import UNITS, Once, Splay, When
from minionkit.jobs._times.window import Window
from minionkit.jobs._times.zones import find_zone
from minionkit.jobs._validate.values import as_mapping, flag, number

MAX_TIMES = 10_000
_UNIT_WORDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}


def spelt_seconds(value: object) -> float | None:
    """Return the seconds in text such as `5m`, `1h 30m` or `every hour`, or None."""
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


def in_largest_unit(seconds: float) -> dict[str, float]:
    """Spell an interval with the one key that holds it as the smallest whole number."""
    for unit, size in reversed(UNITS.items()):
        if seconds % size == 0:
            return {unit: int(seconds // size)}
    return {"seconds": seconds}


def amount(value: object) -> float:
    """Read one of an interval's units."""
    found = number(value)
    if found is not None and found >= 0:
        return found
    raise BadValue(
        "bad-interval",
        f"{quoted(value)} is not a number of 0 or more",
        "write a bare number; the key (seconds, minutes, hours or days) gives the unit",
    )


_shared_cron = functools.lru_cache(maxsize=1024)(Cron)


def cron(value: Any) -> Cron:
    """Read a cron expression."""
    if not isinstance(value, str):
        return Cron(value)  # which says what is wrong
    try:
        return _shared_cron(str.__str__(value))
    except BadValue as bad:
        # The quotes and backslashes of a shell, and spaces after commas.
        tidied = re.sub(r"""['"`\\\u2018\u2019\u201c\u201d]|(?<=,) +""", "", value)
        raise BadValue(
            bad.code, bad.message, bad.hint, fix=None if tidied == value else tidied
        ) from None


def when(value: object, whens: Mapping[str, Any] | None) -> When:
    """Read a time or a list of times, any of which may be one of the caller's aliases."""
    aliases = whens or {}

    def entry(item: Any) -> Moment:
        if not isinstance(item, str):
            return Moment.parse(item)
        try:
            return Moment.parse(aliases.get(item, item))
        except BadValue as bad:
            if item in aliases:
                message = f"the alias {quoted(item)} is not usable: {bad.message}"
                raise BadValue(bad.code, message, "correct it in `whens`") from None
            if alias := nearest(item, (each for each in aliases if isinstance(each, str)), 0.8):
                hint = f"did you mean the alias {quoted(alias)}?"
                raise BadValue(bad.code, bad.message, hint, fix=alias) from None
            if bad.hint == HINT and re.fullmatch(r"[A-Za-z _-]+", item):
                raise BadValue(bad.code, bad.message, f"{HINT}, or define it in `whens`") from None
            raise

    try:
        return When(*_each(value, entry))
    except BadValue as bad:
        fix = bad.fix or _listed_times(value)
        raise BadValue(bad.code, bad.message, bad.hint, fix=fix) from None


def _listed_times(value: object) -> list[str] | None:
    """Take `6am, 6pm` apart. Not `Monday, Friday 5pm`, where the days share the time."""
    if not isinstance(value, str) or len(value) > 1000:
        return None
    times = re.split(r"\s*(?:,|;|\band\b)\s*", value.strip())
    alike = len({bool(re.match(r"\d\d?(:| ?[ap]m)", each, re.IGNORECASE)) for each in times}) == 1
    timed = all(re.search(r"\d(:\d\d| ?[ap]m)", each, re.IGNORECASE) for each in times)
    return times if len(times) > 1 and alike and timed else None


def once(value: Any, fmt: str | None) -> Once:
    """Read the time of a single run."""
    if isinstance(value, list | tuple):
        hint = "write one time, or list several under `when`"
        fix = value[0] if len(value) == 1 else None
        raise BadValue("bad-time", "this must be one time, not a list", hint, fix=fix)
    return Once(Moment.parse(value, fmt))


def explicit_times(value: object) -> tuple[Moment, ...]:
    """Read dated times, each written alone or as Salt's `{time, time_fmt}`."""
    return tuple(sorted(set(_each(value, _explicit_time)), key=str))


def _explicit_time(item: Any) -> Moment:
    if isinstance(item, Mapping):
        parts = _parts(item, "bad-time", required=("time",), optional=("time_fmt",))
        fmt = time_format(parts["time_fmt"]) if "time_fmt" in parts else None
        found = Moment.parse(parts["time"], fmt)
    else:
        found = Moment.parse(item)
    if not found.dated:
        message = f"{quoted(str(found))} has no date, so it does not name one run"
        raise BadValue("bad-time", message, "write a date and time, such as '2030-04-16T12:50:00'")
    return found


def _each(value: object, read: Callable[[Any], Moment]) -> list[Moment]:
    """Read a time or a list of them. A fix for a list corrects every entry, or is not offered."""
    if not isinstance(value, list | tuple):
        return [read(value)]
    if len(value) > MAX_TIMES:
        raise BadValue("data-too-large", f"lists more than {MAX_TIMES:,} times", "use cron")
    moments, faults, fixed = [], [], list(value)
    for index, item in enumerate(value):
        try:
            moments.append(read(item))
        except BadValue as bad:
            faults.append(bad)
            fixed[index] = bad.fix
    if faults:
        message = "; ".join(dict.fromkeys(bad.message for bad in faults[:5]))
        fixable = all(bad.fix is not None for bad in faults)
        raise BadValue(faults[0].code, message, faults[0].hint, fix=fixed if fixable else None)
    return moments


def _parts(
    value: object, code: str, *, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Read a small mapping with fixed keys. An unknown one is refused: it would be ignored."""
    shape = "write it as {" + ", ".join(f"{key}: ..." for key in required) + "}"
    mapping = as_mapping(value)
    if mapping is None:
        raise BadValue(code, f"this must be a mapping, not {kind(value)}", shape)
    parts = {key: item for key, item in mapping.items() if item is not None}
    known = required + optional
    for key in parts:
        if key not in known:
            raise BadValue(
                code,
                f"{quoted(key)} is not one of {', '.join(known)}",
                shape,
                fix=_respelt(parts, known),
            )
    for key in required:
        if key not in parts:
            raise BadValue(code, f"it has no {key}", shape)
    return parts


def _respelt(parts: dict[Any, Any], known: tuple[str, ...]) -> dict[str, Any] | None:
    if len(parts) > len(known):
        return None
    synonyms = {"from": "start", "begin": "start", "min": "start"}
    synonyms |= {"to": "end", "stop": "end", "until": "end", "max": "end"}
    names = [
        synonyms.get(key) or nearest(key, known) if isinstance(key, str) else None for key in parts
    ]
    fixed = {name: item for name, item in zip(names, parts.values(), strict=True) if name in known}
    return fixed if len(fixed) == len(parts) else None


def _pair(value: object) -> dict[str, Any] | None:
    """Find the two ends in `9am-10am`, `9am to 10am` or `[9am, 10am]`, as a suggestion."""
    if isinstance(value, str) and len(value) < 200:
        ends = re.split(r"\s+(?:-|to|until)\s+|\s*(?:\u2013|\u2014|\.\.)\s*", value.strip())
        ends = ends if len(ends) == 2 else value.strip().split("-")
        value = [int(end) if end.isascii() and end.isdigit() else end for end in ends]
    if not isinstance(value, list | tuple) or len(value) != 2:
        return None
    scalars = all(isinstance(end, str | int | float | datetime.date) for end in value)
    return {"start": value[0], "end": value[1]} if scalars else None


def _ends(value: object, code: str, optional: tuple[str, ...] = ()) -> dict[str, Any]:
    try:
        return _parts(value, code, required=("start", "end"), optional=optional)
    except BadValue as bad:
        raise BadValue(code, bad.message, bad.hint, fix=bad.fix or _pair(value)) from None


def window(value: object) -> Window:
    """Read `{start, end, invert}`."""
    if isinstance(value, Window):
        if value.start is None or value.end is None:
            raise BadValue("bad-window", "the window lacks an end", "use `after` or `until`")
        return value
    if (
        isinstance(value, list)
        and sum(isinstance(each, Mapping) and len(each) > 1 for each in value) > 1
    ):
        hint = "keep one; `range` and `skip_during_range` combine, and cron can list hours"
        raise BadValue("bad-window", "this lists several windows, but takes only one", hint)
    parts = _ends(value, "bad-window", optional=("invert",))
    invert = flag(parts.get("invert", False))
    try:
        start, end = _each([parts["start"], parts["end"]], Moment.parse)
    except BadValue as bad:
        ends = _pair(bad.fix)
        raise BadValue(bad.code, bad.message, bad.hint, fix=ends and parts | ends) from None
    found = Window(start, end, invert=invert)
    if parts_of(end).seconds is None:  # a bare day, which its author may mean to include
        day = str(end).removesuffix("T00:00:00").removesuffix(" 00:00")
        message = f"the window ends as {day} begins, so it leaves that day out"
        hint = f"write '{day} 24:00' to include the day, or '{day} 00:00' if this is what you mean"
        raise Doubt("window-excludes-day", message, hint, value=found)
    return found


def bound(value: object) -> Moment:
    """Read `after` or `until`, each of which acts as a window with one end."""
    moment = Moment.parse(value)
    Window(moment, None)  # which refuses a day that does not come in every month
    return moment


def splay(value: object) -> Splay:
    """Read the longest delay in seconds, or `{start, end}`."""
    if isinstance(value, Splay):
        return value
    if value is False:
        return Splay(0, 0)
    if (longest := number(value)) is not None:
        return Splay(1 if longest >= 1 else 0, longest)  # Salt draws from 1 to N
    if not isinstance(value, Mapping | list | tuple):
        raise BadValue(
            "bad-splay",
            f"{quoted(value)} is not a number of seconds",
            "write the longest delay in seconds, or {start: 10, end: 15}",
            fix=spelt_seconds(value) or _pair(value),
        )
    parts = _ends(value, "bad-splay")
    ends = {key: item if (found := number(item)) is None else found for key, item in parts.items()}
    try:
        return Splay(**ends)
    except BadValue as bad:
        spelt = {key: spelt_seconds(item) or item for key, item in ends.items()}
        raise BadValue(bad.code, bad.message, bad.hint, fix=bad.fix or spelt) from None


def timeout(value: object) -> float:
    """Read a number of seconds above 0."""
    found = number(value)
    if found is not None and found > 0:
        return found
    raise BadValue(
        "bad-timeout",
        f"{quoted(value)} is not a number of seconds above 0",
        "write a bare number of seconds, or leave the key out",
        fix=spelt_seconds(value),
    )


def timezone(value: Any) -> str:
    """Read the name of a time zone. A ZoneInfo stands for its name."""
    name = getattr(value, "key", value) if isinstance(value, datetime.tzinfo) else value
    if name is datetime.timezone.utc:
        return "UTC"
    if not isinstance(name, str):
        message = f"this must be the name of a time zone, not {kind(name)}"
        raise BadValue("unknown-timezone", message, "write a name such as 'Europe/Berlin'")
    find_zone(name)
    return str.__str__(name)
