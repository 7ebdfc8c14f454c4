import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from importlib.metadata import version
from importlib.resources import files
from random import Random
from zoneinfo import ZoneInfo

import pytest
from croniter import CroniterBadDateError, croniter
from cronsim import CronSim, CronSimError
from hypothesis import given, settings
from hypothesis import strategies as st

from minionkit.jobs import Cron
from minionkit.jobs._problems import BadValue
from tests.jobs.times import BERLIN, EXTREMES, UTC, ZONES, at, runs, wall


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("4,20-50/15 9 * * *", ["2027-06-08 09:04", "2027-06-08 09:20", "2027-06-08 09:35"]),
        ("*/30 * * * * 12", ["2027-06-08 09:00:12", "2027-06-08 09:30:12"]),
        ("0 0 1 1 * 0 2030,2099", ["2030-01-01 00:00", "2099-01-01 00:00"]),
        ("0 0 L * *", ["2027-06-30 00:00", "2027-07-31 00:00"]),
        ("0 0 1,L 2 *", ["2028-02-01 00:00", "2028-02-29 00:00"]),
        ("0 0 LW * *", ["2027-06-30 00:00", "2027-07-30 00:00"]),
        ("0 0 1W 1,8 *", ["2027-08-02 00:00", "2028-01-03 00:00"]),
        ("0 0 * * fri#2", ["2027-06-11 00:00", "2027-07-09 00:00"]),
        ("0 0 * * L5", ["2027-06-25 00:00", "2027-07-30 00:00"]),
        ("0 0 13 * fri#2", ["2027-08-13 00:00", "2028-10-13 00:00"]),
        ("0 3 8-14 * tue#2", ["2027-07-13 03:00", "2027-08-10 03:00"]),
        ("0 3 20 * tue#2", ["2027-06-20 03:00", "2027-07-13 03:00"]),
        ("0 0 1,15W,L 8 *", ["2027-08-01 00:00", "2027-08-16 00:00", "2027-08-31 00:00"]),
        ("0 0 31 * L5", ["2027-12-31 00:00", "2028-03-31 00:00"]),
        ("0 0 15W * mon", ["2027-08-16 00:00", "2027-11-15 00:00"]),
        ("0 0 L * fri", ["2027-06-11 00:00", "2027-06-18 00:00"]),
        ("0 0 13 * fri", ["2027-06-11 00:00", "2027-06-13 00:00", "2027-06-18 00:00"]),
        ("0 0 */2 * mon", ["2027-06-21 00:00", "2027-07-05 00:00"]),
        ("0 0 */5 * 0-6", ["2027-06-11 00:00", "2027-06-16 00:00"]),
        ("0 0 30 2 mon", ["2028-02-07 00:00"]),
        ("0 0 * 2 sun#5", ["2032-02-29 00:00", "2060-02-29 00:00", "2088-02-29 00:00"]),
    ],
)
def test_runs(expression, expected):
    assert runs(Cron(expression), "2027-06-08 09:00", len(expected)) == expected


def test_the_longest_wait_between_runs_is_found():
    assert runs(Cron("0 0 * 2 sun#5"), "2088-03-01", 1) == ["2128-02-29 00:00"]
    assert Cron("0 0 * 2 sun#5").last_until(at("2128-02-28"), BERLIN) == at("2088-02-29")


def test_a_past_year_has_no_next_run():
    cron = Cron("* * * * * 0 2020")
    assert cron.next_after(at("2027-01-01"), BERLIN) is None
    assert cron.last_until(at("2027-01-01"), BERLIN) == at("2020-12-31 23:59")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("@hourly", "0 * * * *"),
        (" @Daily\n", "0  0\t* * *"),
        ("@weekly", "0 0 * * 7"),
        ("0 0 * January MONDAY-fri", "0 0 * 1 1-5"),
        ("0 0 ? * mon", "0 0 * * 1 0 *"),
        ("0 0 * * 7 0", "0 0 * * sun"),
        ("5-5 9-9 * * *", "5 9 * * *"),
        ("0 0 * * sun-sun", "0 0 * * 0"),
        ("0 0 * * 7-7", "0 0 * * 0"),
        ("0 0 * * 0-7", "0 0 * * *"),
        ("0 0 * * 1-7/2", "0 0 * * 1,3,5,0"),
        ("0 0 * * fri-mon", "0 0 * * 5,6,0,1"),
        ("0 0 13 * 0-6", "0 0 * * *"),
        ("59/15 * * * *", "59 * * * *"),
        ("10/20 * * * *", "10,30,50 * * * *"),
        ("0 23-3/2 * * *", "0 23,1,3 * * *"),
        ("0 0 29-L * *", "0 0 29-31 * *"),
        ("0 0 * * 5L", "0 0 * * L5"),
        ("*/60 */24 * * *", "*/60 0 * * *"),
        ("h * * * *", "H(0-59) * * * *"),
    ],
)
def test_spellings_of_one_expression_are_equal(one, other):
    assert Cron(one) == Cron(other)
    assert hash(Cron(one)) == hash(Cron(other))
    assert Cron(one).expression == one


