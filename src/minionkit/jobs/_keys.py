"""The table of a job's keys. To add a key, add one field to `JobFields`.

Its reader, its default, the keyword of `Job()`, `to_spec()`, and the tables of the store and the
Salt linter all follow from that field. The trigger's keys are read by _validate/trigger.py.
"""

import datetime
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

import attrs

from minionkit.jobs._frozen import EMPTY_DICT, EMPTY_LIST, exact
from minionkit.jobs._function_names import function_name
from minionkit.jobs._times.moment import Moment
from minionkit.jobs._times.triggers import UNITS, Splay, Trigger
from minionkit.jobs._times.window import Window
from minionkit.jobs._validate import filters, values

# A "list" and a "mapping" hold the application's free-form data.
Kind = Literal["flag", "number", "text", "list", "mapping", "splay", "window", "time", "times"]
Time = str | datetime.datetime | datetime.date | datetime.time | Moment
_T = TypeVar("_T")


class Salt(enum.Flag):
    """How Salt 3008 treats one of its own keys."""

    PLAIN = 0
    NO_NULL = 1  # it does not take null as absent
    UNLISTED = 2  # schedule.list hides it
    NO_STATE = 4  # schedule.present drops it


@attrs.frozen
class Key:
    """One key of a spec."""

    kind: Kind
    read: Callable[[Any], Any]  # returns the field's value, or raises BadValue
    salt: Salt | str  # text marks our extension, and completes "Salt ignores it, and ..."
    names: tuple[str, ...] = ()  # if not just the field's name; to_spec() writes the first
    # A bad value only warns, and is kept in `extra`: Salt, or an earlier release, runs such a job.
    lenient: bool = False
    field: str = ""  # this and the rest are copied from the field
    default: Any = None
    accepts: object = None


class Accepts(Generic[_T]):
    """As a converter, tells type checkers what `Job()` accepts for a field. It is never called."""

    def __init__(self, value: _T) -> None: ...


def _unpack_keys(_: type, fields: "list[attrs.Attribute[Any]]") -> "list[attrs.Attribute[Any]]":
    """Move each field's Key from its annotation to its metadata, and compare data exactly."""
    for index, field in enumerate(fields):
        if field.name not in ("name", "trigger") and not field.metadata:
            hint, key = get_args(field.type)
            default = None if field.default is attrs.NOTHING else field.default
            accepts = field.converter and get_args(field.converter)[0]
            key = attrs.evolve(key, field=field.name, default=default, accepts=accepts)
            eq_key = exact if key.kind in ("list", "mapping") else None
            fields[index] = field.evolve(
                type=hint, eq_key=eq_key, converter=None, metadata={"key": key}
            )
    return fields


FUNCTION_KEYS = ("function", "func", "fun")
_DATA = Key("mapping", values.data_mapping, Salt.PLAIN)
_EXPLICIT = Key("times", filters.explicit_times, Salt.NO_NULL | Salt.UNLISTED | Salt.NO_STATE)


@attrs.frozen(slots=False, init=False, repr=False, eq=False, field_transformer=_unpack_keys)
class _PositionalFields:
    name: str
    function: Annotated[str, Key("text", function_name, Salt.NO_NULL, FUNCTION_KEYS)]
    trigger: Trigger


