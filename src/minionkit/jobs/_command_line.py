"""Splits and types the words of a Salt command line."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

QUOTES = "'\"\u2018\u2019\u201c\u201d\u201e"
# In double quotes, \" is a quote within the text, unless it ends a path, as in "c:\tmp\".
_QUOTED = (
    r"""'[^']*'|(?P<escaped>"[^"\\]*(?:\\(?:"|(?!"))[^"\\]*)*")(?=\s|$)|"[^"]*"|"""
    "[\u2018\u2019][^\u2019]*\u2019|[\u201c-\u201e][^\u201c\u201d]*[\u201c\u201d]"
)
# An unquoted list or mapping, nested up to ten deep, stays in one piece with the quotes inside it.
_BRACKETED = r"[\[{](?:[^][{}]|" * 10 + "(?!)" + r")*[]}]" * 10
_PIECE = rf"(?P<quoted>{_QUOTED})|(?<![^\s=]){_BRACKETED}|\S"
_KEYWORD = r"([^\W\d][\w.-]*)=(?!=)([^\n]*)"


class Word(NamedTuple):
    """A word without its quotes, and as it was written. Only a bare `#` or `|` is syntax."""

    text: str
    written: str

    @property
    def keyword(self) -> str | None:
        found = re.fullmatch(_KEYWORD, self.text)
        return found[1] if found else None


def is_small(line: object) -> bool:
    """Whether this is text that is quick to parse. Each quote or bracket may cost a pass."""
    is_short = isinstance(line, str) and len(line) <= 10_000
    return is_short and sum(map(str(line).count, QUOTES + "[{")) <= 100


def split(line: str) -> list[Word]:
    """Split at spaces, outside quotes and brackets. Return nothing if one of those is left open.

    A shell would eat the backslashes of a Windows path, which is why shlex is not used.
    """
    line = line.replace("'\\''", "'\"'\"'")  # two ways in which a shell writes 'it'\''s'
    words = [found[0] for found in re.finditer(f"(?:{_PIECE})+", line)]
    for bare in (re.sub(_QUOTED, "", word) for word in words):
        if set(bare) & set(QUOTES) or sum(map(bare.count, "[{")) != sum(map(bare.count, "]}")):
            return []
    return [Word(re.sub(_PIECE, _unquoted, word), word) for word in words]


def _unquoted(piece: re.Match[str]) -> str:
    text = piece[0][1:-1] if piece["quoted"] else piece[0]
    return text.replace('\\"', '"') if piece["escaped"] else text


def typed(word: str) -> Any:
    """Read a value as Salt's command line does."""
    from minionkit._yaml import read_word  # slow to import, and only a correction needs it

    return read_word(word)


def arguments(words: Iterable[str]) -> tuple[list[Any], dict[str, Any]]:
    """Sort words into positional and keyword arguments, each with its type."""
    args, kwargs = [], {}
    for word in words:
        if keyword := re.fullmatch(_KEYWORD, word):
            kwargs[keyword[1]] = typed(keyword[2])
        else:
            args.append(typed(word))
    return args, kwargs
