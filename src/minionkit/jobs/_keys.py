"""The table of a job's keys."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minionkit.jobs._frozen import EMPTY_DICT, EMPTY_LIST
from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._validate import filters, values
from minionkit.jobs._validate.signature import function_name


class Key(NamedTuple):
    """Which of a job's fields a key fills, how its value is read, and what its absence means."""

    field: str
    read: Callable[[Any], Any]
    default: Any = None


# The first key listed for a field is the one that to_spec() writes.
KEYS = {
    "function": Key("function", function_name),
    "func": Key("function", function_name),
    "fun": Key("function", function_name),
    "args": Key("args", values.data_list, EMPTY_LIST),
    "job_args": Key("args", values.data_list, EMPTY_LIST),
    "kwargs": Key("kwargs", values.data_mapping, EMPTY_DICT),
    "job_kwargs": Key("kwargs", values.data_mapping, EMPTY_DICT),
    "name": Key("group", values.label),
    "enabled": Key("enabled", values.flag, True),
    "dry_run": Key("dry_run", values.flag, False),
    "maxrunning": Key("maxrunning", values.count, 1),
    "run_on_start": Key("run_on_start", values.flag),
    "splay": Key("splay", filters.splay),
    "range": Key("range", filters.window),
    "skip_during_range": Key("skip_during_range", filters.window),
    "run_after_skip_range": Key("run_after_skip_range", values.flag, False),
    "after": Key("after", filters.bound),
    "until": Key("until", filters.bound),
    "run_explicit": Key("run_explicit", filters.explicit_times, ()),
    "skip_explicit": Key("skip_explicit", filters.explicit_times, ()),
    "timezone": Key("timezone", filters.timezone),
    "catch_up": Key("catch_up", values.flag, False),
    "timeout": Key("timeout", filters.timeout),
    "jid_include": Key("jid_include", values.flag, True),
    "return_job": Key("return_job", values.return_job, True),
    "returner": Key("returner", values.returners, ()),
    "return_config": Key("return_config", values.optional_label),
    "return_kwargs": Key("return_kwargs", values.data_mapping, EMPTY_DICT),
    "metadata": Key("metadata", values.data_mapping, EMPTY_DICT),
}
KEY_OF_FIELD = {rule.field: key for key, rule in reversed(KEYS.items())}
TRIGGER_KEYS = frozenset({*UNITS, "cron", "when", "once", "once_fmt"})
# Salt adds these, and keys that begin with an underscore, to the jobs that it saves or lists.
BOOKKEEPING = frozenset({"run", "saved"})
# Options of Salt's schedule.add, each with the value that asks for nothing special.
CALL_OPTIONS = {"persist": True, "offline": False, "test": False}
KNOWN = frozenset({*KEYS, *TRIGGER_KEYS, *BOOKKEEPING, *CALL_OPTIONS})


def looks_like_job(value: object) -> bool:
    """Whether `value` is a mapping that names a function."""
    return isinstance(value, Mapping) and any(key in value for key in ("function", "func", "fun"))
