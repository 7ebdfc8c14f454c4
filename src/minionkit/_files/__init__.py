"""Locking and durable replacement of files, on POSIX and Windows. Failures are OSError."""

from minionkit._files.lock import locked
from minionkit._files.replace import (
    discard,
    make_folder,
    read_file,
    rename,
    replace_file,
    resolve,
    staged,
    sync_folder,
)

__all__ = [
    "discard",
    "locked",
    "make_folder",
    "read_file",
    "rename",
    "replace_file",
    "resolve",
    "staged",
    "sync_folder",
]
