"""Working out what was meant when `function` holds more, or other, than a name."""

import ast
import re
import unicodedata
from typing import Any, NamedTuple

from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._functions import NAME, SCRIPT_ENDINGS, is_name
from minionkit.jobs._words import MAX_LINE, QUOTES, arguments, split, typed

_WRAPPERS = QUOTES | {"`": "`", "\u00ab": "\u00bb", "<": ">", "[": "]", "(": ")", "{": "}"}
_STRAY = "'\"`,;:.*!?\\\u00b4\u00ab\u00bb\u2018\u2019\u201c\u201d\u201e\u2026 "
# Cyrillic and Greek letters that pass for Latin ones, and marks that pass for a dot.
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0458\u0455\u0501\u04bb\u051b\u051d\u04cf"
    "\u03bf\u03bd\u03b1\u03b9\u03ba\u03c1\u03c5\u0131\u0261\u3002\u00b7\u2027",
    "aeopcyxijsdhqwlovaikpuig...",
)
_PROMPT = r"(\([\w.-]+\) )?(\[[^]\n]*\]|[\w.-]+@[\w.-]+(:\S*?)?|PS( [^>\n]*)?|[A-Za-z]:\\[^>\n]*)? ?[$#%>]+\s*"
_KEY = r"(-\s+)?(--)?(['\"]?)(function|func|fun)\3\s*[=:]\s*"
_SUDO = r"sudo(\s+(-[ug]\s+\S+|-\S+))*\s+"
_PROGRAM = r"(?i)(\S*[/\\])?(salt|salt-call|salt-run|salt-ssh)(\.exe|\.bat)?\s+"
# The options of Salt's commands that take the next word as their value.
_VALUE_OPTIONS = {
    *("-l", "--log-level", "--log-file", "--log-file-level", "-c", "--config-dir", "-t"),
    *("--timeout", "--out", "--output", "--out-file", "--out-indent", "--state-output"),
    *("--state-verbose", "-m", "--module-dirs", "--file-root", "--pillar-root", "--states-dir"),
    *("--id", "--master", "--return", "-b", "--batch", "--batch-size", "--subset", "-a", "--auth"),
}
_PATH = r"\s*['\"]?(~?/|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\|salt://)"


class Call(NamedTuple):
    """A function with its arguments."""

    function: str
    args: list[Any]
    kwargs: dict[str, Any]

    def merged(self, args: list[Any], kwargs: dict[str, Any]) -> "Call | None":
        """Add the arguments that the job has already. Return None if the two disagree."""
        if any(kwargs[key] != value for key, value in self.kwargs.items() if key in kwargs):
            return None
        repeated = args[: len(self.args)] == self.args
        return Call(self.function, [*args] if repeated else self.args + args, self.kwargs | kwargs)


def diagnose(text: str) -> BadValue:
    """Say what is wrong with text that is not a name. It may hold secrets, so it is not shown."""
    call = repair(text)
    if call is not None and (call.args or call.kwargs):
        message = "this holds a command line or a call, but must be only the function's name"
        hint = f"write `function: {call.function}`, and put the arguments under args and kwargs"
        return BadValue("function-has-arguments", message, hint)
    if call is not None:
        message = "this holds more than the function's name"
        if odd := re.search(r"[^ -~]", text):
            message = f"this holds the character U+{ord(odd[0]):04X}, which no name can contain"
        return BadValue(
            "bad-function", message, f"write `function: {call.function}`", fix=call.function
        )
    if re.match(_PATH, text):
        hint = "to run a program, write `function: cmd.run` and put the command under args"
        return BadValue("bad-function", "this is a path, not the name of a function", hint)
    hint = "write only a name such as test.ping; arguments and shell commands go under args"
    return BadValue("bad-function", "this is not the name of a function", hint)


def repair(text: str) -> Call | None:
    """Return the call that `text` plainly stands for, or None."""
    if len(text) > MAX_LINE:
        return None
    for _ in range(8):  # wrappings come in any order: `function="$ sudo salt-call test.ping"`
        text, before = _peel(text), text
        if text == before:
            break
    if program := re.match(_PROGRAM, text):
        words = split(_joined(text[program.end() :]))
        return _from_words(_without_options(words, program[2].lower()) if words else None)
    if is_name(name := _clean_name(text)):
        return Call(name, [], {})
    if call := re.fullmatch(r"([^(]*?)\s*(\(.*\))[\s,;]*", text, re.DOTALL):
        if is_name(name := _clean_name(call[1])):
            return _from_call(name, call[2])
    if len(re.findall(rf"^\s*\w+\.{NAME}(\s|$)", text, re.MULTILINE)) > 1:
        return None  # one call on each line
    return _from_words(split(_joined(text)))


def _joined(text: str) -> str:
    """Undo a shell's line continuations."""
    return re.sub(r"(?<=\s)\\\r?\n", "", text)


def _visible(char: str) -> bool:
    # Fillers and variation selectors count as letters or marks, but print as nothing.
    blank = char in "\u115f\u1160\u2800\u3164\uffa0\u034f" or "\ufe00" <= char <= "\ufe0f"
    return not blank and unicodedata.category(char) not in ("Cc", "Cf", "Cs")


def _peel(text: str) -> str:
    """Take one layer of what comes along when a command is copied from a page or a terminal."""
    seen = [at for at, char in enumerate(text) if _visible(char) and not char.isspace()]
    text = text[seen[0] : seen[-1] + 1] if seen else ""
    for prefix in (_KEY, _PROMPT, _SUDO, r"-\s+"):
        if found := re.match(prefix, text):
            return text[found.end() :]
    if fenced := re.fullmatch(r"```(?:\w*\n)?(.*)```", text, re.DOTALL):
        return fenced[1]
    bare = text.rstrip(",;")
    if len(bare) > 1 and _WRAPPERS.get(bare[0]) == bare[-1] and bare[-1] not in bare[1:-1]:
        return bare[1:-1]
    return text


