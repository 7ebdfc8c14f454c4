"""Finds the call that is meant by a Salt command line, or by other text in place of a name."""

import itertools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

Call = tuple[str, list[Any], dict[str, Any]]  # a function's name, its args and its kwargs

SCRIPT_ENDINGS = (".sh", ".py", ".ps1", ".bat", ".exe")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_][A-Za-z0-9_]*)*")
DOTTED = rf"\w+\.{_NAME.pattern}"
PATH = r"\s*['\"]?(~?/|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\|salt://)"
SEVERAL = rf"{DOTTED}( *([,;]|&&)|[^\n]*\n)\s*{DOTTED}(\s|[,;]|$)"

_QUOTES = "'\"\u2018\u2019\u201c\u201d\u201e"
# In double quotes, \" is a quote within the text, unless it ends a path, as in "c:\tmp\".
_QUOTED = (
    r"""'[^']*'|(?P<escaped>"[^"\\]*(?:\\(?:"|(?!"))[^"\\]*)*")(?=\s|$)|"[^"]*"|"""
    "[\u2018\u2019][^\u2019]*\u2019|[\u201c-\u201e][^\u201c\u201d]*[\u201c\u201d]"
)
# An unquoted list or mapping, nested up to ten deep, stays in one piece with the quotes inside it.
_BRACKETED = r"[\[{](?:[^][{}]|" * 10 + "(?!)" + r")*[]}]" * 10
_PIECE = rf"(?P<quoted>{_QUOTED})|(?<![^\s=]){_BRACKETED}|\S"
_KEYWORD = r"([^\W\d][\w.-]*)=(?!=)([^\n]*)"
# One argument of a call in Python's style: its keyword, then a string or else another value.
_IN_PARENTHESES = (
    r"""\s*(?:([A-Za-z_]\w*)\s*=\s*)?(?:r?('[^']*'|"[^"]*")"""
    r"|(\[[^]\\]*\]|\{[^}\\]*\}|[-+]?[\w/\\.][\w/\\:.-]*))\s*(?:,|$)"
)

# What comes along with a pasted command: the key, a prompt, or sudo.
_PREFIX = r"(?i)^\s*(func?(tion)?\s*[=:]\s*|[$#] |sudo )*"
# The options of Salt's commands whose extent is plain, and how a crontab's line drops its output.
_OPTIONS = r"(?: (?:--local|(?:--[\w-]+=|-[lt] |--out )[\w./-]+|[2&]?> ?(?:/dev/null|&1))){0,8}"
_TARGET = r"""(?: -[CEGLIN])? (?:'[^']*'|"[^"]*"|[^-\s]\S*)"""
_PROGRAM = rf"(?:\S*[/\\])?salt(?:-call|-run|{_TARGET}){_OPTIONS}\s+(?={DOTTED})"
_STRAY = _QUOTES + "`\u00ab\u00bb,;:.*!?\\()[] "
# Cyrillic and Greek letters that look like Latin ones, and marks that look like a dot.
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0458\u0455\u0501\u04bb\u051b\u051d\u04cf"
    "\u03bf\u03bd\u03b1\u03b9\u03ba\u03c1\u03c5\u0131\u0261\u3002\u00b7\u2027",
    "aeopcyxijsdhqwlovaikpuig...",
)
_TAKES_A_COMMAND = r"cmd\.(run|run_all|run_bg|run_stdout|run_stderr|retcode|shell|powershell)"
# The keywords of those functions. Any other, such as dd's `if=`, is part of an unquoted command.
_COMMAND_OPTION = (
    "(cwd|stdin|runas|group|password|shell|python_shell|env|clean_env|template|rstrip|umask|bg"
    "|quiet|output_encoding|output_loglevel|hide_output|timeout|reset_system_locale|ignore_retcode"
    "|saltenv|use_vt|encoded_cmd|raise_err|prepend_path|redirect_stderr|stateful|depth|encode_cmd"
    "|user|success_retcodes|success_stdout|success_stderr)=(?!=)"
)


def is_name(text: str) -> bool:
    """Whether `text` can name a function."""
    return len(text) <= 255 and _NAME.fullmatch(text) is not None


def is_small(line: object) -> bool:
    """Whether this is text that is quick to parse. Each quote or bracket may cost a pass."""
    is_short = isinstance(line, str) and len(line) <= 10_000
    return is_short and sum(map(str(line).count, _QUOTES + "[{")) <= 100


def split(line: str) -> list[str]:
    """Split at spaces, outside quotes and brackets. Return nothing if one of those is left open.

    The words keep their quotes. A shell would eat the backslashes of a Windows path, which is why
    shlex is not used.
    """
    line = line.replace("'\\''", "'\"'\"'")  # two ways in which a shell writes 'it'\''s'
    words = [found[0] for found in re.finditer(f"(?:{_PIECE})+", line)]
    for bare in (re.sub(_QUOTED, "", word) for word in words):
        if set(bare) & set(_QUOTES) or sum(map(bare.count, "[{")) != sum(map(bare.count, "]}")):
            return []
    return words


