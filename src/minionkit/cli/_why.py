"""`minionkit why`: what became of a job's runs, from the agent's state file."""

from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.cli._console import Console, Piece, fields
from minionkit.cli._preview import NOT_LOADED, Preview, errors_by_job
from minionkit.errors import UsageError
from minionkit.scheduler import JobStatus, RunRecord, SavedState, Skip, SkipReason

_ENDINGS = "ok", "failed", "timed out", "cancelled", "interrupted"
_TIME = "%a %Y-%m-%d %H:%M:%S"
_STYLES = {"ok": "green", "skipped": "yellow", "waiting": "yellow", "running": ""}
_CAUSES = {
    "start": "at start-up",
    "catch_up": "making up for a missed slot",
    "postponed": "postponed",
    "manual": "on request",
    "skip_function": "skip_function in its place",
}


@attrs.frozen
class _JobReport:
    """One job's past and, if a schedule was given, its future."""

    name: str
    state: SavedState
    history: list[RunRecord]
    status: JobStatus | None

    def latest(self, *outcomes: str) -> RunRecord | None:
        own = (record for record in self.history if record.cause != "skip_function")
        return next((record for record in own if record.outcome in outcomes), None)

    @property
    def last_run(self) -> RunRecord | None:
        return self.latest("running", *_ENDINGS)

    @property
    def missed(self) -> Skip | None:
        """The slots that have passed since the agent stopped, which it will record as skipped."""
        skip = self.status.last_skip if self.status else None
        is_new = skip and skip.at > self.state.saved_at and skip.reason is SkipReason.NOT_RUNNING
        return skip if is_new else None

    def time(self, when: datetime) -> str:
        return f"{when.astimezone(self.state.timezone):{_TIME}}"


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Print the job's history and its next run or, with no job, a line for each."""
    state = SavedState(options.state)
    preview = Preview(options, state) if options.file else None
    is_one = options.name is not None
    scheduled = preview.schedule.jobs if preview else ()
    names = [options.name] if is_one else sorted({*state.loaded, *scheduled})
    statuses = _statuses(preview, state, names) if preview else {}
    if is_one and not (statuses.get(options.name) or options.name in state.jobs):
        known = ", ".join(map(quoted, sorted(state.jobs)[:10])) or "none"
        raise UsageError(f"the state file knows no job {quoted(options.name)}; it has {known}")
    reports = [_JobReport(name, state, state.history(name), statuses.get(name)) for name in names]
    if options.json:
        jobs = [_as_json(report, options.count) for report in reports]
        out.json(jobs[0] if is_one else {"ok": True, "jobs": jobs}, state.timezone)
    elif is_one:
        _show_one(out, reports[0], options.count)
    else:
        out.line(_agent(state))
        titles = "JOB", "NOW", *(["NEXT RUN"] if preview else []), "LAST OUTCOME"
        out.table([_in_one_line(report) for report in reports], titles)
    return True


def _show_one(out: Console, report: _JobReport, count: int) -> None:
    out.table([[(label, "bold"), text] for label, text in _summary(report)])
    if report.history:
        out.line()
        records, titles = report.history[:count], ("SLOT", "WHAT HAPPENED")
        out.table([[report.time(each.slot), _what(report, each)] for each in records], titles)
    if len(report.history) > count:
        out.line(("... and more, which --count shows", "dim"))


def _in_one_line(report: _JobReport) -> list[Piece]:
    now = [state for state in ("running", "waiting") if report.latest(state)]
    cells: list[Piece] = [report.name, ", ".join(now) or "idle"]
    if status := report.status:
        cells.append(report.time(status.next_run) if status.next_run else ("none", "yellow"))
    last, skip = report.latest(*_ENDINGS), report.latest("skipped")
    if shown := last or skip:
        words, style = _what(report, shown, with_start=False)
        if last and skip and skip.slot > last.slot:
            words += f"; skipped since ({skip.reason})"
        return [*cells, (f"{report.time(shown.started or shown.slot)}: {words}", style)]
    return [*cells, "none is recorded"]


