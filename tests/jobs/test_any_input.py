"""Properties that hold whatever is passed in."""

import datetime
import json

import attrs
from hypothesis import given, settings
from hypothesis import strategies as st

from minionkit.jobs import Splay, Window, parse_job, parse_schedule
from minionkit.jobs._keys import KNOWN, SETTINGS

LIKELY = [
    *(None, True, False, 0, 1, 5, 1020, -1, 0.5, 1e308, float("nan"), 10**5000, "", "5", "5m"),
    *("a.b", "a.c x y=1", "a.b(1)", "ping", "c:\tmp", "\ud800", "yes", "a=1", "UTC", "Berlin"),
    *("None", "9am, 5pm", "1-9", "'* * * * *'", 1893456000, ("a.b", 1), {"a.b": [{1: 1}]}),
    *("9am", "5pm", "Friday", "31st", "Feb 29", "2030-01-01", "2031-01-01T09:00:00+02:00", "tea"),
    *("0001-01-01", "9999-12-31 23:59", "9am-5pm", "0 3 * * *", "H * * * *", "%Y-%m-%d", b"x"),
    *(datetime.datetime.max, datetime.date(2030, 1, 1), datetime.time(9), datetime.timedelta(1)),
    *(datetime.timezone.utc, Splay(1, 2), Window("9am", "5pm"), object(), frozenset([1]), 1j),
]
scalars = st.integers(0, len(LIKELY) - 1).map(lambda at: LIKELY[at]) | st.text(max_size=6)
names = scalars.filter(lambda each: not isinstance(each, dict))
inner_keys = st.sampled_from(["start", "end", "invert", "time", "time_fmt", "from", "y", 1, None])
values = st.one_of(
    scalars,
    st.fixed_dictionaries({"start": scalars, "end": scalars}),
    st.recursive(
        scalars,
        lambda each: st.lists(each, max_size=3) | st.dictionaries(inner_keys, each, max_size=3),
        max_leaves=4,
    ),
)
MISPLACED = ("start", "end", "invert", "a.b", "hour", "minute", "interval")
keys = st.sampled_from(
    [*sorted(KNOWN), "minuets", "every", "owner", "_x", "tz", "skip_function", 1, *MISPLACED]
)
bases = st.sampled_from([{}, {"minutes": 5}, {"cron": "0 3 * * *"}, {"when": "5pm"}])
specs = st.builds(
    lambda base, more: {"function": "a.b", **base, **more},
    bases,
    st.dictionaries(keys, values, max_size=3),
)
options = st.sampled_from(
    [{}, {"functions": {"a.b": lambda *args, yy=0: None}, "whens": {"tea": "4pm", "ping": [1]}}]
)


def check(schedule, options):
    for problem in schedule.problems:
        assert str(problem).isprintable()
        assert problem.message
        assert problem.hint
        if problem.suggestion is not None:
            fixed = json.loads(json.dumps(problem.suggestion))
            again = parse_schedule(fixed if problem.job is None else {"job": fixed}, **options)
            assert [each for each in again.problems if each.severity == "error"] == []
    for name, job in schedule.jobs.items():
        stored = json.dumps(job.to_spec(), allow_nan=False, ensure_ascii=False).encode()
        again = parse_job(name, json.loads(stored), **options)
        assert (again, hash(again), again.to_spec()) == (job, hash(job), job.to_spec())
        assert attrs.evolve(job) == job


@settings(max_examples=600)
@given(specs, options)
def test_a_spec_gives_a_job_that_round_trips_or_errors_whose_suggestion_parses(spec, options):
    schedule = parse_schedule({"job": spec}, **options)
    refused = any(problem.severity == "error" for problem in schedule.problems)
    assert refused != bool(schedule.jobs)
    check(schedule, options)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from([*SETTINGS]) | names, values | specs, max_size=3), options)
def test_no_entry_affects_its_neighbour(entries, options):
    schedule = parse_schedule(entries | {"neighbour": {"function": "a.b", "days": 1}}, **options)
    assert "neighbour" in schedule.jobs
    check(schedule, options)
