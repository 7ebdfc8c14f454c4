"""`minionkit check`: every problem of every file, and the corrected jobs."""

from argparse import Namespace
from itertools import groupby
from typing import Any

import attrs

from minionkit.cli._console import Console, counted
from minionkit.cli._inputs import STDIN, label_of, read_input
from minionkit.cli._problems import as_json, refusal, show
from minionkit.errors import UsageError
from minionkit.formats import FormatError, ScheduleFile
from minionkit.jobs import Problem


@attrs.frozen
class _Report:
    label: str
    jobs: int
    problems: list[Problem]
    file: ScheduleFile | None = None

    def correction(self, problem: Problem, encoding: str = "utf-8") -> str | None:
        return self.file.correction(problem, encoding=encoding) if self.file else None


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Check each file, and tell whether all of them pass."""
    if options.files.count(STDIN) > 1:
        raise UsageError("standard input can be read only once, so give '-' only once")
    severities, jobs, documents = [], 0, []
    for path in options.files:
        report = _check(path, options)
        severities += [problem.severity for problem in report.problems]
        jobs += report.jobs
        if options.json:
            documents.append(_as_json(report))
        else:
            _show(out, report)
    errors, warnings = severities.count("error"), severities.count("warning")
    ok = not (errors or (warnings and options.strict))
    if options.json:
        out.json({"ok": ok, "errors": errors, "warnings": warnings, "files": documents})
    else:
        found = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
        out.line(
            (found if severities else "No problems", "green" if ok else "red"),
            f" in {counted(len(options.files), 'file')}; {counted(jobs, 'valid job')}.",
        )
    return ok


def _check(path: str, options: Namespace) -> _Report:
    try:
        given = read_input(path, dict(options.whens))
        for_salt = given.file.salt_problems() if options.salt else ()
    except FormatError as error:
        return _Report(label_of(path), 0, [refusal(error)])
    problems = sorted([*given.schedule.problems, *for_salt], key=lambda problem: problem.line or 0)
    return _Report(given.label, len(given.schedule.jobs), problems, given.file)


def _show(out: Console, report: _Report) -> None:
    shown = set()  # the jobs of one state's `names` share a correction
    for _, of_one_job in groupby(report.problems, key=lambda problem: problem.job):
        corrections = []
        for problem in of_one_job:
            show(out, report.label, problem)
            if (text := report.correction(problem, out.encoding)) and text not in shown:
                shown.add(text)
                corrections.append(text)
        for text in corrections:
            # Indented only as the file is, so that it can be pasted.
            out.line(("  corrected:", "dim"))
            out.line()
            for line in text.expandtabs(4).splitlines():
                out.line((line, "green"))
        out.line()


def _as_json(report: _Report) -> dict[str, Any]:
    problems = [
        {**as_json(problem, with_suggestion=True), "correction": report.correction(problem)}
        for problem in report.problems
    ]
    return {"file": report.label, "jobs": report.jobs, "problems": problems}
