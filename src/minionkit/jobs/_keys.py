"""The keys of a spec, with their readers, and how values are written back under them."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from minionkit.jobs import _values
from minionkit.jobs._data import MAPPINGS
from minionkit.jobs._functions import function_name
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment, time_format
from minionkit.jobs._times.triggers import UNITS, Splay
from minionkit.jobs._times.window import Window

Spec = Mapping[Any, Any]
Fields = dict[str, Any]  # what has been read, by field of Job; None stands for a bad value
Patch = dict[Any, Any]  # the keys to change in a spec; None deletes a key


class Key(NamedTuple):
    """A key of a spec, with the field of a job that it fills."""

    field: str
    # A "list" and a "mapping" hold the application's free-form data.
    kind: Literal["flag", "number", "text", "list", "mapping", "splay", "window", "time", "times"]
    read: Callable[[Any], Any]
    # A bad value only warns, and is kept in `extra`: the job can run without it, and a stored
    # job may have had the key, with another meaning, before minionkit knew it.
    lenient: bool = False
    extension: bool = False  # Salt lacks it


_FIELDS = (
    Key("function", "text", function_name),
    Key("args", "list", _values.data_list),
    Key("kwargs", "mapping", _values.data_mapping),
    Key("group", "text", _values.label),
    Key("enabled", "flag", _values.flag),
    Key("dry_run", "flag", _values.flag),
    Key("maxrunning", "number", _values.maxrunning),
    Key("run_on_start", "flag", _values.flag),
    Key("splay", "splay", _values.splay),
    Key("range", "window", _values.window),
    Key("skip_during_range", "window", _values.window),
    Key("run_after_skip_range", "flag", _values.flag),
    Key("after", "time", _values.bound),
    Key("until", "time", _values.bound),
    Key("run_explicit", "times", _values.explicit_times),
    Key("skip_explicit", "times", _values.explicit_times),
    Key("timezone", "text", _values.timezone, extension=True),
    Key("catch_up", "flag", _values.flag, extension=True),
    Key("timeout", "number", _values.timeout, extension=True),
    Key("max_late", "number", _values.duration, lenient=True, extension=True),
    Key("retries", "number", _values.count, lenient=True, extension=True),
    Key("retry_delay", "number", _values.duration, lenient=True, extension=True),
    Key("jid_include", "flag", _values.flag, lenient=True),
    Key("return_job", "flag", _values.return_job, lenient=True),
    Key("returner", "text", _values.returners, lenient=True),
    Key("return_config", "text", _values.optional_label, lenient=True),
    Key("return_kwargs", "mapping", _values.data_mapping, lenient=True),
    Key("metadata", "mapping", _values.data_mapping, lenient=True),
)
FUNCTION_KEYS = ("function", "func", "fun")
# The fields that have other keys than their own name. `Job.to_spec` writes the first.
_SPELLINGS = {
    "function": FUNCTION_KEYS,
    "args": ("args", "job_args"),
    "kwargs": ("kwargs", "job_kwargs"),
    "group": ("name",),
}
KEYS_OF_FIELD = {each.field: _SPELLINGS.get(each.field, (each.field,)) for each in _FIELDS}
# These spell the field `trigger` together.
_TRIGGER = (
    *(Key(unit, "number", _values.amount) for unit in UNITS),
    Key("cron", "text", Cron),
    Key("when", "times", _values.when),
    Key("once", "time", _values.once),
    Key("once_fmt", "text", time_format),
)
TRIGGER_KEYS = frozenset(each.field for each in _TRIGGER)
KEYS = {key: each for each in _FIELDS for key in KEYS_OF_FIELD[each.field]}
KEYS |= {each.field: each for each in _TRIGGER}
LENIENT = frozenset(key for key, each in KEYS.items() if each.lenient)
# Salt adds these, and keys that begin with an underscore, to the jobs that it saves or lists.
BOOKKEEPING = frozenset({"run", "saved"})
# Options of Salt's schedule.add, each with the value that asks for nothing special.
CALL_OPTIONS = {"persist": True, "offline": False, "test": False}
KNOWN = frozenset({*KEYS, *BOOKKEEPING, *CALL_OPTIONS})
SETTINGS = ("enabled", "splay", "skip_during_range", "skip_function")  # names that are not jobs
# These two settings forbid runs. If one cannot be read, running could do what was forbidden.
FORBID_RUNS = ("enabled", "skip_during_range")
RETRY_DELAY = 60.0


def looks_like_job(value: object) -> bool:
    """Whether `value` is a mapping that names a function."""
    return isinstance(value, MAPPINGS) and not value.keys().isdisjoint(FUNCTION_KEYS)


def key_for(name: str, spec: Spec) -> str:
    """Return the spelling that `spec` uses for the key `name`, or else `name`."""
    keys = _SPELLINGS.get(KEYS[name].field, ()) if name in KEYS else ()
    return next((key for key in keys if spec.get(key) is not None), name)


def plain(value: Any) -> Any:
    """Return a value that has passed its reader as plain, unshared, JSON-safe data."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, Window):
        ends = {"start": str(value.start), "end": str(value.end)}
        return ends | {"invert": True} if value.invert else ends
    if isinstance(value, Splay):
        is_usual = value.start == (1 if value.end >= 1 else 0)
        return value.end if is_usual else {"start": value.start, "end": value.end}
    if isinstance(value, datetime.date | datetime.time):
        return str(Moment.parse(value))
    if isinstance(value, datetime.timedelta):
        return _values.duration_seconds(value)
    return str(value) if isinstance(value, Moment | datetime.tzinfo) else value