def _clean_name(text: str) -> str:
    """Remove from a name what cannot be seen, and turn look-alikes into the real characters."""
    text = "".join(char for char in text if _visible(char) or char in "\t\r\n")
    text = unicodedata.normalize("NFKC", text).translate(_LOOK_ALIKES).strip()
    if lookup := re.fullmatch(r"(?:__salt__|salt)\[(['\"])(.*)\1\]", text):
        return lookup[2]
    name = re.sub(r"\.{2,}|(?<=\w) \. ?(?=\w+$)(?<=\. )|(?<=\w)\. (?=\w+$)", ".", text)
    name = (
        name.strip(_STRAY) if not re.match(_PATH, name) and " " not in name.strip(_STRAY) else name
    )
    if "." not in name:
        name = re.sub(r"^(\w+)(?:::?|,)(\w+)$", r"\1.\2", name)
    # `state.` and `.apply` have lost a part, and trimming the dot would only hide that.
    return text if "." in text and "." not in name else name


def _without_options(words: list[str], program: str) -> list[str]:
    """Drop the options of a Salt command, and the target of one that runs on the master."""
    kept, remaining = [], iter(words)
    for word in remaining:
        if word == "--":
            kept += remaining
        elif word in _VALUE_OPTIONS:
            next(remaining, None)
        elif not re.match(r"--?[A-Za-z]", word) or " " in word:
            kept.append(word)
    targeted = program in ("salt", "salt-ssh") and len(kept) > 1
    return kept[1:] if targeted and "." in kept[1] and is_name(_clean_name(kept[1])) else kept


def _from_words(words: list[str] | None) -> Call | None:
    if not words:
        return None
    name, rest = _clean_name(words[0]), words[1:]
    if "#" in rest:
        rest = rest[: rest.index("#")]
    # `ls -l` and `backup.sh --full` are shell commands, not calls of functions with those names.
    if not is_name(name) or "." not in name or name.endswith(SCRIPT_ENDINGS):
        return None
    if words[0].endswith(",") and rest and "." in rest[0] and is_name(rest[0].rstrip(",")):
        return None  # a list of functions
    if words[0].endswith(","):
        rest = [word.removesuffix(",") for word in rest]
    rest = [word for word in rest if word != ","]
    if name in _SHELL_FUNCTIONS:
        return _shell_call(name, rest)
    if not _OPERATORS.isdisjoint(rest):
        return None
    return Call(name, *arguments(rest))


_OPERATORS = frozenset({"|", "||", "&&", ";", ">", ">>", "2>&1"})
_SHELL_FUNCTIONS = frozenset(
    f"cmd.{name}"
    for name in (
        "run",
        "run_all",
        "run_bg",
        "run_stdout",
        "run_stderr",
        "retcode",
        "shell",
        "powershell",
    )
)


def _shell_call(name: str, words: list[str]) -> Call | None:
    """Read `cmd.run ls -l /tmp`, whose words are one command that has lost its quotes."""
    args, kwargs = arguments(words)
    if len(args) < 2 or " " in words[0]:
        return Call(name, args, kwargs)
    command, options = words[:], []
    while arguments(command[-1:])[1]:
        options.insert(0, command.pop())
    if any(" " in word for word in command):
        return None  # which quotes the shell should see is anyone's guess
    return Call(name, [" ".join(command)], arguments(options)[1])


def _from_call(name: str, source: str) -> Call | None:
    """Read Python's call syntax. Only literals are accepted, and nothing is evaluated."""
    strings: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        strings.append(_unescaped(match["text"], match["quote"], raw=bool(match["raw"])))
        return f"'{len(strings) - 1}'"

    # Python would read the \t of 'c:\tmp' as a tab, so strings never reach its parser.
    if not re.search("['\"]", source):
        source = source.translate(str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''"))
    string = r"""(?:\b(?P<raw>r)|\bu)?(?P<quote>['"])(?P<text>.*?)(?P=quote)(?=\s*[,:)\]}])"""
    skeleton = re.sub(string, set_aside, source, flags=re.DOTALL)
    # A plain skeleton cannot make the parser warn, or recurse without bound.
    if not re.fullmatch(r"[\w\s'=,:.()\[\]{}+-]*", skeleton) or re.search(
        r"\b\d+[g-wyz]", skeleton
    ):
        return None
    if len(re.findall(r"[-+.([{]", skeleton)) > 100:
        return None
    try:
        call = ast.parse("f" + skeleton, mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            return None
        kwargs = {str(each.arg): _literal(each.value, strings) for each in call.keywords}
        return Call(name, [_literal(each, strings) for each in call.args], kwargs)
    except (SyntaxError, ValueError, TypeError, IndexError, RecursionError, MemoryError):
        return None


def _unescaped(text: str, quote: str, *, raw: bool) -> str:
    """Keep backslashes as typed, unless every one is doubled, as careful Python has them."""
    if raw:
        return text
    text = re.sub(rf"\\{quote}(?!$)|\\{quote}$", quote, text)
    return text if "\\" in text.replace("\\\\", "") else text.replace("\\\\", "\\")


def _literal(node: ast.expr | None, strings: list[str]) -> Any:
    match node:
        case ast.Constant(value=str(index)):
            return strings[int(index)]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item, strings) for item in items]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {_literal(key, strings): _literal(item, strings) for key, item in pairs}
        case ast.Name() | ast.Attribute() if is_name(word := ast.unparse(node)):
            return typed(word)  # `true`, or a word that has lost its quotes
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("not a literal")