def _statuses(preview: Preview, state: SavedState, names: list[str]) -> dict[str, JobStatus]:
    """What is ahead for each of these jobs that the schedule or the agent knows."""
    schedule, refused, statuses = preview.schedule, errors_by_job(preview.schedule), {}
    scheduler = state.scheduler(schedule, clock=preview.clock)
    for name in names:
        if name in schedule.jobs:
            is_loaded = preview.is_loaded(name)
            statuses[name] = scheduler.status(name) if is_loaded else JobStatus(why_idle=NOT_LOADED)
        elif name in refused:
            statuses[name] = JobStatus(why_idle=f"it is set aside: {'; '.join(refused[name])}")
        elif name in state.jobs:
            statuses[name] = JobStatus(why_idle="it is not in the schedule")
    return statuses


def _agent(state: SavedState) -> Piece:
    agent = state.agent_id or "the agent"
    if state.agent_is_running:
        return f"{agent} is running"
    return f"{agent} is not running, and was last active on {state.saved_at:{_TIME}}", "yellow"


def _summary(report: _JobReport) -> Iterator[tuple[str, Piece]]:
    state, status = report.state, report.status
    zone = getattr(state.timezone, "key", None) or state.saved_at.tzname()
    yield "Job", f"{report.name} (times in {zone})"
    yield "Agent", _agent(state)
    run = report.last_run
    if run is None:
        yield "Last run", "none is recorded"
    else:
        words, style = _what(report, run, with_start=False)
        yield "Last run", (f"{report.time(run.started or run.due)}: {words}", style)
    if (success := report.latest("ok")) and success is not run:
        yield "Last success", report.time(success.ended or success.slot)
    if skip := report.latest("skipped"):
        yield "Last skip", f"{report.time(skip.slot)}: {_what(report, skip)[0]}"
    if missed := report.missed:
        until = f" until {report.time(missed.until)}" if missed.until else ""
        words = f"{report.time(missed.slot)}{until}, because {missed.reason.text}"
        yield "Missed", (words, "yellow")
    if waiting := report.latest("waiting"):
        words, style = _what(report, waiting)
        yield "Waiting", (words.removeprefix("waiting, "), style)
    if status is None and report.name not in state.loaded:
        yield "Next run", ("none: it was removed from the schedule, or set aside", "yellow")
    elif status is None:
        yield "Next run", ("give --schedule FILE to see it", "dim")
    elif status.next_run is None:
        yield "Next run", (f"none: {status.why_idle}", "yellow")
    else:
        condition = "" if state.agent_is_running else ", if the agent starts now"
        is_queued = waiting and status.next_run <= state.saved_at
        when = "as soon as it has a place" if is_queued else report.time(status.next_run)
        yield "Next run", when + condition


def _what(report: _JobReport, record: RunRecord, *, with_start: bool = True) -> tuple[str, str]:
    """The record in words, and their style."""
    words: str = record.outcome
    if isinstance(record.reason, SkipReason):
        until = f" until {report.time(record.until)}" if record.until else ""
        words = f"skipped{until}, because {record.reason.text}"
    elif record.outcome == "waiting":
        words = f"waiting, due on {report.time(record.due)}"
    elif record.started and record.ended:
        words += f" after {round((record.ended - record.started).total_seconds(), 1):g} s"
    notes = [f"attempt {record.attempt}"] if record.attempt > 1 else []
    notes += [_CAUSES[record.cause]] if record.cause in _CAUSES else []
    if with_start and record.started and (record.started - record.slot).total_seconds() >= 1:
        notes.append(f"started {report.time(record.started)}")
    if record.reason and record.outcome in ("failed", "interrupted"):  # others need no reason
        words += f": {record.reason.removeprefix('RunTimeout: ')}"
    return words + (f" ({', '.join(notes)})" if notes else ""), _STYLES.get(record.outcome, "red")


def _as_json(report: _JobReport, count: int) -> dict[str, Any]:
    def plain(record: RunRecord | None) -> dict[str, Any] | None:
        return None if record is None else fields(record) | {"why": _what(report, record)[0]}

    state, status = report.state, report.status
    return {
        "ok": True,
        "job": report.name,
        "agent_id": state.agent_id,
        "agent_is_running": state.agent_is_running,
        "saved_at": state.saved_at,
        "last_run": plain(report.last_run),
        "last_success": plain(report.latest("ok")),
        "last_skip": plain(report.latest("skipped")),
        "missed_since": report.missed.slot if report.missed else None,
        "next_run": status.next_run if status else None,
        "why_idle": status.why_idle if status else None,
        "history": list(map(plain, report.history[:count])),
    }
