"""Saying a common cron expression in words."""

from minionkit.jobs._times.cron_syntax import Values
from minionkit.jobs._times.days import WEEKDAY_NAMES, Days

_EVERY_HOUR = tuple(range(24))


def in_words(days: Days, hours: Values, minutes: Values, seconds: Values) -> str | None:
    """Describe the times, or return None where the expression itself is easier to read."""
    which = _day_words(days)
    if which is None or seconds != (0,):
        return None
    if len(hours) * len(minutes) <= 4:
        times = ", ".join(f"{hour:02}:{minute:02}" for hour in hours for minute in minutes)
        return f"every {which} at {times}"
    step = 60 // len(minutes)
    if hours != _EVERY_HOUR or which != "day":
        return None
    if step == 60:
        return f"every hour at :{minutes[0]:02}"
    if minutes == tuple(range(0, 60, step)) and 60 % step == 0:
        return "every minute" if step == 1 else f"every {step} minutes from :00"
    return None


def _day_words(days: Days) -> str | None:
    if days == Days():
        return "day"
    if days == Days(weekdays=(1, 2, 3, 4, 5)):
        return "weekday"
    if days == Days(weekdays=days.weekdays) and days.weekdays[-1] < 7:
        return ", ".join(WEEKDAY_NAMES[day] for day in days.weekdays)
    if days == Days(days=days.days[:1]) and days.days[0] <= 31:
        return f"month on day {days.days[0]}"
    return None
