"""Turns a Jinja template into plain texts, using Jinja2's parser. Nothing is executed.

A *variant* is the template's lines for one choice of branches. Each keeps its number, so a branch
that is not taken leaves blank lines. A loop's body stands in it once, and each expression is
replaced by a *placeholder*: a word that YAML reads as plain text. `jinja7value` stands for a value
or a part of one, and `jinja7lines` for any number of lines.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateSyntaxError, ext, nodes

from minionkit.formats._errors import FormatError

# A line that is only expressions, or that merges one into a mapping.
_GAP = re.compile(r"( *)(?:<<: +)?(jinja\d+)value(\s*jinja\d+value)*\s*(\s#.*)?")
# The dashes that join such a line to its neighbours. What it writes has line breaks of its own.
_JOINS = re.compile(r"(?m)^[ \t]*(\{\{|\{%(?=- *include))-(?!.*\}\}[ \t]*\S)|-(\}\}[ \t]*)$")
# Go's templates, as passed to docker. Jinja parses these, and fails when it renders them.
_GO_CALL = re.compile(r"\{\{-? ?(json|range|len|lower|upper) \.(\w+)")
_MAX_VARIANTS = 100
_MAX_WORK = 4 * 2**20  # characters, in all variants together
_Tests = frozenset[str]


class _Piece(NamedTuple):
    """Text that is written when all the tests in `true` hold, and none in `false`."""

    text: str
    line: int
    true: _Tests = frozenset()
    false: _Tests = frozenset()


class _SaltTags(ext.Extension):
    """Skips the tags that Salt adds to Jinja. They set variables, or time what is in them."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        kinds = ("yaml", "json", "text")
        self.tags = {"profile", *(f"{verb}_{k}" for verb in ("load", "import") for k in kinds)}

    def parse(self, parser: Any) -> Any:
        tag = next(parser.stream).value.partition("_")[0]
        while parser.stream.current.type not in ("block_end", "eof"):
            next(parser.stream)
        if tag == "import":
            return []
        body = parser.parse_statements((f"name:end{tag}",), drop_needle=True)
        return body if tag == "profile" else []


def variants(source: str) -> tuple[list[list[str]], list[str]]:
    """Return the variants of a template, and all of its literal lines, those of macros too.

    Each branch gets a variant in which only the tests that lead to it hold, since the tests of
    separate branches may exclude one another. In one more variant, they all hold.

    Raises:
        FormatError: It is not valid Jinja.
    """
    environment = Environment(extensions=[_SaltTags, ext.do, ext.loopcontrols])
    try:
        tree = environment.parse(_JOINS.sub(r"\1\2", source))
    except TemplateSyntaxError as error:  # its message may quote the file
        raise _not_jinja(error.lineno) from None
    go_calls = set(_GO_CALL.findall(source))
    for node in tree.find_all(nodes.Getattr):
        if (getattr(node.node, "name", None), node.attr) in go_calls:
            raise _not_jinja(node.lineno)
    pieces, length = list(_pieces(tree.body, _Tests(), _Tests(), count())), source.count("\n") + 1
    choices = [_Tests(), *(piece.true for piece in pieces)]
    choices = list(dict.fromkeys([*choices, _Tests().union(*choices)]))
    chosen = [
        _fill_gaps(_lines((p for p in pieces if p.true <= true and not p.false & true), length))
        for true in choices[: min(_MAX_VARIANTS, _MAX_WORK // len(source))]
    ]
    literal = (_Piece(node.data, node.lineno) for node in tree.find_all(nodes.TemplateData))
    return chosen, _lines(literal, length)


def _not_jinja(line: int) -> FormatError:
    cause = "it reads braces as Jinja, even in quotes or a comment, and these are not valid Jinja"
    hint = "close the block, or put plain text between {% raw %} and {% endraw %}"
    return FormatError(cause, hint, code="salt-file", line=line)


def _pieces(
    body: Iterable[Any], true: _Tests, false: _Tests, ids: Iterator[int]
) -> Iterator[_Piece]:
    """Yield what a template writes. Comments, `set`, imports and macros write nothing."""
    for node in body:
        if isinstance(node, nodes.TemplateData):
            yield _Piece(node.data, node.lineno, true, false)
        elif isinstance(node, nodes.Expr | nodes.Include | nodes.CallBlock | nodes.FilterBlock):
            yield _Piece(f"jinja{next(ids)}value", node.lineno, true, false)
        elif isinstance(node, nodes.Output):
            yield from _pieces(node.nodes, true, false, ids)
        elif isinstance(node, nodes.If) or (isinstance(node, nodes.For) and node.else_):
            failed = false
            for branch in (node, *getattr(node, "elif_", ())):
                test = repr(getattr(branch, "iter", branch.test))  # equal tests have one result
                yield from _pieces(branch.body, true | {test}, failed, ids)
                failed |= {test}
            yield from _pieces(node.else_, true, failed, ids)
        elif not isinstance(node, nodes.Macro | nodes.AssignBlock):  # such as `for` and `with`
            yield from _pieces(getattr(node, "body", ()), true, false, ids)


def _lines(pieces: Iterable[_Piece], length: int) -> list[str]:
    """Join pieces into lines. Each line goes where its first visible character is."""
    lines, at = [""] * length, 0
    for piece in pieces:
        first, *rest = piece.text.split("\n")
        if not lines[at].strip() and at < piece.line - 1:
            first, lines[at], at = lines[at] + first, "", piece.line - 1
        lines[at] += first
        for at, text in enumerate(rest, piece.line):
            lines[at] = text
    return lines


def _fill_gaps(lines: list[str]) -> list[str]:
    """Make YAML of each line that is only an expression, such as the call of a macro."""
    content = [index for index, text in enumerate(lines) if text.strip()[:1] not in ("", "#")]
    ahead = ["", *(lines[i] for i in reversed(content) if not _GAP.fullmatch(lines[i]))]
    above = [""]  # the last literal line, and those that it stands under
    last, is_filled = 0, False
    for index in content:
        if not (gap := _GAP.fullmatch(text := lines[index])):
            above = [each for each in above if _indent(each) < _indent(text)]
            above.append(ahead.pop().partition(" #")[0])
            last, is_filled = index, False
            continue
        word, indent = f"{gap[2]}lines", len(gap[1])
        if is_filled:  # one placeholder stands for any number of lines
            lines[index] = ""
        elif _gives_value(indent, above[-1], ahead[-1]):
            lines[index], lines[last] = "", f"{above[-1]} {word}"
        else:
            lines[index] = f"{_start_of_entry(indent, above, ahead[-1])}{word}: {word}"
        is_filled = True
    return lines


def _gives_value(indent: int, last: str, below: str) -> bool:
    """Tell whether a gap follows a key with no value. With no `indent`, it may bring its own."""
    has_value = _indent(below) + below.lstrip().startswith("-") > len(last) - len(last.lstrip(" -"))
    return last.rstrip().endswith(":") and not has_value and (not indent or indent > _indent(last))


def _start_of_entry(indent: int, above: list[str], below: str) -> str:
    """Return the indentation, and any dash, of the neighbour that a gap lines up with."""
    beside = next((each for each in reversed(above) if _indent(each) <= indent or not indent), "")
    model = below if _indent(below) >= max(indent, 1) else beside
    return " " * _indent(model) + "- " * model.lstrip().startswith("-")


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip(" "))
