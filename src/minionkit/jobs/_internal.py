"""The private names that other minionkit packages may import from `jobs`."""

from minionkit.jobs._bad_value import BadValue, ignoring_warning
from minionkit.jobs._durations import duration_seconds
from minionkit.jobs._frozen import thaw
from minionkit.jobs._job import check_job, check_options, with_settings
from minionkit.jobs._keys import (
    FUNCTION_KEYS,
    INTERNAL_PREFIX,
    KEYS,
    KNOWN,
    TRIGGER_KEYS,
    Salt,
    looks_like_job,
)
from minionkit.jobs._problems import Severity
from minionkit.jobs._schedule import in_context
from minionkit.jobs._settings import SETTINGS, check_settings
from minionkit.jobs._times.local_zone import local_zone
from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._times.zones import find_zone
from minionkit.jobs._to_spec import SALT_TIME_FORMAT, plain
from minionkit.jobs._validate.arguments import freeze
from minionkit.jobs._validate.never_runs import filter_gates
from minionkit.jobs._validate.signature import Functions, check_call
from minionkit.jobs._validate.values import flag

__all__ = [
    "FUNCTION_KEYS",
    "INTERNAL_PREFIX",
    "KEYS",
    "KNOWN",
    "SALT_TIME_FORMAT",
    "SETTINGS",
    "TRIGGER_KEYS",
    "UNITS",
    "BadValue",
    "Functions",
    "Salt",
    "Severity",
    "check_call",
    "check_job",
    "check_options",
    "check_settings",
    "duration_seconds",
    "filter_gates",
    "find_zone",
    "flag",
    "freeze",
    "ignoring_warning",
    "in_context",
    "local_zone",
    "looks_like_job",
    "plain",
    "thaw",
    "with_settings",
]
