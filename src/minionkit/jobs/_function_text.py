"""Reads a function's name, and finds the call that is meant when the text holds more than one."""

import itertools
import re
import unicodedata
from typing import Any, NamedTuple

from minionkit.jobs._command_line import QUOTES, Word, arguments, is_small, split, typed
from minionkit.jobs._problems import BadValue, kind

SCRIPT_ENDINGS = (".sh", ".py", ".ps1", ".bat", ".exe")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_][A-Za-z0-9_]*)*")
_DOTTED = rf"\w+\.{_NAME.pattern}"
_PATH = r"\s*['\"]?(~?/|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\|salt://)"
_SEVERAL = rf"{_DOTTED}( *([,;]|&&)|[^\n]*\n)\s*{_DOTTED}(\s|[,;]|$)"
# What comes along with a pasted command: the key, a prompt, or sudo.
_PREFIX = r"(?i)^\s*(func?(tion)?\s*[=:]\s*|[$#] |sudo )*"
# The options of Salt's commands whose extent is plain, and how a crontab's line drops its output.
_OPTIONS = r"(?: (?:--local|(?:--[\w-]+=|-[lt] |--out )[\w./-]+|[2&]?> ?(?:/dev/null|&1))){0,8}"
_TARGET = r"""(?: -[CEGLIN])? (?:'[^']*'|"[^"]*"|[^-\s]\S*)"""
_PROGRAM = rf"(?:\S*[/\\])?salt(?:-call|-run|{_TARGET}){_OPTIONS}\s+(?={_DOTTED})"
_STRAY = QUOTES + "`\u00ab\u00bb,;:.*!?\\()[] "
# Cyrillic and Greek letters that look like Latin ones, and marks that look like a dot.
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0458\u0455\u0501\u04bb\u051b\u051d\u04cf"
    "\u03bf\u03bd\u03b1\u03b9\u03ba\u03c1\u03c5\u0131\u0261\u3002\u00b7\u2027",
    "aeopcyxijsdhqwlovaikpuig...",
)
_TAKES_A_COMMAND = r"cmd\.(run|run_all|run_bg|run_stdout|run_stderr|retcode|shell|powershell)"
# The keywords of those functions. Any other, such as dd's `if=`, is part of an unquoted command.
_COMMAND_OPTIONS = """
    cwd stdin runas group password shell python_shell env clean_env template rstrip umask bg quiet
    output_encoding output_loglevel hide_output timeout reset_system_locale ignore_retcode saltenv
    use_vt encoded_cmd raise_err prepend_path redirect_stderr stateful depth encode_cmd user
    success_retcodes success_stdout success_stderr
""".split()  # noqa: SIM905
# One argument of a call in Python's style: a string, a list or mapping, or a bare word.
_ARGUMENT = re.compile(
    r"""\s*(?:(?P<keyword>[A-Za-z_]\w*)\s*=\s*)?
    (?: r?(?P<quote>['"])(?P<text>(?:\\(?P=quote)|(?!(?P=quote)).)*)(?P=quote)
      | (?P<other>\[[^]\\]*\]|\{[^}\\]*\}|[-+]?[\w/\\.][\w/\\:.-]*)
    )\s*(?:,\s*|$)""",
    re.VERBOSE | re.DOTALL,
)


class Call(NamedTuple):
    """A function with its arguments."""

    function: str
    args: list[Any]
    kwargs: dict[str, Any]


def _is_name(text: str) -> bool:
    return len(text) <= 255 and _NAME.fullmatch(text) is not None


def function_name(value: object) -> str:
    """Read a function's name. Anything else is never shown, since it may hold secrets."""
    if not isinstance(value, str):
        message = f"this must be the name of one function, not {kind(value)}"
        hint = "write a name such as test.ping, with its arguments under args, and a job for each"
        raise BadValue("bad-function", message, hint)
    if _is_name(value):
        return str.__str__(value)
    call = call_in(value)
    if call is None:
        raise BadValue("bad-function", *_describe(value[:1000].strip()))
    message, hint = "this holds more than a name", f"write `function: {call.function}`"
    if call.args or call.kwargs:
        message = "this holds a command line or a call, but must be only the function's name"
        hint += ", and put the arguments under args and kwargs"
        raise BadValue("function-has-arguments", message, hint)
    if odd := re.search(r"[^ -~]", value):
        message = f"this holds the character U+{ord(odd[0]):04X}, which no name can contain"
    raise BadValue("bad-function", message, hint)


