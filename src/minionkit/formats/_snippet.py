"""Writes a corrected job as the YAML that belongs in its file."""

import sys
import textwrap
from typing import Any

import yaml

from minionkit.formats._section import Section, Shape, texts_in
from minionkit.jobs import Problem

_STATE_KEYS = {"args": "job_args", "kwargs": "job_kwargs"}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)  # indent lists, as Salt's manual does


def snippet(problem: Problem, sections: list[Section], lines: list[str], encoding: str) -> str:
    """Return the problem's suggestion, indented as the job is among the file's `lines`."""
    spec = dict(problem.suggestion or {})
    section, name = _home(problem, sections)
    if problem.job is None:
        data = spec  # a setting
    elif section and name in section.states:
        state_id, others = section.states[name]
        arguments = {**{_STATE_KEYS.get(k, k): v for k, v in spec.items()}, **others}
        data = {state_id: {"schedule.present": [{k: v} for k, v in arguments.items()]}}
    else:
        data = {name: spec}
    written = yaml.dump(
        data,
        Dumper=_Dumper,
        sort_keys=False,
        width=sys.maxsize,
        allow_unicode=all(_shows_as_is(word, encoding) for word in texts_in(data)),
    )
    return textwrap.indent(written, _indent(section, name, lines))


def _home(problem: Problem, sections: list[Section]) -> tuple[Section | None, Any]:
    """Find the section and the name that a problem is about. Sources may share a name."""
    written = problem.job or problem.key or ""
    candidates = [
        (section, name)
        for section in sections
        for name in (written, written.removeprefix(f"{section.source}/"))
        if name in section.specs
    ]
    on_its_line = [(s, name) for s, name in candidates if s.line(name, problem.key) == problem.line]
    return (on_its_line or candidates or [(None, written)])[0]  # type: ignore[list-item]


def _indent(section: Section | None, name: Any, lines: list[str]) -> str:
    if section is None or section.shape is Shape.LISTING:
        return "  "
    if section.shape is Shape.STATES:
        return ""
    line = lines[min(section.line(name) or 1, len(lines)) - 1]
    return " " * (len(line) - len(line.lstrip(" ")) or 2)


def _shows_as_is(word: str, encoding: str) -> bool:
    try:
        word.encode(encoding)
    except (UnicodeError, LookupError):
        return False
    return word.isascii() or word.isprintable()
