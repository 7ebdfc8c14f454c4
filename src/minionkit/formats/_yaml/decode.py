"""Reads a file's bytes, and decodes them from any Unicode encoding."""

import io
import json
import re
from typing import IO

from minionkit.formats._errors import FormatError

MAX_BYTES = 64 * 2**20


def too_large(message: str, line: int | None = None) -> FormatError:
    """Return the error for a file that passes a limit on size."""
    hint = "split the schedule, or move large arguments out of it"
    return FormatError(message, hint, code="too-large", line=line)


def read_bounded(stream: IO[bytes]) -> bytes:
    """Read just enough to tell whether the limit is passed, so that an endless stream ends."""
    chunks, room = [], MAX_BYTES + 1
    while room > 0 and (chunk := stream.read(min(room, 2**20))):
        chunks.append(chunk)
        room -= len(chunk)
    return b"".join(chunks)


def check_size(data: bytes) -> None:
    """Refuse a file that passes the limit on size."""
    if len(data) > MAX_BYTES:
        raise too_large(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")


def decode(data: bytes) -> tuple[str, str]:
    """Return the text, with plain line ends, and its encoding. A legacy code page is refused."""
    check_size(data)
    encoding = json.detect_encoding(data)  # UTF-8, -16 or -32, with or without a byte order mark
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        raise FormatError(
            f"the text is not valid {encoding.upper().removesuffix('-SIG')}",
            "save the file as UTF-8",
            code="bad-encoding",
            line=len(re.split(r"\r\n?|\n", before)),
        ) from None
    return text.lstrip("\ufeff"), encoding  # converting a file can leave it with two marks
