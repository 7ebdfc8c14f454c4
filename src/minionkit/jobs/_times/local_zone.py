"""Reads the machine's time zone from `TZ` or /etc/localtime."""

import io
import logging
import os
import re
import struct
from datetime import timezone, tzinfo
from zoneinfo import ZoneInfo

from minionkit._messages import quoted
from minionkit.jobs._times.zones import FIXED_OFFSET_NAMES, zone_or_none

_log = logging.getLogger("minionkit.jobs")
_LOCALTIME = "/etc/localtime"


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
    # Windows ends up here. The C library knows only the zone's present rules, which is enough.
    from dateutil.tz import tzlocal

    return tzlocal()


def _from_file(path: str) -> tzinfo:
    _, linked, name = os.path.realpath(path).rpartition("/zoneinfo/")
    if linked and (zone := zone_or_none(name)):
        return zone
    with open(path, "rb") as file:
        data = file.read(2**20)
    # zoneinfo would wait for ever for the newline that ends a file of version 2 or later.
    if data[4:5] != b"\0" and not data.endswith(b"\n"):
        raise ValueError(path)
    return ZoneInfo.from_file(io.BytesIO(data), key="localtime")


def _from_text(setting: str) -> tzinfo:
    setting = FIXED_OFFSET_NAMES.get(setting.upper(), setting)
    if zone := zone_or_none(setting):
        return zone
    if not re.match(r"([A-Za-z]{3,}|<.+?>)[+-]?\d", setting):
        raise ValueError(setting)
    # A POSIX rule such as CET-1CEST,M3.5.0,M10.5.0/3. zoneinfo reads those only as the footer
    # of a zone file, so wrap it in an empty one (RFC 8536).
    empty = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)
    return ZoneInfo.from_file(io.BytesIO(empty * 2 + f"\n{setting}\n".encode()), key=setting)
