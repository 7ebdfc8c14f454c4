from datetime import datetime, timedelta, timezone
from functools import cache
from zoneinfo import ZoneInfo

UTC = timezone.utc
BERLIN = ZoneInfo("Europe/Berlin")
# Changes at midnight, of half an hour and of two hours, odd offsets, and negative summer time.
ZONES = [
    ZoneInfo(name)
    for name in (
        "Europe/Berlin",
        "America/New_York",
        "America/Santiago",
        "America/Havana",
        "America/St_Johns",
        "Europe/Dublin",
        "Africa/Cairo",
        "Pacific/Chatham",
        "Antarctica/Troll",
        "Australia/Lord_Howe",
    )
]
EXTREMES = [-1e18, -62135596800, -2e9, -1, 0, 0.5, 2**31, 253402300799, 1e18, float("inf")]


def at(text, zone=BERLIN):
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()


def wall(t, zone):
    return datetime.fromtimestamp(t, zone).replace(tzinfo=None)


def runs(trigger, start, count, zone=BERLIN, seed=()):
    """The next runs after `start`, as the zone's clock shows them."""
    t, found = at(start, zone), []
    while len(found) < count and (t := trigger.next_after(t, zone, *seed)) is not None:
        found.append(str(wall(t, zone)).removesuffix(":00"))
    return found


@cache
def changes(zone):
    """The hours of 2024 that end with a different offset than they began with."""
    first = int(at("2024-01-01", UTC))
    hours = range(first, first + 366 * 86400, 3600)
    found = [t for t in hours if wall(t + 3600, zone) - wall(t, zone) != timedelta(hours=1)]
    assert len(found) == 2
    return found
