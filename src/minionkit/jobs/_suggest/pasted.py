"""Undoes what happens to a function's name, or a command, that is copied and pasted."""

import re
import unicodedata

from minionkit.jobs._suggest.command_line import QUOTES

_WRAPPERS = QUOTES | {"`": "`", "\u00ab": "\u00bb", "<": ">", "[": "]", "(": ")", "{": "}"}
_STRAY = "'\"`,;:.*!?\\()[]{}\u00b4\u00ab\u00bb\u2018\u2019\u201c\u201d\u201e\u2026 "
# Cyrillic and Greek letters that look like Latin ones, and marks that look like a dot.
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
KEY = r"(?i)(-\s+)?(--)?(['\"]?)(function|func|fun)\3\s*[=:]\s*"
_SUDO = r"sudo(\s+(-[ug]\s+[^\s-]\S*|-\S+))*\s+"
PATH = r"\s*['\"]?(~?/|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\|salt://)"


def unwrapped(text: str) -> str:
    """Remove prefixes and quotes, in any order: `function="$ sudo salt-call test.ping"`."""
    for _ in range(8):
        text, before = _unwrap_once(text), text
        if text == before:
            break
    return re.sub(r"(?<=\s)\\\r?\n", "", text)  # a shell's line continuations


def _visible(char: str) -> bool:
    # Fillers and variation selectors count as letters or marks, but print as nothing.
    blank = char in "\u115f\u1160\u2800\u3164\uffa0\u034f" or "\ufe00" <= char <= "\ufe0f"
    return not blank and unicodedata.category(char) not in ("Cc", "Cf", "Cs")


def _unwrap_once(text: str) -> str:
    """Remove one layer of what comes along when a command is copied from a page or terminal."""
    seen = [at for at, char in enumerate(text) if _visible(char) and not char.isspace()]
    text = text[seen[0] : seen[-1] + 1] if seen else ""
    if text.endswith((",", ";")) and not text.endswith("\\;"):
        return text[:-1]
    for prefix in (KEY, _PROMPT, _SUDO, r"-\s+"):
        if found := re.match(prefix, text):
            return text[found.end() :]
    if fenced := re.fullmatch(r"(?s)```(?:\w*\n)?(.*)```", text):
        return fenced[1]
    if len(text) > 1 and _WRAPPERS.get(text[0]) == text[-1] and text[-1] not in text[1:-1]:
        return text[1:-1]
    return text


def clean_name(text: str) -> str:
    """Remove from a name what cannot be seen, and turn look-alikes into the real characters."""
    text = "".join(char for char in text if _visible(char) or char.isspace())
    text = unicodedata.normalize("NFKC", text).translate(_LOOK_ALIKES).strip()
    if lookup := re.fullmatch(r"(?:__salt__|salt)\[(['\"])(.*)\1\]", text):
        return lookup[2]
    if re.match(PATH, text):
        return text
    if parts := re.fullmatch(r"(\w+)(?:\s*\.+\s*|::?|,)(\w+)", text):
        return f"{parts[1]}.{parts[2]}"
    name = text.strip(_STRAY)
    # `state.` has lost a part, and `test.echo '*'` and `test.echo([])` have arguments.
    lost_part = "." in text and "." not in name
    return text if lost_part or re.search(r"\w(\s|\(.)", text) else name
