"""Reads a function's name, and finds the call that is meant when the text holds more than one."""

import itertools
import re
import unicodedata
from typing import Any, NamedTuple

from minionkit.jobs._command_line import QUOTES, Word, arguments, is_small, split, typed
from minionkit.jobs._problems import BadValue, kind

SCRIPT_ENDINGS = (".sh", ".py", ".ps1", ".bat", ".exe")
_NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_][A-Za-z0-9_]*)*"
_DOTTED = rf"\w+\.{_NAME}"
_PATH = r"\s*['\"]?(~?/|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\|salt://)"
# What comes along with a pasted command: the key, a prompt, sudo, or a list's dash.
_PREFIX = (
    r"(?i)['\"]?(function|func|fun)['\"]?\s*[=:]|(?!\w+\.\w)[^'\"\n]*[$#>] (?=sudo |salt)"
    r"|[$#-]\s|sudo(\s+(-[ug]\s+\w+|-\S+))*\s"
)
_WRAPPERS = QUOTES | {"`": "`", "\u00ab": "\u00bb", "[": "]", "(": ")"}
_STRAY = "".join(QUOTES) + "`,;:.*!?\\()[] "
# Cyrillic and Greek letters that look like Latin ones, and marks that look like a dot.
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0458\u0455\u0501\u04bb\u051b\u051d\u04cf"
    "\u03bf\u03bd\u03b1\u03b9\u03ba\u03c1\u03c5\u0131\u0261\u3002\u00b7\u2027",
    "aeopcyxijsdhqwlovaikpuig...",
)
_PROGRAM = r"(?i)(\S*[/\\])?(salt|salt-call|salt-run|salt-ssh)(\.exe|\.bat)?\s+"
# The options of Salt's commands that take the next word as their value.
_VALUE_OPTIONS = {
    *("-l", "--log-level", "--log-file", "--log-file-level", "-c", "--config-dir", "-t"),
    *("--timeout", "--out", "--output", "--out-file", "--out-indent", "--state-output"),
    *("--state-verbose", "-m", "--module-dirs", "--file-root", "--pillar-root", "--states-dir"),
    *("--id", "--master", "--return", "-b", "--batch", "--batch-size", "--subset", "-a", "--auth"),
}
_OPERATORS = frozenset({"|", "||", "&&", ";", ">", ">>", "2>&1"})
_SILENCED = r"( ?[12&]?>>? ?(/dev/null|&[12])){1,3}$"  # as at the end of a crontab's line
_TAKES_A_COMMAND = r"cmd\.(run|run_all|run_bg|run_stdout|run_stderr|retcode|shell|powershell)"
# The keywords of those functions. Any other, such as dd's `if=`, is part of an unquoted command.
_COMMAND_OPTIONS = {
    *("cwd", "stdin", "runas", "group", "password", "shell", "python_shell", "env", "clean_env"),
    *("template", "rstrip", "umask", "output_encoding", "output_loglevel", "hide_output", "bg"),
    *("timeout", "reset_system_locale", "ignore_retcode", "saltenv", "use_vt", "encoded_cmd"),
    *("raise_err", "prepend_path", "redirect_stderr", "stateful", "depth", "encode_cmd"),
    *("success_retcodes", "success_stdout", "success_stderr", "user", "quiet"),
}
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


def is_name(text: object) -> bool:
    """Whether `text` has the shape of a function's name."""
    return isinstance(text, str) and len(text) <= 255 and re.fullmatch(_NAME, text) is not None


def function_name(value: object) -> str:
    """Read a function's name. Anything else is never shown, since it may hold secrets."""
    if not isinstance(value, str):
        message = f"this must be the name of one function, not {kind(value)}"
        hint = "write a name such as test.ping, with its arguments under args, and a job for each"
        raise BadValue("bad-function", message, hint)
    if is_name(value):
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
    if _names_several(text):
        return "this names several functions", "write one job for each function"
    head = re.match(rf"({_DOTTED})[\s(]", text)
    if re.match(_PROGRAM, text) or (head and not head[1].endswith(SCRIPT_ENDINGS)):
        message = "this holds a command line or a call, and how to split it is not plain"
        return message, "keep only the function's name, and put the rest under args and kwargs"
    if re.match(_PATH, text):
        return "this is a path, not the name of a function", f"to run a program, {as_command}"
    hint = f"write only a name such as test.ping; to run a shell command, {as_command}"
    return "this is not the name of a function", hint


def _names_several(text: str) -> bool:
    return bool(re.match(rf"{_DOTTED}( *([,;]|&&)|[^\n]*\n)\s*{_DOTTED}(\s|[,;]|$)", text))


def call_in(text: str) -> Call | None:
    """Return the call that `text` plainly stands for, or None."""
    if not is_small(text) or _names_several(text := _unwrapped(text)):
        return None
    # Salt would join the two parts of cmd.run'ls', but here a space has been lost.
    text = re.sub(r"""^(\w+\.[\w.]+)(?=(['"]).+\2)""", r"\1 ", text)
    if program := re.match(_PROGRAM, text):
        words = split(re.sub(_SILENCED, "", text[program.end() :])) or []
        return _from_words(_without_options(words, program[2].lower()))
    if is_name(name := _clean_name(text)):
        return Call(name, [], {})
    head, _, tail = text.partition("(")
    if tail.endswith(")") and is_name(name := _clean_name(head)):
        return _from_python(name, tail[:-1].strip())
    return _from_words(split(text) or [])


