"""Reads a file's bytes, and decodes them from any Unicode encoding."""

import io
import json
from typing import IO

from minionkit.formats._errors import FormatError

MAX_BYTES = 64 * 2**20
_HINT = "save the file as UTF-8"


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


def decode(data: bytes, errors: str = "strict") -> tuple[str, str]:
    """Return the text, with plain line ends, and its encoding. A legacy code page is refused."""
    if len(data) > MAX_BYTES:
        raise too_large(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    encoding = json.detect_encoding(data)  # UTF-8, -16 or -32, with or without a byte order mark
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()
    except UnicodeDecodeError as error:
        message = f"the text is not valid {encoding.upper().removesuffix('-SIG')}"
        line = decode(error.object[: error.start], "replace")[0].count("\n") + 1
        raise FormatError(message, _HINT, code="bad-encoding", line=line) from None
    return text.lstrip("\ufeff"), encoding  # converting a file can leave it with two marks
