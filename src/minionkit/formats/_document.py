"""From a file to its bytes, its text and its data. Every reader goes through these functions."""

import io
import json
import os
from contextlib import nullcontext
from typing import IO

import yaml

from minionkit import _yaml
from minionkit._yaml import MAX_BYTES, Document, Refusal
from minionkit.formats._errors import FormatError
from minionkit.formats._syntax import explain, line_at

File = str | os.PathLike[str] | IO[bytes]
MAX_ITEMS = 200_000

# Text cut at the end of a line is still valid YAML. So a file with a store's first line must also
# have its last. Both are comments, so a program that rewrites the file drops the two together.
STORE_HEAD = '# minionkit schedule. You may edit it, but keep the "# end" line.'
STORE_END = "# end"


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
    if room <= 0:
        raise _too_large()
    return b"".join(chunks)


def to_text(data: bytes) -> str:
    """Return Unicode of any encoding as text with plain line ends, or raise FormatError."""
    if len(data) > MAX_BYTES:
        raise _too_large()
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        message = f"the text is not valid {error.encoding.upper()}"
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(message, "save it as UTF-8", code="bad-encoding", line=line) from None


def parse(text: str, *, embedded: bool = False) -> Document:
    """Do as `_yaml.load` does, but raise a FormatError that names the likely mistake."""
    try:
        if (position := text.find("\n\ufeff")) >= 0:  # PyYAML misreads it in silence
            message = "a byte order mark stands inside the file, as when two files are joined"
            raise Refusal("bad-encoding", message, "remove it", line_at(text, position + 1))
        return _yaml.load(text, embedded=embedded)
    except yaml.YAMLError as error:
        refusal = refused(explain(error, text))
    # Raised out here so that PyYAML's error, which quotes the file, is not even its context.
    raise refusal


def check_count(count: int, what: str) -> None:
    """Refuse too many jobs, states or problems, which take far more memory than their text."""
    if count > MAX_ITEMS:
        raise refused(_yaml.too_large(f"the file has more than the limit of {MAX_ITEMS:,} {what}"))


def _too_large() -> FormatError:
    return refused(_yaml.too_large(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB"))


def refused(refusal: Refusal) -> FormatError:
    """Return the public form of a refusal."""
    return FormatError(refusal.message, refusal.hint, code=refusal.code, line=refusal.line)
