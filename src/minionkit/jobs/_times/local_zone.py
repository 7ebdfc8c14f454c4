"""Reads the machine's time zone from `TZ` or /etc/localtime."""

import io
import logging
import os
import re
import struct
import zoneinfo
from datetime import timezone, tzinfo
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from minionkit._messages import quoted
from minionkit.jobs._times.zones import FIXED_OFFSET_NAMES, zone_or_none

_log = logging.getLogger("minionkit.jobs")
_LOCALTIME = "/etc/localtime"


class _Reading(NamedTuple):
    setting: str  # a path, a zone's name or a POSIX rule
    version: object  # changes when the file does
    zone: tzinfo


_last: _Reading | None = None


def local_zone() -> tzinfo:
    """Return the machine's zone with its daylight-saving rules, as it is set now.

    The result is the same object until `TZ` or the file changes, at the cost of one stat. While
    the file is missing or damaged, as when it is being replaced, the last zone read from it stays.
    """
    global _last
    last, setting = _last, os.environ.get("TZ", _LOCALTIME).removeprefix(":")
    version = _version(setting) if os.path.isabs(setting) else None
    if last and last.setting != setting:
        last = None
    if last and last.version == version:
        return last.zone
    try:
        zone = _from_file(setting) if os.path.isabs(setting) else _from_text(setting)
    except (ValueError, OSError, struct.error) as error:
        if last or setting != _LOCALTIME or not isinstance(error, FileNotFoundError):
            instead = "keeping the last one read" if last else "following the system clock"
            _log.warning("cannot read time zone %s; %s", quoted(setting), instead)
        # Windows ends up here. The C library knows only the zone's present rules, which is enough.
        from dateutil.tz import tzlocal

        zone = last.zone if last else tzlocal()
    _last = _Reading(setting, version, zone)
    return zone


def _version(path: str) -> object:
    try:
        stat = os.stat(path)
    except OSError:
        return None  # reading the file reports the error
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _from_file(path: str) -> tzinfo:
    with open(path, "rb") as file:
        data = file.read(2**20)
    # zoneinfo would wait for ever for the last line of a file of version 2 or later.
    if data[4:5] != b"\0" and not re.search(rb"\n[ -~]*\n\Z", data):
        raise ValueError(path)
    # A container may mount the host's zone over the link's target, whose name is then wrong.
    target = os.path.realpath(path)
    _, linked, name = target.rpartition("/zoneinfo/")
    if linked and not os.path.ismount(target) and _database_file(name) == data:
        return ZoneInfo.no_cache(name)  # unlike a zone from a file, it can be pickled
    return ZoneInfo.from_file(io.BytesIO(data), key="localtime")


def _database_file(name: str) -> bytes | None:
    paths = (Path(root, name) for root in zoneinfo.TZPATH)
    return next((path.read_bytes() for path in paths if path.is_file()), None)


def _from_text(setting: str) -> tzinfo:
    if not setting:
        return timezone.utc
    setting = FIXED_OFFSET_NAMES.get(setting.upper(), setting)
    if zone := zone_or_none(setting):
        return zone
    if not re.match(r"([A-Za-z]{3,}|<.+?>)[+-]?\d", setting):
        raise ValueError(setting)
    # A POSIX rule such as CET-1CEST,M3.5.0,M10.5.0/3. zoneinfo reads those only as the footer
    # of a zone file, so wrap it in an empty one (RFC 8536).
    empty = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)
    return ZoneInfo.from_file(io.BytesIO(empty * 2 + f"\n{setting}\n".encode()), key=setting)
