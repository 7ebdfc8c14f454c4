"""`minionkit list`: one row for each job, those that cannot run included."""

from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime

import attrs

from minionkit.cli._console import Console, Piece, counted
from minionkit.cli._preview import Agent, Preview, errors_by_job
from minionkit.jobs import Job, OnStart, with_settings
from minionkit.scheduler import Scheduler

_STYLES = {"active": "green", "invalid": "red"}


@attrs.frozen
class _Row:
    name: str
    source: str
    state: str
    function: str | None = None
    schedule: str | None = None
    next_run: datetime | None = None
    why_idle: str | None = None


def run(options: Namespace, out: Console, err: Console) -> bool:
    """List the jobs, and tell whether all of them are valid."""
    preview = Preview(options)
    rows = [row for agent in preview.agents for row in _rows(preview, agent)]
    if options.json:
        preview.print_json(out, jobs=rows)
        return preview.ok
    if rows:
        titles = ("JOB", "SOURCE", "STATE", "FUNCTION", "NEXT RUN", "SCHEDULE")
        out.table([_cells(preview, row) for row in rows], titles)
        out.line()
    out.line((f"{counted(len(rows), 'job')}. {preview.heading() if rows else ''}", "dim"))
    preview.show_problems(out, err)
    return preview.ok


def _cells(preview: Preview, row: _Row) -> list[Piece]:
    words = row.schedule or row.why_idle or ""
    if row.state == "idle":
        words += f" ({row.why_idle})"
    next_run = preview.text(row.next_run) if row.next_run else "-"
    state = row.state, _STYLES.get(row.state, "yellow")
    return [row.name, row.source, state, row.function or "-", next_run, words]


def _rows(preview: Preview, agent: Agent) -> Iterator[_Row]:
    schedule, scheduler = agent.schedule, preview.scheduler(agent)
    # The problems of a hidden job belong to its own row, not to the job that hides it.
    refused = errors_by_job(preview.stored or schedule)
    for name in sorted({*schedule.jobs, *refused}):
        source, *hidden = _sources(preview, agent, name)
        if job := schedule.jobs.get(name):
            row = _row(with_settings(job, schedule.settings), source, scheduler)
            yield row if preview.is_loaded(name) else attrs.evolve(row, state="not-loaded")
        else:
            yield _Row(name, source, "invalid", why_idle=refused[name][0])
        for other in hidden:
            yield _Row(name, other, "shadowed", why_idle=f"hidden by the job from {source}")


def _sources(preview: Preview, agent: Agent, name: str) -> tuple[str, ...]:
    if preview.stored:
        return preview.stored.sources(name) or (agent.source,)
    return ("internal" if agent.source == "local" and name.startswith("__") else agent.source,)


def _row(job: Job, source: str, scheduler: Scheduler) -> _Row:
    status = scheduler.status(job.name)
    if not job.enabled:
        state = "disabled"
    else:
        state = "dry-run" if job.dry_run else "active" if status.next_run else "idle"
    words = ", ".join(_in_words(job))
    return _Row(job.name, source, state, job.function, words, status.next_run, status.why_idle)


def _in_words(job: Job) -> Iterator[str]:
    yield str(job.trigger) + (f" ({job.timezone})" if job.timezone else "")
    if job.run_on_start and not isinstance(job.trigger, OnStart):
        yield "and at start"
    if job.run_explicit:
        yield f"and at {counted(len(job.run_explicit), 'extra time')}"
    if job.range:
        yield f"only {job.range}"
    if job.skip_during_range:
        yield f"not {job.skip_during_range}"
    if job.skip_explicit:
        yield f"not at {counted(len(job.skip_explicit), 'listed time')}"
    for word, moment in (("after", job.after), ("until", job.until)):
        if moment:
            yield f"{word} {str(moment).removesuffix('T00:00:00')}"
    if job.splay and job.splay.end:
        yield f"splay {job.splay.start:g}-{job.splay.end:g} s"
