"""Converts Unix timestamps to datetimes."""

from datetime import datetime, timedelta, timezone, tzinfo

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def to_datetime(timestamp: float, zone: tzinfo = timezone.utc) -> datetime:
    """Like `datetime.fromtimestamp`, which on Windows refuses any time before 1970."""
    return (_EPOCH + timedelta(0, timestamp)).astimezone(zone)