def _describe(text: str) -> tuple[str, str]:
    """Return the message and hint for text in which no call is plain."""
    as_command = "write `function: cmd.run` and put the command under args"
    if not text:
        return "the function's name is empty", "write a name such as test.ping"
    if text.startswith(("{{", "{%")):
        return "this is Jinja that has not been rendered", "render it, or write the name itself"
    if re.match(_SEVERAL, text):
        return "this names several functions", "write one job for each function"
    head = re.match(rf"({_DOTTED})[\s(]", text)
    if re.search(r"\bsalt(-\w+)?\s", text) or (head and not head[1].endswith(SCRIPT_ENDINGS)):
        message = "this holds a command line or a call, and how to split it is not plain"
        return message, "keep only the function's name, and put the rest under args and kwargs"
    if re.match(_PATH, text):
        return "this is a path, not the name of a function", f"to run a program, {as_command}"
    hint = f"write only a name such as test.ping; to run a shell command, {as_command}"
    return "this is not the name of a function", hint


def call_in(text: str) -> Call | None:
    """Return the call that `text` plainly stands for, or None."""
    if not is_small(text):
        return None
    text = re.sub(rf"{_PREFIX}|(?<!\\)[,;]$", "", text.rstrip())
    if len(words := split(text)) == 1 and words[0].text == text[1:-1]:  # all of it is in quotes
        text = words[0].text
    if name := _name_in(text):
        return Call(name, [], {})
    head, _, tail = text.partition("(")
    if tail.endswith(")") and (name := _name_in(head)):
        return _from_python(name, tail[:-1].strip())
    if program := re.match(_PROGRAM, text):
        text = re.sub(_OPTIONS + "$", "", text[program.end() :])
    words = split(text)
    has_options = program and any(re.match("--?[A-Za-z]|[12&]?>", word.written) for word in words)
    return None if not words or has_options or re.match(_SEVERAL, text) else _from_words(words)


def _name_in(text: str) -> str | None:
    """Return the name that is left without stray marks, invisible characters and look-alikes."""
    text = unicodedata.normalize("NFKC", text).translate(_LOOK_ALIKES)
    # Fillers and variation selectors count as letters or marks, but print as nothing.
    text = re.sub("[\u115f\u1160\u2800\u034f\ufe00-\ufe0f]", "", text)
    text = "".join(char for char in text if char.isprintable() or char.isspace()).strip()
    name = re.sub(r"^(\w+)(?:\s*\.+\s*|::?|,)(\w+)$", r"\1.\2", text).strip(_STRAY)
    # `state.` has lost a part, and `test.echo '*'` and `test.echo([])` have arguments.
    has_more = re.match(_PATH, text) or re.search(r"\w(\s+[^\s.]|\(.)", text)
    return name if _is_name(name) and ("." in name or "." not in text) and not has_more else None


def _from_python(name: str, inside: str) -> Call | None:
    """Read the arguments of `name(inside)`. Python's own parser would make a tab of 'c:\\tmp'."""
    call, at = Call(name, [], {}), 0
    while at < len(inside):
        if not (found := _ARGUMENT.match(inside, at)):
            return None
        if quote := found["quote"]:
            # Backslashes stay as typed, unless each is doubled, as in a correct Python string.
            value = found["text"].replace("\\" + quote, quote)
            value = value if "\\" in value.replace("\\\\", "") else value.replace("\\\\", "\\")
        else:  # YAML's word for None is null
            value = typed(re.sub(r"""('.*?'|".*?")|\bNone\b""", _or_null, found["other"]))
        if found["keyword"]:
            call.kwargs[found["keyword"]] = value
        else:
            call.args.append(value)
        at = found.end()
    return call


def _or_null(found: re.Match[str]) -> str:
    return found[1] or "null"


def _from_words(words: list[Word]) -> Call | None:
    first, rest = words[0], list(itertools.takewhile(lambda word: word.written != "#", words[1:]))
    name = _name_in(first.written)
    if not name or first.text.endswith(",") or any(word.written == "=" for word in rest):
        return None  # the words are not separated as Salt's are
    command: list[str] = []
    if re.fullmatch(_TAKES_A_COMMAND, name):
        command, rest = _take_command(rest)
    args, kwargs = arguments(word.text for word in rest)
    # `ls -l` and `backup.sh --full` are shell commands, not calls of functions with those names.
    is_shell = name.endswith(SCRIPT_ENDINGS) or ("." not in name and args)
    has_syntax = any(re.match(r"[|&;\\]+$|[12&]?>|\(", word.written) for word in rest)
    return None if is_shell or has_syntax else Call(name, command + args, kwargs)


def _take_command(words: list[Word]) -> tuple[list[str], list[Word]]:
    """Separate a shell command from the other words. It is text, even 'true' or 'LANG=C make'."""
    for at, word in enumerate(words):
        if word.written[0] in QUOTES and word.keyword not in ("cmd", *_COMMAND_OPTIONS):
            return [word.text], words[:at] + words[at + 1 :]
        if word.keyword is None:
            break
    else:
        return [], words
    # It has lost its quotes, as in `cmd.run ls -l "my files" runas=web`.
    inner = [at for at, word in enumerate(words) if word.keyword not in _COMMAND_OPTIONS]
    start, end = inner[0], inner[-1] + 1
    return [" ".join(word.written for word in words[start:end])], words[:start] + words[end:]
