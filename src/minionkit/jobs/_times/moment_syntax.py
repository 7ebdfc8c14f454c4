"""Parses a time from text.

dateutil guesses at whatever it is given: it fills gaps from today, takes the last of two times,
and drops zone names. So the text's shape is checked first, and only a date that can have one
meaning is handed to it.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

from minionkit._messages import quoted
from minionkit.jobs._problems import BadValue
from minionkit.jobs._times.days import MONTH_NAMES, WEEKDAY_NAMES

HINT = "write a time such as '17:00', 'Monday 5:00pm' or '2027-06-08 17:00'"

_CLOCK = re.compile(
    r"""(?<![\d:+])
    (?: (?P<word>\b(?:noon|midnight))
      | (?=\d\d?(?:[:h]\d\d|(?:\.\d\d)?[ ]?[ap]\.?m))  # A number alone is not a time.
        (?P<hour>\d\d?) (?:[:.h](?P<minute>\d\d) (?::(?P<second>\d\d(?:[.,]\d+)?))? )?
        (?:[ ]?(?P<half>[ap])\.?m\.?)?
    )
    (?:[ ]?(?P<utc>z|utc|gmt)(?![a-z]))?
    (?P<offset>[ ]?[+-]\d\d?(?::?\d\d)?(?![ ]?[ap]\.?m))?
    (?![\d:])""",
    re.VERBOSE | re.ASCII,
)
_COMPACT_ISO = r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)?"
_CRON = r"@[a-z]+|(?:[\d*?h][\d*?h,/()-]* ){2}[\d*?hl]\S*(?: \S+){2,4}"
# Many words look like one, such as the command `test`, so it must follow a time or a day.
_ABBREVIATION = r"(\d|[ap]\.?m\.?|noon|day) ?((?!first|past)[a-z]{1,3}[sd]t|[cew]et|[cemp]t|msk)\b"
_ZONE = r"\b(africa|america|asia|atlantic|australia|canada|europe|indian|pacific|etc|us)/[a-z]"
_LEAP_YEAR = "2000"  # Stands in for a missing year, so that 29 February passes.
_FILLERS = {"at", "on", "of", "the", "every"}
_RELATIVE = r"\b(now|today|tonight|tomorrow|yesterday|next|last|in|ago)\b"
_WEEKDAYS = {
    (name.lower() + "s")[:length]: number
    for number, name in enumerate(WEEKDAY_NAMES)
    for length in range(3, len(name) + 2)
} | {"weds": 3}
_MONTHS = {name.lower()[:length] for name in MONTH_NAMES for length in (3, None)} | {"sept"}


class Parts(NamedTuple):
    """The fields that a text states. Sunday is weekday 0; `seconds` count from midnight."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    weekday: int | None = None
    seconds: float | None = None
    offset: int | None = None

    @property
    def cycle(self) -> str:
        """How often it repeats: daily, weekly, monthly or yearly; "dated" if it does not."""
        if self.day:
            return "dated" if self.year else "yearly" if self.month else "monthly"
        return "daily" if self.weekday is None else "weekly"


def read_time(text: str) -> Parts:
    """Return what `text` states, or raise BadValue."""
    try:
        return _read(" ".join(text.lower().split()))
    except BadValue as error:
        raise BadValue(error.code, f"{quoted(text)} {error.message}", error.hint) from None


def _error(reason: str, hint: str = HINT, code: str = "bad-time") -> BadValue:
    return BadValue(code, reason, hint)


def _read(text: str) -> Parts:
    if re.fullmatch(r"[+-]?\d+(\.\d+)?", text):
        raise _error("is a number, not a time")
    if re.fullmatch(_CRON, text) and ":" not in text:
        hint = "write a time such as '17:00', or make `cron` the job's one trigger"
        raise _error("is a cron expression, not a time", hint, "cron-as-time")
    if re.search(_RELATIVE, text):
        raise _error("depends on when it is read", "write the date, as in '2027-06-08 17:00'")
    if re.search(_ZONE, text):
        raise _error("names a time zone", "put the zone under the job's 'timezone' key")
    if zone := re.search(_ABBREVIATION, text):
        hint = "use the job's 'timezone' key, as in 'America/New_York', or an offset like '-05:00'"
        reason = f"has the zone abbreviation {zone[2].upper()}, which can mean several offsets"
        raise _error(reason, hint, "ambiguous-timezone")
    text = re.sub(_COMPACT_ISO, lambda m: "{}-{}-{} {}:{}:{}".format(*m.groups("00")), text)
    clock = _CLOCK.search(text := re.sub(r"(?<=\d)t(?=\d)", " ", text))
    if not clock:
        return _read_day(text)
    rest = f"{text[: clock.start()]} {text[clock.end() :]}".strip()
    if _CLOCK.search(rest):
        raise _two_times()
    parts = _read_day(rest) if rest else Parts()
    if rest and clock["word"] == "midnight":
        hint = "write 00:00 for the day's start, or 24:00 for its end"
        raise _error("could be either end of that day", hint, "ambiguous-time")
    return parts._replace(seconds=_seconds(clock), offset=_offset(clock, dated=bool(parts.year)))


