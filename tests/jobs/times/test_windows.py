from datetime import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minionkit.jobs import Window
from minionkit.jobs._problems import BadValue
from tests.jobs.specs import job
from tests.jobs.times import BERLIN, EXTREMES, ZONES, at, changes, wall


@pytest.mark.parametrize(
    ("start", "end", "opens", "closes"),
    [
        ("9:20am", "9:50am", "2027-06-08 09:20", "2027-06-08 09:50"),
        ("9pm", "3am", "2027-06-08 21:00", "2027-06-09 03:00"),
        ("10pm", "12:00am", "2027-06-08 22:00", "2027-06-09 00:00"),
        ("10pm", "24:00", "2027-06-08 22:00", "2027-06-09 00:00"),
        ("9am UTC", "5pm UTC", "2027-06-08 11:00", "2027-06-08 19:00"),
        ("Monday", "Friday", "2027-06-07 00:00", "2027-06-11 00:00"),
        ("Monday", "Friday 24:00", "2027-06-07 00:00", "2027-06-12 00:00"),
        ("Friday 6pm", "Monday 6am", "2027-06-11 18:00", "2027-06-14 06:00"),
        ("Friday 6pm", "2am", "2027-06-11 18:00", "2027-06-12 02:00"),
        ("Monday", "24:00", "2027-06-07 00:00", "2027-06-08 00:00"),
        ("25th", "2nd", "2027-02-25 00:00", "2027-03-02 00:00"),
        ("Dec 20", "Jan 5", "2027-12-20 00:00", "2028-01-05 00:00"),
        ("2027-06-08", "2027-06-10T10:00Z", "2027-06-08 00:00", "2027-06-10 12:00"),
        ("5pm", None, "2027-06-08 17:00", "2027-06-09 00:00"),
        (None, "5pm", "2027-06-08 00:00", "2027-06-08 17:00"),
        (None, "5pm UTC", "2027-06-08 02:00", "2027-06-08 19:00"),
        ("Friday 5pm", None, "2027-06-11 17:00", "2027-06-14 00:00"),
        (None, "Mar 5", "2027-01-01 00:00", "2027-03-05 00:00"),
        ("2:30", "4:00", "2027-03-28 03:00", "2027-03-28 04:00"),
        ("1:00", "2:30", "2027-03-28 01:00", "2027-03-28 03:00"),
        ("2:00", "3:00", "2027-10-31 02:00+02:00", "2027-10-31 03:00+01:00"),
        ("1:00", "2:30", "2027-10-31 02:00+01:00", "2027-10-31 02:30+01:00"),
    ],
)
@pytest.mark.parametrize("invert", [False, True])
def test_a_window_holds_from_its_start_up_to_its_end(start, end, opens, closes, invert):
    window, opens, closes = Window(start, end, invert=invert), at(opens), at(closes)
    inside = [window.contains(t, BERLIN) for t in (opens - 0.01, opens, closes - 0.01, closes)]
    assert inside == [invert, not invert, not invert, invert]
    assert window.next_change(opens - 0.01, BERLIN) == opens
    assert window.next_change(opens, BERLIN) == closes


def test_a_dated_window_with_one_end_changes_once():
    after, until, t = Window("2027-06-08", None), Window(None, "2027-06-08"), at("2027-06-08")
    assert [after.contains(each, BERLIN) for each in (0, t, 4e9)] == [False, True, True]
    assert [until.contains(each, BERLIN) for each in (0, t, 4e9)] == [True, False, False]
    for window in after, until:
        assert window.next_change(0, BERLIN) == t
        assert window.next_change(t, BERLIN) is None


@pytest.mark.parametrize(
    "ends",
    [
        ("00:00", "24:00"),
        ("Monday", "Sunday 24:00"),
        ("00:00", None),
        (None, "12am"),
        (None, "9999-12-31 23:59:59"),
    ],
)
def test_a_window_that_is_always_open(ends):
    assert Window(*ends).contains(1.8e9, BERLIN)
    assert Window(*ends).next_change(1.8e9, BERLIN) is None


