"""Writes a corrected job as the text that belongs in its place in the file."""

import json
import re
import textwrap
from array import array
from collections.abc import Mapping
from typing import Any

from minionkit._yaml import Document, dump, line_of
from minionkit.formats._entries import DATA_KEYS
from minionkit.formats._lint.rules import as_arguments
from minionkit.formats._shapes import Section, Shape, store_key
from minionkit.formats._states import job_of
from minionkit.jobs import Problem
from minionkit.jobs._internal import KNOWN, SETTINGS, texts_in

# Any other key of a job or its state may hold a password.
_NEVER_SECRET = {*KNOWN, *SETTINGS, "names", "require"}.difference(DATA_KEYS)


class Corrections:
    """The corrections of one file. `document` has the text as it is written."""

    def __init__(self, document: Document, sections: list[Section]) -> None:
        self._document = document
        self._line_starts = array("L", (each.end() for each in re.finditer("(?m)^", document.text)))
        self._entries: dict[Any, list[tuple[Section, Any]]] = {}
        for section in sections:
            for name in section.specs:
                for label in (name, f"{section.source}/{name}"):
                    self._entries.setdefault(label, []).append((section, name))

    def text(self, problem: Problem, encoding: str) -> str | None:
        """Return the problem's suggestion, written as its job is. None if pasting would not do."""
        entry = self._entry(problem)
        if not (entry and (data := _in_layout(*entry, problem))):
            return None
        section, name = entry
        ascii_only = not _can_show(data, encoding)
        block = dump(data, ascii_only=ascii_only)
        if state := section.states.makers.get(name):
            return _anchored(block, section.parent[state.id])
        line = "" if section.is_output else self._line(section.line(name))
        indent = line.removesuffix(line.lstrip()) or "  "
        if section.shape is Shape.CONFIG:
            if self._document.is_json:
                return f"{indent}{json.dumps(data, ensure_ascii=ascii_only)[1:-1]}\n"
            # Within braces there can be no block. JSON will not do: YAML reads its 1e-05 as text.
            opening = self._line(line_of(section.parent, "schedule")).partition("#")[0]
            if store_key(self._document.value) or re.search(r"\{(?![%{])", opening):
                return f"{indent}{dump(data, one_line=True, ascii_only=ascii_only)[1:-1]}\n"
        return textwrap.indent(_anchored(block, section.specs[name]), indent)

    def shows_arguments(self, problem: Problem) -> bool:
        """Tell whether a suggestion, or its text, holds data that may be secret."""
        entry = self._entry(problem)
        shown = {**(_beside(*entry) if entry else {}), **(problem.suggestion or {})}
        return may_hold_secrets(shown)

    def _entry(self, problem: Problem) -> tuple[Section, Any] | None:
        """Find the section and the name that a problem is about. Sources may share a name."""
        candidates = self._entries.get(problem.job or problem.key, [])
        on_its_line = [(s, n) for s, n in candidates if s.line(n, problem.key) == problem.line]
        return next(iter(on_its_line or candidates), None)

    def _line(self, number: int | None) -> str:
        start = self._line_starts[min(number or 1, len(self._line_starts)) - 1]
        return self._document.text[start : start + 1000].partition("\n")[0]


def _in_layout(section: Section, name: Any, problem: Problem) -> Any:
    """Return the data that replaces an entry: a job, a setting or a state. None if none can."""
    spec = dict(problem.suggestion or {})
    if section.shape is Shape.STATES:
        return _as_state(section, name, spec)
    if section.shape is not Shape.FORMULA:
        return spec if problem.job is None else {name: spec}  # a setting stands under no name
    if section.minion or name in SETTINGS:
        return None
    jobs = section.parent["schedule"]  # here a job and each of its keys may have a dash
    written = next(each for each in jobs if name in each) if isinstance(jobs, list) else jobs
    job = {name: [{k: v} for k, v in spec.items()] if isinstance(written[name], list) else spec}
    return [job] if isinstance(jobs, list) else job


def _as_state(section: Section, name: Any, spec: dict[str, Any]) -> Any:
    state, beside = section.states.makers[name], _beside(section, name)
    if "enabled" in section.specs[name] and "enabled" not in state.arguments:
        spec.pop("enabled", None)  # it is the work of a later schedule.disabled or .enabled
    options = {key: beside.pop(key) for key in state.arguments if key in beside}
    names = {key: options[key] for key in ("name", "names") if key in options}
    arguments = [{key: value} for key, value in (names | as_arguments(spec) | options).items()]
    return {state.id: {"schedule.present": arguments, **beside}} if state.is_whole else None


def _beside(section: Section, name: Any) -> dict[Any, Any]:
    """Return a state's arguments that are not for the job, and the other states of its ID."""
    if not ((state := section.states.makers.get(name)) and state.key):
        return {}
    job, body = job_of(state), section.parent[state.id]
    options = {key: value for key, value in state.arguments.items() if key not in job}
    return options | {key: body[key] for key in body if key != state.key}


def _anchored(block: str, written: object) -> str:
    """Keep the job's anchor, which other jobs refer to."""
    anchor = getattr(written, "anchor", None)
    return block.replace(":\n", f": &{anchor}\n", 1) if anchor else block


def _can_show(data: object, encoding: str) -> bool:
    unusual = "".join(text for text in texts_in(data) if not text.isascii())
    return unusual.isprintable() and unusual.encode(encoding, "ignore").decode(encoding) == unusual


def may_hold_secrets(spec: Mapping[Any, Any]) -> bool:
    """Tell whether a spec has arguments, or other data of the user's own."""
    return any(value and key not in _NEVER_SECRET for key, value in spec.items())