def test_expressions_that_differ_only_over_daylight_saving_are_unequal():
    assert Cron("0 * * * *") != Cron("0 0-23 * * *")
    assert not Cron("0 * * * *").fixed_time
    assert Cron("0 0-23 * * *").fixed_time


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("75 9 * * *", "minute field cannot be '75'"),
        ("0 24 * * *", "hour field"),
        ("0 0 0 * *", "day-of-month field"),
        ("0 0 0 * * 0", "day-of-month field"),
        ("0 0 32W * *", "day-of-month field"),
        ("0 0 * 0 *", "month field"),
        ("0 0 * mon *", "month field"),
        ("0 0 * * 8", "day-of-week field"),
        ("0 0 * * fri#6", "day-of-week field"),
        ("0 0 12 * * ?", "seconds come sixth"),
        ("0 0 * * * 0 1969", "year field"),
        ("0 0 * * * 0 2031-2030", "earlier year first"),
        ("0 0 * * * 0 H", "year field"),
        ("1,,2 * * * *", "minute field"),
        ("\u0663 * * * *", "minute field"),
        ("*/0 * * * *", "must be 1 to 60"),
        ("*/90 * * * *", "use an interval"),
        ("R * * * *", "write H"),
        ("@reboot", "run_on_start"),
        ("@sometimes", "@hourly"),
        ("* * * *", "has 4"),
        ("", "has 0"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 29 2 * 0 2027", "never fires"),
        ("0 0 */31 * L5", "never fires"),
        ("0 0 H(28-30) 2 *", "never fires for some values of H"),
        ("0 0 31 H *", "never fires for some values of H"),
        pytest.param("1," * 600 + "1 * * * *", "not a cron expression", id="long"),
        (5, "not a cron expression"),
        (["* * * * *"], "not a cron expression"),
    ],
)
def test_refusals(expression, words):
    with pytest.raises(BadValue, match=words):
        Cron(expression)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("* * * * *", "every minute"),
        ("*/15 * * * *", "every 15 minutes from :00"),
        ("20 * * * *", "every hour at :20"),
        ("30 6,18 * * *", "every day at 06:30, 18:30"),
        ("0 9 * * 1-5", "every weekday at 09:00"),
        ("@weekly", "every Sunday at 00:00"),
        ("@monthly", "every month on day 1 at 00:00"),
        ("*/45 * * * *", "on cron '*/45 * * * *'"),
        ("0 0 1 * mon", "on cron '0 0 1 * mon'"),
        ("0 0 * * L5", "on cron '0 0 * * L5'"),
        ("H  * * * *", "on cron 'H * * * *'"),
    ],
)
def test_in_words(expression, words):
    assert str(Cron(expression)) == words


def test_h_spreads_seeds_over_its_range():
    cron = Cron("H(10-19) H/12 H * *")
    firsts = [wall(cron.next_after(-1, UTC, f"web-{n}"), UTC) for n in range(500)]
    assert cron.hashed
    assert {first.minute for first in firsts} == set(range(10, 20))
    assert {first.hour for first in firsts} == set(range(12))
    assert {first.day for first in firsts} == set(range(1, 29))


def test_h_is_the_same_in_every_process_and_release():
    assert runs(Cron("H H * * *"), "2027-06-08", 1, seed=["web-1"]) == ["2027-06-08 00:43"]


def test_a_seed_moves_nothing_without_h():
    assert not Cron("0 0 * * thu").hashed
    assert runs(Cron("@daily"), "2027-06-08", 1, seed=["web-1"]) == ["2027-06-09 00:00"]


@given(st.text(st.characters()))
def test_h_fires_for_every_seed(seed):
    cron = Cron("H/7 H(22-3) H/2 H H H")
    run = cron.next_after(0, BERLIN, seed)
    assert wall(run, BERLIN).hour in (22, 23, 0, 1, 2, 3)
    assert cron.last_until(run, BERLIN, seed) == run


def field(low, high, *special):
    span = st.lists(st.integers(low, high), min_size=2, max_size=2, unique=True).map(sorted)
    step = st.integers(2, high - low)
    term = st.one_of(
        st.integers(low, high).map(str),
        span.map(lambda ends: "{}-{}".format(*ends)),
        st.builds(lambda ends, n: f"{ends[0]}-{ends[1]}/{n}", span, step),
    )
    return st.one_of(
        st.sampled_from(["*", *special]),
        step.map("*/{}".format),
        st.lists(term, min_size=1, max_size=3).map(",".join),
    )


def expressions(*fields):
    return st.tuples(*fields).map(" ".join)


