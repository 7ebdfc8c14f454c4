"""From a file to its text, in whichever Unicode encoding an editor or a shell saved it."""

import json
import re
from typing import IO

from minionkit.formats._errors import FormatError

MAX_BYTES = 64 * 2**20

_LINE_BREAK = re.compile(r"\r\n?|\n")


def read_bounded(stream: IO[bytes]) -> bytes:
    """Read just enough to tell whether the limit is passed, so that an endless stream ends."""
    chunks, room = [], MAX_BYTES + 1
    while room > 0 and (chunk := stream.read(min(room, 2**20))):
        chunks.append(chunk)
        room -= len(chunk)
    return b"".join(chunks)


def encoding_of(data: bytes) -> str:
    """Tell UTF-8, UTF-16 and UTF-32 apart by a byte order mark, or by where the zeros are."""
    return json.detect_encoding(data)


def decode(data: bytes) -> str:
    """Return the text with plain line ends. A legacy code page is refused, not guessed."""
    if len(data) > MAX_BYTES:
        raise FormatError(
            f"the file is larger than the limit of {MAX_BYTES >> 20} MiB",
            "split the schedule, or move large arguments out of it",
            code="too-large",
        )
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        raise FormatError(
            f"the text is not valid {encoding.upper().removesuffix('-SIG')}",
            "save the file as UTF-8",
            code="bad-encoding",
            line=len(_LINE_BREAK.findall(before)) + 1,
        ) from None
    # Converting a file that has a byte order mark can leave it with two.
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
