"""Draws the headline rows: a small panel of bars for each."""

from html import escape

from benchmarks.contenders import MINIONKIT
from benchmarks.report import amount

WIDTH, HEIGHT, LINE = 380, 150, 18  # of one panel
NAMES, BARS = 122, 180
LONGEST = 4  # bars stop at this many times the nearest peer, or the slowest would hide the rest


def panel(row, figures):
    nearest = min(value for name, value in figures.items() if name != MINIONKIT)
    full = min(max(figures.values()), LONGEST * max(nearest, figures[MINIONKIT]))
    yield f'<text y="14" font-weight="bold" font-size="14">{escape(row.chart)}</text>'
    for number, (name, value) in enumerate(sorted(figures.items(), key=lambda item: item[1])):
        y, length = 24 + number * LINE, max(BARS * min(value / full, 1), 1.5)
        colour, weight = ("#0969da", "bold") if name == MINIONKIT else ("#9aa4af", "normal")
        end, point = NAMES + length, 7 if value > full else 0
        yield (
            f'<text y="{y + 11}" font-weight="{weight}">{name}</text>'
            f'<path d="M{NAMES} {y}H{end - point:.1f}l{point} 6.5l{-point} 6.5H{NAMES}z" '
            f'fill="{colour}"/>'
            f'<text x="{end + 6:.1f}" y="{y + 11}" font-weight="{weight}">'
            f"{amount(value, row.unit)}</text>"
        )


def draw(results):
    """The chart has its own background, so it reads alike on light and dark pages."""
    rows = [row for row in results if row.chart]
    width, height = 2 * WIDTH + 24, (len(rows) + 1) // 2 * HEIGHT + 36
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">',
        "<title>minionkit beside its peers</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="#f6f8fa"/>',
    ]
    for number, row in enumerate(rows):
        x, y = 16 + number % 2 * WIDTH, 14 + number // 2 * HEIGHT
        lines += [f'<g transform="translate({x} {y})">', *panel(row, results[row]), "</g>"]
    note = "Shorter is better. Each panel has its own scale, and a pointed bar runs off it."
    return "\n".join([*lines, f'<text x="16" y="{height - 14}">{note}</text>', "</svg>\n"])