@settings(max_examples=200)
@given(
    # cronsim lets either day field match beside these forms, so they stand beside a star here.
    expressions(field(0, 59), field(0, 23), field(1, 31, "L"), field(1, 12), field(0, 7))
    | expressions(field(0, 59), st.just("3 LW"), field(1, 12), st.just("*"))
    | expressions(st.just("0 3 *"), field(1, 12), st.sampled_from(["5L", "1#2", "0#1,3"])),
    st.integers(0, 4 * 10**9),
)
def test_agrees_with_cronsim_in_both_directions(expression, t):
    start = datetime.fromtimestamp(t + 0.5, UTC)
    try:
        cron = Cron(expression)
    except BadValue:
        with pytest.raises((CronSimError, StopIteration)):
            next(CronSim(expression, start))
        return
    assert cron.next_after(t + 0.5, UTC) == next(CronSim(expression, start)).timestamp()
    earlier = CronSim(expression, datetime.fromtimestamp(t + 1, UTC), reverse=True)
    assert cron.last_until(t + 0.5, UTC) == next(earlier).timestamp()


@settings(max_examples=200)
@given(
    expressions(
        field(0, 59),
        field(0, 23),
        field(1, 28, "L", "15W", "1W"),
        field(1, 12),
        st.just("*"),
        field(0, 59),
    ),
    st.integers(0, 4 * 10**9),
)
def test_agrees_with_croniter_on_seconds_and_nearest_weekdays(expression, t):
    expected = croniter(expression, datetime.fromtimestamp(t, UTC)).get_next(float)
    assert Cron(expression).next_after(t, UTC) == expected


@pytest.mark.skipif(
    int(version("croniter").partition(".")[0]) < 8, reason="earlier releases drop one day field"
)
def test_agrees_with_croniter_on_relative_days():
    random, never = Random(18), 0
    pick, number = random.choice, random.randint
    for _ in range(100):
        day, weekday = number(1, 22), number(0, 5)
        days = ["*", "L", "*/3", f"{day}", f"{day}-{day + number(1, 9)}", f"{day},L", "1-31"]
        weekdays = ["*", "0-6", "*/2", f"{weekday}", f"{weekday}-6"]
        nearest = [f"{number(1, 31)}W"]
        nth = [f"{weekday}#{number(1, 5)}", f"L{weekday}", f"{weekday}#1,6#3", "mon-fri#2"]
        first, second = pick([(days, nth), (days, nth), (nearest, weekdays), (nearest, nth)])
        expression = f"0 3 {pick(first)} {pick(['*', '*', '2', '1-6'])} {pick(second)}"
        t = number(0, 2 * 10**9)
        theirs = croniter(expression, datetime.fromtimestamp(t, UTC))
        try:
            expected = [theirs.get_next(float) for _ in range(4)]
        except CroniterBadDateError:
            never += 1
            continue
        for run in expected:
            t = Cron(expression).next_after(t, UTC)
            assert t == run, expression
    assert never < 50


def test_any_text_is_refused_or_fires():
    random, accepted = Random(26), 0
    pieces = [*"*hlwr?#(),/-", "1", "5", "13", "31", "sun", "feb", "\x1b", "\u0663"]
    for _ in range(1000):
        fields = ["*"] * random.randint(5, 7)
        for index in random.sample(range(len(fields)), random.randint(1, 2)):
            fields[index] = "".join(random.choices(pieces, k=random.choice([1, 1, 2, 3])))
        try:
            cron, refusal = Cron(" ".join(fields)), ""
        except BadValue as error:
            refusal = str(error)
        assert refusal.isprintable()
        assert refusal or cron.next_after(-1, UTC) >= 0
        accepted += not refusal
    assert 50 < accepted < 950


@pytest.mark.parametrize("expression", ["* * * * * *", "0 0 29 2 *", "* 1 1 1 *", "H H * * H"])
@pytest.mark.parametrize("t", EXTREMES)
def test_any_instant_can_be_asked_about(expression, t):
    for zone in ZONES:
        after, before = Cron(expression).next_after(t, zone), Cron(expression).last_until(t, zone)
        assert t > 2e11 if after is None else after > t
        assert t < -6e10 if before is None else before <= t


def test_threads_and_zones_can_share_an_expression():
    cron = Cron("7 3 * * *")
    questions = [(1.8e9 + n * 7919 % 400_000, ZONES[n // 3 % 2]) for n in range(3000)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda question: cron.next_after(*question), questions))
    for (t, zone), answer in zip(questions, answers, strict=True):
        assert t < answer <= t + 86400
        assert str(wall(answer, zone).time()) == "03:07:00"


def test_survives_copying_and_other_processes():
    cron = Cron("0 9 * * *")
    with (files("tzdata") / "zoneinfo" / "UTC").open("rb") as file:
        cron.next_after(0, ZoneInfo.from_file(file))  # as the machine's may be; it has no pickle
    for twin in copy.deepcopy(cron), pickle.loads(pickle.dumps(cron)):
        assert twin == cron
        assert twin.next_after(0, UTC) == 9 * 3600
    error = pickle.loads(pickle.dumps(BadValue("code", "cause", "hint")))
    assert (str(error), error.code) == ("cause; hint", "code")
