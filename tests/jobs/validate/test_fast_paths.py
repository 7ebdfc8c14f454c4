"""The fast paths of validation repeat some limits, so they must agree with the general code."""

import math

import pytest

from minionkit.jobs import Cron, Every, InvalidJob, Job, Once, When, parse_job
from minionkit.jobs._frozen import exact
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times.triggers import UNITS
from minionkit.jobs._validate import arguments, trigger
from minionkit.jobs._validate.filters import MAX_TIMES

BITS, SHORT = arguments.MAX_INT_BITS, arguments._SHORT
SCALARS = [
    *(None, True, False, 0, -1, 1.0, 1e308, math.inf, math.nan, 2**BITS - 1, 2**BITS, -(2**BITS)),
    *("", "text", "\u00e9", "a\tb", "c:\tmp", "a\n", "\0", "\ud800", "x" * 10_001, b"x", (1,)),
    *("\U0001f600" * SHORT, "\U0001f600" * (SHORT + 1), "k" * (arguments.MAX_KEY + 1)),
]


def outcome(freeze, value):
    try:
        return exact(freeze(value))
    except BadValue as bad:
        return vars(bad)


@pytest.mark.parametrize("scalar", SCALARS, ids=range(len(SCALARS)))
def test_small_data_is_frozen_as_by_the_full_walk(scalar):
    for value in [scalar], [scalar] * (SHORT - 1), {"key": scalar}, {scalar: 1}:
        assert outcome(arguments.freeze, value) == outcome(arguments._Walk().run, value)


@pytest.mark.parametrize("key", [*UNITS, "cron"])
def test_a_single_trigger_key_is_read_as_by_the_general_code(key):
    longest = 1000 * 365 * 86400 // UNITS.get(key, 1)
    for value in -1, 0, 1, 90, longest, longest + 1, 2**64, True, 1.5, "5m", "@daily", "0 0 30 2 *":
        fast, slow = [], []
        found = trigger.read_trigger({key: value}, None, fast)
        assert (repr(found), fast) == (repr(trigger._any_trigger({key: value}, None, slow)), slow)


@pytest.mark.parametrize(
    "typed", [Every(hours=0.1), Cron("H 3 * * *"), When("5pm", "Friday"), Once("2030-01-01")]
)
@pytest.mark.parametrize("options", [{}, {"after": "6pm", "until": "7pm"}])
def test_a_typed_trigger_gives_the_same_job_as_its_spec(typed, options):
    built = Job("job", "test.ping", typed, **options)
    parsed = parse_job("job", built.to_spec())
    assert (built, built.warnings) == (parsed, parsed.warnings)


def test_a_typed_trigger_is_held_to_the_limit_on_times():
    times = [f"{n // 3600}:{n // 60 % 60:02}:{n % 60:02}am" for n in range(3600, 3601 + MAX_TIMES)]
    with pytest.raises(InvalidJob, match="data-too-large"):
        Job("job", "test.ping", When(*times))
