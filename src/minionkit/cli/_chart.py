"""A text chart of when each job runs, and the moments at which most start together."""

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from minionkit.cli._console import Console, Piece, counted
from minionkit.cli._preview import Preview
from minionkit.jobs import Every
from minionkit.scheduler import Run, Skip

_MOST_EVENTS = 100_000  # about a second's work
_MOST_COLUMNS = 48
_MOST_ROWS = 20
_MOST_PILE_UPS = 5
_MOST_NAMES = 5
_LABEL_EVERY = 12
_ROUND_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)


class Upcoming(NamedTuple):
    """A run or a skip, under the name that is shown for its job."""

    instant: float
    name: str
    what: Run | Skip


@attrs.frozen
class Chart:
    """Runs by job and column. `cut` says that it ends early, because there were too many."""

    start: float
    step: int
    columns: int
    cut: bool
    runs: dict[str, list[int]]
    skipped: set[tuple[str, int]]
    pile_ups: list[tuple[int, list[str]]]


def build_chart(events: Iterable[Upcoming], start: float, span: float) -> Chart:
    """Count the events, which are in order and within `span` seconds of `start`."""
    seen: list[tuple[float, str, bool]] = []
    cut = False
    for instant, name, what in events:
        if len(seen) == _MOST_EVENTS:
            span, cut = max(instant - start, 1), True
            break
        seen.append((instant, name, isinstance(what, Run)))
    least = span / _MOST_COLUMNS
    step = next((s for s in _ROUND_STEPS if s >= least), math.ceil(least / 86400) * 86400)
    columns = math.ceil(span / step)
    runs: dict[str, list[int]] = {}
    skipped = set()
    together: dict[int, dict[str, None]] = {}
    for instant, name, is_run in seen:
        column = min(int(max(instant - start, 0) // step), columns - 1)
        if name not in runs:
            runs[name] = [0] * columns
        if is_run:
            runs[name][column] += 1
            together.setdefault(math.floor(instant), {})[name] = None
        else:
            skipped.add((name, column))
    return Chart(start, step, columns, cut, runs, skipped, _pile_ups(together))


def _pile_ups(together: dict[int, dict[str, None]]) -> list[tuple[int, list[str]]]:
    """Return the largest sets of jobs that start in one second, each at its first time."""
    first: dict[frozenset[str], int] = {}
    for second, names in together.items():
        if len(names) > 1:
            first.setdefault(frozenset(names), second)
    return [(first[names], sorted(names)) for names in heapq.nlargest(_MOST_PILE_UPS, first, len)]


def show_chart(out: Console, preview: Preview, chart: Chart) -> None:
    """Print the chart, unless nothing happens in it."""
    if not chart.runs:
        return
    out.line()
    column = str(Every(seconds=chart.step)).removeprefix("every ")
    out.line((f"Timeline: runs per {column}", "bold"), (" (+ is 10 or more, x a skip)", "dim"))
    busiest = heapq.nlargest(_MOST_ROWS, chart.runs, key=lambda name: sum(chart.runs[name]))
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
        out.line((f"The timeline stops early, after {_MOST_EVENTS:,} runs and skips.", "dim"))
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
        listed = ", ".join(names[:_MOST_NAMES]) + (", ..." if names[_MOST_NAMES:] else "")
        rows.append([preview.text(preview.local(second)), counted(len(names), "job"), listed])
    out.table(rows)
