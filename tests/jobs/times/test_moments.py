from datetime import date, datetime, time, timedelta, timezone
from random import Random

import pytest
from dateutil import parser
from hypothesis import given
from hypothesis import strategies as st

from minionkit.jobs import Moment
from minionkit.jobs._problems import BadValue
from tests.jobs.times import BERLIN, EXTREMES, UTC, ZONES, at, runs

SPELLINGS = {
    "17:00": ["5:00pm", "5pm", "5 PM", "5 p.m.", "5.00pm", "17h00", "17:00:00", "5:00\u202fPM"],
    "00:00": ["12am", "12:00am", "0:00", "midnight", time()],
    "12:00": ["12pm", "noon", time(12)],
    "24:00": ["24:00:00"],
    "09:30:15": ["9:30:15", "9:30:15.5"],
    "17:00:00+02:00": ["17:00+02:00", "5pm +0200", "17:00+02"],
    "17:00:00-05:00": ["17:00 -05:00", "17:00-0500"],
    "17:00:00+00:00": ["17:00Z", "5pm UTC", "17:00 GMT+0", time(17, tzinfo=UTC)],
    "Monday 17:00": ["Monday 5:00pm", "mon 17:00", "5pm on Mondays", "every Monday at 5pm"],
    "Thursday 00:00": ["Thursday", "THU", "thurs."],
    "January 5 00:00": ["Jan 5", "5 January", "the 5th of Jan"],
    "February 29 09:00": ["Feb 29 9am", "2/29 9am"],
    "August 1 00:00": ["August 1st"],
    "21st 09:00": ["21st at 9am"],
    "31st 09:00": ["9am on the 31st"],
    "11th 00:00": ["11th"],
    "2027-06-08T09:12:00": [
        *("June 8 2027 9:12am", "2027-06-08 09:12", "Tue Jun  8 09:12:00 2027", "2027/6/8 9:12"),
        *("9:12am, 8 June 2027", "08-Jun-2027 09:12", "20270608T091200", "20270608T0912"),
        datetime(2027, 6, 8, 9, 12),
    ],
    "2027-04-13T00:00:00": ["13/04/2027", "4/13/2027", "13.4.2027", "2027-04-12T24:00:00"],
    "2027-04-04T00:00:00": ["04/04/2027", "2027-04-04", date(2027, 4, 4)],
    "2027-06-08T09:12:00.250000": ["2027-06-08T09:12:00,25"],
    "2027-06-08T09:12:00+00:00": ["2027-06-08T09:12Z", "Tue Jun 8 09:12:00 UTC 2027"],
    "2027-06-08T09:12:00-03:30": ["Tue, 08 Jun 2027 09:12:00 -0330", "2027-06-08 09:12-03:30"],
    "2027-06-08T09:12:00+02:00": [datetime(2027, 6, 8, 9, 12, tzinfo=BERLIN)],
    "9999-12-31T00:00:00": [date.max],
    "0001-01-01T00:00:00": [date.min],
}


@pytest.mark.parametrize(
    ("value", "canonical"),
    [(value, text) for text, values in SPELLINGS.items() for value in (text, *values)],
)
def test_spellings(value, canonical):
    moment = Moment.parse(value)
    assert str(moment) == canonical
    assert {moment} == {Moment.parse(canonical)}
    assert moment.dated == (canonical[4] == "-")


@pytest.mark.parametrize("text", sorted(set(SPELLINGS) - {"24:00", "0001-01-01T00:00:00"}))
def test_salts_parser_reads_canonical_text_alike(text):
    theirs = parser.parse(text, default=datetime(2028, 1, 1))
    t = (theirs if theirs.tzinfo else theirs.replace(tzinfo=UTC)).timestamp()
    assert Moment.parse(text).last_until(t, UTC) == (None if theirs.year == 9999 else t)


def test_one_instant_is_equal_in_any_offset():
    assert Moment.parse("2027-06-08T07:25Z") == Moment.parse("2027-06-08T09:25+02:00")
    assert Moment.parse("2027-06-08T07:25Z") != Moment.parse("2027-06-08T07:25")


REFUSED = {
    "could be in March or in April": ["03/04/2027", "3.4.2027 10:00", "03-04-2027", "3/4 9am"],
    "which number is the year": ["13/04/27", "Jan 5 27", "27-06-08"],
    "a number": ["17", "17.30", "1020", "20270608", 1020],
    "abbreviation": ["5pm EST", "2027-06-08 09:00 CEST", "17:00CET", "9am PT", "9am AEST"],
    "east of Greenwich": ["5pm UTC+3", "2027-06-08 09:00 GMT-05:00"],
    "'timezone' key": ["9am Europe/Berlin"],
    "no zone uses": ["9:00+99:00", "2027-06-08 17:00-18:00", "9:00+02:07"],
    "two times|more than one": ["5pm 6pm", "9:00-10:00", "9am-10am", "9:00 - 10:00", "Mon-Fri"],
    "2027-06-08 is a Tuesday": ["Monday 2027-06-08 9am"],
    "no year": ["Monday Jan 5"],
    "cron expression": ["0 3 * * *", "*/5 * * * *", "@daily", "0 9 1 jan mon"],
    "when it is read": ["tomorrow", "next week", "today 5pm", "in 5 minutes"],
    "either end": ["Friday midnight"],
    "clock shows": ["25:00", "24:01", "9:60", "9:00:60"],
    "12-hour": ["17:00am", "0pm"],
    "on the calendar": ["2027-02-30", "Feb 30", "0000-01-01", "2027-13-04", "Jan 5 1700"],
    "whole date": ["June", "June 2027"],
    "usable offset": [
        time(9, tzinfo=BERLIN),
        datetime(2027, 1, 1, tzinfo=timezone(timedelta(seconds=7))),
    ],
    "not a time": [
        *("", " ", "sometime", "after lunch", "Monday 17", "9-17", "5m", "5h", "99999-01-01"),
        *("9" * 5000, "5pm\x00", "\u0665pm", "32nd", "on", "1e999 am", "1h30m", "9-5pm"),
        *(None, True, 1.5, 17, -1, ["5pm"], b"5pm", timedelta(hours=5), 10**5000),
    ],
}


