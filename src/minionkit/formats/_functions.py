"""Reads the list of a minion's functions."""

import re
from collections.abc import Iterator

from minionkit.formats._errors import FormatError
from minionkit.formats._load import File, read_bytes
from minionkit.formats._yaml.decode import decode
from minionkit.formats._yaml.document import read_text


def load_functions(path: File) -> frozenset[str]:
    """Read what `sys.list_functions` prints, for use as `functions=`.

    Args:
        path: A path, or a file opened for bytes. It holds Salt's default, JSON or YAML output, or
            one name on each line.

    Returns:
        The names that any of the minions listed.

    Raises:
        FormatError: The file cannot be read, or names no function.
    """
    words = _words(read_text(decode(read_bytes(path))[0]).value)
    names = frozenset(word for word in words if re.fullmatch(r"[\w-]+\.\w+", word))
    if not names:
        hint = "save the output of 'salt-call sys.list_functions --out=json'"
        raise FormatError("the file names no function", hint, code="unreadable")
    return names


def _words(value: object, *, is_answer: bool = False) -> Iterator[str]:
    """Yield the names in a list, but not a minion's name, nor its text if it did not answer."""
    if isinstance(value, dict):
        for answer in value.values():
            yield from _words(answer, is_answer=True)
    elif isinstance(value, list):
        yield from (item for item in value if isinstance(item, str))
    elif isinstance(value, str) and not is_answer:
        yield from value.split()
