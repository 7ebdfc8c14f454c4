"""A job as `key=value` words, read as Salt's command line reads them, and written back."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from minionkit._messages import quoted
from minionkit.errors import UsageError

WORD = re.compile(r"([^\d\W][\w.-]*)=(?!=)(.*)", re.DOTALL)
_BRACKETS = ("[", "{")
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Salt's YAML, except that 17:00 stays a time where Salt makes 1020 of it."""

    def construct_number(self, node: yaml.ScalarNode) -> object:
        if ":" in node.value:
            return node.value
        if re.fullmatch("0[0-9]+", node.value):
            return int(node.value)  # Salt reads 010 as ten
        return yaml.SafeLoader.yaml_constructors[node.tag](self, node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        # Without merge keys, which could expand without limit.
        mapping = yaml.constructor.BaseConstructor.construct_mapping(self, node, deep)
        if len(mapping) < len(node.value):
            raise ValueError("a repeated key")
        return mapping


_Loader.add_constructor(_TAG + "int", _Loader.construct_number)
_Loader.add_constructor(_TAG + "float", _Loader.construct_number)
_Loader.add_constructor(_TAG + "timestamp", lambda _, node: node.value)


class _Dumper(yaml.SafeDumper):
    """Writes text in double quotes, where any character has a one-line spelling."""


_Dumper.add_representer(str, lambda self, text: self.represent_scalar(_TAG + "str", text, '"'))


def read_words(words: Iterable[str]) -> dict[str, Any]:
    """Return the spec that `words` give, or raise UsageError."""
    spec: dict[str, Any] = {}
    for word in words:
        if not (found := WORD.fullmatch(word)):
            raise UsageError(
                f"{quoted(word)} is not like key=value; put a value that has spaces in quotes, "
                "as in when='Monday 5pm'"
            )
        key, text = found.groups()
        if key in spec:
            raise UsageError(f"{key} is given twice; give several values as a list, [a, b]")
        spec[key] = _read_value(text)
        if spec[key] == text and text.startswith(_BRACKETS):
            raise UsageError(
                f"the value of {key} starts like a list or a mapping, but is not valid YAML; check "
                f"its brackets, quotes and repeated keys, and quote the word: \"{key}=['a', 'b']\""
            )
    return spec


def write_words(spec: Mapping[str, Any]) -> list[str]:
    """Return printable words that `read_words` reads as `spec`. They are not yet shell-quoted."""
    return [f"{key}={_write_value(value)}" for key, value in spec.items()]


def _read_value(text: str) -> Any:
    """Follow `yamlify_arg` of Salt 3008.4: YAML, unless that would plainly misread the text."""
    if text == "None":
        return None
    is_digit_groups = "_" in text and not text.strip(" 0123456789_")
    if text.strip() in ("", "---", "...", "|", "!") or is_digit_groups or set(text) & set("\t\r\n"):
        return text
    try:
        value = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        return text  # such as the cron expression */5 * * * *
    if isinstance(value, dict | list):
        return value if text.lstrip().startswith(_BRACKETS) else text
    if isinstance(value, str | None):
        return text if "#" in text else value
    return value if isinstance(value, int | float) else text


def _write_value(value: object) -> str:
    if (
        isinstance(value, str)
        and value.isascii()
        and value.isprintable()
        and not value.startswith(_BRACKETS)
        and _read_value(value) == value
    ):
        return value
    # In a list, since a lone scalar is dumped with an end marker.
    flow = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=2**30)
    return str(flow).strip()[1:-1]
