"""Finds a time zone by its name."""

import re
from datetime import timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue, near_words

_HINT = "use a name from the tz database, such as 'Europe/Berlin' or 'UTC'"
_NAME = r"[A-Za-z][\w+-]{0,30}(/[\w+-]{1,30}){0,2}"
_OFFSET = r"([+-])(0\d|1[0-4]):([0-5]\d)"
# The database has these, but without the daylight saving that their users mostly expect.
FIXED_OFFSET_NAMES = {"EST": "EST5", "MST": "MST7", "HST": "HST10"}  # to their POSIX rules
_ODD_OFFSETS = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
ZONE_OFFSETS = (*range(-12, 15), *_ODD_OFFSETS)  # every one that is in use, in hours


def find_zone(name: object) -> tzinfo:
    """Return the zone with this tz database name, or a fixed one for text like '+02:00'."""
    if not isinstance(name, str) or len(name) > 100:
        raise BadValue("unknown-timezone", f"{quoted(name)} is not a time zone", _HINT)
    zone = zone_or_none(name)
    if zone is None:
        raise _unknown_zone_error(name)
    return zone


@lru_cache(maxsize=256)
def zone_or_none(name: str) -> tzinfo | None:
    if name.upper() == "UTC":
        return timezone.utc
    if match := re.fullmatch(_OFFSET, name, re.ASCII):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    if name.upper() in FIXED_OFFSET_NAMES or not re.fullmatch(_NAME, name, re.ASCII):
        return None
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):  # Unknown, not a zone file, a directory.
        return None


def _unknown_zone_error(name: str) -> BadValue:
    if re.match(r"(utc|gmt) ?[+-]", name, re.IGNORECASE):
        message = f"{quoted(name)} is east of Greenwich to some programs and west to others"
        return BadValue("ambiguous-timezone", message, f"{_HINT}, or an offset such as '+03:00'")
    if name.upper() in FIXED_OFFSET_NAMES or re.fullmatch("[A-Z]{2,4}T", name):
        message = f"{quoted(name)} is an abbreviation, which does not name one set of clock rules"
        return BadValue("ambiguous-timezone", message, _HINT)
    meant = nearest_zone(name)
    hint = f"did you mean {quoted(meant)}?" if meant else _HINT
    if not _spellings():
        hint = "this machine has no tz database: install the tzdata package"
    return BadValue("unknown-timezone", f"there is no time zone {quoted(name)}", hint)


@lru_cache(maxsize=256)  # The search is slow, and every job of a file may have the same typo.
def nearest_zone(name: str) -> str | None:
    """Return the zone that a misspelt name, or the name of a city, stands for."""
    close = near_words(name.strip().replace(" ", "_"), _spellings(), 0.8)
    return _spellings()[close[0]] if close else None


@lru_cache(maxsize=1)
def _spellings() -> dict[str, str]:
    """Map each zone's name, and its city alone, in lower case to the proper name."""
    names = sorted(available_timezones() - FIXED_OFFSET_NAMES.keys())
    cities = {name.rpartition("/")[2].lower(): name for name in names}
    return cities | {name.lower(): name for name in names}
