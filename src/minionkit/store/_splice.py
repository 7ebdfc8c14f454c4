"""The text after a write of one local job, made from the text before it. No I/O."""

from collections.abc import Collection
from typing import Any

from minionkit.formats._internal import MAX_BYTES
from minionkit.store._format.document import INTERNAL, LOCAL, TAIL, Document
from minionkit.store._format.lines import Line, indented


def splice(
    data: bytes, before: Document, after: Document, written: Collection[tuple[str, Any]]
) -> bytes | None:
    """A short cut to `after.encode()`, or None if there is none.

    `data` is `before.encode()`, and `written` has each source and name that may differ.
    """
    if len(written) != 1 or before.paused != after.paused:
        return None
    [(source, name)] = written
    if source not in (LOCAL, INTERNAL) or not (before.schedule and after.schedule):
        return None
    old, new = _row(before.schedule.get(name)), _row(after.schedule.get(name))
    text, end = memoryview(data), len(data) - len(TAIL)
    # From the end, since `schedule` comes last and another key may hold the same line.
    start = data.rindex(b"\n" + old) + 1 if old else end
    above, below = text[:start], text[start + len(old) : end]
    # A new job goes last, as does one that was removed and put again.
    is_last = name == next(reversed(after.schedule))
    spliced = b"".join([above, below, new, TAIL] if is_last else [above, new, below, TAIL])
    return spliced if len(spliced) <= MAX_BYTES else None


def _row(line: Line | None) -> bytes:
    return indented(line, b"  ") + b"\n" if line else b""
