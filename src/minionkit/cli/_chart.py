"""A text chart of when each job runs, and the moments at which most start together."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from minionkit.cli._console import Console, Piece, counted
from minionkit.cli._preview import Preview
from minionkit.jobs import Every
from minionkit.scheduler import Run, Skip

_MAX_EVENTS = 100_000  # about a second's work
_MAX_COLUMNS = 48
_MAX_ROWS = 20
_MAX_PILE_UPS = 5
_MAX_NAMES = 5
_LABEL_EVERY = 12
_ROUND_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)


class Upcoming(NamedTuple):
    """A run or a skip, under the name that is shown for its job."""

    instant: float
    name: str
    what: Run | Skip


class Chart:
    """Counts runs by job and column. The events are in order, and within `span` of `start`."""

    def __init__(self, events: Iterator[Upcoming], start: float, span: float) -> None:
        seen = [(t, name, isinstance(what, Run)) for t, name, what in islice(events, _MAX_EVENTS)]
        following = next(events, None)
        self.start, self.cut = start, following is not None  # cut: there were too many events
        span = max(following.instant - start, 1) if following else span
        least = span / _MAX_COLUMNS
        self.step = next((s for s in _ROUND_STEPS if s >= least), math.ceil(least / 86400) * 86400)
        self.columns = math.ceil(span / self.step)
        self.runs: dict[str, list[int]] = defaultdict(lambda: [0] * self.columns)
        self.skipped: set[tuple[str, int]] = set()
        together: dict[int, set[str]] = defaultdict(set)
        for instant, name, is_run in seen:
            column = min(int(max(instant - start, 0) // self.step), self.columns - 1)
            self.runs[name][column] += is_run
            if is_run:
                together[math.floor(instant)].add(name)
            else:
                self.skipped.add((name, column))
        self.pile_ups = _pile_ups(together)


def _pile_ups(together: dict[int, set[str]]) -> list[tuple[int, list[str]]]:
    """Return the largest sets of jobs that start in one second, each at its first time."""
    first: dict[frozenset[str], int] = {}
    for second, names in together.items():
        if len(names) > 1:
            first.setdefault(frozenset(names), second)
    return [(first[names], sorted(names)) for names in heapq.nlargest(_MAX_PILE_UPS, first, len)]


def show_chart(out: Console, preview: Preview, chart: Chart) -> None:
    """Print the chart, unless nothing happens in it."""
    if not chart.runs:
        return
    out.line()
    column = str(Every(seconds=chart.step)).removeprefix("every ")
    out.line((f"Timeline: runs per {column}", "bold"), (" (+ is 10 or more, x a skip)", "dim"))
    busiest = heapq.nlargest(_MAX_ROWS, chart.runs, key=lambda name: sum(chart.runs[name]))
    rows: list[list[Piece]] = [["", (_axis(preview, chart), "dim"), ("runs", "dim")]]
    for name in sorted(busiest):
        counts = chart.runs[name]
        marks = [_mark(n, (name, i) in chart.skipped) for i, n in enumerate(counts)]
        rows.append([name, "".join(marks), f"{sum(counts):,}"])
    if len(chart.runs) > 1:
        totals = [sum(counts) for counts in zip(*chart.runs.values(), strict=True)]
        label = f"all {counted(len(chart.runs), 'job')}"
        rows.append([(label, "bold"), ("".join(map(_mark, totals)), "bold"), f"{sum(totals):,}"])
    out.table(rows)
    if chart.cut:
        out.line((f"The timeline stops early, after {_MAX_EVENTS:,} runs and skips.", "dim"))
    _show_pile_ups(out, preview, chart)


def _mark(runs: int, skipped: bool = False) -> str:
    return "+" if runs > 9 else str(runs) if runs else "x" if skipped else "."


def _axis(preview: Preview, chart: Chart) -> str:
    step, span = chart.step, chart.step * chart.columns
    layout = "%H:%M:%S" if step < 60 else "%H:%M" if span <= 86400 else "%a %H:%M"
    layout = "%Y-%m-%d" if span > 7 * 86400 else layout
    starts = (chart.start + step * i for i in range(0, chart.columns, _LABEL_EVERY))
    return "".join(f"|{preview.local(t):{layout}}".ljust(_LABEL_EVERY) for t in starts).rstrip()


def _show_pile_ups(out: Console, preview: Preview, chart: Chart) -> None:
    if not chart.pile_ups:
        return
    out.line()
    out.line(
        ("Pile-ups: jobs that start in the same second", "bold"), (" (splay spreads them)", "dim")
    )
    rows = []
    for second, names in chart.pile_ups:
        listed = ", ".join(names[:_MAX_NAMES]) + (", ..." if names[_MAX_NAMES:] else "")
        rows.append([preview.text(preview.local(second)), counted(len(names), "job"), listed])
    out.table(rows)