def _two_times() -> BadValue:
    hint = "list each time apart, or use cron ('0 17 * * mon-fri'), or a window's start and end"
    return _error("holds more than one time", hint)


def _seconds(clock: re.Match[str]) -> float:
    if clock["word"]:
        return 12 * 3600 if clock["word"] == "noon" else 0
    hour, minute = int(clock["hour"]), int(clock["minute"] or 0)
    second = float((clock["second"] or "0").replace(",", ".")[:9])
    if (clock["half"] == "a" and hour > 12) or (clock["half"] == "p" and hour in (0, 24)):
        raise _error("mixes the 12-hour and 24-hour clocks")
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    if minute > 59 or second >= 60 or (hour, minute, second) > (24, 0, 0):
        raise _error("is not a time that a clock shows")
    return hour * 3600 + minute * 60 + second


def _offset(clock: re.Match[str], *, dated: bool) -> int | None:
    text = clock["offset"]
    if not text:
        return 0 if clock["utc"] else None
    digits = text.strip(" +-").replace(":", "")
    hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
    offset = (hours * 3600 + minutes * 60) * (-1 if "-" in text else 1)
    if clock["utc"] and offset:
        reason = "has an offset that is east of Greenwich to some programs and west to others"
        raise _error(reason, "write the offset alone, as in '+03:00'", "ambiguous-timezone")
    if text[0] == "-" and not (dated or clock["second"] or len(text) == len(digits) + 1 == 5):
        hint = "for a span use 'start' and 'end'; for an offset add seconds: '17:00:00-05:00'"
        raise _error("could be two times, or a time and an offset", hint, "ambiguous-time")
    if minutes not in (0, 15, 30, 45) or not -12 * 3600 <= offset <= 14 * 3600:
        raise _error("has an offset that no zone uses", "offsets run from -12:00 to +14:00")
    return offset


def _read_day(text: str) -> Parts:
    words = re.findall(r"\d+(?:st|nd|rd|th)?|[a-z]+|[^ ,./-]", text, re.ASCII)
    weekdays = [_WEEKDAYS[word] for word in words if word in _WEEKDAYS]
    words = [word for word in words if word not in _WEEKDAYS and word not in _FILLERS]
    shape = "".join(map(_classify, words))
    if len(weekdays) > 1:
        raise _two_times()
    if weekdays and not words:
        return Parts(weekday=weekdays[0])
    if shape == "n" and not weekdays and not words[0].isdigit() and 1 <= int(words[0][:-2]) <= 31:
        return Parts(day=int(words[0][:-2]))
    day = _read_date([re.sub(r"(?<=\d)\D+", "", word) for word in words], shape, "/" in text)
    if weekdays and "Y" not in shape:
        raise _error("has a weekday and a date but no year", "add the year, or drop one")
    if weekdays and weekdays[0] != day.isoweekday() % 7:
        reason = f"has the wrong weekday: {day} is a {WEEKDAY_NAMES[day.isoweekday() % 7]}"
        raise _error(reason, "correct the date or the weekday")
    return Parts(day.year if "Y" in shape else None, day.month, day.day)


def _classify(word: str) -> str:
    """Classify a word as a month's name (M), a year (Y) or a small number (n)."""
    if re.fullmatch(r"\d{4}|\d\d?(st|nd|rd|th)?", word, re.ASCII):
        return "Y" if word.isdigit() and len(word) == 4 else "n"
    return "M" if word in _MONTHS else "?"


def _read_date(words: list[str], shape: str, has_slash: bool) -> date:
    """Have dateutil read the words of a date, if their shape leaves it nothing to guess."""
    from dateutil.parser import parse  # slow to import, and most times have no date

    if shape in ("nnn", "nMn", "Mnn"):
        hint = "write the year with four digits and the time with a colon: '2027-06-08 17:00'"
        raise _error("does not show which number is the year", hint, "ambiguous-date")
    if shape == "nnY" or (shape == "nn" and has_slash):
        low, high = sorted(map(int, words[:2]))
        if 1 <= low < high <= 12:
            reason = f"could be in {MONTH_NAMES[low - 1]} or in {MONTH_NAMES[high - 1]}"
            raise _error(reason, "write year-month-day, as in '2027-06-08'", "ambiguous-date")
    elif shape not in ("Ynn", "Mn", "nM", "MnY", "nMY", "YMn"):
        raise _error("is not a whole date" if shape in ("M", "MY", "YM") else "is not a time")
    year = words.pop(shape.index("Y")) if "Y" in shape else _LEAP_YEAR
    with suppress(ValueError):
        # 'Jan 5 1700' is more likely five in the afternoon.
        if "M" not in shape or int(year) >= 1970:
            order = [year, *words] if shape == "Ynn" else [*words, year]
            return parse("-".join(order), default=datetime.min).date()
    raise _error("is not a date on the calendar", "check the day, month and year")
