"""Finds the files under a folder that may hold a schedule, without parsing any of them."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from minionkit.formats._entries import MISSPELT_SCHEDULE

SUFFIXES = (".sls", ".conf", ".yaml", ".yml", ".json", ".jinja", ".j2")
_SKIPPED_FOLDERS = ("pki", "node_modules", "__pycache__", "site-packages")
_NO_COMMENT = rb"(?m)^(?![ \t]*#)"
_STATE = re.compile(
    _NO_COMMENT + rb"(.*\bschedule\.(present|absent|enabled|disabled|add)\b| +schedule\.[\w{])"
)
_SCHEDULE_KEY = re.compile(_NO_COMMENT + rb""".*\bschedule["']? *:""")
_FUNCTION_KEY = re.compile(_NO_COMMENT + rb""".*\bfun(c|ction)?["']? *:""")
# A byte order mark or a Jinja tag may stand before a key.
_TOP_KEY = re.compile(rb"""(?m)(?:^[\x80-\xff]*|[%#]\})["']?([\w-]{5,12})["']? *:""")


def walk(root: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Yield each regular file that is not hidden.

    A link to a folder is followed, as Salt follows it, unless that folder has been searched or is
    above `root`.
    """
    seen, pending = set(Path(os.path.realpath(root)).parents), [root]
    while pending:
        for folder, subfolders, names in os.walk(pending.pop(0), onerror=on_error):
            if (real := Path(os.path.realpath(folder))) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(
                name for name in subfolders if name[0] != "." and name not in _SKIPPED_FOLDERS
            )
            # Links go last, so that a folder with two names is shown under its own.
            pending += filter(os.path.islink, (Path(folder, name) for name in subfolders))
            paths = (Path(folder, name) for name in sorted(names) if name[0] != ".")
            yield from filter(os.path.isfile, paths)


class Outline:
    """The keys that a file mentions outside comments. It may be a template, or broken."""

    def __init__(self, data: bytes) -> None:
        # Keys are ASCII, so the search needs no decoding, and finds them in a damaged file too.
        text = data.replace(b"\0", b"").replace(b"\r", b"\n")
        keys = (found[1].decode() for found in _TOP_KEY.finditer(text))
        self.top_keys = {
            k for k in keys if k in ("whens", "grains") or MISSPELT_SCHEDULE.fullmatch(k)
        }
        self._has_state = _STATE.search(text) is not None
        self._has_function = _FUNCTION_KEY.search(text) is not None
        self._has_schedule = _SCHEDULE_KEY.search(text) is not None
        self.mentions_whens = b"whens" in text
        self.has_salt_shape = self._has_state or "schedule" in self.top_keys
        self.has_misspelt_schedule = bool(self.top_keys - {"schedule", "whens", "grains"})

    def may_hold_jobs(self, suffix: str, *, is_config: bool) -> bool:
        """Tell whether the file is worth parsing. Many other programs have a `schedule` key."""
        if self._has_state or ((suffix in (".sls", ".conf") or is_config) and self.has_salt_shape):
            return True
        is_misplaced = is_config or (suffix == ".sls" and self.has_misspelt_schedule)
        return self._has_function and (self._has_schedule or is_misplaced)
