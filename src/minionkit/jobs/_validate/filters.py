"""Readers for the keys that limit or shift runs: windows, splay, explicit times, zone, timeout."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs._durations import duration_seconds
from minionkit.jobs._problems import BadValue, kind
from minionkit.jobs._suggest.times import renamed_keys, start_and_end
from minionkit.jobs._times.moment import Moment, parts_of, time_format
from minionkit.jobs._times.triggers import Splay
from minionkit.jobs._times.window import Window
from minionkit.jobs._times.zones import find_zone
from minionkit.jobs._validate.values import as_mapping, flag, number

MAX_TIMES = 10_000
_SECONDS_HINT = "write a bare number of seconds, or leave the key out"


def explicit_times(value: object) -> tuple[Moment, ...]:
    """Read dated times, each written alone or as Salt's `{time, time_fmt}`."""
    return tuple(sorted(set(read_times(value, _explicit_time)), key=str))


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


def read_times(value: object, read: Callable[[Any], Moment]) -> list[Moment]:
    """Read a time or a list of them. A fix for a list corrects every entry, or is not offered."""
    if not isinstance(value, list | tuple):
        return [read(value)]
    if len(value) > MAX_TIMES:
        raise BadValue("data-too-large", f"lists more than {MAX_TIMES:,} times", "use cron")
    moments, errors, fixed = [], [], list(value)
    for index, item in enumerate(value):
        try:
            moments.append(read(item))
        except BadValue as bad:
            errors.append(bad)
            fixed[index] = bad.fix
    if errors:
        message = "; ".join(dict.fromkeys(bad.message for bad in errors[:5]))
        fixable = all(bad.fix is not None for bad in errors)
        raise BadValue(errors[0].code, message, errors[0].hint, fix=fixed if fixable else None)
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
            message = f"{quoted(key)} is not one of {', '.join(known)}"
            raise BadValue(code, message, shape, fix=renamed_keys(parts, known))
    for key in required:
        if key not in parts:
            raise BadValue(code, f"it has no {key}", shape)
    return parts


def _ends(value: object, code: str, optional: tuple[str, ...] = ()) -> dict[str, Any]:
    try:
        return _parts(value, code, required=("start", "end"), optional=optional)
    except BadValue as bad:
        raise bad.replace(fix=bad.fix or start_and_end(value)) from None


def window(value: object) -> Window:
    """Read `{start, end, invert}`."""
    if isinstance(value, Window):
        if value.start is None or value.end is None:
            raise BadValue("bad-window", "the window lacks an end", "use `after` or `until`")
        return value
    entries = value if isinstance(value, list) else ()
    if sum(isinstance(each, Mapping) and len(each) > 1 for each in entries) > 1:
        hint = "keep one; `range` and `skip_during_range` combine, and cron can list hours"
        raise BadValue("bad-window", "this lists several windows, but takes only one", hint)
    parts = _ends(value, "bad-window", optional=("invert",))
    try:
        invert = flag(parts.get("invert", False))
    except BadValue as bad:
        raise bad.replace(fix=None if bad.fix is None else parts | {"invert": bad.fix}) from None
    try:
        start, end = read_times([parts["start"], parts["end"]], Moment.parse)
    except BadValue as bad:
        ends = start_and_end(bad.fix)
        raise bad.replace(fix=ends and parts | ends) from None
    found = Window(start, end, invert=invert)
    if parts_of(end).seconds is None:  # a bare day, which its author may mean to include
        day = str(end).removesuffix("T00:00:00").removesuffix(" 00:00")
        message = f"the window ends as {day} begins, so it leaves that day out"
        hint = f"write '{day} 24:00' to include the day, or '{day} 00:00' if this is what you mean"
        raise BadValue("window-excludes-day", message, hint, usable=found)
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
            fix=1 if value is True else duration_seconds(value) or start_and_end(value),
        )
    parts = _ends(value, "bad-splay")
    ends = {key: item if (found := number(item)) is None else found for key, item in parts.items()}
    try:
        return Splay(**ends)
    except BadValue as bad:
        spelt = {key: duration_seconds(item) or item for key, item in ends.items()}
        raise bad.replace(fix=bad.fix or spelt) from None


def timeout(value: object) -> float:
    """Read a number of seconds above 0. Text such as `10m` is refused, with a correction."""
    if (found := number(value)) is not None and found > 0:
        return found
    message = f"{quoted(value)} is not a number of seconds above 0"
    raise BadValue("bad-timeout", message, _SECONDS_HINT, fix=duration_seconds(value))


def duration(value: object) -> float:
    """Read a number of seconds above 0. Text such as `10m` is read too, with a warning."""
    if (found := number(value)) is not None and found > 0:
        return found
    if (spelt := duration_seconds(value)) and spelt > 0:
        message = f"this takes a bare number of seconds, and is read as {spelt}"
        raise BadValue("bad-duration", message, f"write {spelt}", fix=spelt, usable=spelt)
    raise BadValue("bad-duration", "this must be a number of seconds above 0", _SECONDS_HINT)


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
