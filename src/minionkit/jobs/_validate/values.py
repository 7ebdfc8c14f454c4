"""Readers for flags, counts, labels, lists and mappings. Each raises BadValue for a bad one."""

import math
import re
from collections.abc import Mapping
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs._frozen import EMPTY_DICT, EMPTY_LIST
from minionkit.jobs._problems import BadValue, kind, nearest
from minionkit.jobs._validate.arguments import fits_as_key, freeze

_DECIMAL = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)\s*")
_FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def number(value: object) -> float | None:
    """Return the finite number that `value` is or spells, as an int if whole; else None."""
    if isinstance(value, str) and len(value) <= 40 and _DECIMAL.fullmatch(value):
        value = float(value.strip())
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**63 else float(value)
    if isinstance(value, int) and not isinstance(value, bool) and value.bit_length() < 64:
        return int(value)
    return None


def is_blank(value: object) -> bool:
    """Whether `value` is empty, zero or false, which Salt mostly takes as not set."""
    return isinstance(value, str | int | float | list | dict) and not value


def as_mapping(value: object) -> Mapping[Any, Any] | None:
    """Return a mapping, or the one that a list of one-key maps spells; else None."""
    if isinstance(value, Mapping):
        return value
    if not isinstance(value, list | tuple):
        return None
    if not all(isinstance(item, Mapping) and len(item) == 1 for item in value):
        return None
    merged = {key: each for item in value for key, each in item.items()}
    return merged if len(merged) == len(value) else None


def flag(value: object) -> bool:
    """Read true or false, in any of YAML's spellings, quoted or not."""
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and (word := value.strip().lower()) in _FLAGS:
        return _FLAGS[word]
    fix = None
    if is_blank(value) or isinstance(value, int):
        fix = bool(value)  # as Salt reads it
    elif isinstance(value, str) and (meant := nearest(value, ("true", "false"), 0.75)):
        fix = _FLAGS[meant]
    message = f"{quoted(value)} is not true or false"
    raise BadValue("bad-flag", message, "write true or false", fix=fix)


def count(value: object) -> int:
    """Read a whole number of 1 or more."""
    found = number(value)
    if isinstance(found, int) and found > 0:
        return found
    raise BadValue(  # the fix is the limit that Salt would apply
        "bad-count",
        f"{quoted(value)} is not a whole number of 1 or more",
        "write how many runs may overlap, such as 1; `enabled: false` stops a job",
        fix=max(1, math.ceil(found or 1)) if found or isinstance(value, int) else None,
    )


def retries(value: object) -> int:
    """Read a whole number of 0 or more."""
    found = number(value)
    if isinstance(found, int) and found >= 0:
        return found
    # The value is not shown: an application may keep its own data under this key.
    message = "this must be a whole number of 0 or more"
    raise BadValue("bad-count", message, "write how often to retry a failed run, such as 3")


def label(value: object) -> str:
    """Read a short name, such as that of a group or a returner."""
    if isinstance(value, str) and value.strip() and value.isprintable() and fits_as_key(value):
        return str.__str__(value)
    fix = None if number(value) is None else str(value)
    if isinstance(value, str):
        fix = " ".join(value.split()) or None
    raise BadValue(
        "bad-text", "this must be a short name, on one line", "write it as text", fix=fix
    )


def optional_label(value: object) -> str | None:
    """Read a name for which empty text means that there is none."""
    return None if isinstance(value, str) and not value else label(value)


def returners(value: object) -> tuple[str, ...]:
    """Read one returner, a list of them, or Salt's comma-separated form."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return tuple(dict.fromkeys(map(label, value)))
    raise BadValue("bad-text", "this must be a name or a list of names", "write names as text")


def return_job(value: object) -> bool | str:
    """Read true, false or nocache."""
    if isinstance(value, str) and value.strip().lower() == "nocache":
        return "nocache"
    try:
        return flag(value)
    except BadValue as bad:
        raise bad.replace(hint="write true, false or nocache") from None


def data_list(value: object) -> Any:
    """Read positional arguments."""
    if isinstance(value, (list, tuple)):  # quicker than a union, which is built on each call
        return freeze(value) if value else EMPTY_LIST
    if isinstance(value, Mapping) and not value:
        return EMPTY_LIST
    from minionkit.jobs._suggest.command_line import listed  # late: only bad input needs it

    raise BadValue(
        "not-a-list",
        f"this must be a list, not {kind(value)}",
        "put square brackets around the arguments; named ones go under kwargs",
        fix=[] if isinstance(value, str) and not value else listed(value),
    )


def data_mapping(value: object) -> Any:
    """Read keyword arguments or other named values."""
    mapping = value if type(value) is dict else as_mapping(value)
    if mapping is not None:
        return freeze(mapping) if mapping else EMPTY_DICT
    from minionkit.jobs._suggest.command_line import keywords  # late: only bad input needs it

    raise BadValue(
        "not-a-mapping",
        f"this must be a mapping, not {kind(value)}",
        "write it as {name: value, other: value}",
        fix=keywords(value),
    )
