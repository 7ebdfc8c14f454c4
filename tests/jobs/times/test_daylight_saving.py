from datetime import datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from minionkit.jobs import Cron, Once, When
from tests.jobs.times import BERLIN, UTC, ZONES, at, changes, runs, wall

EXPRESSIONS = [
    *("30 1 * * *", "0 2 * * *", "15,40 2 * * *", "0 3 * * *", "0 0 * * *", "30 23 * * *"),
    *("0-59/10 0-23 * * *", "50 2 * * sun", "*/20 2 * * *", "*/20 0 * * *", "20 * * * *"),
    *("*/7 * * * *", "0 */2 * * *", "* 1 * * sun", "*/15 23 * * *", "45 */3 * * *"),
]
TOO_ODD_FOR_CRONSIM = "America/Santiago America/Havana Pacific/Chatham Australia/Lord_Howe"
MARGIN = 26 * 3600


def walk(trigger, start, end, zone):
    found = []
    while (start := trigger.next_after(start, zone)) <= end:
        found.append(start)
    return found


def scan(cron, start, end, zone):
    """Do as a cron daemon does: wake each minute and look at the clock."""
    minute = timedelta(minutes=1)
    reached = wall(start, zone)
    times = CronSim(cron.expression, reached)
    matches = set(takewhile(lambda time: time <= wall(end, zone), times))
    for t in range(start + 60, end + 1, 60):
        shown, due = wall(t, zone), False
        while reached < shown:
            reached += minute
            due |= reached in matches
        if due if cron.fixed_time else shown in matches:
            yield t


@pytest.mark.parametrize("zone", ZONES, ids=str)
def test_cron_agrees_with_a_minute_by_minute_scan(zone):
    for change in changes(zone):
        for cron in map(Cron, EXPRESSIONS):
            expected = list(scan(cron, change - MARGIN, change + MARGIN, zone))
            assert walk(cron, change - MARGIN, change + MARGIN, zone) == expected, cron
            for t in range(change - 7200, change + 10800, 599):
                if later := [run for run in expected if run > t]:
                    assert cron.next_after(t, zone) == later[0], cron
                if earlier := [run for run in expected if run <= t]:
                    assert cron.last_until(t, zone) == earlier[-1], cron


# cronsim drops valid times, or never returns, where a change is at midnight or off the hour.
@pytest.mark.parametrize("zone", [z for z in ZONES if z.key not in TOO_ODD_FOR_CRONSIM], ids=str)
def test_cron_agrees_with_cronsim(zone):
    for change in changes(zone):
        start, end = change - MARGIN, change + MARGIN
        for expression in EXPRESSIONS:
            times = CronSim(expression, datetime.fromtimestamp(start, zone))
            expected = takewhile(end.__ge__, (int(time.timestamp()) for time in times))
            assert walk(Cron(expression), start, end, zone) == sorted(set(expected)), expression


@pytest.mark.parametrize("zone", ZONES, ids=str)
def test_when_runs_like_a_fixed_cron(zone):
    when, cron = When("0:15", "1:15", "2:15", "3:15", "23:15"), Cron("15 0-3,23 * * *")
    for change in changes(zone):
        for t in range(change - 7200, change + 10800, 300):
            assert when.next_after(t, zone) == cron.next_after(t, zone)
            assert when.last_until(t, zone) == cron.last_until(t, zone)


def test_a_dated_time_runs_at_the_end_of_a_gap_and_on_the_first_pass_of_a_fold():
    assert Once("2027-03-28 02:30").next_after(0, BERLIN) == at("2027-03-28 03:00+02:00")
    assert Once("2027-03-28 02:30:00.5").next_after(0, BERLIN) == at("2027-03-28 03:00+02:00")
    assert Once("2027-10-31 02:30").next_after(0, BERLIN) == at("2027-10-31 02:30+02:00")
    assert Once("2027-10-31 02:30").next_after(at("2027-10-31 02:00+01:00"), BERLIN) is None


def test_a_distant_wildcard_run_meets_the_change_of_its_day():
    assert Cron("* 2 31 10 *").next_after(at("2027-01-01"), BERLIN) == at("2027-10-31 00:00+00:00")
    assert Cron("* 2 31 10 *").last_until(at("2028-06-01"), BERLIN) == at("2027-10-31 01:59+00:00")
    assert runs(Cron("* 2 28 3 *"), "2027-01-01", 1) == ["2028-03-28 02:00"]


def test_a_wildcard_that_always_falls_in_the_gap_has_no_run():
    cron = Cron("* 2 * 3 L0")
    assert cron.next_after(at("2027-01-01"), BERLIN) is None
    assert cron.next_after(at("2027-01-01"), UTC) == at("2027-03-28 02:00", UTC)


def test_a_zone_that_skips_a_whole_day():
    samoa = ZoneInfo("Pacific/Apia")
    expected = ["2011-12-29 09:00", "2011-12-31 00:00", "2011-12-31 09:00"]
    assert runs(Cron("0 9 * * *"), "2011-12-29", 3, samoa) == expected
    assert runs(Cron("*/60 9 * * *"), "2011-12-29", 2, samoa) == expected[::2]