def test_a_gap_can_swallow_a_window():
    eve = at("2027-03-28")
    assert Window("2:10", "2:40").next_change(eve, BERLIN) == at("2027-03-29 02:10")
    assert Window("2:40", "2:10").next_change(eve, BERLIN) == at("2027-03-29 02:10")
    assert Window("2027-03-28 2:10", "2027-03-28 2:40").next_change(eve, BERLIN) is None


@pytest.mark.parametrize(
    ("start", "end", "invert", "words"),
    [
        ("2027-06-09", "2027-06-07", False, "ends before it starts"),
        ("2027-06-09T00:00Z", "2027-06-07", False, "ends before it starts"),
        ("9am", "09:00", False, "is empty"),
        ("24:00", "00:00", False, "is empty"),
        ("Sunday 24:00", "Monday", False, "is empty"),
        ("2027-06-09", "2027-06-09", False, "is empty"),
        ("2027-06-09 9am", "5pm", False, "dated start and a daily end"),
        ("9am", "Friday", False, "daily start and a weekly end"),
        ("9am", "5pm UTC", False, "different clocks"),
        ("1st", "31st", False, "does not always come"),
        ("Feb 29", None, False, "does not always come"),
        ("00:00", "24:00", True, "no time is outside"),
        ("9am", "5pm", "yes", "true or false"),
        ("dawn", "10am", False, "'dawn' is not a time"),
        (None, None, False, "no ends"),
    ],
)
def test_refusals(start, end, invert, words):
    with pytest.raises(BadValue, match=words):
        Window(start, end, invert=invert)


def test_equal_however_spelt():
    assert {Window("9am", "5pm")} == {Window(time(9), "17:00")}
    assert Window("9pm", "24:00") == Window("9pm", "12am")
    assert Window("Monday", "Friday 24:00") == Window("Monday", "Saturday")
    assert Window("9am", "5pm") != Window("9am", "5pm", invert=True)


def test_in_words():
    assert str(Window("9am", "5pm")) == "from 09:00 to 17:00"
    assert str(Window("9am", "5pm", invert=True)) == "outside 09:00 to 17:00"
    assert str(Window(None, "5pm")) == "until 17:00"


def test_a_bare_day_as_an_end_draws_a_warning():
    def warnings(start, end):
        return job(range={"start": start, "end": end}).warnings

    assert "'Friday 24:00'" in warnings("Monday", "Friday")[0].hint
    assert "'2027-06-10 24:00'" in warnings("2027-06-08", "2027-06-10")[0].hint
    assert warnings("Monday", "Friday 00:00") == ()


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*range(0, 270, 15), 1380, 1410]), min_size=2, max_size=2, unique=True
    ),
    st.sampled_from(ZONES),
    st.integers(0, 1),
)
def test_a_daily_window_follows_the_clock_and_foretells_each_change(minutes, zone, which):
    start, end = (time(*divmod(each, 60)) for each in minutes)
    window = Window(start, end)
    change = changes(zone)[which]
    instants = range(change - 86400, change + 86400, 900)
    flips = []
    for t in instants:
        shown = wall(t, zone).time()
        inside = start <= shown < end if start < end else not end <= shown < start
        assert window.contains(t, zone) == inside
        if window.contains(t - 1, zone) != inside:
            flips.append(t)
    for t in instants[::3]:
        expected = next((flip for flip in flips if flip > t), None)
        found = window.next_change(t, zone)
        assert found == expected if expected else found > instants[-1]


@pytest.mark.parametrize("t", EXTREMES)
def test_any_instant_can_be_asked_about(t):
    for ends in [("9pm", "3am"), ("Fri", "Mon"), ("Dec 31", "Jan 1"), ("0001-01-01", "9999-12-31")]:
        for zone in ZONES:
            window = Window(*ends)
            if (change := window.next_change(t, zone)) is not None:
                assert change > t
                assert window.contains(change, zone) != window.contains(t, zone)
