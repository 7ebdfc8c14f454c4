"""`minionkit check`: every problem of every file, and the corrected jobs."""

import difflib
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import attrs

from minionkit.cli._console import Console, counted, fields
from minionkit.cli._inputs import (
    STDIN,
    Names,
    explaining_errors,
    label_of,
    read_store,
    source_of,
    whole_schedule,
)
from minionkit.cli._problems import show, show_correction
from minionkit.errors import UsageError
from minionkit.formats import CheckedFile, FormatError, ScheduleFile, check_paths, load_functions
from minionkit.jobs import PROBLEM_CODES, Problem
from minionkit.store import StoredSchedule

_COUNTS = ("jobs_checked", "jobs_valid", "jobs_not_checked")


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Check each file and folder, and tell whether all of them pass."""
    for code in sorted(set(options.ignore) - PROBLEM_CODES):
        near = difflib.get_close_matches(code, PROBLEM_CODES, 1)
        hint = "".join(f"; did you mean {each}?" for each in near)
        err.line(f"minionkit: warning: --ignore: no problem has the code {code}{hint}")
    counts: Counter[str] = Counter()
    documents, templates = [], []
    show_args = options.show_args or out.is_terminal  # a pipe may end in a public log
    for report in _reports(options):
        kept = [problem for problem in report.problems if problem.code not in options.ignore]
        kept.sort(key=lambda problem: problem.line or 0)
        counts.update(problem.severity for problem in kept)
        counts.update({name: getattr(report, name) for name in _COUNTS})
        counts["ignored"] += len(report.problems) - len(kept)
        counts["files"] += not os.path.isdir(report.path)
        templates += [report.path] if report.jobs_not_checked else []
        report = attrs.evolve(report, problems=tuple(kept))
        if options.json:
            documents.append(_as_json(report, show_args))
        else:
            _show(out, report, show_args)
    ok = not (counts["error"] or (counts["warning"] and options.strict))
    if options.json:
        totals = {f"{severity}s": counts[severity] for severity in ("error", "warning", "note")}
        totals |= {name: counts[name] for name in ("ignored", *_COUNTS)}
        out.json({"ok": ok, **totals, "not_checked": templates, "files": documents})
    else:
        _show_summary(out, ok, counts)
    return ok


def _reports(options: Namespace) -> Iterator[CheckedFile]:
    if [*options.files, options.functions].count(STDIN) > 1:
        raise UsageError("standard input can be read only once, so give '-' only once")
    functions = None if options.functions is None else _read_functions(options.functions)
    folders = [path for path in options.files if path != STDIN and os.path.isdir(path)]
    files = [path for path in options.files if path != STDIN and os.path.isfile(path)]
    # One file is read alone, as `load_schedule` and a store read it. Salt reads its neighbours too.
    paths = folders + files if options.salt or len(options.files) > 1 else folders
    results = check_paths(*paths, salt=options.salt, functions=functions, whens=dict(options.whens))
    tree = {Path(each.path): each for each in results}
    named = {path: tree.pop(Path(path), None) for path in dict.fromkeys(files)}
    # Of `salt` and `pillar`, often only one has schedules. If no folder has, a path may be wrong.
    has_schedules = any(Path(each.path).is_relative_to(top) for each in results for top in folders)
    for path in options.files:
        if path not in folders:
            yield _report(path, named.get(path), options, functions)
        elif has_schedules:
            for found in [tree.pop(each) for each in [*tree] if each.is_relative_to(path)]:
                is_final = found.is_template or not found.file
                yield found if is_final else _report(found.path, found, options, functions)
        else:
            message = "no file in this folder holds a schedule"
            hint = "check the path, or name the file if it is hidden or has an unusual ending"
            refusal = FormatError(message, hint, code="no-schedule").as_problem()
            yield CheckedFile(path, (attrs.evolve(refusal, severity="warning"),))
    # A config file's neighbours, if they cannot be read.
    yield from (each for each in tree.values() if not each.file)


def _read_functions(path: str) -> frozenset[str]:
    try:
        return load_functions(source_of(path))
    except FormatError as error:
        error.label = label_of(path)
        raise UsageError(f"--functions: {error}") from error


def _report(
    path: str, found: CheckedFile | None, options: Namespace, functions: Names
) -> CheckedFile:
    """Return a file's report. `found` is the tree's, unless the search passed over the file."""
    try:
        with explaining_errors(path):
            if not (file := found and found.file):
                file = ScheduleFile(source_of(path), functions=functions, whens=dict(options.whens))
            stored = None if file.is_template else read_store(path, file, functions)
            report = found if found and found.file else file.check(salt=options.salt)
    except FormatError as error:
        return CheckedFile(label_of(path), (error.as_problem(),))
    refusals = _refusals(file) if file.is_template and not options.salt else []
    problems = tuple(dict.fromkeys([*refusals, *report.problems]))
    report = attrs.evolve(report, path=label_of(path), problems=problems)
    return _with_all_sources(report, stored, salt=options.salt) if stored else report


def _refusals(template: ScheduleFile) -> list[Problem]:
    """Return what an agent says of the Jinja in a file that it is given."""
    try:
        return [each for each in template.load().problems if each.code == "unrendered-jinja"]
    except FormatError as error:
        return [error.as_problem()]


def _with_all_sources(report: CheckedFile, stored: StoredSchedule, *, salt: bool) -> CheckedFile:
    """Complete the report on a store's file. Salt sees only what stands under `schedule:`."""
    own = whole_schedule(stored).problems
    problems = [each for each in report.problems if each.code != "other-sources"]
    if not salt:  # only the tree sees the other files that hide a job
        problems = [*own, *(each for each in problems if each.code == "shadowed")]
    names = {*stored.jobs, *(each.job for each in own if each.job and stored.sources(each.job))}
    counts = {"jobs_checked": len(names), "jobs_valid": len(stored.jobs)}
    return CheckedFile(report.path, tuple(problems), report.file, False, **counts)


