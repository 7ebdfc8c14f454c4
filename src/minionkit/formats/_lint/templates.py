"""Checks what is literal in a template. jinja.py defines *variant* and *placeholder*.

Each variant is checked like any other file, with valid stand-ins for the unknown values. Only the
problems that depend on no unknown value, and on no choice of other branches, are kept.
"""

import re
from collections.abc import Iterator
from itertools import islice, takewhile, zip_longest
from typing import Any

import attrs

from minionkit._yaml import Map, entries, line_of
from minionkit.formats._document import parse
from minionkit.formats._entries import DATA_KEYS, aliases_in
from minionkit.formats._errors import FormatError
from minionkit.formats._lint.findings import Findings, Host, not_read
from minionkit.formats._lint.verdict import judge, refused_by_salt
from minionkit.formats._shapes import Section, find_sections
from minionkit.jobs import Problem
from minionkit.jobs._internal import FUNCTION_KEYS, KEYS, KNOWN, SETTINGS, UNITS, as_text, texts_in

OPENING = re.compile(r"\{[{%#]")
ADDS_JOB = re.compile(r"^[^#\n]*\bschedule\.(present|add)\b", re.MULTILINE)
# Among aliases, this says that there are more, whose names are unknown.
SOME_ALIASES = {"{{ ... }}": "12:00"}
_FUNCTION = re.compile(r"""[^#]*\bfun(c|ction)?["']? *:""")
_MAX_LENGTH = 2**20
_PLACEHOLDER = re.compile(r"jinja\d+(value|lines)")
_UNKNOWN_LINES = re.compile(r"jinja\d+lines")
_UNDER_UNKNOWN_KEY = re.compile(r"under 'jinja\d+value'")  # which may be `schedule`
_TRIGGERS = dict.fromkeys(UNITS, 1) | {
    "cron": "@daily",
    "when": "5pm",
    "once": "2999-01-01T00:00:00",
}
# Text that is wrong whatever its expressions give: `cmd.run {{ x }}`, `{{ n }}m`, `echo {{ x }}`.
_SURELY_WRONG = {
    **dict.fromkeys(FUNCTION_KEYS, r"[\w-]+\.\w+[ (].+"),
    **dict.fromkeys([*UNITS, "splay"], r"jinja\d+value ?[a-z]+"),
    **dict.fromkeys(DATA_KEYS, r"(?s)(?!jinja\d).+"),
}
# An expression on the same line could mend these.
_OF_STRUCTURE = ("bad-state", "salt-state", "outside-schedule", "salt-file")
# These judge one key by another, which may be a stand-in.
_OF_TIMING = {"never-runs", "retries-never-run", "no-skip-range", "salt-splay", "salt-start-run"}

_Job = tuple[int, str]  # its line and its name


def check_template(text: str, host: Host) -> Findings:
    """Check each variant of a template. If there can be none, the findings have an `obstacle`."""
    if len(text) > _MAX_LENGTH:
        return not_read("is larger than the limit of 1 MiB")
    try:
        from minionkit.formats._lint.jinja import variants

        all_lines, literal = variants(text)
    except ImportError:
        return not_read("needs Jinja2 to be checked: install minionkit[jinja]")
    except RecursionError:
        return not_read("is nested too deeply")
    except FormatError as error:
        is_for_salt = host.is_pillar or ADDS_JOB.search(text)  # others may be for another program
        errors = [refused_by_salt(error.message, error.hint, error.line)] if is_for_salt else []
        return attrs.evolve(not_read("is not valid Jinja"), problems=errors)
    source = text.split("\n")
    every = [_Variant(lines, source, host) for lines in all_lines]
    read = [each for each in every if not each.error]
    checked = {job for each in read for job in each.checked}
    unchecked = {job for each in read for job in each.unchecked} - checked
    unchecked |= _unread_jobs(every, literal, is_counted=bool(unchecked))
    problems = list(_common_problems(every))
    failed = {each.job for each in problems if each.severity == "error"}
    return Findings(
        [each for each in problems if not (unchecked and each.code == "no-schedule")],
        [section for each in read for section in each.sections],
        valid=sum(name not in failed for _, name in checked),
        checked=len(checked),
        unchecked=sorted(unchecked),
        templated_line=min((line for each in read for line in each.templated), default=None),
        whens={alias: time for each in read for alias, time in each.whens.items()},
    )


