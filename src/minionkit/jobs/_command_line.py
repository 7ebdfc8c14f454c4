"""Splits and types the words of a Salt command line."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

# Each opening quote, straight or typographic, with its closing one.
QUOTES = dict(
    zip("'\"\u201c\u2018\u201e\u201d\u2019", "'\"\u201d\u2019\u201c\u201d\u2019", strict=True)
)
_KEYWORD = r"([^\W\d][\w.-]*)=(?!=)([^\n]*)"


class Word(NamedTuple):
    """A word without its quotes, and as it was written. Only a bare `#` or `|` is syntax."""

    text: str
    written: str

    @property
    def quoted(self) -> bool:
        return self.written[0] in QUOTES

    @property
    def keyword(self) -> str | None:
        found = re.fullmatch(_KEYWORD, self.text)
        return found[1] if found else None


def is_small(line: str) -> bool:
    """Whether a line is small enough to parse. Each quote or bracket may cost a pass over it."""
    return len(line) <= 10_000 and sum(map(line.count, "'\"[{")) <= 300


def split(line: str) -> list[Word] | None:
    """Split at spaces, outside quotes and brackets. Return None if a quote is left open.

    A shell would eat the backslashes of a Windows path, which is why shlex is not used.
    """
    words, at = [], 0
    while at < len(line):
        if line[at].isspace():
            at += 1
            continue
        word, start = "", at
        while at < len(line) and not line[at].isspace():
            if line[at] in QUOTES:
                piece = _quoted(line, at)
            elif line.startswith("'\\''", at - 1):  # a shell's way to write 'it'\''s'
                piece = "'", at + 2
            elif line[at] in "[{" and (not word or word.endswith("=")):
                piece = _bracketed(line, at)
            else:
                piece = line[at], at + 1
            if piece is None:
                return None
            word, at = word + piece[0], piece[1]
        words.append(Word(word, line[start:at]))
    return words


def _quoted(line: str, at: int) -> tuple[str, int] | None:
    """Return the text inside the quote that opens at `at`, and where the line goes on."""
    if line[at] == '"':
        # \" is a quote within the text, unless it is the end of a path, as in "c:\tmp\".
        inside = re.compile(r'((?:[^"\\]|\\"|\\(?!"))*)"(?=\s|$)').match(line, at + 1)
        if inside:
            return inside[1].replace('\\"', '"'), inside.end()
    end = line.find(QUOTES[line[at]], at + 1)
    return None if end < 0 else (line[at + 1 : end], end + 1)


def _bracketed(line: str, at: int) -> tuple[str, int] | None:
    """Keep an unquoted list or mapping in one piece, with the quotes inside it."""
    depth = 0
    for token in re.compile(r"""'[^']*'|"[^"]*"|[][{}]""").finditer(line, at):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth == 0:
            return line[at : token.end()], token.end()
    return None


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
