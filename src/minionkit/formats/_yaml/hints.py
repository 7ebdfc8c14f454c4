"""Turns a YAML parser's error into the mistake behind it, without quoting the file."""

import re

import yaml

from minionkit.formats._errors import FormatError
from minionkit.formats._yaml.builder import too_deep

RENDER_HINT = (
    "check it with 'salt-call minionkit.check_sls NAME', or render it first with"
    " 'salt-call --local slsutil.renderer FILE --out=json'"
)
SINGLE_QUOTES_HINT = "use single quotes, in which a backslash is just a backslash"

# A statement or a comment can break the lines after it; an expression only its own.
_JINJA = re.compile(r"(?:^[ \t]*|[:,-] +|\[ *)\{[%#]")
_JINJA_ANYWHERE = re.compile(r"\{[{%#]")
_JINJA_WITH_QUOTES = re.compile(r"""\{[{%][-+]?\s*[a-z][^{}'"]{0,200}['"][^{}]{0,200}[}%]\}""")
_PATH_BEFORE_QUOTE = re.compile(r'(?:[:,-] |[\[,])"[^"]*(?<!\\)\\"(?:[],}]|\s*$)')
# Each makes a line read as running text, so the parser may stop only on the next.
_PUNCTUATION = (
    (
        r"[ -]*[\w.-]+(:[\xa0\u2000-\u200b\u3000]|\uff1a)",
        "a key is followed by a no-break space, or by a full-width colon",
        "retype the colon and the space",
    ),
    (r"\s*(//|/\*)", "neither YAML nor JSON has comments that start with '/'", "remove it"),
    (r" *[a-z_]{2,}:[^\s/](?!.*: )", "a key's colon has no space after it", "add the space"),
    (r" *schedule(\.\w+)? *$", "a key has no colon after it", "add the colon"),
)
_NESTED_OUTPUT = re.compile(r"^ +-{10}$", re.MULTILINE)
_LOG_LINE = re.compile(r"^\[(WARNING |ERROR   |CRITICAL|INFO    |DEBUG   )\] ", re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)
_UNPRINTABLE = re.compile("[^\t\n -~\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_QUOTATION = re.compile(r"""(?:,? but (?:found|got) |:? ?['"](?![,:\]}-]['"]|<)).*""", re.DOTALL)


def refuse_control_characters(text: str) -> None:
    """Refuse what YAML does not allow in a file. The parsers report no line for it."""
    if found := _UNPRINTABLE.search(text):
        hints = {
            "\0": "the file is binary, mixes encodings, or was damaged by a crash: restore it",
            "\x1b": "if this is coloured output of Salt, save it again with --no-color",
        }
        raise FormatError(
            f"the file holds the control character U+{ord(found[0]):04X}",
            hints.get(found[0], "remove it"),
            code="bad-encoding",
            line=_line_at(text, found.start()),
        )
    if (position := text.find("\n\ufeff")) >= 0:  # the two parsers misread it differently
        message = "a byte order mark stands inside the file, as when two files are joined"
        line = _line_at(text, position + 1)
        raise FormatError(message, "remove it", code="bad-encoding", line=line)


def explain(error: yaml.YAMLError, text: str) -> FormatError:
    """Return the likeliest cause of a syntax error in `text`."""
    mark = getattr(error, "problem_mark", None)
    opened = getattr(error, "context_mark", None) or mark
    problem, context = getattr(error, "problem", "") or "", getattr(error, "context", "") or ""
    lines = text.split("\n")
    line = min(mark.line + 1, len(lines)) if mark else 1
    first = min(opened.line + 1, line) if opened else line
    character = lines[line - 1][mark.column :][:1] if mark else ""
    return (
        _not_yaml_at_all(text)
        or find_jinja(text, first, line)
        or _path_before_quote(lines[:line])
        or _bad_character(problem, context, character, lines[line - 1], line)
        or _bad_punctuation(lines, first, line)
        or _bad_structure(problem, context, first, line)
    )


def find_jinja(text: str, first: int, line: int) -> FormatError | None:
    """Find Jinja that explains a failure on `line`, in a value that began on line `first`."""
    lines = text.split("\n", line)[:line]
    for number, content in enumerate(lines, 1):
        pattern = _JINJA_ANYWHERE if number in (first, line) else _JINJA
        breaks_quotes = number in (first, line) and _JINJA_WITH_QUOTES.search(content)
        if breaks_quotes or ("{" in content and pattern.search(_without_quotes(content))):
            return FormatError(
                "the file is a Jinja template that has not been rendered",
                RENDER_HINT,
                code="unrendered-jinja",
                line=number,
            )
    return None


def _without_quotes(line: str) -> str:
    return re.sub(r"""'[^']*'|"[^"]*"|(?<!\S)#.*""", "''", line)


def _not_yaml_at_all(text: str) -> FormatError | None:
    if found := _CONFLICT.search(text):
        message, hint = "the file holds the markers of a merge conflict", "resolve the conflict"
    elif found := _NESTED_OUTPUT.search(text):
        message = "this is Salt's output for people, which is not YAML"
        hint = "run the command again with --out=json or --out=yaml"
    elif found := _LOG_LINE.search(text):
        message = "Salt's log messages are mixed into its output"
        hint = "remove them, or run the command again without 2>&1"
    elif found := re.match(r"\s*```", text):
        message, hint = "the text is in a Markdown code fence", "remove the lines of backticks"
    elif found := re.match(r"#!\s*(py|mako|wempy|genshi|cheetah)", text):
        message, hint = "the file is written for another of Salt's renderers", RENDER_HINT
    else:
        return None
    return FormatError(message, hint, line=_line_at(text, found.start()))


def _path_before_quote(lines: list[str]) -> FormatError | None:
    """Find a path whose last backslash escapes its closing quote. The parser stops much later."""
    for number, content in enumerate(lines, 1):
        if _PATH_BEFORE_QUOTE.search(content):
            message = "a backslash at the end of a path escapes the closing double quote"
            return FormatError(message, SINGLE_QUOTES_HINT, code="bad-escape", line=number)
    return None


def _bad_character(
    problem: str, context: str, character: str, content: str, line: int
) -> FormatError | None:
    if re.search("escape|hexdecimal", problem) and "tag" not in context:
        code = "bad-escape"
        message = "a backslash in double quotes starts an escape, and this is not a valid one"
        hint = SINGLE_QUOTES_HINT
    elif first := _indicator(context, character, content):
        code = "needs-quotes"
        message = f"an unquoted value starts with '{first}', which has a meaning of its own in YAML"
        hint = "put the value in single quotes, as in cron: '*/5 * * * *'"
    elif character == "\t" or re.match(r" *\t", content):
        code, message, hint = "bad-indent", "YAML does not allow a tab here", "use spaces"
    elif re.match(" *[\xa0\u2000-\u200b\u3000]", content):
        return odd_indent(line)
    else:
        return None
    return FormatError(message, hint, code=code, line=line)


def _indicator(context: str, character: str, content: str) -> str | None:
    """Return the character that YAML took for syntax, where text was meant."""
    if "alias" in context or "anchor" in context:
        return "*" if "alias" in context else "&"
    if "block scalar" in context and (found := re.search(r"[:-] +([>|])", content)):
        return found[1]
    return character if character in ("@", "`", "%") else None


def _bad_punctuation(lines: list[str], first: int, line: int) -> FormatError | None:
    for number in (first, line, max(line - 1, 1), 1):
        for pattern, message, hint in _PUNCTUATION:
            if re.match(pattern, lines[number - 1]):
                return FormatError(message, hint, line=number)
    return None


def odd_indent(line: int) -> FormatError:
    """Return the refusal of a line that was indented by a web page or a word processor."""
    return FormatError(
        "the line is indented with no-break or other special spaces, which YAML reads as text",
        "indent with ordinary spaces",
        code="bad-indent",
        line=line,
    )


def _bad_structure(problem: str, context: str, first: int, line: int) -> FormatError:
    if re.search("depth|nest", problem):  # newer releases of PyYAML may reach their own limit first
        return too_deep(line)
    if "quoted scalar" in context:
        message, line = "a quote opened here is never closed", first
        hint = "close it, or restore the file if it was cut short"
    elif "flow" in context:
        message = f"a bracket or brace opened on line {first} is not closed, or lacks a comma"
        hint = (
            "quote any text in it that holds punctuation, or restore the file if it was cut short"
        )
    elif "simple key" in context:
        message, line = "this line is neither 'key: value' nor '- item'", first
        hint = "put a colon and a space after the key, which may have at most 1,000 characters"
    elif "mapping values" in problem:
        message = "a colon stands where no key can start"
        hint = (
            "put text that holds ': ' in single quotes, or check this line's indentation,"
            " and the colon and space on the line before"
        )
    elif "block mapping" in context or "block collection" in context:
        message = f"this line does not fit the block that starts on line {first}"
        hint = "line it up with its neighbours, and leave no text after a closing quote"
    else:
        message = f"this is not valid YAML: {_QUOTATION.sub('', problem)}"
        hint = "check the indentation, and put text with punctuation in single quotes"
    return FormatError(message, hint, line=line)


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
