"""Reads a file's bytes, and decodes them from any Unicode encoding."""

import io
import json
import os
from contextlib import nullcontext
from typing import IO

from minionkit.formats._errors import FormatError

File = str | os.PathLike[str] | IO[bytes]
MAX_BYTES = 64 * 2**20
_HINT = "save the file as UTF-8"


def too_large(message: str, line: int | None = None) -> FormatError:
    """Return the error for a file that passes a limit on size."""
    hint = "split the schedule, or move large arguments out of it"
    return FormatError(message, hint, code="too-large", line=line)


def read_bytes(path: File) -> bytes:
    """Read a file, or raise FormatError. It stops past the limit, so an endless stream ends."""
    chunks, room = [], MAX_BYTES + 1
    try:
        with open(path, "rb") if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
            while room > 0 and (chunk := file.read(min(room, 2**20))):
                chunks.append(chunk)
                room -= len(chunk)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        is_folder = isinstance(error, IsADirectoryError)
        hint = "name the files in it" if is_folder else "check the path and its permissions"
        raise FormatError(f"cannot read the file: {cause}", hint, code="unreadable") from error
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
