"""Splits and types the words of a Salt command line."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from minionkit.jobs._data import MAX_DEPTH

# Each opening quote, straight or typographic, with its closing one.
QUOTES = dict(
    zip("'\"\u201c\u2018\u201e\u201d\u2019", "'\"\u201d\u2019\u201c\u201d\u2019", strict=True)
)
_KEYWORD = r"([^\W\d][\w.-]*)=(?!=)([^\n]*)"
_CONSTANTS = {
    **dict.fromkeys(("yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
    **dict.fromkeys(("None", "null", "Null", "NULL", "~")),
}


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
    """Read a value as Salt's command line does, except that `17:00` and `5 #b` stay text."""
    text = word.strip(" ")
    if not text or "\t" in text or "\n" in text:
        return word
    if text[0] in "[{":
        return _collection(text)
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]:
        return text[1:-1]
    return _scalar(text)


def _scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        return text if len(text) == 20 else int(text)  # twenty digits are a job id
    if re.fullmatch(r"[-+]?(0x[0-9a-fA-F]{1,100}|0b[01]{1,100})", text):
        return int(text, 0)
    if re.fullmatch(r"([-+]?[0-9]+\.[0-9]*|\.[0-9]+)([eE][-+][0-9]+)?", text):
        return float(text) if math.isfinite(float(text)) else text
    return text


def _collection(text: str) -> Any:
    """Read a YAML list or mapping. Anything else stays text, as it does in Salt."""
    import yaml  # late: it is slow to import, and few command lines need it

    def build(node: Any) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return {key.value: build(item) for key, item in node.value}
        return node.value if node.style else _scalar(node.value or "null")

    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                return text
        # `{print $1}` is a mapping to YAML, but without a colon it was not meant as one.
        if text[0] == "{" and ":" not in text and text != "{}":
            return text
        return build(yaml.compose(text, yaml.BaseLoader))
    except (yaml.YAMLError, TypeError, ValueError):  # TypeError: a list used as a key
        return text


def arguments(words: Iterable[str]) -> tuple[list[Any], dict[str, Any]]:
    """Sort words into positional and keyword arguments, each with its type."""
    args, kwargs = [], {}
    for word in words:
        if keyword := re.fullmatch(_KEYWORD, word):
            kwargs[keyword[1]] = typed(keyword[2])
        else:
            args.append(typed(word))
    return args, kwargs
