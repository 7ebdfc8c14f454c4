"""Turns a YAML parser's error into the mistake behind it, without quoting the file."""

import re
from itertools import islice
from typing import Any

import yaml

from minionkit._yaml import Refusal, odd_indent, too_deep

# The one test for Jinja, which the readers refuse. `{{.Name}}` and `{{json .}}` are Go's templates,
# as passed to docker or kubectl.
JINJA = re.compile(r"\{%[-+]?\s*[a-z]|\{\{-?\s*(?![\s.-]|\w+ \.)|^[ \t]*\{#", re.MULTILINE)
RENDER_HINT = "render it first; 'minionkit check --salt' checks a template as it stands"

_SINGLE_QUOTES = "use single quotes, in which a backslash is just a backslash"
_QUOTE_OR_INDENT = "check the indentation, and put text with punctuation in single quotes"
_UNPRINTABLE = re.compile("[^\t\n -~\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_CONTROL_HINTS = {
    "\0": "the file is binary, mixes encodings, or was damaged by a crash: restore it",
    "\x1b": "if this is coloured output of Salt, save it again with --no-color",
}
_PATH_BEFORE_QUOTE = re.compile(r'(?:[:,-] |[\[,])"[^"\n]*(?<!\\)\\"(?:[],}]|[ \t]*$)', re.M)

# Each table has a pattern, the cause and the hint. The first is for the whole text.
_NOT_YAML = (
    (r"^<{7} ", "the file holds the markers of a merge conflict", "resolve the conflict"),
    (r"^ +-{10}$", "this is Salt's output for people", "run the command again with --out=json"),
    (r"^\[[A-Z ]{8}\] ", "Salt's log messages are mixed into its output", "run it without 2>&1"),
    (r"\A\s*```", "the text is in a Markdown code fence", "remove the lines of backticks"),
    (r"\A#! *(py|mako|wempy|genshi|cheetah)", "it is for another renderer", "render it first"),
)
# Each of these makes a line read as running text, so the parser may stop only on the next.
_PUNCTUATION = (
    (r"[ -]*[\w.-]+:[^\S \t]", "a key is followed by a no-break space", "retype the space"),
    (r"[ -]*[\w.-]+\uff1a", "a key is followed by a full-width colon", "retype the colon"),
    (r"\s*(//|/\*)", "neither YAML nor JSON has comments that start with '/'", "remove it"),
    (r" *[a-z_]{2,}:[^\s/](?!.*: )", "a key's colon has no space after it", "add the space"),
    (r" *schedule(\.\w+)? *$", "a key has no colon after it", "add the colon"),
)
# These are for PyYAML's own message. `{}` is the line on which the value began.
_STRUCTURE = (
    ("quoted", "a quote opened here is never closed", "close it, or restore a file that was cut"),
    ("flow", "a [ or {{ opened on line {} is not closed, or lacks a comma", _QUOTE_OR_INDENT),
    ("simple key", "this line is neither 'key: value' nor '- item'", "put ': ' after the key"),
    ("mapping values", "a colon stands where no key can start", _QUOTE_OR_INDENT),
    ("block [mc]", "this does not fit the block that starts on line {}", _QUOTE_OR_INDENT),
    ("tag", "a value starts with '!', and is no valid tag", "put it in single quotes"),
    ("", "this is not valid YAML", _QUOTE_OR_INDENT),
)


def line_at(text: str, position: int) -> int:
    """Return the line, from 1, of a position in `text`."""
    return text.count("\n", 0, position) + 1