def _is_withheld(report: CheckedFile, problem: Problem, show_args: bool) -> bool:
    return not show_args and report.file is not None and report.file.shows_arguments(problem)


def _show(out: Console, report: CheckedFile, show_args: bool) -> None:
    shown = set()  # the jobs of one state's `names` share a correction
    for _, of_one_job in groupby(report.problems, key=lambda problem: problem.job):
        corrections = []
        for problem in of_one_job:
            show(out, report.path, problem)
            text = report.file and report.file.correction(problem, encoding=out.encoding)
            if text and text not in shown:
                shown.add(text)
                corrections.append(None if _is_withheld(report, problem, show_args) else text)
        for text in corrections:
            show_correction(out, text)
        out.line()


def _show_summary(out: Console, ok: bool, counts: Counter[str]) -> None:
    checked, valid, unchecked = (counts[name] for name in _COUNTS)
    outcome = "No problems" if checked else "Nothing checked"
    if counts["error"] or counts["warning"]:
        outcome = f"{counted(counts['error'], 'error')}, {counted(counts['warning'], 'warning')}"
    jobs = f"{counted(checked, 'job')} checked" + (f" ({valid:,} valid)" if valid < checked else "")
    parts = [f" in {counted(counts['files'], 'file')}", f"{jobs}, {unchecked:,} not checked"]
    if counts["ignored"]:
        parts.append(f"{counted(counts['ignored'], 'problem')} ignored")
    out.line((outcome, "green" if ok else "red"), "; ".join(parts), ".")


def _as_json(report: CheckedFile, show_args: bool) -> dict[str, Any]:
    # Notes stand apart, so that `problems` holds only the two severities that can fail a check.
    lists: dict[str, list[Any]] = {"problems": [], "notes": []}
    for problem in report.problems:
        is_withheld = _is_withheld(report, problem, show_args)
        file = None if is_withheld else report.file
        record = fields(problem) | {"suggestion": file and problem.suggestion}
        record |= {"correction": file and file.correction(problem), "withheld": is_withheld}
        lists["notes" if problem.severity == "note" else "problems"].append(record)
    counts = {"jobs_checked": report.jobs_checked, "jobs_not_checked": report.jobs_not_checked}
    return {"file": report.path, "jobs": report.jobs_valid, **counts, **lists}
