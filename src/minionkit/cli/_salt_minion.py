"""Refuses to change the `_schedule.conf` of a running Salt minion, which would erase the change."""

import os
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from minionkit import _files
from minionkit.formats import FormatError
from minionkit.formats._internal import parse, to_text
from minionkit.store import StoreError


def refuse_if_running(path: str, salt_words: Iterable[str]) -> None:
    """Raise StoreError if a running minion saves its schedule at `path`.

    `salt_words` are the function and the arguments that do the same work through Salt.
    """
    for file in map(Path, (os.path.abspath(path), os.path.realpath(path))):
        folder = file.parent
        if file.name != "_schedule.conf":
            continue
        if folder.name == "minion.d":
            pidfile = _pidfile(folder.parent / "minion", folder)
            command = ["salt-call", "-c", str(folder.parent)]
        elif folder.parent.name == "proxy.d":  # each proxy has folders named for its id
            shared = _pidfile(folder.parent.parent / "proxy", folder)
            pidfile = shared.parent / "salt" / folder.name / shared.name
            command = ["salt", folder.name]
        else:
            continue
        if _is_running(pidfile):
            raise StoreError(
                f"{path} belongs to a running Salt minion (see {pidfile}), which would erase this "
                "change when it next saves; nothing was changed. Stop the minion first, or run: "
                + shlex.join([*command, *salt_words])
            )


def _pidfile(main: Path, included: Path) -> Path:
    """Where Salt 3008.4 writes its process id, given its main config file and `minion.d`."""
    options: dict[str, Any] = {}
    for file in (main, *sorted(included.glob("*.conf"))):
        with suppress(OSError, FormatError):  # Salt skips a file that it cannot read, too
            top = parse(to_text(_files.read_file(file) or b"")).value
            options |= top if isinstance(top, dict) else {}
    default_root = main.parent.parent if sys.platform == "win32" else "/"
    root = Path(str(options.get("root_dir", default_root)))
    pidfile = Path(str(options.get("pidfile", "var/run/salt-minion.pid")))
    return pidfile if pidfile.is_relative_to(root) else root / pidfile.relative_to(pidfile.anchor)


def _is_running(pidfile: Path) -> bool:
    try:
        pid = int(_files.read_file(pidfile) or 0)
        if pid > 0 and sys.platform != "win32":  # there, this signal would be a Ctrl-C
            os.kill(pid, 0)
    except PermissionError:
        return True  # another user's process, or file
    except (OSError, ValueError, OverflowError):
        return False
    return pid > 0