class _Variant:
    """One variant: its jobs and its problems, or else the `error` that reading it raised."""

    def __init__(self, lines: list[str], source: list[str], host: Host) -> None:
        self.lines: dict[int | None, str] = {n: t for n, t in enumerate(lines, 1) if t.strip()}
        self.checked: set[_Job] = set()
        self.unchecked: set[_Job] = set()
        self.templated: set[int] = set()  # the lines of the jobs that have unknown values
        self.error: FormatError | None = None
        self._doubts: dict[str | None, set[Any]] = {}  # for each job: see `_with_stand_ins`
        self._starts: dict[str | None, int] = {}  # the first line of each entry's text
        try:
            document = parse("\n".join(lines))
            self.sections, layout = find_sections(document)
        except FormatError as error:
            self.error = error
            self.problems = [error.as_problem()] if _is_literal(error, lines) else []
            return
        self.whens = _mask_aliases(document.value)
        for section in self.sections:
            self._mask(section, next(iter(host.functions or ()), "test.ping"))
        strays = {each for each in layout if _UNDER_UNKNOWN_KEY.search(each.message)}
        self.unchecked |= {_job(each.job, each.line) for each in strays if each.job}
        layout = [each for each in layout if each not in strays]
        found = judge(document, self.sections, layout, host).problems
        self.problems = [_shown(p, source, self._starts) for p in found if self._is_sure(p)]

    def _mask(self, section: Section, function: str) -> None:
        """Take what is unknown out of a section, and sort its jobs into checked and unchecked."""
        for name, state in section.states.malformed.items():
            causes = [state.function, *(self.lines.get(line) for *_, line in state.faults)]
            (self.unchecked if _is_unknown(causes) else self.checked).add(_job(name, state.line))
        next_names = list(section.specs)[1:]
        for (name, spec, line), following in zip_longest([*entries(section.specs)], next_names):
            maker = section.states.makers.get(name)
            self._starts[as_text(name)] = (maker and line_of(section.parent, maker.id)) or line or 1
            # Unknown lines bring their own indentation, so those beside a job may be part of it.
            is_open = _is_unknown([maker.arguments if maker else spec, following], _UNKNOWN_LINES)
            is_known = not _is_unknown(spec)
            if (is_open or not is_known) and isinstance(spec, dict) and name not in SETTINGS:
                section.specs[name], doubts = _with_stand_ins(spec, function, is_open)
                self._doubts[as_text(name)] = doubts
                has_trigger = not _TRIGGERS.keys().isdisjoint(spec.keys() - doubts)
                is_known = has_trigger or doubts.isdisjoint(FUNCTION_KEYS)
                self.templated |= {line or 1} if is_known else set()
            elif not is_known:
                del section.specs[name]
            if name not in SETTINGS:
                (self.checked if is_known else self.unchecked).add(_job(name, line))

    def _is_sure(self, found: Problem) -> bool:
        if found.code in _OF_STRUCTURE:
            is_of_function = found.code == "bad-state" and _is_unknown(found.message)
            return not (is_of_function or _is_unknown(self.lines.get(found.line)))
        doubts = self._doubts.get(found.job, set())
        return found.code == "conflicting-triggers" or doubts.isdisjoint({found.code, found.key})


def _mask_aliases(top: Any) -> dict[str, Any]:
    """Give each unknown alias of a document a valid time, and return all its aliases."""
    whens = aliases_in(top, None)
    if unknown := {alias: "12:00" for alias, time in whens.items() if _is_unknown(time)}:
        whens = top["whens"] = whens | unknown
    names = [*whens] or (isinstance(top, dict) and top.get("whens"))
    return whens | SOME_ALIASES if _is_unknown(names) else whens


def _is_literal(error: FormatError, lines: list[str]) -> bool:
    """Tell whether no expression could mend a fault of syntax."""
    above = [text for text in lines[: error.line] if text.strip()]
    is_near_unknown = _is_unknown(above[-2:]) or _is_unknown(above, _UNKNOWN_LINES)
    return not is_near_unknown and error.code != "unrendered-jinja"


def _job(name: Any, line: int | None) -> _Job:
    return line or 1, _without_placeholders(as_text(name))


def _without_placeholders(text: str) -> str:
    return _PLACEHOLDER.sub("{{ ... }}", text)


def _is_unknown(value: object, pattern: re.Pattern[str] = _PLACEHOLDER) -> bool:
    return any(map(pattern.search, texts_in(value)))


