"""Turns a Jinja template into plain texts, using Jinja2's parser. Nothing is executed.

A *variant* is the template's text for one choice of branches. A loop's body stands in it once, and
each expression is replaced by a *placeholder*: a word that YAML reads as plain text.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateSyntaxError, ext, nodes

from minionkit.formats._errors import FormatError

# `jinja7value` stands for a value or a part of one, and `jinja7lines` for any number of lines.
_ALONE = re.compile(r"( *)(jinja\d+)value(\s*jinja\d+value)*\s*")
# Go's templates, as passed to docker. Jinja parses these, and fails when it renders them.
_GO_CALL = re.compile(r"\{\{-? ?(json|range|len|lower|upper) \.(\w+)")
_MAX_VARIANTS = 100
_MAX_WORK = 4 * 2**20  # characters, in all variants together


class Row(NamedTuple):
    """One line of a variant, and the line of the template that it comes from."""

    text: str
    line: int


class _Piece(NamedTuple):
    """Text that is written when all the tests in `true` hold, and none in `false`."""

    text: str
    line: int
    true: frozenset[str]
    false: frozenset[str]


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


def variants(source: str) -> tuple[list[list[Row]], list[Row]]:
    """Return the variants of a template, and all of its literal lines, those of macros too.

    Each branch gets a variant in which only the tests that lead to it hold, since the tests of
    separate branches may exclude one another. In one more variant, they all hold.

    Raises:
        FormatError: It is not valid Jinja.
    """
    try:
        tree = Environment(extensions=[_SaltTags, ext.do, ext.loopcontrols]).parse(source)
    except TemplateSyntaxError as error:  # its message may quote the file
        raise _not_jinja(error.lineno) from None
    go_calls = set(_GO_CALL.findall(source))
    for node in tree.find_all(nodes.Getattr):
        if (getattr(node.node, "name", None), node.attr) in go_calls:
            raise _not_jinja(node.lineno)
    pieces = list(_pieces(tree.body, frozenset(), frozenset(), count()))
    choices = [frozenset[str](), *(piece.true for piece in pieces)]
    choices = list(dict.fromkeys([*choices, frozenset[str]().union(*choices)]))
    chosen = [
        _fill_gaps(_rows(each for each in pieces if each.true <= true and not each.false & true))
        for true in choices[: min(_MAX_VARIANTS, _MAX_WORK // len(source))]
    ]
    literal = [
        Row(text, line)
        for node in tree.find_all(nodes.TemplateData)
        for line, text in enumerate(node.data.split("\n"), node.lineno)
    ]
    return chosen, literal


def _not_jinja(line: int) -> FormatError:
    cause = "it reads braces as Jinja, even in quotes or a comment, and these are not valid Jinja"
    hint = "close the block, or put plain text between {% raw %} and {% endraw %}"
    return FormatError(cause, hint, code="salt-file", line=line)


def _pieces(
    body: Iterable[Any], true: frozenset[str], false: frozenset[str], numbers: Iterator[int]
) -> Iterator[_Piece]:
    """Yield what a template writes. Comments, `set`, imports and macros write nothing."""
    for node in body:
        if isinstance(node, nodes.TemplateData):
            yield _Piece(node.data, node.lineno, true, false)
        elif isinstance(node, nodes.Expr):
            yield _Piece(f"jinja{next(numbers)}value", node.lineno, true, false)
        elif isinstance(node, nodes.Include | nodes.CallBlock | nodes.FilterBlock):
            yield _Piece(f"\njinja{next(numbers)}value\n", node.lineno - 1, true, false)
        elif isinstance(node, nodes.Output):
            yield from _pieces(node.nodes, true, false, numbers)
        elif isinstance(node, nodes.If):
            failed = false
            for branch in (node, *node.elif_):
                test = repr(branch.test)  # so the same test, written twice, has one result
                yield from _pieces(branch.body, true | {test}, failed, numbers)
                failed |= {test}
            yield from _pieces(node.else_, true, failed, numbers)
        elif not isinstance(node, nodes.Macro | nodes.AssignBlock):  # such as `for` and `with`
            yield from _pieces(getattr(node, "body", ()), true, false, numbers)


def _rows(pieces: Iterable[_Piece]) -> list[Row]:
    """Join pieces into lines. A line is from where its first visible character is."""
    rows = [Row("", 1)]
    for piece in pieces:
        if (
            _ALONE.fullmatch(piece.text)
            and rows[-1].text.endswith(":")
            and piece.line > rows[-1].line
        ):
            rows.append(Row("", piece.line))  # `{{- macro() }}` writes its own line break
        first, *rest = piece.text.split("\n")
        text, line = rows.pop()
        rows.append(Row(text + first, line if text.strip() else piece.line))
        rows += [Row(text, line) for line, text in enumerate(rest, piece.line + 1)]
    return rows


def _fill_gaps(rows: list[Row]) -> list[Row]:
    """Make YAML of each line that is only an expression, such as the call of a macro."""
    content = [i for i, row in enumerate(rows) if row.text.strip()[:1] not in ("", "#")]
    ahead = ["", *(rows[i].text for i in reversed(content) if not _ALONE.fullmatch(rows[i].text))]
    above = [""]  # the last literal line, and those that it stands under
    last, is_filled = 0, False
    for index in content:
        text, line = rows[index]
        if not (gap := _ALONE.fullmatch(text)):
            above = [each for each in above if _indent(each) < _indent(text)] + [ahead.pop()]
            last, is_filled = index, False
            continue
        rows[index], word, indent = Row("", line), f"{gap[2]}lines", len(gap[1])
        if is_filled:  # one placeholder stands for any number of lines
            continue
        if _gives_value(indent, above[-1], ahead[-1]):
            rows[last] = Row(f"{above[-1]} {word}", rows[last].line)
        else:
            rows[index] = Row(f"{_start_of_entry(indent, above, ahead[-1])}{word}: {word}", line)
        is_filled = True
    return rows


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
