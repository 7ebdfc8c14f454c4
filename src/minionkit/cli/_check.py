"""`minionkit check`: every problem of every file, and the corrected jobs."""

import difflib
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import attrs

from minionkit.cli._console import Console, counted
from minionkit.cli._inputs import STDIN, Names, label_of, open_input, read_input, source_of
from minionkit.cli._problems import show
from minionkit.errors import UsageError
from minionkit.formats import CheckedFile, FormatError, ScheduleFile, check_paths, load_functions
from minionkit.jobs import PROBLEM_CODES, Problem

_Result = tuple[CheckedFile, int]  # a file or a folder with no schedule, and its valid jobs


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Check each file and folder, and tell whether all of them pass."""
    for code in sorted(set(options.ignore) - PROBLEM_CODES):
        near = difflib.get_close_matches(code, PROBLEM_CODES, 1)
        hint = "".join(f"; did you mean {each}?" for each in near)
        err.line(f"minionkit: warning: --ignore: no problem has the code {code}{hint}")
    counts: Counter[str] = Counter()
    documents, templates = [], []
    for report, jobs in _results(options):
        kept = [problem for problem in report.problems if problem.code not in options.ignore]
        kept.sort(key=lambda problem: problem.line or 0)
        counts.update(problem.severity for problem in kept)
        counts.update(ignored=len(report.problems) - len(kept), jobs=jobs)
        counts.update(files=not (report.is_template or os.path.isdir(report.path)))
        templates += [report.path] * report.is_template
        report = attrs.evolve(report, problems=tuple(kept))
        if options.json:
            documents.append(_as_json(report, jobs))
        else:
            _show(out, report)
    ok = not (counts["error"] or (counts["warning"] and options.strict))
    if options.json:
        totals = {f"{severity}s": counts[severity] for severity in ("error", "warning", "note")}
        extra = {"ignored": counts["ignored"], "not_checked": templates}
        out.json({"ok": ok, **totals, **extra, "files": documents})
    else:
        _show_summary(out, ok, counts, len(templates))
    return ok


def _results(options: Namespace) -> Iterator[_Result]:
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
            found = named.get(path)
            if found and found.file and not found.is_template:
                yield _with_jobs(attrs.evolve(found, path=path), functions)
            else:  # a search would pass over it, but it was asked for by name
                yield _check_file(path, options, functions)
        elif has_schedules:
            inside = [each for each in tree if each.is_relative_to(path)]
            yield from (_with_jobs(tree.pop(each), functions) for each in inside)
        else:
            message = "no file in this folder holds a schedule"
            hint = "check the path, or name the file if it is hidden or has an unusual ending"
            refusal = FormatError(message, hint, code="no-schedule").as_problem()
            yield CheckedFile(path, (attrs.evolve(refusal, severity="warning"),)), 0


def _read_functions(path: str) -> frozenset[str]:
    try:
        return load_functions(source_of(path))
    except FormatError as error:
        error.label = label_of(path)
        raise UsageError(f"--functions: {error}") from error


def _check_file(path: str, options: Namespace, functions: Names) -> _Result:
    label, whens = label_of(path), dict(options.whens)
    of_template: tuple[Problem, ...] = ()
    try:
        file = open_input(path, whens, functions)
        if options.salt and file.is_template:
            of_template = file.salt_problems()
        schedule, _ = read_input(path, file, whens, functions)
        problems = schedule.problems
        if options.salt:
            problems = _with_store_problems(of_template or file.salt_problems(), file, problems)
    except FormatError as error:
        return CheckedFile(label, of_template or (error.as_problem(),), None, bool(of_template)), 0
    return CheckedFile(label, problems, file, bool(of_template)), len(schedule.jobs)


def _with_jobs(found: CheckedFile, functions: Names) -> _Result:
    if not found.file:
        return found, 0
    try:
        schedule, _ = read_input(found.path, found.file, found.file.whens, functions)
    except FormatError as error:  # a damaged store
        return attrs.evolve(found, problems=(error.as_problem(),)), 0
    problems = _with_store_problems(found.problems, found.file, schedule.problems)
    return attrs.evolve(found, problems=problems), len(schedule.jobs)


def _with_store_problems(
    problems: Iterable[Problem], file: ScheduleFile, of_all_sources: Iterable[Problem]
) -> tuple[Problem, ...]:
    """Add what only a store sees: the problems of its other sources."""
    known = {(each.code, each.job, each.line) for each in file.load().problems}
    added = [each for each in of_all_sources if (each.code, each.job, each.line) not in known]
    return (*(each for each in problems if each.code != "other-sources"), *added)


def _show(out: Console, report: CheckedFile) -> None:
    shown = set()  # the jobs of one state's `names` share a correction
    for _, of_one_job in groupby(report.problems, key=lambda problem: problem.job):
        corrections = []
        for problem in of_one_job:
            show(out, report.path, problem)
            text = report.file and report.file.correction(problem, encoding=out.encoding)
            if text and text not in shown:
                shown.add(text)
                corrections.append(text)
        for text in corrections:
            # Indented only as the file is, so that it can be pasted.
            out.line(("  corrected:", "dim"))
            out.line()
            for line in text.expandtabs(4).splitlines():
                out.line((line, "green"))
        out.line()


def _show_summary(out: Console, ok: bool, counts: Counter[str], templates: int) -> None:
    found = f"{counted(counts['error'], 'error')}, {counted(counts['warning'], 'warning')}"
    parts = [f" in {counted(counts['files'], 'file')}", counted(counts["jobs"], "valid job")]
    if templates:
        parts.append(f"{counted(templates, 'template')} not checked")
    if counts["ignored"]:
        parts.append(f"{counted(counts['ignored'], 'problem')} ignored")
    outcome = found if counts["error"] or counts["warning"] else "No problems"
    out.line((outcome, "green" if ok else "red"), "; ".join(parts), ".")


def _as_json(report: CheckedFile, jobs: int) -> dict[str, Any]:
    # Notes stand apart, so that `problems` holds only the two severities that can fail a check.
    lists: dict[str, list[Any]] = {"problems": [], "notes": []}
    for problem in report.problems:
        fields = attrs.asdict(problem, recurse=False)  # only `check` gives the suggestion
        fields["correction"] = report.file and report.file.correction(problem)
        lists["notes" if problem.severity == "note" else "problems"].append(fields)
    return {"file": report.path, "jobs": jobs, **lists}
