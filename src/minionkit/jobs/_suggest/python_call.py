"""Reads the arguments of a call written as in Python. Nothing is evaluated."""

import ast
import re
from typing import Any

from minionkit.jobs._function_names import is_name
from minionkit.jobs._suggest.command_line import typed

# The second form is for a path that ends in a backslash, which Python itself would not accept.
_STRING = (
    r"""(?s)(?:\b(?P<raw>r)|\bu)?(?P<quote>['"])"""
    r"""(?P<text>(?:(?!(?P=quote))[^\\]|\\.)*|(?:(?!(?P=quote)).)*)(?P=quote)(?=\s*[,:)\]}])"""
)
_NUMBER = r"[0-9]+\.?[0-9]*(e[0-9]*)?|\.[0-9]+|0x[0-9a-fA-F]+"
_STRAIGHT = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")


def call_arguments(source: str) -> tuple[list[Any], dict[str, Any]] | None:
    """Return the arguments in `('a', b=1)`, or None unless they are all literals."""
    strings: list[str] = []

    def replace_with_index(match: re.Match[str]) -> str:
        strings.append(match["text"] if match["raw"] else _unescaped(match["text"], match["quote"]))
        return f"'{len(strings) - 1}'"

    if not re.search("['\"]", source):
        source = source.translate(_STRAIGHT)
    # Python would read the \t of 'c:\tmp' as a tab, so strings never reach its parser.
    masked = re.sub(_STRING, replace_with_index, source)
    if masked.count("'") != 2 * len(strings) or not _is_safe_to_parse(masked):
        return None
    try:
        call = ast.parse("f" + masked, mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            return None
        kwargs = {str(each.arg): _literal(each.value, strings) for each in call.keywords}
        return [_literal(each, strings) for each in call.args], kwargs
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _is_safe_to_parse(masked: str) -> bool:
    """Whether the parser can be given this without issuing warnings or recursing deeply."""
    return (
        re.fullmatch(r"[\w\s'=,:.()\[\]{}+-]*", masked) is not None
        and len(re.findall(r"[-+.([{]", masked)) <= 100
        and all(re.fullmatch(_NUMBER, each) for each in re.findall(r"(?<!\w)\.?\d[\w.]*", masked))
    )


def _unescaped(text: str, quote: str) -> str:
    """Keep backslashes as typed, unless every one is doubled, as in a correct Python string."""
    text = text.replace("\\" + quote, quote)
    return text if "\\" in text.replace("\\\\", "") else text.replace("\\\\", "\\")


def _literal(node: ast.expr | None, strings: list[str]) -> Any:
    match node:
        case ast.Constant(value=str(index)):
            return strings[int(index)]
        case ast.Constant(value=int() | float() | None) | ast.UnaryOp():
            return ast.literal_eval(node)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item, strings) for item in items]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {_literal(key, strings): _literal(item, strings) for key, item in pairs}
        case ast.Name() | ast.Attribute() if is_name(word := ast.unparse(node)):
            return typed(word)  # `true`, or a word that has lost its quotes
    raise ValueError("not a literal")