def _unwrapped(text: str) -> str:
    """Remove prefixes and quotes, in any order: `function="$ sudo salt-call test.ping"`."""
    for _ in range(8):
        text = text.strip().strip("\ufeff\u200b")
        if text.endswith((",", ";")) and not text.endswith("\\;"):
            text = text[:-1]
        elif prefix := re.match(_PREFIX, text):
            text = text[prefix.end() :]
        elif text[1:] and _WRAPPERS.get(text[0]) == text[-1] and text[-1] not in text[1:-1]:
            text = text[1:-1]
    return re.sub(r"(?<=\s)\\\r?\n", "", text)  # a shell's line continuations


def _clean_name(text: str) -> str:
    """Remove from a name what cannot be seen, and turn look-alikes into the real characters."""
    text = unicodedata.normalize("NFKC", text).translate(_LOOK_ALIKES)
    # Fillers and variation selectors count as letters or marks, but print as nothing.
    text = re.sub("[\u115f\u1160\u2800\u034f\ufe00-\ufe0f]", "", text)
    text = "".join(char for char in text if char.isprintable() or char.isspace()).strip()
    if lookup := re.fullmatch(r"(?:__salt__|salt)\[(['\"])(.*)\1\]", text):
        return lookup[2]
    if parts := re.fullmatch(r"(\w+)(?:\s*\.+\s*|::?|,)(\w+)", text):
        return f"{parts[1]}.{parts[2]}"
    name = text.strip(_STRAY)
    # `state.` has lost a part, and `test.echo '*'` and `test.echo([])` have arguments.
    lost_part = "." in text and "." not in name
    return text if lost_part or re.match(_PATH, text) or re.search(r"\w(\s|\(.)", text) else name


def _from_python(name: str, inside: str) -> Call | None:
    """Read the arguments of `name(inside)`. Python's own parser would make a tab of 'c:\\tmp'."""
    call, at = Call(name, [], {}), 0
    if not re.search("['\"]", inside):
        inside = inside.translate(str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''"))
    while at < len(inside):
        if not (found := _ARGUMENT.match(inside, at)):
            return None
        if found["quote"]:
            value = _unescaped(found["text"], found["quote"])
        else:  # YAML's word for None is null
            value = typed(
                re.sub(r"""('.*?'|".*?")|\bNone\b""", lambda m: m[1] or "null", found["other"])
            )
        if found["keyword"]:
            call.kwargs[found["keyword"]] = value
        else:
            call.args.append(value)
        at = found.end()
    return call


def _unescaped(text: str, quote: str) -> str:
    """Keep backslashes as typed, unless every one is doubled, as in a correct Python string."""
    text = text.replace("\\" + quote, quote)
    return text if "\\" in text.replace("\\\\", "") else text.replace("\\\\", "\\")


def _without_options(words: list[Word], program: str) -> list[Word]:
    """Drop the options of a Salt command, and the target of one that runs on the master."""
    kept: list[Word] = []
    remaining = iter(words)
    for word in remaining:
        if word.written == "--":
            kept += remaining
        elif word.written in _VALUE_OPTIONS:
            next(remaining, None)
        elif not re.match(r"--?[A-Za-z]", word.written):
            kept.append(word)
    has_target = program in ("salt", "salt-ssh") and kept[1:] and re.match(_DOTTED, kept[1].text)
    return kept[1:] if has_target else kept


def _from_words(words: list[Word]) -> Call | None:
    if not words or not is_name(name := _clean_name(words[0].text)):
        return None
    rest = list(itertools.takewhile(lambda word: word.written != "#", words[1:]))
    if words[0].text.endswith(",") or any(word.written == "=" for word in rest):
        return None  # the words are not separated as Salt's are
    command: list[str] = []
    if re.fullmatch(_TAKES_A_COMMAND, name):
        command, rest = _take_command(rest)
    args, kwargs = arguments(word.text for word in rest)
    # `ls -l` and `backup.sh --full` are shell commands, not calls of functions with those names.
    is_shell = name.endswith(SCRIPT_ENDINGS) or ("." not in name and args)
    piped = any(word.written in _OPERATORS for word in rest)
    return None if is_shell or piped else Call(name, command + args, kwargs)


def _take_command(words: list[Word]) -> tuple[list[str], list[Word]]:
    """Separate a shell command from the other words. It is text, even 'true' or 'LANG=C make'."""
    for at, word in enumerate(words):
        if word.quoted and word.keyword not in ("cmd", *_COMMAND_OPTIONS):
            return [word.text], words[:at] + words[at + 1 :]
        if word.keyword is None:
            break
    else:
        return [], words
    # It has lost its quotes, as in `cmd.run ls -l "my files" runas=web`.
    inner = [at for at, word in enumerate(words) if word.keyword not in _COMMAND_OPTIONS]
    start, end = inner[0], inner[-1] + 1
    return [" ".join(word.written for word in words[start:end])], words[:start] + words[end:]