def unquoted(word: str) -> str:
    """Return a word of `split` as a shell passes it on."""

    def inside(piece: re.Match[str]) -> str:
        text = piece[0][1:-1] if piece["quoted"] else piece[0]
        return text.replace('\\"', '"') if piece["escaped"] else text

    return re.sub(_PIECE, inside, word)


def typed(word: str) -> Any:
    """Read a value as Salt's command line does."""
    from minionkit._yaml import read_word  # slow to import, and only a correction needs it

    return read_word(word)


def arguments(words: Iterable[str]) -> tuple[list[Any], dict[str, Any]]:
    """Sort unquoted words into positional and keyword arguments, each with its type."""
    found = [(word, re.fullmatch(_KEYWORD, word)) for word in words]
    args = [typed(word) for word, keyword in found if not keyword]
    return args, {keyword[1]: typed(keyword[2]) for _, keyword in found if keyword}


def call_in(text: str) -> Call | None:
    """Return the call that `text` plainly stands for, or None."""
    if not is_small(text):
        return None
    text = re.sub(rf"{_PREFIX}|(?<!\\)[,;]$", "", text.rstrip())
    if split(text) == [text] and unquoted(text) == text[1:-1]:  # all of it is in quotes
        text = text[1:-1]
    if name := _name_in(text):
        return name, [], {}
    head, _, tail = text.partition("(")
    if tail.endswith(")") and (name := _name_in(head)):
        return _from_python(name, tail[:-1].strip())
    if program := re.match(_PROGRAM, text):
        text = re.sub(_OPTIONS + "$", "", text[program.end() :])
    words = split(text)
    has_options = program and any(re.match("--?[A-Za-z]|[12&]?>", word) for word in words)
    return None if not words or has_options or re.match(SEVERAL, text) else _from_words(*words)


def _name_in(text: str) -> str | None:
    """Return the name that is left without stray marks, invisible characters and look-alikes."""
    text = unicodedata.normalize("NFKC", text).translate(_LOOK_ALIKES)
    # Fillers and variation selectors count as letters or marks, but print as nothing.
    text = re.sub("[\u115f\u1160\u2800\u034f\ufe00-\ufe0f]", "", text)
    text = "".join(char for char in text if char.isprintable() or char.isspace()).strip()
    name = re.sub(r"^(\w+)(?:\s*\.+\s*|::?|,)(\w+)$", r"\1.\2", text).strip(_STRAY)
    # `state.` has lost a part, and `test.echo '*'` and `test.echo([])` have arguments.
    has_more = re.match(PATH, text) or re.search(r"\w(\s+[^\s.]|\(.)", text)
    return name if is_name(name) and ("." in name or "." not in text) and not has_more else None


def _from_python(name: str, inside: str) -> Call | None:
    """Read the arguments of `name(inside)`. Python's own parser would make a tab of 'c:\\tmp'."""
    if not re.fullmatch(f"(?:{_IN_PARENTHESES})*", inside):
        return None
    found = re.findall(_IN_PARENTHESES, inside)
    # Python reads these escapes, and None within brackets, otherwise than we would.
    if re.search(r"""\\[\\'"]""", inside) or any("None" in other[1:] for *_, other in found):
        return None
    values = [(keyword, text[1:-1] if text else typed(other)) for keyword, text, other in found]
    args = [value for keyword, value in values if not keyword]
    return name, args, {keyword: value for keyword, value in values if keyword}


def _from_words(first: str, *others: str) -> Call | None:
    name, rest = _name_in(first), list(itertools.takewhile(lambda word: word != "#", others))
    if not name or unquoted(first).endswith(",") or "=" in rest:
        return None  # the words are not separated as Salt's are
    command, rest = _take_command(rest) if re.fullmatch(_TAKES_A_COMMAND, name) else ([], rest)
    args, kwargs = arguments(map(unquoted, rest))
    # `ls -l` and `backup.sh --full` are shell commands, not calls of functions with those names.
    is_shell = name.endswith(SCRIPT_ENDINGS) or ("." not in name and args)
    has_syntax = any(re.match(r"[|&;\\]+$|[12&]?>|\(", word) for word in rest)
    return None if is_shell or has_syntax else (name, command + args, kwargs)


def _take_command(words: list[str]) -> tuple[list[str], list[str]]:
    """Separate a shell command from the other words. It is text, even 'true' or 'LANG=C make'."""
    for at, (word, text) in enumerate(zip(words, map(unquoted, words), strict=True)):
        if word[0] in _QUOTES and not re.match(f"cmd=|{_COMMAND_OPTION}", text):
            return [text], words[:at] + words[at + 1 :]
        if not re.fullmatch(_KEYWORD, text):
            break
    else:
        return [], words
    # It has lost its quotes, as in `cmd.run ls -l "my files" runas=web`.
    others = [not re.match(_COMMAND_OPTION + r"[^\n]*\Z", unquoted(word)) for word in words]
    start, end = others.index(True), len(words) - others[::-1].index(True)
    return [" ".join(words[start:end])], words[:start] + words[end:]
