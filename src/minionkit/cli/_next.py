"""`minionkit next`: the coming runs and skips, from the same code that fires them."""

import heapq
from argparse import Namespace
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from minionkit._messages import quoted
from minionkit.cli._chart import Chart, Upcoming, show_chart
from minionkit.cli._console import Console, Piece
from minionkit.cli._preview import Agent, Preview
from minionkit.errors import UsageError
from minionkit.scheduler import Scheduler, Skip, SkipReason

_DEFAULT_COUNT, _DEFAULT_COUNT_IN_SPAN = 20, 1000
_DEFAULT_SPAN = 86400
_NOTHING_AHEAD = (SkipReason.DISABLED, SkipReason.PAST)


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Show what is ahead, and tell whether all the jobs are valid."""
    preview = Preview(options)
    _check_names(preview, options.jobs or ())
    schedulers = [(agent, preview.scheduler(agent, options.jobs)) for agent in preview.agents]
    span = options.span or _DEFAULT_SPAN
    count = options.count or (_DEFAULT_COUNT_IN_SPAN if options.span else _DEFAULT_COUNT)
    end = preview.local(preview.start + span)
    idle: list[Upcoming] = []
    events = list(islice(_ahead(schedulers, end if options.span else None, idle), count + 1))
    events, more = events[:count], len(events) > count
    chart = Chart(_ahead(schedulers, end, []), preview.start, span)
    if options.json:
        preview.print_json(
            out,
            events=[_as_json(event) for event in events],
            more=more,
            idle=[_as_json(event) for event in idle],
            pile_ups=[{"at": preview.local(at), "jobs": jobs} for at, jobs in chart.pile_ups],
        )
        return preview.ok
    out.line((preview.heading(), "dim"))
    out.line()
    _show_events(out, preview, events, more)
    _show_idle(out, idle, count)
    show_chart(out, preview, chart)
    preview.show_problems(out, err)
    return preview.ok


def _check_names(preview: Preview, names: Iterable[str]) -> None:
    known = {problem.job for problem in preview.schedule.problems}
    for agent in preview.agents:
        known.update(agent.schedule.jobs, (agent.prefix + name for name in agent.schedule.jobs))
    for name in names:
        if name not in known:
            raise UsageError(f"there is no job {quoted(name)}; 'minionkit list' shows their names")


def _ahead(
    schedulers: list[tuple[Agent, Scheduler]], until: datetime | None, idle: list[Upcoming]
) -> Iterator[Upcoming]:
    """Yield every agent's events in order. Jobs with nothing ahead go to `idle`."""

    def of_one(agent: Agent, scheduler: Scheduler) -> Iterator[Upcoming]:
        for what in scheduler.preview(until=until):
            event = Upcoming(what.at.timestamp(), agent.prefix + what.job.name, what)
            if isinstance(what, Skip) and what.reason in _NOTHING_AHEAD:
                idle.append(event)
            else:
                yield event

    return heapq.merge(*(of_one(*pair) for pair in schedulers), key=lambda event: event.instant)


def _show_events(out: Console, preview: Preview, events: list[Upcoming], more: bool) -> None:
    if not events:
        out.line("Nothing will run.")
        return
    rows = [[preview.text(each.what.at), each.name, _what(preview, each)] for each in events]
    out.table(rows, ("TIME", "JOB", "WHAT HAPPENS"))
    if more:
        out.line(("... and more, which --count shows", "dim"))


def _what(preview: Preview, event: Upcoming) -> Piece:
    what = event.what
    if isinstance(what, Skip):
        until = f" until {preview.text(what.until)}" if what.until else ""
        return f"skipped{until}: {what.reason.text}", "yellow"
    delay = event.instant - what.slot.timestamp()
    return f"runs {what.job.function}" + (f", {delay:,.0f} s after its slot" if delay >= 1 else "")


def _show_idle(out: Console, idle: list[Upcoming], count: int) -> None:
    if idle:
        out.line()
    for _, name, skip in idle[:count]:
        if isinstance(skip, Skip):
            out.line((f"{name} will not run: {skip.reason.text}", "yellow"))
    if len(idle) > count:
        out.line((f"... and {len(idle) - count:,} more that will not", "dim"))


def _as_json(event: Upcoming) -> dict[str, Any]:
    what = event.what
    fields = {"job": event.name, "function": what.job.function, "at": what.at, "slot": what.slot}
    if isinstance(what, Skip):
        cause = {"reason": what.reason.value, "why": what.reason.text, "until": what.until}
        return {"event": "skip", **fields, **cause}
    return {"event": "run", **fields}
