"""Writes a corrected job as the text that belongs in its place in the file."""

import json
import re
import sys
import textwrap
from typing import Any

import yaml

from minionkit.formats._section import Section, Shape, texts_in
from minionkit.jobs import Problem

_STATE_KEYS = {"args": "job_args", "kwargs": "job_kwargs"}
_ANCHOR = re.compile(r": +(&[\w-]+)")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)  # indent lists, as Salt's manual does

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # In single quotes a line break takes a blank line, which is easily lost in pasting.
        return self.represent_scalar("tag:yaml.org,2002:str", data, '"' if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def snippet(problem: Problem, sections: list[Section], encoding: str) -> str | None:
    """Return the problem's suggestion, written as its job is. None if pasting would not do."""
    home = problem.suggestion and _home(problem, sections)
    if not (problem.suggestion and home):
        return None
    section, name = home
    spec = dict(problem.suggestion)
    if section.shape is Shape.STATES:
        return _state(section, name, spec, encoding)
    data = spec if problem.job is None else {name: spec}  # a setting stands under no name
    if section.shape is Shape.LISTING:
        return textwrap.indent(_block(data, encoding), "  ")
    line = _line(section, *section.path, name)
    indent = line[: len(line) - len(line.lstrip())] or "  "
    # Within braces, as in JSON, there can be no block.
    in_braces = "{" in _line(section, *section.path).partition("#")[0]
    if in_braces or section.document.is_json or section.document.is_store:
        return f"{indent}{_one_line(data, encoding)}\n"
    return textwrap.indent(_anchored(_block(data, encoding), line), indent)


def _home(problem: Problem, sections: list[Section]) -> tuple[Section, Any] | None:
    """Find the section and the name that a problem is about. Sources may share a name."""
    written = problem.job or problem.key or ""
    candidates = [
        (section, name)
        for section in sections
        for name in (written, written.removeprefix(f"{section.source}/"))
        if name in section.specs
    ]
    on_its_line = [(s, name) for s, name in candidates if s.line(name, problem.key) == problem.line]
    return next(iter(on_its_line or candidates), None)


def _state(section: Section, name: Any, spec: dict[str, Any], encoding: str) -> str | None:
    state = section.states[name]
    if not state.is_whole:
        return None
    if (name, "enabled") not in section.origins and "enabled" in section.specs[name]:
        spec.pop("enabled", None)  # it is the work of a later schedule.disabled or .enabled
    arguments = {key: state.arguments[key] for key in ("name", "names") if key in state.arguments}
    arguments |= {_STATE_KEYS.get(key, key): value for key, value in spec.items()}
    arguments |= state.arguments
    body = {"schedule.present": [{k: v} for k, v in arguments.items()], **state.siblings}
    return _anchored(_block({state.id: body}, encoding), _line(section, *section.path, state.id))


def _line(section: Section, *path: Any) -> str:
    lines = section.document.lines
    return lines[min(section.document.line(*path) or 1, len(lines)) - 1]


def _anchored(block: str, line: str) -> str:
    """Keep the job's anchor, which other jobs may refer to."""
    anchor = _ANCHOR.search(line.partition("{")[0])
    return block.replace(":\n", f": {anchor[1]}\n", 1) if anchor else block


def _block(data: dict[Any, Any], encoding: str) -> str:
    plain = _shows_as_is(data, encoding)
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=sys.maxsize, allow_unicode=plain)


def _one_line(data: dict[Any, Any], encoding: str) -> str:
    if _shows_as_is(data, encoding):
        return json.dumps(data, ensure_ascii=False)[1:-1]
    return json.dumps(data)[1:-1]


def _shows_as_is(data: object, encoding: str) -> bool:
    unusual = "".join(char for text in texts_in(data) for char in text if not char.isascii())
    return unusual.isprintable() and unusual.encode(encoding, "ignore").decode(encoding) == unusual