def explain(error: yaml.YAMLError, text: str) -> Refusal:
    """Return the likeliest cause of an error in loading `text`."""
    if isinstance(error, Refusal):
        # `{{ name }}` is valid YAML, a mapping whose key is a mapping, and both branches of an
        # `{% if %}` may give the same key.
        is_suspect = error.code in ("bad-yaml", "duplicate-key")
        return (is_suspect and _jinja(text, error.line or 1, error.line or 1)) or error
    if found := _UNPRINTABLE.search(text):
        message = f"the file holds the control character U+{ord(found[0]):04X}"
        hint = _CONTROL_HINTS.get(found[0], "remove it")
        return Refusal("bad-encoding", message, hint, line_at(text, found.start()))
    for pattern, message, hint in _NOT_YAML:
        if found := re.search(pattern, text, re.MULTILINE):
            return Refusal("bad-yaml", message, hint, line_at(text, found.start()))
    return _at_mark(error, text)


def _jinja(text: str, first: int, last: int) -> Refusal | None:
    """Find Jinja that explains a failure on line `last`, in a value that began on line `first`."""
    number, position = 1, 0
    for found in JINJA.finditer(text):
        number, position = number + text.count("\n", position, found.start()), found.start()
        before = text[max(position - 200, 0) : position].rpartition("\n")[2]
        # A statement or a comment can break the lines after it, and an expression only its own.
        is_statement = "{{" not in found[0] and re.fullmatch(r"([^'\"#]*[:,[-])?\s*", before)
        if number in (first, last) or (number < last and is_statement):
            message = "the file is a Jinja template that has not been rendered"
            return Refusal("unrendered-jinja", message, RENDER_HINT, number)
    return None


def _at_mark(error: Any, text: str) -> Refusal:
    """Explain an error from the line where PyYAML stopped, and the one where that value began."""
    mark, cause = error.problem_mark, f"{error.context}: {error.problem}"
    last = min(mark.line + 1, line_at(text, len(text)))
    first = min((error.context_mark or mark).line + 1, last)
    if re.search("depth|nest", cause):  # newer releases of PyYAML may reach their own limit first
        return too_deep(last)
    if jinja := _jinja(text, first, last):
        return jinja
    # The parser stops much later than the path.
    if (found := _PATH_BEFORE_QUOTE.search(text)) and line_at(text, found.start()) <= last:
        message = "a backslash at the end of a path escapes the closing double quote"
        return Refusal("bad-escape", message, _SINGLE_QUOTES, line_at(text, found.start()))
    if refusal := _bad_character(cause, _row(text, last), mark.column, last):
        return refusal
    for number in (first, last, max(last - 1, 1), 1):
        row = _row(text, number)
        for pattern, message, hint in _PUNCTUATION:
            if re.match(pattern, row):
                return Refusal("bad-yaml", message, hint, number)
    _, message, hint = next(rule for rule in _STRUCTURE if re.search(rule[0], cause))
    line = first if re.search("quoted|simple", cause) else last
    return Refusal("bad-yaml", message.format(first), hint, line)


def _row(text: str, number: int) -> str:
    """Return the start of a line. Splitting a large text would take many times its memory."""
    return next(islice(re.finditer("(?m)^.{0,10000}", text), number - 1, None))[0]


def _bad_character(cause: str, row: str, column: int, line: int) -> Refusal | None:
    if re.search("escape|hexdecimal", cause) and "tag" not in cause:
        message = "a backslash in double quotes starts an escape, and this is not a valid one"
        return Refusal("bad-escape", message, _SINGLE_QUOTES, line)
    is_syntax = re.search("an alias|an anchor|block scalar", cause)
    found = re.search(r"(?:[:-] +|[\[,] *)([*&>|])", row) if is_syntax else None
    if found := found or re.match("([@`%])", row[column:]):
        message = f"an unquoted value starts with '{found[1]}', which has a meaning in YAML"
        hint = "put the value in single quotes, as in cron: '*/5 * * * *'"
        return Refusal("needs-quotes", message, hint, line)
    if row.startswith("\t", column) or re.match(r" *\t", row):
        return Refusal("bad-indent", "YAML does not allow a tab here", "use spaces", line)
    return odd_indent(line) if re.match(" *[\xa0\u2000-\u200b\u3000]", row) else None
