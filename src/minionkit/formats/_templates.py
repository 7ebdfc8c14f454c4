"""Recognises the files that Salt renders before it reads them as YAML. Nothing is rendered."""

import re
from collections.abc import Iterator
from pathlib import Path

from minionkit.formats._errors import FormatError
from minionkit.formats._yaml.document import YamlDocument, read_text
from minionkit.formats._yaml.hints import RENDER_HINT
from minionkit.jobs import Problem
from minionkit.jobs._internal import Severity, problem

_SHEBANG = re.compile(r"#!(?!/)(.*)")
_OPENING = re.compile(r"\{[{%#]")
_CLOSING = {"{{": "}}", "{%": "%}"}
# In a tag, quotes hide the closing braces, as in {{ '{{.ID}} {{.Names}}' }}.
_TOKEN = re.compile(r"""(?s)"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\.|[}%]\}""")
_RAW = re.compile(r"\{%[-+]?\s*raw\s*[-+]?%\}")
_END_RAW = re.compile(r"\{%[-+]?\s*endraw\s*[-+]?%\}")
# No expression or statement of Jinja starts like this. Go's templates and printf formats do.
_NOT_JINJA = re.compile(
    r"""
    \{\{ [-+]? \s* (
        [.$] | \}\}
        | (?!not\b) \w+ [ ]+ (?!(if|in|is|not|and|or)\b) [\w.$"']  # two operands in a row
    )
    | \{% (?! [-+]? \s* [a-z]{2})
    """,
    re.VERBOSE,
)
_BLOCK = re.compile(r"\{%[-+]?\s*(end)?(if|for|macro)\b")


def renderers(text: str) -> set[str]:
    """Return the renderers that an SLS asks for on its first line, or else Salt's default."""
    found = _SHEBANG.match(text)
    return set(re.findall(r"(?:^|[|_])\s*([a-z]+)", found[1])) if found else {"jinja", "yaml"}


def _needs_another_renderer(text: str) -> bool:
    """Tell whether an SLS is Python, Mako or the like, so that none of it can be read."""
    return not renderers(text) <= {"jinja", "yaml", "json", "gpg", "nacl"}


def first_template_line(text: str) -> int | None:
    """Return the first line of an SLS that Salt changes by rendering, or None if there is none."""
    if _needs_another_renderer(text):
        return 1
    found = _OPENING.search(text) if "jinja" in renderers(text) else None
    return text.count("\n", 0, found.start()) + 1 if found else None


def read_sls(text: str) -> YamlDocument:
    """Parse an SLS. Rendering may remove a syntax error that is at or after its first Jinja."""
    line = first_template_line(text)
    if not _needs_another_renderer(text):
        try:
            return read_text(text)
        except FormatError as error:
            is_syntax = error.code not in ("bad-encoding", "too-large", "too-deep")
            if not (line and is_syntax and (error.line or line) >= line):
                raise
    message = "the file is a template that has not been rendered"
    raise FormatError(message, RENDER_HINT, code="unrendered-jinja", line=line)


def jinja_failures(text: str) -> Iterator[Problem]:
    """Yield an error for the first braces of an SLS that Jinja is sure to refuse."""
    start = _first_invalid_tag(text) if "jinja" in renderers(text) else None
    if start is not None:
        message = (
            f"Salt cannot render the file: it reads '{text[start : start + 2]}' as Jinja, even in"
            " quotes or a comment, and this is not valid Jinja"
        )
        hint = "close the block, or put plain text between {% raw %} and {% endraw %}"
        yield problem("error", "salt-file", message, hint, line=text.count("\n", 0, start) + 1)


def _first_invalid_tag(text: str) -> int | None:
    """Return the position of a tag that is malformed, or of a block's start or end with no pair."""
    position, blocks = 0, []
    while found := _OPENING.search(text, position):
        start = found.start()
        if _RAW.match(text, start):
            closing = _END_RAW.search(text, start)
            position = closing.start() + 2 if closing else -1
        elif found[0] == "{#":
            position = text.find("#}", found.end())
        else:
            tokens = _TOKEN.finditer(text, found.end())
            position = next((each.start() for each in tokens if each[0] == _CLOSING[found[0]]), -1)
        if position < 0 or _NOT_JINJA.match(text, start):
            return start
        if block := _BLOCK.match(text, start):
            if not block[1]:
                blocks.append(block)
            elif not blocks or blocks.pop()[2] != block[2]:
                return start
    return blocks[0].start() if blocks else None


def not_checked(severity: Severity, path: str, line: int | None, *, is_read: bool) -> Problem:
    """Say that a template was not checked, or only as written, and which command checks it."""
    message = "not checked: this is a template, which only Salt can render"
    if is_read:
        message = "not checked in full: this is a template, and its Jinja was not rendered"
    hint = f"run 'salt-call minionkit.check_sls {_sls_name(Path(path))}' on a minion"
    if not path.endswith((".sls", ">")):  # a stream, such as <stdin>, may be an SLS
        hint = "run 'salt-call minionkit.check' on a minion that has the rendered file"
    return problem(severity, "unrendered-jinja", message, hint, line=line)


def _sls_name(path: Path) -> str:
    """Return Salt's name for an SLS: its path from the folder with top.sls, joined by dots."""
    if path.suffix != ".sls":
        return "NAME"
    path = path.absolute()
    target = path.parent if path.stem == "init" else path.with_suffix("")
    roots = [each for each in target.parents if (each / "top.sls").is_file()]
    roots += [each for each in target.parents if each.name in ("salt", "states", "pillar")]
    name = ".".join(target.relative_to(roots[0]).parts) if roots else target.name
    return name if re.fullmatch(r"[\w.-]+", name) else "NAME"  # it is meant to go into a shell
