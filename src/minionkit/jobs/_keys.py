"""The table of a job's keys. To add a key, add one field to `JobFields`.

Its reader, its default, the keyword of `Job()`, `to_spec()`, and the tables of the store and the
Salt linter all follow from that field. The trigger's keys are read by _validate/trigger.py.
"""
# ruff: noqa: RUF009  (_option returns an attrs field, not a shared default)

import datetime
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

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
    field: str = ""  # this and the default are copied from the field
    default: Any = None

    @property
    def extension(self) -> bool:
        """Whether Salt lacks this key."""
        return isinstance(self.salt, str)


def _option(default: object, key: Key) -> Any:
    """Declare an optional field, and the key that fills it."""
    eq = exact if key.kind in ("list", "mapping") else True
    return attrs.field(default=default, eq=eq, metadata={"key": key})


# These converters change nothing. They tell mypy that `Job()` accepts more types than it holds.
# mypy sees a converter only in a direct call of attrs.field(), so these fields skip _option().
def _splay(value: Splay | float | None) -> Any:
    return value


def _time(value: Time | None) -> Any:
    return value


def _times(value: Sequence[Time]) -> Any:
    return value


def _zone(value: str | datetime.tzinfo | None) -> Any:
    return value


def _names(value: str | Sequence[str]) -> Any:
    return value


FUNCTION_KEYS = ("function", "func", "fun")
_FLAG = Key("flag", values.flag, Salt.NO_NULL)
_BOUND = Key("time", filters.bound, Salt.NO_NULL)
_EXPLICIT = Key("times", filters.explicit_times, Salt.NO_NULL | Salt.UNLISTED | Salt.NO_STATE)


@attrs.frozen(slots=False, init=False, repr=False, eq=False)
class _PositionalFields:
    name: str
    function: str = attrs.field(
        metadata={"key": Key("text", function_name, Salt.NO_NULL, FUNCTION_KEYS)}
    )
    trigger: Trigger


@attrs.frozen(slots=False, init=False, repr=False, eq=False, kw_only=True)
class JobFields(_PositionalFields):
    """The optional fields of a Job, each with the key that fills it."""

    args: Sequence[Any] = _option(
        EMPTY_LIST, Key("list", values.data_list, Salt.NO_NULL, ("args", "job_args"))
    )
    kwargs: Mapping[str, Any] = _option(
        EMPTY_DICT, Key("mapping", values.data_mapping, Salt.NO_NULL, ("kwargs", "job_kwargs"))
    )
    group: str | None = _option(None, Key("text", values.label, Salt.NO_NULL, ("name",)))
    enabled: bool = _option(True, _FLAG)
    dry_run: bool = _option(False, Key("flag", values.flag, Salt.UNLISTED | Salt.NO_STATE))
    maxrunning: int = _option(1, Key("number", values.count, Salt.NO_NULL))
    run_on_start: bool | None = _option(None, _FLAG)
    splay: Splay | None = attrs.field(
        default=None, converter=_splay, metadata={"key": Key("splay", filters.splay, Salt.PLAIN)}
    )
    range: Window | None = _option(None, Key("window", filters.window, Salt.NO_NULL))
    skip_during_range: Window | None = _option(None, Key("window", filters.window, Salt.PLAIN))
    run_after_skip_range: bool = _option(False, Key("flag", values.flag, Salt.NO_STATE))
    after: Moment | None = attrs.field(default=None, converter=_time, metadata={"key": _BOUND})
    until: Moment | None = attrs.field(default=None, converter=_time, metadata={"key": _BOUND})
    run_explicit: tuple[Moment, ...] = attrs.field(
        default=(), converter=_times, metadata={"key": _EXPLICIT}
    )
    skip_explicit: tuple[Moment, ...] = attrs.field(
        default=(), converter=_times, metadata={"key": _EXPLICIT}
    )
    timezone: str | None = attrs.field(
        default=None,
        converter=_zone,
        metadata={"key": Key("text", filters.timezone, "uses the minion's local time")},
    )
    catch_up: bool = _option(
        False, Key("flag", values.flag, "never makes up a run that was missed")
    )
    timeout: float | None = _option(
        None, Key("number", filters.timeout, "lets the job run for as long as it likes")
    )
    max_late: float | None = _option(
        None, Key("number", filters.duration, "runs the job however late", lenient=True)
    )
    retries: int = _option(0, Key("number", values.retries, "never retries", lenient=True))
    retry_delay: float = _option(
        60.0, Key("number", filters.duration, "never retries", lenient=True)
    )
    jid_include: bool = _option(True, Key("flag", values.flag, Salt.NO_NULL, lenient=True))
    return_job: bool | Literal["nocache"] = _option(
        True, Key("flag", values.return_job, Salt.PLAIN, lenient=True)
    )
    returner: tuple[str, ...] = attrs.field(
        default=(),
        converter=_names,
        metadata={"key": Key("text", values.returners, Salt.PLAIN, lenient=True)},
    )
    return_config: str | None = _option(
        None, Key("text", values.optional_label, Salt.PLAIN, lenient=True)
    )
    return_kwargs: Mapping[str, Any] = _option(
        EMPTY_DICT, Key("mapping", values.data_mapping, Salt.PLAIN, lenient=True)
    )
    metadata: Mapping[str, Any] = _option(
        EMPTY_DICT, Key("mapping", values.data_mapping, Salt.PLAIN, lenient=True)
    )


KEYS: dict[str, Key] = {
    name: attrs.evolve(key, field=each.name, default=each.default if each.kw_only else None)
    for each in attrs.fields(JobFields)
    for key in each.metadata.values()
    for name in key.names or (each.name,)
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
