"""Checks what is literal in a template. jinja.py defines *variant* and *placeholder*.

Each variant is checked like any other file, with valid stand-ins for the unknown values. Only the
problems that depend on no unknown value, and on no choice of other branches, are kept.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import Any

import attrs

from minionkit._yaml import Document, Map, entries, line_of
from minionkit.formats._document import parse
from minionkit.formats._entries import DATA_KEYS, aliases_in, texts_in
from minionkit.formats._errors import FormatError
from minionkit.formats._lint.findings import Findings
from minionkit.formats._lint.verdict import refused_by_salt
from minionkit.formats._shapes import Section, find_sections
from minionkit.jobs import Problem
from minionkit.jobs._internal import FUNCTION_KEYS, KEYS, SETTINGS, TRIGGER_KEYS, UNITS, as_text

OPENING = re.compile(r"\{[{%#]")
ADDS_JOB = re.compile(r"^[^#\n]*\bschedule\.(present|add)\b", re.MULTILINE)
_MAX_LENGTH = 2**20
_PLACEHOLDER = re.compile(r"jinja\d+(value|lines)")
_UNKNOWN_LINES = re.compile(r"jinja\d+lines")
_TRIGGERS = {*TRIGGER_KEYS, "run_explicit"}
# An expression on the same line could mend these.
_OF_STRUCTURE = ("bad-state", "salt-state", "outside-schedule", "salt-file")
# These judge one key by another, which may be a stand-in.
_OF_SEVERAL_KEYS = re.compile(r".*(never-run|splay|skip-range|start-run).*|(bad|salt)-arguments")

_Job = tuple[int, str]  # its line and its name
Judge = Callable[[Document, list[Section], list[Problem]], list[Problem]]


def check_template(text: str, judge: Judge, function: str, *, is_for_salt: bool) -> Findings:
    """Check a template. `judge` gives a variant's problems, and `function` is a valid name."""
    if len(text) > _MAX_LENGTH:
        return not_read("is larger than the limit of 1 MiB")
    try:
        from minionkit.formats._lint.jinja import variants

        all_rows, literal = variants(text)
    except ImportError:
        return not_read("needs Jinja2 to be checked: install minionkit[jinja]")
    except RecursionError:
        return not_read("is nested too deeply")
    except FormatError as error:
        errors = [refused_by_salt(error.message, error.hint, error.line)] if is_for_salt else []
        return attrs.evolve(not_read("is not valid Jinja"), problems=errors)
    source = text.split("\n")
    every = [_Variant(rows, source, judge, function) for rows in all_rows]
    read = [each for each in every if not each.error]
    checked = {job for each in read for job in each.checked}
    unchecked = {job for each in read for job in each.unchecked} - checked
    unchecked |= _unread_jobs(every, literal)
    problems = [*_common_problems(read), *_common_error(every)]
    problems = [each for each in problems if not (unchecked and each.code == "no-schedule")]
    failed = {each.job for each in problems if each.severity == "error"}
    return Findings(
        problems,
        [section for each in read for section in each.sections],
        valid=sum(name not in failed for _, name in checked),
        checked=len(checked),
        unchecked=sorted(unchecked),
        templated_line=min((line for each in read for line in each.templated), default=None),
        whens={alias: time for each in read for alias, time in each.whens.items()},
    )


def not_read(obstacle: str) -> Findings:
    """Return the findings of a template that cannot be checked at all."""
    return Findings(unchecked=[(1, "")], obstacle=obstacle)


class _Variant:
    """One variant: its jobs and its problems, or else the `error` that reading it raised."""

    def __init__(self, rows: list[Any], source: list[str], judge: Judge, function: str) -> None:
        self.rows: dict[int | None, str] = {line: text for text, line in rows if text.strip()}
        self.checked: set[_Job] = set()
        self.unchecked: set[_Job] = set()
        self.templated: set[int] = set()  # the lines of the jobs that have unknown values
        self.error: FormatError | None = None
        self._stand_ins: dict[str | None, set[Any]] = {}  # their keys, for each job
        self._starts: dict[str | None, int] = {}  # the first line of each entry's text
        try:
            text = "\n".join(text for text, _ in rows)
            document = parse(text, renumber=lambda number: rows[min(number, len(rows)) - 1].line)
            self.sections, layout = find_sections(document)
        except FormatError as error:
            self.error = error
            return
        self.whens = aliases_in(document.value, None)
        if unknown := {alias: "12:00" for alias, time in self.whens.items() if _is_unknown(time)}:
            self.whens = document.value["whens"] = self.whens | unknown
        for section in self.sections:
            self._mask(section, function)
        found = filter(self._is_sure, judge(document, self.sections, layout))
        self.problems = [self._shown(each, source) for each in found]

    def _mask(self, section: Section, function: str) -> None:
        """Take what is unknown out of a section, and sort its jobs into checked and unchecked."""
        for name, state in section.states.malformed.items():
            causes = [state.function, *(self.rows.get(line) for *_, line in state.faults)]
            (self.unchecked if _is_unknown(causes) else self.checked).add(_job(name, state.line))
        for name, spec, line in list(entries(section.specs)):
            maker, is_known = section.states.makers.get(name), not _is_unknown(spec)
            self._starts[as_text(name)] = (maker and line_of(section.holder, maker.id)) or line or 1
            if not is_known and isinstance(spec, dict) and name not in SETTINGS:
                section.specs[name], keys = _with_stand_ins(spec, function)
                self._stand_ins[as_text(name)] = keys
                is_known = "function" not in keys or not _TRIGGERS.isdisjoint(spec.keys() - keys)
                self.templated |= {line or 1} if is_known else set()
            elif not is_known:
                del section.specs[name]
            if name not in SETTINGS:
                (self.checked if is_known else self.unchecked).add(_job(name, line))

    def _is_sure(self, found: Problem) -> bool:
        if found.code in _OF_STRUCTURE:
            is_of_function = found.code == "bad-state" and _is_unknown(found.message)
            return not (is_of_function or _is_unknown(self.rows.get(found.line)))
        keys = self._stand_ins.get(found.job, set())
        is_indirect = keys and _OF_SEVERAL_KEYS.fullmatch(found.code)
        return not (is_indirect or found.key in keys.difference(DATA_KEYS))

    def _shown(self, found: Problem, source: list[str]) -> Problem:
        """Hide the placeholders, and a correction that would replace Jinja."""
        texts = {key: getattr(found, key) for key in ("job", "key", "message", "hint")}
        shown: Any = {key: text and _without_placeholders(text) for key, text in texts.items()}
        if found.suggestion and _has_jinja(source, self._starts.get(found.job or found.key, 1)):
            shown["suggestion"] = None
        return attrs.evolve(found, **shown)


