"""The private names that other minionkit packages may import from `formats`."""

from minionkit.formats._file_checks import (
    aliases_in,
    check_entry,
    may_hold_jinja,
    outside_schedule,
    quoting_problems,
    with_line,
)
from minionkit.formats._section import Section, Shape, problem
from minionkit.formats._shapes import STORE_END, STORE_HEAD
from minionkit.formats._yaml.decode import MAX_BYTES, decode
from minionkit.formats._yaml.document import YamlDocument, read_text

__all__ = [
    "MAX_BYTES",
    "STORE_END",
    "STORE_HEAD",
    "Section",
    "Shape",
    "YamlDocument",
    "aliases_in",
    "check_entry",
    "decode",
    "may_hold_jinja",
    "outside_schedule",
    "problem",
    "quoting_problems",
    "read_text",
    "with_line",
]
