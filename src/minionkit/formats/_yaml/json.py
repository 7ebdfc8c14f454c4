"""Reads JSON as JSON: YAML makes text of 1e3, and refuses the escapes that JSON gives an emoji."""

import json
import re

from minionkit.formats._yaml.builder import Builder
from minionkit.formats._yaml.scalars import check_number_length

_START = re.compile(r"[ \t\n]*(?=[{\[])")
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\]\n]|[^\s,:{}\[\]]+')


def is_json(text: str) -> bool:
    """Tell whether `text` is JSON objects or arrays. `salt --out=json` prints one per minion."""
    decoder = json.JSONDecoder(parse_int=len, object_pairs_hook=len)  # only the syntax matters
    position = 0
    try:
        while start := _START.match(text, position):
            _, position = decoder.raw_decode(text, start.end())
    except (ValueError, RecursionError):
        return False
    return position > 0 and not text[position:].strip(" \t\n")


def build_json(text: str, builder: Builder) -> None:
    """Feed valid JSON to `builder` token by token, since `json.loads` forgets lines."""
    line = 1
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "{[":
            builder.start({} if token == "{" else [], line)
        elif token in "}]":
            builder.end()
        elif token[0] == '"':
            builder.scalar(json.loads(token) if "\\" in token else token[1:-1], len(token), line)
        else:
            check_number_length(token, line)
            builder.scalar(json.loads(token), len(token), line)