@pytest.mark.parametrize("words", REFUSED)
def test_refusals(words):
    for value in REFUSED[words]:
        with pytest.raises(BadValue, match=words):
            Moment.parse(value)


@pytest.mark.parametrize(("number", "fix"), [(1020, "17:00"), (570, "09:30"), (61215, "17:00:15")])
def test_a_base_60_number_is_offered_its_text(number, fix):
    with pytest.raises(BadValue, match=f"in quotes: '{fix}'"):
        Moment.parse(number)


@pytest.mark.parametrize(
    ("text", "fmt", "canonical"),
    [
        ("08.06.2027 09h44", "%d.%m.%Y %Hh%M", "2027-06-08T09:44:00"),
        ("03/04/27", "%m/%d/%y", "2027-03-04T00:00:00"),
        ("2027-06-08 09:20", "%Y-%m-%dT%H:%M:%S", "2027-06-08T09:20:00"),
        ("2027-06-08 09:20", "%Y %Y %", "2027-06-08T09:20:00"),
        ("2027-06-08 9 +0200", "%Y-%m-%d %H %z", "2027-06-08T09:00:00+02:00"),
        ("2027-06-08 9 UTC", "%Y-%m-%d %H %Z", "2027-06-08T09:00:00+00:00"),
        ("17:00", "%H:%M", "17:00"),
    ],
)
def test_formats(text, fmt, canonical):
    assert str(Moment.parse(text, fmt)) == canonical


@pytest.mark.parametrize(
    ("text", "fmt"),
    [
        ("08.06.2027", "%Y-%m-%d"),
        ("08.06. 09h44", "%d.%m. %Hh%M"),
        ("2027-03-04 10:00", "%Y-%d-%m %H:%M:%S"),
        ("2027-06-08", 5),
    ],
)
def test_refusals_with_a_format_name_it(text, fmt):
    with pytest.raises(BadValue, match="format"):
        Moment.parse(text, fmt)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9am", ["2027-06-09 09:00", "2027-06-10 09:00"]),
        ("24:00", ["2027-06-09 00:00", "2027-06-10 00:00"]),
        ("Tuesday 5pm", ["2027-06-08 17:00", "2027-06-15 17:00"]),
        ("Sunday 23:00 UTC", ["2027-06-14 01:00", "2027-06-21 01:00"]),
        ("31st", ["2027-07-31 00:00", "2027-08-31 00:00"]),
        ("Feb 29", ["2028-02-29 00:00", "2032-02-29 00:00"]),
        ("2027-06-08T07:25Z", ["2027-06-08 09:25"]),
        ("2027-06-08 09:00", []),
    ],
)
def test_occurrences(text, expected):
    moment = Moment.parse(text)
    assert runs(moment, "2027-06-08 09:00", 2) == expected
    for each in expected:
        assert moment.last_until(at(each), BERLIN) == at(each)
        assert moment.last_until(at(each) - 0.001, BERLIN) != at(each)


@pytest.mark.parametrize("t", EXTREMES)
def test_any_instant_can_be_asked_about(t):
    for moment in map(Moment.parse, SPELLINGS):
        for zone in ZONES[:2]:
            after, before = moment.next_after(t, zone), moment.last_until(t, zone)
            assert after is None or after > t
            assert before is None or before <= t
            if not moment.dated:  # it repeats up to the edges of the calendar
                assert after is not None or t > 2e11
                assert before is not None or t < -6e10
            elif 1970 < int(str(moment)[:4]) < 9999:
                assert (after is None) != (before is None)


PIECES = "5 17 00 24 2027 9999 0 12 31 : : - / . , + T Z am pm th Jan feb mon UTC noon at 12-31"


def test_any_text_is_refused_or_reads_back_equal():
    random, accepted = Random(26), 0
    pieces = [*PIECES.split(), " ", " ", " ", "5pm", "17:00", "\x1b", "\u0665"]
    for _ in range(3000):
        text = random.choice(["", " "]).join(random.choices(pieces, k=random.randint(1, 5)))
        fmt = random.choice([None, None, "".join(random.choices("%YmdHz -", k=6))])
        try:
            moment, refusal = Moment.parse(text, fmt), ""
        except BadValue as error:
            refusal = str(error)
        assert refusal.isprintable()
        assert refusal or Moment.parse(str(moment)) == moment
        accepted += not refusal
    assert 50 < accepted < 2900


@given(st.datetimes(timezones=st.sampled_from([None, UTC])) | st.times() | st.dates())
def test_any_datetime_reads_back_equal(value):
    assert Moment.parse(str(Moment.parse(value))) == Moment.parse(value)
