"""Print the result of ``salt-run minionkit.jobs`` as a table, with a line for each job."""

from collections import Counter
from typing import Any

from minionkit._messages import printable

_HEAD = ("MINION", "JOB", "STATE", "LAST SUCCESS (UTC)", "REASON")
_WORST_FIRST = ("invalid", "overdue", "failed", "removed", "unwatched", "new", "ok")
_MAX_LINES, _MAX_UNKNOWN = 50, 10


def output(data: dict[str, Any], **_: object) -> str:
    """Return the table, worst first and cut to a screenful, and the count of each state."""
    rows = [
        (minion, job, row["state"], _minute(row["last_success"]), row["reason"] or "")
        for minion, jobs in data["minions"].items()
        for job, row in jobs.items()
    ]
    rows.sort(key=lambda row: (_WORST_FIRST.index(row[2]), row))
    table = [[printable(cell) for cell in row] for row in [_HEAD, *rows[:_MAX_LINES]]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table] if rows else []
    if len(rows) > _MAX_LINES:
        advice = "Narrow it with minion= or state=, or add --out=json"
        lines.append(f"... and {len(rows) - _MAX_LINES} more. {advice}.")
    counts = Counter(row[2] for row in rows)
    summary = ", ".join(f"{count} {state}" for state, count in counts.items())
    lines.append(f"Jobs: {summary or 'none'}. Minions: {len(data['minions'])}.")
    if unknown := data.get("unknown"):
        names = ", ".join(unknown[:_MAX_UNKNOWN]) + (", ..." if unknown[_MAX_UNKNOWN:] else "")
        lines.append(printable(f"No schedule is known for {len(unknown)} more: {names}"))
    return "\n".join(lines)


def _minute(time: str | None) -> str:
    return time[:16].replace("T", " ") if time else "-"