def _with_stand_ins(spec: dict[Any, Any], function: str, is_open: bool) -> tuple[Map, set[Any]]:
    """Return a job with valid values in place of the unknown ones.

    With it come the *doubts*: the keys and the codes whose problems may be due to a stand-in.
    """
    stand_ins = _TRIGGERS | dict.fromkeys(FUNCTION_KEYS, function)
    masked = Map(each for each in entries(spec) if not _is_unknown(each[0]))
    doubts: set[Any] = set()
    for key in [key for key in masked if key in KNOWN and _is_unknown(spec[key])]:
        value = spec[key]
        doubts |= {"bad-arguments"} if key in DATA_KEYS else _OF_TIMING
        if isinstance(value, str) and re.fullmatch(_SURELY_WRONG.get(key, ""), value):
            continue
        if key in DATA_KEYS:
            if isinstance(value, str):
                masked[key] = [value] if KEYS[key].kind == "list" else {value: value}
        elif key == "when" and isinstance(value, list) and not all(map(_is_unknown, value)):
            masked[key] = [entry for entry in value if not _is_unknown(entry)]
        else:
            doubts.add(key)
            del masked[key]
    if doubts & {"once", "once_fmt"}:  # each is read by the other
        doubts |= spec.keys() & {"once", "once_fmt"}
        masked.pop("once_fmt", None)
    is_open |= _is_unknown([*spec])  # unknown keys or lines may give whatever the job lacks
    if is_open and spec.keys().isdisjoint(FUNCTION_KEYS):
        doubts.add("function")
    if (is_open or doubts & {"run_explicit", "run_on_start"}) and spec.keys().isdisjoint(_TRIGGERS):
        doubts |= {"days", *_OF_TIMING}
    if not doubts.isdisjoint(FUNCTION_KEYS):
        doubts |= {"bad-arguments", "salt-arguments"}
    masked.update({key: stand_ins[key] for key in stand_ins if key in doubts})
    return masked, doubts


def _shown(found: Problem, source: list[str], starts: dict[str | None, int]) -> Problem:
    """Hide the placeholders, and a correction that would replace Jinja."""
    texts = {key: getattr(found, key) for key in ("job", "key", "message", "hint")}
    shown: Any = {key: text and _without_placeholders(text) for key, text in texts.items()}
    if found.suggestion and _has_jinja(source, starts.get(found.job or found.key, 1)):
        shown["suggestion"] = None
    return attrs.evolve(found, **shown)


def _has_jinja(source: list[str], start: int) -> bool:
    """Tell whether there is Jinja within the entry that starts on a line."""
    first = source[min(start, len(source)) - 1]  # YAML knows more kinds of line break
    is_inside = re.compile(rf"\s*(\{{|#|$)| {{{len(first) - len(first.lstrip(' ')) + 1}}}")
    block = [first, *takewhile(is_inside.match, islice(source, start, start + 1000))]
    while block[1:] and re.match(r"\s*(\{%-?\s*(end|el|if|for|set)|\{?#|$)", block[-1]):
        block.pop()  # such as the `endif` after it
    return any(map(OPENING.search, block))


def _common_problems(variants: list[_Variant]) -> Iterator[Problem]:
    """Yield each problem that is in all the variants that have its line."""
    seen: dict[object, dict[_Variant, Problem]] = {}
    for variant in variants:
        for each in variant.problems:
            seen.setdefault((each.line, each.code, each.job, each.key), {})[variant] = each
    for where in seen.values():
        variant, found = min(where.items(), key=lambda each: each[1].severity != "error")
        # A variant that could not be read says nothing of the jobs in it.
        comparable = (each for each in variants if variant.error or not each.error)
        others = [each.lines.get(found.line) for each in comparable if each not in where]
        text = variant.lines.get(found.line, ":")
        if found.line is None:
            is_common = not others
        elif text.rstrip().endswith(":"):
            is_common = not any(others)
        else:  # an `if` within a line gives it several values, and each is judged alone
            is_common = text not in others
        if is_common:
            yield found


def _unread_jobs(variants: list[_Variant], literal: list[str], *, is_counted: bool) -> set[_Job]:
    """Find the jobs that are only in macros, or in variants that could not be read."""
    read = {line for each in variants if not each.error for line in each.lines}
    starts = {n for n, text in enumerate(literal, 1) if ADDS_JOB.match(text)}
    starts = starts or {n for n, text in enumerate(literal, 1) if _FUNCTION.match(text)}
    # With no such line, `schedule:` itself may be all that shows.
    failures = [each.error for each in variants if each.error and not is_counted]
    hidden = [each.line or 1 for each in failures if each.code == "no-schedule" or not read]
    return {(line, "") for line in starts - read or hidden[:1]}
