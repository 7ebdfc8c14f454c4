"""Finding time zones: by name, and the machine's own."""

import io
import logging
import os
import re
import struct
from datetime import timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from minionkit._messages import quoted
from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._problems import nearest

_log = logging.getLogger("minionkit.jobs")

_LOCALTIME = "/etc/localtime"
_HINT = "use a name from the tz database, such as 'Europe/Berlin' or 'UTC'"
_NAME = r"[A-Za-z][\w+-]{0,30}(/[\w+-]{1,30}){0,2}"
_OFFSET = r"([+-])(0\d|1[0-4]):([0-5]\d)"
# The database has these, but without the daylight saving that their users mostly expect.
_MISLEADING = {"EST", "MST", "HST"}


def find_zone(name: object) -> tzinfo:
    """Return the zone with this tz database name, or a fixed one for text like '+02:00'."""
    if not isinstance(name, str) or len(name) > 100:
        raise BadValue("unknown-timezone", f"{quoted(name)} is not a time zone", _HINT)
    zone = _named(name)
    if zone is None:
        raise _refusal(name)
    return zone


@lru_cache(maxsize=256)
def _named(name: str) -> tzinfo | None:
    if name.upper() == "UTC":
        return timezone.utc
    if match := re.fullmatch(_OFFSET, name, re.ASCII):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    if name.upper() in _MISLEADING or not re.fullmatch(_NAME, name, re.ASCII):
        return None
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):  # Unknown, not a zone file, a directory.
        return None


def _refusal(name: str) -> BadValue:
    if re.match(r"(utc|gmt) ?[+-]", name, re.IGNORECASE):
        message = f"{quoted(name)} is east of Greenwich to some programs and west to others"
        return BadValue("ambiguous-timezone", message, f"{_HINT}, or an offset such as '+03:00'")
    if name.upper() in _MISLEADING or re.fullmatch("[A-Z]{2,4}T", name):
        message = f"{quoted(name)} is an abbreviation, which does not name one set of clock rules"
        return BadValue("ambiguous-timezone", message, _HINT)
    meant = _nearest(name)
    hint = f"did you mean {quoted(meant)}?" if meant else _HINT
    if not _spellings():
        hint = "this machine has no tz database: install the tzdata package"
    return BadValue("unknown-timezone", f"there is no time zone {quoted(name)}", hint, fix=meant)


@lru_cache(maxsize=256)
def _nearest(name: str) -> str | None:
    close = nearest(name.strip().replace(" ", "_"), _spellings(), 0.8)
    return _spellings()[close] if close else None


@lru_cache(maxsize=1)
def _spellings() -> dict[str, str]:
    """Map each zone's name, and its city alone, in lower case to the proper name."""
    names = sorted(available_timezones() - _MISLEADING)
    cities = {name.rpartition("/")[2].lower(): name for name in names}
    return cities | {name.lower(): name for name in names}


def local_zone() -> tzinfo:
    """Return the machine's zone with its daylight-saving rules, as it is set now."""
    setting = os.environ.get("TZ", _LOCALTIME).removeprefix(":")
    if not setting:
        return timezone.utc
    try:
        return _from_file(setting) if os.path.isabs(setting) else _from_text(setting)
    except (ValueError, OSError, struct.error) as error:
        if setting != _LOCALTIME or not isinstance(error, FileNotFoundError):
            _log.warning("cannot read time zone %s; following the system clock", quoted(setting))
    # Windows ends up here. The C library knows only the zone's present rules, which will do.
    from dateutil.tz import tzlocal

    return tzlocal()


def _from_file(path: str) -> tzinfo:
    _, linked, name = os.path.realpath(path).rpartition("/zoneinfo/")
    if linked and (zone := _named(name)):
        return zone
    with open(path, "rb") as file:
        data = file.read(2**20)
    # zoneinfo would wait for ever for the newline that ends a file of version 2 or later.
    if data[4:5] != b"\0" and not data.endswith(b"\n"):
        raise ValueError(path)
    return ZoneInfo.from_file(io.BytesIO(data), key="localtime")


def _from_text(setting: str) -> tzinfo:
    if setting.upper() in _MISLEADING:
        setting = {"EST": "EST5", "MST": "MST7", "HST": "HST10"}[setting.upper()]
    if zone := _named(setting):
        return zone
    if not re.match(r"([A-Za-z]{3,}|<.+?>)[+-]?\d", setting):
        raise ValueError(setting)
    # A POSIX rule such as CET-1CEST,M3.5.0,M10.5.0/3. zoneinfo reads those only as the footer
    # of a zone file, so wrap it in an empty one (RFC 8536).
    empty = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)
    return ZoneInfo.from_file(io.BytesIO(empty * 2 + f"\n{setting}\n".encode()), key=setting)
