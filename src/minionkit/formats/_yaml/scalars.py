"""What a YAML scalar means: YAML 1.1, as Salt's loader adjusts it."""

import re
from typing import Any

import yaml

from minionkit.formats._errors import FormatError
from minionkit.formats._yaml.builder import MERGE, Unquoted

Scalar = tuple[Any, Unquoted | None]

_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", *(_STANDARD + name for name in ("str", "python/unicode", "timestamp", "value"))}
_TYPED_TAGS = {_STANDARD + name for name in ("null", "bool", "int", "float")}
_CONTAINER_TAGS = {None, "!", _STANDARD + "map", _STANDARD + "seq"}
# Python itself refuses to convert between text and integers of more than 4,300 digits.
_MAX_NUMBER_LENGTH = 1000

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_scalar(text: str, tag: str | None, style: str | None, line: int) -> Scalar:
    """Return a scalar's value, and its `Unquoted` kind if it has one."""
    if style == '"' and not text.isascii() and _SURROGATE.search(text):
        message = "a backslash escape in double quotes names half of a surrogate pair"
        raise FormatError(message, "write the character itself", code="bad-escape", line=line)
    if tag is None:
        return (text, None) if style else _read_plain(text, line)
    if tag in _TEXT_TAGS:
        return text, None
    if tag == _STANDARD + "binary":
        return _construct(text + "==", tag, line), None  # Salt accepts missing padding
    if tag in _TYPED_TAGS:
        return _convert(text, tag, line)
    raise _unknown_tag(line)


def check_container_tag(tag: str | None, line: int) -> None:
    """Refuse sets, Python objects and whatever else is not a plain mapping or list."""
    if tag not in _CONTAINER_TAGS:
        raise _unknown_tag(line)


def _read_plain(text: str, line: int) -> Scalar:
    if text == "<<":
        return MERGE, None
    for tag, pattern in yaml.SafeLoader.yaml_implicit_resolvers.get(text[:1], ()):
        if tag in _TYPED_TAGS and pattern.match(text):
            return _convert(text, tag, line)
    return text, Unquoted.TEMPLATE if "{{" in text or "{%" in text else None


def _convert(text: str, tag: str, line: int) -> Scalar:
    if ":" in text:
        # YAML 1.1 makes 1020 of 17:00, which no author of a schedule ever meant.
        return text, Unquoted.BASE60
    check_number_length(text, line)
    if tag == _STANDARD + "int" and text.startswith("0") and not text.startswith(("0b", "0x")):
        text = text.lstrip("0_") or "0"  # Salt reads 010 as ten
    return _construct(text, tag, line), None


def _construct(text: str, tag: str, line: int) -> Any:
    try:
        construct = yaml.SafeLoader.yaml_constructors[tag]
        return construct(yaml.constructor.SafeConstructor(), yaml.ScalarNode(tag, text))
    except (ValueError, LookupError, ArithmeticError, yaml.YAMLError):
        raise FormatError(
            f"a value cannot be read as the {tag.removeprefix(_STANDARD)} that YAML takes it for",
            "correct it, or put it in single quotes with no tag to make it text",
            line=line,
        ) from None


def check_number_length(text: str, line: int) -> None:
    """Refuse a number that would be slow or impossible to convert."""
    if len(text) > _MAX_NUMBER_LENGTH:
        raise FormatError(
            f"a number is longer than the limit of {_MAX_NUMBER_LENGTH:,} digits",
            "put it in quotes to make it text",
            code="too-large",
            line=line,
        )


def _unknown_tag(line: int) -> FormatError:
    return FormatError(
        "a value starts with '!', so YAML reads it as a tag, and it is not one for plain data",
        "put the value in single quotes, or remove the tag",
        code="bad-tag",
        line=line,
    )
