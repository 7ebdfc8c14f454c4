import pickle
import sys
from datetime import datetime, timedelta
from importlib.resources import files
from pathlib import Path
from zoneinfo import TZPATH

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minionkit.jobs import Cron
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times.local_zone import local_zone
from minionkit.jobs._times.zones import find_zone
from tests.jobs.times import EXTREMES, at


@pytest.fixture(autouse=True)
def _no_zone_read_yet(monkeypatch):
    monkeypatch.setattr("minionkit.jobs._times.local_zone._last", None)


def hours(zone):
    """The offsets in winter and in summer."""
    return [
        datetime(2027, month, 1, tzinfo=zone).utcoffset() / timedelta(hours=1) for month in (1, 7)
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Europe/Berlin", [1, 2]), ("utc", [0, 0]), ("-03:30", [-3.5, -3.5]), ("Japan", [9, 9])],
)
def test_find_zone(name, expected):
    assert hours(find_zone(name)) == expected


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("Europe/Berln", "Europe/Berlin"),
        ("New York", "America/New_York"),
        ("Europe/Berlin ", "Europe/Berlin"),
        *(
            (name, None)
            for name in ("Foo3", "America", "../zone.tab", "/dev/null", "", "\0", 3, None)
        ),
    ],
)
def test_an_unknown_zone_is_offered_the_nearest(name, fix):
    with pytest.raises(BadValue) as caught:
        find_zone(name)
    assert caught.value.code == "unknown-timezone"
    assert caught.value.hint.startswith(f"did you mean '{fix}'" if fix else "use a name")


@pytest.mark.parametrize("name", ["EST", "CEST", "IST", "PST", "UTC+3", "GMT-5"])
def test_a_name_with_two_meanings_is_refused(name):
    with pytest.raises(BadValue) as caught:
        find_zone(name)
    assert caught.value.code == "ambiguous-timezone"


@given(st.text())
def test_any_text_is_a_zone_or_refused(name):
    try:
        outcome = str(find_zone(name))
    except BadValue as error:
        outcome = str(error)
    assert outcome.isprintable()


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("America/New_York", [-5, -4]),
        (":Europe/Berlin", [1, 2]),
        ("", [0, 0]),
        ("EST", [-5, -5]),
        ("UTC+3", [-3, -3]),
        ("<+0530>-5:30", [5.5, 5.5]),
        ("CET-1CEST,M3.5.0,M10.5.0/3", [1, 2]),
    ],
)
def test_local_zone_follows_tz(monkeypatch, setting, expected):
    monkeypatch.setenv("TZ", setting)
    assert hours(local_zone()) == expected


def test_a_posix_rule_gives_the_daylight_saving_changes(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    assert Cron("30 2 * * *").next_after(at("2027-03-28"), local_zone()) == at("2027-03-28 03:00")


@pytest.fixture
def localtime(monkeypatch, tmp_path):
    monkeypatch.delenv("TZ", raising=False)
    monkeypatch.setattr("minionkit.jobs._times.local_zone._LOCALTIME", str(tmp_path / "localtime"))
    return tmp_path / "localtime"


def zone_file(name="Europe/Berlin"):
    system = [path for root in TZPATH if (path := Path(root, name)).exists()]
    return system[0] if system else files("tzdata") / "zoneinfo" / name


def test_local_zone_reads_a_copied_file(localtime):
    localtime.write_bytes(zone_file().read_bytes())
    assert hours(local_zone()) == [1, 2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_local_zone_takes_its_name_from_a_link(localtime):
    localtime.symlink_to(zone_file())
    assert str(pickle.loads(pickle.dumps(local_zone()))) == "Europe/Berlin"


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
@pytest.mark.parametrize("name", ["UTC", "Japan"])
def test_the_content_counts_and_not_the_name_of_the_link(localtime, tmp_path, name):
    (tmp_path / "zoneinfo").mkdir()
    (tmp_path / "zoneinfo" / name).write_bytes(zone_file().read_bytes())
    localtime.symlink_to(tmp_path / "zoneinfo" / name)
    assert (hours(local_zone()), str(local_zone())) == ([1, 2], "localtime")


@pytest.mark.parametrize("setting", ["Japan", "CET-1CEST,M3.5.0,M10.5.0/3", "Nowhere/Land"])
def test_an_unchanged_setting_gives_the_same_object(monkeypatch, caplog, setting):
    monkeypatch.setenv("TZ", setting)
    assert local_zone() is local_zone()
    assert len(caplog.records) == (setting == "Nowhere/Land")


def test_the_zone_stays_while_its_file_is_replaced(localtime, caplog):
    localtime.write_bytes(zone_file().read_bytes())
    before = local_zone()
    localtime.unlink()
    assert local_zone() is local_zone() is before
    assert len(caplog.records) == 1
    with localtime.open("wb", buffering=0) as file:
        for byte in zone_file("America/New_York").read_bytes():
            assert local_zone() is before
            file.write(bytes([byte]))
    assert hours(local_zone()) == [-5, -4]


@pytest.mark.parametrize("t", EXTREMES)
def test_with_no_zone_file_the_system_clock_is_followed(localtime, caplog, t):
    zone = local_zone()
    assert datetime.fromtimestamp(1.8e9, zone).replace(tzinfo=None) == datetime.fromtimestamp(1.8e9)
    assert t > 2e11 or Cron("@daily").next_after(t, zone) > t
    assert not caplog.records


@pytest.mark.parametrize("length", [0, 30, 60, -5])
def test_a_damaged_zone_file_is_reported(localtime, caplog, length):
    localtime.write_bytes(zone_file().read_bytes()[:length])
    assert len(hours(local_zone())) == 2
    assert "cannot read time zone" in caplog.text


@pytest.mark.parametrize("setting", ["Nowhere/Land", "AAA5BBB", "/no/such/file"])
def test_an_unreadable_tz_is_reported(monkeypatch, caplog, setting):
    monkeypatch.setenv("TZ", setting)
    assert len(hours(local_zone())) == 2
    assert setting in caplog.text
