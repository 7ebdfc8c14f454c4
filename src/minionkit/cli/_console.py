"""Prints all output, with control characters escaped and write errors caught."""

import errno
import json
import os
import sys
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import islice
from typing import Any, TextIO

from minionkit._messages import printable

# Text, alone or with the name of a style.
Piece = str | tuple[str, str]

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_WIDEST_COLUMN = 48  # a longer cell widens only its own row


class Console:
    """An output stream. After a broken pipe it drops output, and the exit code is unchanged."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.is_terminal = stream is not None and stream.isatty()
        self._colour = self.is_terminal and _wants_colour()
        self.encoding = getattr(stream, "encoding", None) or "utf-8"
        self.failure: str | None = None

    def line(self, *pieces: Piece) -> None:
        """Print one line. Control characters, and any that the stream lacks, become escapes."""
        self._write("".join(map(self._styled, pieces)).rstrip(" ") + "\n")

    def table(self, rows: Sequence[Sequence[Piece]], titles: Sequence[str] = ()) -> None:
        """Print rows in columns, under any titles."""
        rows = [[(title, "bold") for title in titles], *rows] if titles else rows
        sizes = [[self._width(cell) for cell in row] for row in rows]
        widths = [min(max(column), _WIDEST_COLUMN) for column in zip(*sizes, strict=True)]
        for row, size in zip(rows, sizes, strict=True):
            pieces: list[Piece] = []
            for cell, used, width in zip(row, size, widths, strict=True):
                pieces += [cell, " " * (max(width - used, 0) + 2)]
            self.line(*pieces)

    def json(self, document: object, zone: tzinfo | None = None) -> None:
        """Print JSON, in ASCII. It may hold records such as a `Problem`, and times for `zone`."""

        def convert(value: Any) -> object:
            is_time = isinstance(value, datetime)
            return value.astimezone(zone).isoformat() if is_time else fields(value)

        chunks = json.JSONEncoder(indent=2, default=convert).iterencode(document)
        while text := "".join(islice(chunks, 10_000)):  # all at once, they could take gigabytes
            self._write(text)
        self._write("\n")

    def flush(self) -> None:
        """Send what is buffered."""
        self._write("", flush=True)

    def _write(self, text: str, *, flush: bool = False) -> None:
        if (stream := self._stream) is None:
            return
        try:
            print(text, end="", file=stream, flush=flush)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # a closed pipe is EINVAL on Windows
                self.failure = error.strerror or str(error)
            self._stream = None
            # Python flushes the stream again at exit, and would print that failure.
            with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())

    def _safe(self, piece: Piece) -> str:
        text = printable(piece if isinstance(piece, str) else piece[0])
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)

    def _styled(self, piece: Piece) -> str:
        text = self._safe(piece)
        if self._colour and text and not isinstance(piece, str) and piece[1]:
            return f"\x1b[{_STYLES[piece[1]]}m{text}\x1b[0m"
        return text

    def _width(self, piece: Piece) -> int:
        text = self._safe(piece)
        if text.isascii():
            return len(text)
        spacing = [char for char in text if not unicodedata.combining(char)]
        return len(spacing) + sum(unicodedata.east_asian_width(char) in "WF" for char in spacing)


def _wants_colour() -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    # The old Windows console prints the codes as they are; better terminals set these variables.
    return sys.platform != "win32" or "WT_SESSION" in os.environ or "TERM" in os.environ


def fields(record: Any) -> dict[str, Any]:
    """Return a record's fields, without a problem's suggestion, which holds arguments."""
    import attrs  # here, so that --help and --version need no dependency

    return attrs.asdict(record, recurse=False, filter=lambda field, _: field.name != "suggestion")


def counted(number: int, noun: str) -> str:
    """Return "1 job" or "2 jobs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
