"""The private names that other minionkit packages may import from `jobs`."""

from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._frozen import thaw
from minionkit.jobs._job import assemble
from minionkit.jobs._keys import KEYS, KNOWN, TRIGGER_KEYS, looks_like_job
from minionkit.jobs._parse import SETTINGS, check_job, check_options, check_settings, in_context
from minionkit.jobs._problems import Doubt, Severity
from minionkit.jobs._times.local_zone import local_zone
from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._times.zones import find_zone
from minionkit.jobs._to_spec import plain
from minionkit.jobs._validate.arguments import freeze
from minionkit.jobs._validate.signature import Functions
from minionkit.jobs._validate.values import flag

__all__ = [
    "KEYS",
    "KNOWN",
    "SETTINGS",
    "TRIGGER_KEYS",
    "UNITS",
    "BadValue",
    "Doubt",
    "Functions",
    "Severity",
    "assemble",
    "check_job",
    "check_options",
    "check_settings",
    "find_zone",
    "flag",
    "freeze",
    "in_context",
    "local_zone",
    "looks_like_job",
    "plain",
    "thaw",
]
