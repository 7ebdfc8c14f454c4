"""Works out what was meant when `function` holds more, or other, than a name."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from minionkit.jobs._frozen import EMPTY_DICT
from minionkit.jobs._function_names import NAME, SCRIPT_ENDINGS, is_name
from minionkit.jobs._keys import KNOWN
from minionkit.jobs._problems import BadValue
from minionkit.jobs._suggest.command_line import Word, arguments, is_small, split
from minionkit.jobs._suggest.pasted import KEY, PATH, clean_name, unwrapped
from minionkit.jobs._suggest.python_call import call_arguments
from minionkit.jobs._validate.values import as_mapping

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


def diagnose(value: object, bad: BadValue) -> tuple[BadValue, Call | None]:
    """Return a better error than `bad` for a value that is not a name, and the call it means."""
    if not isinstance(value, str):
        return bad, _repair_collection(value)
    call = _repair(value)
    return _error_for(value, call), call


def _error_for(text: str, call: Call | None) -> BadValue:
    """Say what is wrong with text that is not a name. It may hold secrets, so it is not shown."""
    if call is not None and (call.args or call.kwargs or call.keys):
        message = "this holds a command line or a call, but must be only the function's name"
        hint = f"write `function: {call.function}`, and put the arguments under args and kwargs"
        return BadValue("function-has-arguments", message, hint)
    if call is not None:
        message, hint = "this holds more than a name", f"write `function: {call.function}`"
        if odd := re.search(r"[^ -~]", text):
            message = f"this holds the character U+{ord(odd[0]):04X}, which no name can contain"
        return BadValue("bad-function", message, hint, fix=call.function)
    return BadValue("bad-function", *_describe(text[:1000].strip()))


def _describe(text: str) -> tuple[str, str]:
    """Return the message and hint for text that cannot be repaired."""
    as_command = "write `function: cmd.run` and put the command under args"
    if not text:
        return "the function's name is empty", "write a name such as test.ping"
    if text.startswith(("{{", "{%")):
        return "this is Jinja that has not been rendered", "render it, or write the name itself"
    if re.match(rf"\w+\.{NAME}\s*(,|;|&&|\n)\s*\w+\.{NAME}(\s|[,;]|$)", text):
        return "this names several functions", "write one job for each function"
    head = re.match(rf"(\w+\.{NAME})[\s(]", text)
    if re.match(_PROGRAM, text) or (head and not head[1].endswith(SCRIPT_ENDINGS)):
        message = "this holds a command line or a call, and how to split it is not plain"
        return message, "keep only the function's name, and put the rest under args and kwargs"
    if re.match(PATH, text):
        return "this is a path, not the name of a function", f"to run a program, {as_command}"
    hint = f"write a name such as test.ping; to run a shell command, {as_command}"
    return "this is not the name of a function", hint


def _repair(text: str) -> Call | None:
    """Return the call that `text` clearly stands for, or None."""
    if not is_small(text):
        return None
    call = _read(unwrapped(text))
    if call is None or ("." not in call.function and re.match(r"\s*[$%{<]", text)):
        return None  # `$FUNCTION` and `<function>` are placeholders
    pasted = re.match(KEY, text.lstrip()) or call.kwargs.keys() & {"job_args", "job_kwargs"}
    return _lift_keys(call) if pasted else call


def _repair_collection(value: object) -> Call | None:
    """Return the call that `[cmd.run, ls]` or `{cmd.run: [ls]}` stands for, or None."""
    if isinstance(value, list | tuple) and len(value) > 1:
        name, *given = value
        if any(isinstance(each, str) and re.match(rf"\w+\.{NAME}(\s|$)", each) for each in given):
            return None  # it may be a list of functions
    elif isinstance(value, Mapping) and len(value) == 1:
        ((name, given),) = value.items()
    else:
        return None
    if not (isinstance(name, str) and "." in name and is_name(name)):
        return None
    if (kwargs := as_mapping({} if given is None else given)) is not None:
        return Call(name, [], dict(kwargs))
    return Call(name, list(given) if isinstance(given, list | tuple) else [given], {})


def _read(text: str) -> Call | None:
    # Salt would join the two parts of cmd.run'ls', but here a space has been lost.
    text = re.sub(r"""^(\w+\.[\w.]+)(?=(['"]).+\2)""", r"\1 ", text)
    if program := re.match(_PROGRAM, text):
        words = split(re.sub(_SILENCED, "", text[program.end() :])) or []
        return _from_words(_without_options(words, program[2].lower()))
    if is_name(name := clean_name(text)):
        return Call(name, [], {})
    if "(" not in text:
        text = re.sub("^([\\w.]+)\uff08(.*)\uff09$", r"\1(\2)", text)
    head, _, tail = text.partition("(")
    if tail.endswith(")") and is_name(name := clean_name(head)):
        return _from_call(name, tail[:-1])
    if listing := re.fullmatch(rf"(?s)(\w+\.{NAME})\[(.*)\]", text):
        return _from_call(listing[1], listing[2])
    if len(re.findall(rf"(?m)^[ \t]*\w+\.{NAME}(\s|$)", text)) > 1:
        return None  # one call on each line
    return _from_words(split(text) or [])


def _from_call(name: str, inside: str) -> Call | None:
    if found := call_arguments(f"({inside})"):
        return Call(name, *found)
    # A path or a command that has lost its quotes.
    spaces = " " if re.fullmatch(_TAKES_A_COMMAND, name) else ""
    bare = re.fullmatch(rf"[A-Za-z/][\w/\\:.{spaces}-]*", inside)
    return Call(name, [inside], {}) if bare else None


def _lift_keys(call: Call) -> Call | None:
    """Read `function=f job_args=[1] seconds=5`, pasted from schedule.add, as the job's keys."""
    keys = {key: value for key, value in call.kwargs.items() if key in KNOWN - {"name", "test"}}
    if call.args or len(keys) < len(call.kwargs):
        return call
    args = keys.pop("job_args", None) or keys.pop("args", [])
    kwargs = keys.pop("job_kwargs", None) or keys.pop("kwargs", {})
    args = args if isinstance(args, list) else [args]
    return Call(call.function, args, kwargs, keys) if isinstance(kwargs, dict) else None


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
    if program in ("salt", "salt-ssh") and len(kept) > 1:
        second = kept[1].text
        return kept[1:] if "." in second and is_name(clean_name(second)) else kept
    return kept


def _from_words(words: list[Word]) -> Call | None:
    if not words:
        return None
    name = clean_name(words[0].text)
    rest = list(itertools.takewhile(lambda word: word.written != "#", words[1:]))
    if words[0].text.endswith((",", ";")):
        if rest and "." in rest[0].text and is_name(rest[0].text.rstrip(",;")):
            return None  # a list of functions
        rest = [_without_comma(word) for word in rest if word.written != ","]
    command: list[str] = []
    if re.fullmatch(_TAKES_A_COMMAND, name):
        command, rest = _take_command(rest)
    args, kwargs = arguments(_rejoined(rest))
    # `ls -l` and `backup.sh --full` are shell commands, not calls of functions with those names.
    if not is_name(name) or name.endswith(SCRIPT_ENDINGS) or ("." not in name and args):
        return None
    piped = any(word.written in _OPERATORS for word in rest)
    return None if piped else Call(name, command + args, kwargs)


def _without_comma(word: Word) -> Word:
    return Word(word.text[:-1], word.written[:-1]) if word.written.endswith(",") else word


def _rejoined(words: list[Word]) -> list[str]:
    """Return the texts of `words`, with `shell = bash` joined into one."""
    texts: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word.written == "=" and texts and (value := next(remaining, None)):
            texts[-1] += "=" + value.text
        else:
            texts.append(word.text)
    return texts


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
