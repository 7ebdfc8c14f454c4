"""Working out what was meant when `function` holds more, or other, than a name."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._call_syntax import call_arguments
from minionkit.jobs._frozen import EMPTY_DICT
from minionkit.jobs._functions import NAME, SCRIPT_ENDINGS, is_name
from minionkit.jobs._keys import KNOWN
from minionkit.jobs._words import QUOTES, arguments, is_modest, split

_WRAPPERS = QUOTES | {"`": "`", "\u00ab": "\u00bb", "<": ">", "[": "]", "(": ")", "{": "}"}
_STRAY = "'\"`,;:.*!?\\()[]{}\u00b4\u00ab\u00bb\u2018\u2019\u201c\u201d\u201e\u2026 "
# Cyrillic and Greek letters that pass for Latin ones, and marks that pass for a dot.
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0458\u0455\u0501\u04bb\u051b\u051d\u04cf"
    "\u03bf\u03bd\u03b1\u03b9\u03ba\u03c1\u03c5\u0131\u0261\u3002\u00b7\u2027",
    "aeopcyxijsdhqwlovaikpuig...",
)
_PROMPT = (
    r"(\([\w.-]+\) )?"  # a virtual environment
    r"(\[[^]\n]*\]|[\w.-]+@[\w.-]+(:\S*?)?|PS( [^>\n]*)?|[A-Za-z]:\\[^>\n]*)?"
    r" ?[$#%>]+\s*"
)
_KEY = r"(?i)(-\s+)?(--)?(['\"]?)(function|func|fun)\3\s*[=:]\s*"
_SUDO = r"sudo(\s+(-[ug]\s+[^\s-]\S*|-\S+))*\s+"
_PROGRAM = r"(?i)(\S*[/\\])?(salt|salt-call|salt-run|salt-ssh)(\.exe|\.bat)?\s+"
_PATH = r"\s*['\"]?(~?/|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\|salt://)"
# The options of Salt's commands that take the next word as their value.
_VALUE_OPTIONS = {
    *("-l", "--log-level", "--log-file", "--log-file-level", "-c", "--config-dir", "-t"),
    *("--timeout", "--out", "--output", "--out-file", "--out-indent", "--state-output"),
    *("--state-verbose", "-m", "--module-dirs", "--file-root", "--pillar-root", "--states-dir"),
    *("--id", "--master", "--return", "-b", "--batch", "--batch-size", "--subset", "-a", "--auth"),
}
_OPERATORS = frozenset({"|", "||", "&&", ";", ">", ">>", "2>&1"})
_TAKES_A_COMMAND = r"cmd\.(run|run_all|run_bg|run_stdout|run_stderr|retcode|shell|powershell)"


class Call(NamedTuple):
    """A function with its arguments, and any other job `keys` that were written with it."""

    function: str
    args: list[Any]
    kwargs: dict[str, Any]
    keys: Mapping[str, Any] = EMPTY_DICT

    def merged(self, args: list[Any], kwargs: dict[str, Any]) -> "Call | None":
        """Add the arguments that the job has already. Return None if the two disagree."""
        if any(kwargs[key] != value for key, value in self.kwargs.items() if key in kwargs):
            return None
        repeated = args[: len(self.args)] == self.args
        args = [*args] if repeated else self.args + args
        return self._replace(args=args, kwargs=self.kwargs | kwargs)


def diagnose(text: str) -> BadValue:
    """Say what is wrong with text that is not a name. It may hold secrets, so it is not shown."""
    call = repair(text)
    if call is not None and (call.args or call.kwargs or call.keys):
        message = "this holds a command line or a call, but must be only the function's name"
        hint = f"write `function: {call.function}`, and put the arguments under args and kwargs"
        return BadValue("function-has-arguments", message, hint)
    if call is not None:
        message, hint = "this holds more than a name", f"write `function: {call.function}`"
        if odd := re.search(r"[^ -~]", text):
            message = f"this holds the character U+{ord(odd[0]):04X}, which no name can contain"
        return BadValue("bad-function", message, hint, fix=call.function)
    if re.match(_PATH, text):
        hint = "to run a program, write `function: cmd.run` and put the command under args"
        return BadValue("bad-function", "this is a path, not the name of a function", hint)
    hint = "write only a name such as test.ping; arguments and shell commands go under args"
    return BadValue("bad-function", "this is not the name of a function", hint)


def repair(text: str) -> Call | None:
    """Return the call that `text` plainly stands for, or None."""
    if not is_modest(text):
        return None
    bare = text
    for _ in range(8):  # wrappings come in any order: `function="$ sudo salt-call test.ping"`
        bare, before = _peel(bare), bare
        if bare == before:
            break
    call = _read(re.sub(r"(?<=\s)\\\r?\n", "", bare))  # without a shell's line continuations
    if call is None or ("." not in call.function and re.match(r"\s*[$%{<]", text)):
        return None  # `$FUNCTION` and `<function>` are placeholders
    return _lift_keys(call) if re.match(_KEY, text.lstrip()) else call


def _read(text: str) -> Call | None:
    # Salt would join the two parts of cmd.run'ls', but here a space has been lost.
    text = re.sub(r"""^(\w+\.[\w.]+)(?=(['"]).+\2)""", r"\1 ", text)
    quoted = re.search(rf"{_TAKES_A_COMMAND}\W?\s+[{''.join(QUOTES)}]", text) is not None
    if program := re.match(_PROGRAM, text):
        words = _without_options(split(text[program.end() :]), program[2].lower())
        return _from_words(words, quoted_command=quoted)
    if is_name(name := _clean_name(text)):
        return Call(name, [], {})
    if "(" not in text:
        text = re.sub("^([\\w.]+)\uff08(.*)\uff09$", r"\1(\2)", text)
    head, _, tail = text.partition("(")
    if tail.endswith(")") and is_name(name := _clean_name(head)):
        found = call_arguments("(" + tail)
        return Call(name, *found) if found else None
    if len(re.findall(rf"(?m)^[ \t]*\w+\.{NAME}(\s|$)", text)) > 1:
        return None  # one call on each line
    return _from_words(split(text), quoted_command=quoted)


def _lift_keys(call: Call) -> Call | None:
    """Read `function=f job_args=[1] seconds=5`, pasted from schedule.add, as the job's keys."""
    keys = {key: value for key, value in call.kwargs.items() if key in KNOWN - {"name", "test"}}
    if call.args or len(keys) < len(call.kwargs):
        return call
    args = keys.pop("job_args", None) or keys.pop("args", [])
    kwargs = keys.pop("job_kwargs", None) or keys.pop("kwargs", {})
    args = args if isinstance(args, list) else [args]
    return Call(call.function, args, kwargs, keys) if isinstance(kwargs, dict) else None


def _visible(char: str) -> bool:
    # Fillers and variation selectors count as letters or marks, but print as nothing.
    blank = char in "\u115f\u1160\u2800\u3164\uffa0\u034f" or "\ufe00" <= char <= "\ufe0f"
    return not blank and unicodedata.category(char) not in ("Cc", "Cf", "Cs")


def _peel(text: str) -> str:
    """Take off one layer of what comes along when a command is copied from a page or terminal."""
    seen = [at for at, char in enumerate(text) if _visible(char) and not char.isspace()]
    text = text[seen[0] : seen[-1] + 1] if seen else ""
    if text.endswith((",", ";")) and not text.endswith("\\;"):
        return text[:-1]
    for prefix in (_KEY, _PROMPT, _SUDO, r"-\s+"):
        if found := re.match(prefix, text):
            return text[found.end() :]
    if fenced := re.fullmatch(r"(?s)```(?:\w*\n)?(.*)```", text):
        return fenced[1]
    if len(text) > 1 and _WRAPPERS.get(text[0]) == text[-1] and text[-1] not in text[1:-1]:
        return text[1:-1]
    return text


def _clean_name(text: str) -> str:
    """Remove from a name what cannot be seen, and turn look-alikes into the real characters."""
    text = "".join(char for char in text if _visible(char) or char.isspace())
    text = unicodedata.normalize("NFKC", text).translate(_LOOK_ALIKES).strip()
    if lookup := re.fullmatch(r"(?:__salt__|salt)\[(['\"])(.*)\1\]", text):
        return lookup[2]
    if re.match(_PATH, text):
        return text
    if parts := re.fullmatch(r"(\w+)(?:\s*\.+\s*|::?|,)(\w+)", text):
        return f"{parts[1]}.{parts[2]}"
    name = text.strip(_STRAY)
    # `state.` has lost a part, and `test.echo '*'` and `test.echo([])` have arguments.
    lost_part = "." in text and "." not in name
    return text if lost_part or re.search(r"\w(\s|\(.)", text) else name


def _without_options(words: list[str] | None, program: str) -> list[str]:
    """Drop the options of a Salt command, and the target of one that runs on the master."""
    kept: list[str] = []
    remaining = iter(words or ())
    for word in remaining:
        if word == "--":
            kept += remaining
        elif word in _VALUE_OPTIONS:
            next(remaining, None)
        elif not re.match(r"--?[A-Za-z]", word) or " " in word:
            kept.append(word)
    targeted = program in ("salt", "salt-ssh") and len(kept) > 1
    return kept[1:] if targeted and "." in kept[1] and is_name(_clean_name(kept[1])) else kept


def _from_words(words: list[str] | None, *, quoted_command: bool) -> Call | None:
    if not words:
        return None
    name, rest = _clean_name(words[0]), words[1:]
    if "#" in rest:
        rest = rest[: rest.index("#")]
    if words[0].endswith((",", ";")):
        if rest and "." in rest[0] and is_name(rest[0].rstrip(",;")):
            return None  # a list of functions
        rest = [word.removesuffix(",") for word in rest]
    if not quoted_command and re.fullmatch(_TAKES_A_COMMAND, name):
        return _unquoted_command(name, rest)
    while "=" in rest[1:-1]:  # shell = bash
        at = rest.index("=", 1)
        rest[at - 1 : at + 2] = ["".join(rest[at - 1 : at + 2])]
    # A command is text, even if it is 'true' or 'LANG=C make'.
    command = rest[:1] if quoted_command and not "".join(rest).startswith("cmd=") else []
    args, kwargs = arguments(rest[len(command) :])
    # `ls -l` and `backup.sh --full` are shell commands, not calls of functions with those names.
    if not is_name(name) or name.endswith(SCRIPT_ENDINGS) or ("." not in name and args):
        return None
    return Call(name, command + args, kwargs) if _OPERATORS.isdisjoint(rest) else None


def _unquoted_command(name: str, words: list[str]) -> Call | None:
    """Read `cmd.run ls -l /tmp runas=web`, where the command has lost its quotes."""
    positional = [word for word in words if arguments([word])[0]]
    if len(positional) < 2:
        return Call(name, positional, arguments(words)[1])
    end = len(words) - words[::-1].index(positional[-1])
    if any(" " in word for word in words[:end]):
        return None  # which quotes the shell should see is anyone's guess
    return Call(name, [" ".join(words[:end])], arguments(words[end:])[1])
