import pytest

from minionkit.jobs import Every, Once, When
from minionkit.jobs._problems import BadValue
from tests.jobs.times import BERLIN, at, runs


def test_every_sums_its_units():
    assert Every(days=1, hours=1, minutes=2.5, seconds=1).seconds == 90151
    assert {Every(hours=1.1)} == {Every(minutes=66)}


@pytest.mark.parametrize(
    "minutes", [0, -1, 1e-9, float("nan"), float("inf"), 10**400, "5", None, True, [5]], ids=type
)
def test_every_refuses(minutes):
    assert Every(minutes=1).seconds == 60  # True must not pass for a cached 1.
    with pytest.raises(BadValue, match=r"minutes must be|without a pause|longer than"):
        Every(minutes=minutes)


def test_when_merges_its_times_in_any_order():
    when = When("6:30pm", "2027-06-08 12:00", "18:30", "2020-01-01")
    expected = ["2027-06-08 12:00", "2027-06-08 18:30", "2027-06-09 18:30"]
    assert runs(when, "2027-06-08", 3) == expected
    assert when.last_until(at("2027-06-08 13:00"), BERLIN) == at("2027-06-08 12:00")
    assert {when} == {When("2020-01-01", "18:30", "June 8 2027 noon")}


def test_when_needs_a_time():
    with pytest.raises(BadValue, match="empty"):
        When()


def test_once_runs_once():
    once = Once("2027-06-08 09:20")
    assert runs(once, "2027-06-08", 2) == ["2027-06-08 09:20"]
    assert once.last_until(at("2027-06-08"), BERLIN) is None
    assert once.last_until(at("2030-01-01"), BERLIN) == at("2027-06-08 09:20")


@pytest.mark.parametrize("text", ["5pm", "Monday", "Jan 5 9am"])
def test_once_needs_a_date(text):
    with pytest.raises(BadValue, match="use 'when'"):
        Once(text)


@pytest.mark.parametrize(
    ("trigger", "words"),
    [
        (Every(minutes=5), "every 5 minutes"),
        (Every(seconds=3600), "every hour"),
        (Every(minutes=61.5), "every 1 hour 1 minute 30 seconds"),
        (Every(seconds=0.25), "every 0.25 seconds"),
        (When("5pm", "Thursday 9am"), "every day at 17:00, every Thursday at 09:00"),
        (When("2nd", "Jan 5"), "every month on the 2nd at 00:00, every January 5 at 00:00"),
        (Once("2027-06-08 9am"), "once on 2027-06-08 at 09:00:00"),
    ],
)
def test_in_words(trigger, words):
    assert str(trigger) == words