def _job(name: Any, line: int | None) -> _Job:
    return line or 1, _without_placeholders(as_text(name))


def _without_placeholders(text: str) -> str:
    return _PLACEHOLDER.sub("{{ ... }}", text)


def _is_unknown(value: object, pattern: re.Pattern[str] = _PLACEHOLDER) -> bool:
    return any(map(pattern.search, texts_in(value)))


def _has_jinja(source: list[str], start: int) -> bool:
    """Tell whether there is Jinja within the entry that starts on a line."""
    first = source[start - 1]
    is_inside = re.compile(rf"\s*(\{{|#|$)| {{{len(first) - len(first.lstrip(' ')) + 1}}}")
    block = [first, *takewhile(is_inside.match, islice(source, start, start + 1000))]
    while block[1:] and re.match(r"\s*(\{%-?\s*(end|el|if|for|set)|\{?#|$)", block[-1]):
        block.pop()  # such as the `endif` after it
    return any(map(OPENING.search, block))


def _with_stand_ins(spec: dict[Any, Any], function: str) -> tuple[Map, set[Any]]:
    """Return a job with valid values in place of the unknown ones, and the keys of those."""
    keys = {key for key in spec if _is_unknown([key, spec[key]])}
    if keys & {"once", "once_fmt"}:
        keys |= {"once", "once_fmt"}
    masked = Map(each for each in entries(spec) if each[0] not in keys or each[0] in DATA_KEYS)
    for key in keys.intersection(DATA_KEYS):
        if isinstance(text := spec[key], str):
            masked[key] = [text] if KEYS[key].kind == "list" else {text: text}
    # An unknown key, or unknown lines, may give whatever the job lacks.
    is_open = _is_unknown([*spec]) or _is_unknown(spec, _UNKNOWN_LINES)
    if masked.keys().isdisjoint(FUNCTION_KEYS) and (is_open or not keys.isdisjoint(FUNCTION_KEYS)):
        masked["function"] = function
        keys.add("function")
    lacks_trigger = masked.keys().isdisjoint(TRIGGER_KEYS) and (is_open or keys & _TRIGGERS)
    unit = next((key for key in UNITS if key in keys), "days")
    if lacks_trigger or (unit in keys and masked.keys() & UNITS.keys()):
        masked[unit] = 1
        keys.add(unit)
    return masked, keys


def _common_problems(variants: list[_Variant]) -> Iterator[Problem]:
    """Yield each problem that is in all the variants that have its line."""
    seen: dict[object, dict[_Variant, Problem]] = {}
    for variant in variants:
        for each in variant.problems:
            seen.setdefault((each.line, each.code, each.job, each.key), {})[variant] = each
    for where in seen.values():
        variant, found = min(where.items(), key=lambda each: each[1].severity != "error")
        others = [each.rows for each in variants if each not in where]
        row = variant.rows.get(found.line, ":")
        if found.line is None:
            is_common = not others
        elif row.rstrip().endswith(":"):
            is_common = not any(found.line in rows for rows in others)
        else:  # an `if` within a line gives it several values, and each is judged alone
            is_common = not any(rows.get(found.line) == row for rows in others)
        if is_common:
            yield found


def _common_error(variants: list[_Variant]) -> Iterator[Problem]:
    """Yield a fault of syntax that every variant has, and that no expression could mend."""
    errors = {each.error and each.error.as_problem() for each in variants}
    if len(errors) == 1 and (found := errors.pop()) and found.code != "unrendered-jinja":
        rows = [*variants[0].rows.values()]
        count = sum((line or 0) <= (found.line or 0) for line in variants[0].rows)
        is_near = _is_unknown(rows[max(count - 2, 0) : count])
        if not (is_near or _is_unknown(rows[:count], _UNKNOWN_LINES)):
            yield found


def _unread_jobs(variants: list[_Variant], literal: list[Any]) -> set[_Job]:
    """Find the jobs that are only in macros, or in variants that could not be read."""
    read = {line for each in variants if not each.error for line in each.rows}
    starts = {line for text, line in literal if ADDS_JOB.match(text)}
    starts = starts or {line for text, line in literal if re.match(r"[ -]*function *:", text)}
    # With no such line, `schedule:` itself may be all that shows.
    failures = [each.error for each in variants if each.error]
    hidden = [each.line or 1 for each in failures if each.code == "no-schedule" or not read]
    return {(line, "") for line in starts - read or hidden[:1]}
