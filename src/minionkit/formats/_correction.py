"""Writes a corrected job as the text that belongs in its place in the file."""

import json
import re
import textwrap
from functools import reduce
from operator import getitem
from typing import Any

import yaml

from minionkit.formats._section import Section, Shape, texts_in
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS

_STATE_KEYS = {"args": "job_args", "kwargs": "job_kwargs"}
_ANCHOR = re.compile(r": +(&[\w-]+)")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)  # indent lists, as Salt's manual does

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # In single quotes a line break takes a blank line, which is easily lost in pasting.
        style = '"' if "\n" in data or self.default_flow_style else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def correction(problem: Problem, sections: list[Section], encoding: str) -> str | None:
    """Return the problem's suggestion, written as its job is. None if pasting would not fix it."""
    if not (problem.suggestion and (entry := _entry_of(problem, sections))):
        return None
    section, name = entry
    spec = dict(problem.suggestion)
    data = spec if problem.job is None else {name: spec}  # a setting stands under no name
    if section.shape is Shape.STATES:
        state = section.states[name]
        if not state.is_whole:
            return None
        data = {state.id: _state_body(section, name, spec)}
        return _anchored(_dump(data, encoding), _line(section, *section.path, state.id))
    if section.shape is Shape.FORMULA:
        return None if section.minion else _formula_job(section, name, spec, encoding)
    if section.is_output:
        return textwrap.indent(_dump(data, encoding), "  ")
    line = _line(section, *section.path, name)
    indent = line.removesuffix(line.lstrip()) or "  "
    if section.document.is_json:
        return f"{indent}{json.dumps(data, ensure_ascii=not _can_show(data, encoding))[1:-1]}\n"
    # Within braces there can be no block. JSON will not do, since YAML reads its 1e-05 as text.
    if section.document.is_store or "{" in _line(section, *section.path).partition("#")[0]:
        return f"{indent}{_dump(data, encoding, one_line=True).strip()[1:-1]}\n"
    return textwrap.indent(_anchored(_dump(data, encoding), line), indent)


def _entry_of(problem: Problem, sections: list[Section]) -> tuple[Section, Any] | None:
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


def _formula_job(section: Section, name: Any, spec: dict[str, Any], encoding: str) -> str | None:
    """Write a job with the dashes that it has in salt-formula's layout."""
    if name in SETTINGS:
        return None
    path = section.origins[name,]
    written = reduce(getitem, path, section.document.value)
    job = {name: [{k: v} for k, v in spec.items()] if isinstance(written, list) else spec}
    line = _line(section, *path)
    data = [job] if isinstance(section.holder["schedule"], list) else job
    return textwrap.indent(_dump(data, encoding), line.removesuffix(line.lstrip()))


def _state_body(section: Section, name: Any, spec: dict[str, Any]) -> dict[Any, Any]:
    state = section.states[name]
    if (name, "enabled") not in section.origins and "enabled" in section.specs[name]:
        spec.pop("enabled", None)  # it is the work of a later schedule.disabled or .enabled
    # The arguments that are for the state system, such as `name` and `require`.
    options = {k: v for k, (v, _) in state.arguments.items() if (name, k) not in section.origins}
    arguments = {key: options[key] for key in ("name", "names") if key in options}
    arguments |= {_STATE_KEYS.get(key, key): value for key, value in spec.items()}
    arguments |= options
    return {"schedule.present": [{k: v} for k, v in arguments.items()], **state.siblings}


def _line(section: Section, *path: Any) -> str:
    lines = section.document.lines
    return lines[min(section.document.line(*path) or 1, len(lines)) - 1]


def _anchored(block: str, line: str) -> str:
    """Keep the job's anchor, which other jobs may refer to."""
    anchor = _ANCHOR.search(line.partition("{")[0])
    return block.replace(":\n", f": {anchor[1]}\n", 1) if anchor else block


def _dump(data: object, encoding: str, *, one_line: bool = False) -> str:
    style: dict[str, Any] = {"default_flow_style": one_line, "sort_keys": False, "width": 2**30}
    return str(yaml.dump(data, Dumper=_Dumper, allow_unicode=_can_show(data, encoding), **style))


def _can_show(data: object, encoding: str) -> bool:
    unusual = "".join(char for text in texts_in(data) for char in text if not char.isascii())
    return unusual.isprintable() and unusual.encode(encoding, "ignore").decode(encoding) == unusual