@attrs.frozen(
    slots=False, init=False, repr=False, eq=False, field_transformer=_unpack_keys, kw_only=True
)
class JobFields(_PositionalFields):
    """The optional fields of a Job, each with the key that fills it."""

    args: Annotated[
        Sequence[Any], Key("list", values.data_list, Salt.NO_NULL, ("args", "job_args"))
    ] = EMPTY_LIST
    kwargs: Annotated[
        Mapping[str, Any],
        Key("mapping", values.data_mapping, Salt.NO_NULL, ("kwargs", "job_kwargs")),
    ] = EMPTY_DICT
    group: Annotated[str | None, Key("text", values.label, Salt.NO_NULL, ("name",))] = None
    enabled: Annotated[bool, Key("flag", values.flag, Salt.NO_NULL)] = True
    dry_run: Annotated[bool, Key("flag", values.flag, Salt.UNLISTED | Salt.NO_STATE)] = False
    maxrunning: Annotated[int, Key("number", values.count, Salt.NO_NULL)] = 1
    run_on_start: Annotated[bool | None, Key("flag", values.flag, Salt.NO_NULL)] = None
    splay: Annotated[Splay | None, Key("splay", filters.splay, Salt.PLAIN)] = attrs.field(
        default=None, converter=Accepts[Splay | float | None]
    )
    range: Annotated[Window | None, Key("window", filters.window, Salt.NO_NULL)] = None
    skip_during_range: Annotated[Window | None, Key("window", filters.window, Salt.PLAIN)] = None
    run_after_skip_range: Annotated[bool, Key("flag", values.flag, Salt.NO_STATE)] = False
    after: Annotated[Moment | None, Key("time", filters.bound, Salt.NO_NULL)] = attrs.field(
        default=None, converter=Accepts[Time | None]
    )
    until: Annotated[Moment | None, Key("time", filters.bound, Salt.NO_NULL)] = attrs.field(
        default=None, converter=Accepts[Time | None]
    )
    run_explicit: Annotated[tuple[Moment, ...], _EXPLICIT] = attrs.field(
        default=(), converter=Accepts[Sequence[Time]]
    )
    skip_explicit: Annotated[tuple[Moment, ...], _EXPLICIT] = attrs.field(
        default=(), converter=Accepts[Sequence[Time]]
    )
    timezone: Annotated[
        str | None, Key("text", filters.timezone, "uses the minion's local time")
    ] = attrs.field(default=None, converter=Accepts[str | datetime.tzinfo | None])
    catch_up: Annotated[bool, Key("flag", values.flag, "never makes up a run that was missed")] = (
        False
    )
    timeout: Annotated[
        float | None, Key("number", filters.timeout, "lets the job run for as long as it likes")
    ] = None
    max_late: Annotated[
        float | None, Key("number", filters.duration, "runs the job however late", lenient=True)
    ] = None
    retries: Annotated[int, Key("number", values.retries, "never retries", lenient=True)] = 0
    retry_delay: Annotated[
        float, Key("number", filters.duration, "never retries", lenient=True)
    ] = 60.0
    jid_include: Annotated[bool, Key("flag", values.flag, Salt.NO_NULL, lenient=True)] = True
    return_job: Annotated[
        bool | Literal["nocache"], Key("flag", values.return_job, Salt.PLAIN, lenient=True)
    ] = True
    returner: Annotated[
        tuple[str, ...], Key("text", values.returners, Salt.PLAIN, lenient=True)
    ] = attrs.field(default=(), converter=Accepts[str | Sequence[str]])
    return_config: Annotated[str | None, Key("text", values.optional_label, Salt.PLAIN)] = None
    return_kwargs: Annotated[Mapping[str, Any], _DATA] = EMPTY_DICT
    metadata: Annotated[Mapping[str, Any], attrs.evolve(_DATA, lenient=True)] = EMPTY_DICT


KEYS: dict[str, Key] = {
    name: key
    for field in attrs.fields(JobFields)
    for key in field.metadata.values()
    for name in key.names or (field.name,)
}
KEY_OF_FIELD = {key.field: (key.names or (name,))[0] for name, key in KEYS.items()}
TRIGGER_KEYS = frozenset({*UNITS, "cron", "when", "once", "once_fmt"})
# Salt adds these, and keys that begin with an underscore, to the jobs that it saves or lists.
BOOKKEEPING = frozenset({"run", "saved"})
# Options of Salt's schedule.add, each with the value that asks for nothing special.
CALL_OPTIONS = {"persist": True, "offline": False, "test": False}
KNOWN = frozenset({*KEYS, *TRIGGER_KEYS, *BOOKKEEPING, *CALL_OPTIONS})
INTERNAL_PREFIX = "__"  # begins the name of one of the agent's own jobs


def looks_like_job(value: object) -> bool:
    """Whether `value` is a mapping that names a function."""
    return isinstance(value, Mapping) and any(key in value for key in FUNCTION_KEYS)
