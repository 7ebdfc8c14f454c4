"""Merges a daemon's config files as Salt 3008.4 does, to tell which jobs are left.

There are three layers: the main file, `default_include` (such as minion.d/*.conf) and `include`.
A later layer replaces a top-level key whole, and so do the files that an included file includes.
Within a layer, files go in the order of their names and mappings are merged, but a job replaces
an earlier one of its name.

The files are merged here in the same way, but with a file's path in place of each of its jobs. So
the merged `schedule` says from which file Salt takes each entry.
"""

import glob
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from minionkit._messages import quoted
from minionkit._yaml import line_of
from minionkit.formats._document import parse, read_bytes, to_text
from minionkit.formats._entries import aliases_in
from minionkit.formats._errors import FormatError
from minionkit.formats._shapes import store_key
from minionkit.jobs import Problem, parse_schedule
from minionkit.jobs._internal import INTERNAL_PREFIX, Severity, problem

_DAEMONS = ("minion", "master", "proxy")
_OPTIONS = ("schedule", "grains", "whens", "loop_interval")  # the ones that bear on jobs


def main_file_of(path: Path) -> Path | None:
    """Return the main config file to which `path` belongs by Salt's defaults, if there is one."""
    if path.name in _DAEMONS:
        return path
    folder = path.parent
    daemon = folder.name.removesuffix(".d")
    is_included = folder.name.endswith(".d") and daemon in _DAEMONS and path.suffix == ".conf"
    return folder.with_name(daemon) if is_included else None


class ConfigFolder:
    """The config of one minion, master or proxy. No file outside `limit` is included."""

    def __init__(self, main: Path, limit: Path) -> None:
        self.documents: dict[Path, dict[Any, Any]] = {}
        self.notes: dict[Path, list[Problem]] = {}
        self._main, self._limit = main, os.path.abspath(limit)
        self.options, top = self._read(main), self.documents[main]
        for patterns in (top.get("default_include", f"{main.name}.d/*.conf"), top.get("include")):
            self.options |= self._include(patterns, main)
        self._used: dict[Any, Path] = self.options.pop("schedule", {})
        grains = _read_options(main.with_name("grains"))  # the static grains
        self.options["grains"] = _merged(grains, self.options.get("grains", {}))

    def hidden(self, path: Path) -> list[Any]:
        """Return the names of a file's entries that Salt does not use, because of a later file."""
        return [name for name in self._specs(path) if self._used.get(name) != path]

    def shadowed(
        self, path: Path, whens: dict[str, Any], label: Callable[[Path], str], *, salt: bool
    ) -> Iterator[Problem]:
        """Report the hidden entries of a file."""
        top, main = self.documents[path], self.documents[self._main]
        if store_key(top) == "minionkit" and "minionkit" in main and top is not main:
            message = "this older store's 'minionkit:' replaces the Salt extension's options"
            hint = "move the options to a file beside this one"
            yield problem("warning", "shadowed", message, hint, line=line_of(top, "minionkit"))
        ours, whens = self._specs(path), aliases_in(self.options, whens)
        for name in self.hidden(path):
            later = self._used.get(name) or next(iter(self._used.values()))
            theirs, other = self._specs(later), quoted(label(later), limit=200)
            severity: Severity = "error" if salt and name not in theirs else "warning"
            if name not in theirs:
                message = f"Salt never sees this, since 'schedule' in {other} replaces it whole"
                hint = "move it to a file beside that one"
            elif _is_same(name, ours[name], theirs[name], whens):
                continue  # a minion saves a copy of each job that it has
            else:
                message = f"Salt uses the entry of the same name in {other} in place of this one"
                hint = "rename or remove one of the two"
            if not str(name).startswith(INTERNAL_PREFIX):
                yield problem(severity, "shadowed", message, hint, name, line=line_of(ours, name))

    def _specs(self, path: Path) -> dict[Any, Any]:
        specs = self.documents[path].get("schedule")
        return specs if isinstance(specs, dict) else {}

    def _read(self, path: Path) -> dict[str, Any]:
        top = self.documents.setdefault(path, _read_options(path))
        # The path is a key too, so that even an empty schedule says where it comes from.
        ours = top | {"schedule": dict.fromkeys([path, *self._specs(path)], path)}
        return {key: ours[key] for key in _OPTIONS if key in top}

    def _include(self, patterns: object, parent: Path) -> dict[str, Any]:
        layer: dict[str, Any] = {}
        for path in self._matches(patterns, parent):
            later = self._read(path)
            # Salt adds these before it reads the file's own includes, which cannot hide them.
            if "schedule" in layer:
                layer["schedule"] |= later.get("schedule", {})
            layer = _merged(layer, later | self._include(self.documents[path].get("include"), path))
        return layer

    def _matches(self, patterns: object, parent: Path) -> Iterator[Path]:
        """Yield each file that the patterns name, unless it has been read, as in a cycle."""
        for pattern in patterns if isinstance(patterns, list) else [patterns]:
            if not isinstance(pattern, str) or "\0" in pattern:
                continue
            target = Path(os.path.abspath(parent.parent / pattern))
            if pattern.startswith("~") or not target.is_relative_to(self._limit):
                message = "this includes files outside the folder, which were not read"
                hint = "run 'salt-call minionkit.check' on the minion"
                line = line_of(self.documents[parent], "include")
                found = problem("note", "includes-elsewhere", message, hint, line=line)
                self.notes[parent] = [found]
                continue
            for match in sorted(glob.glob(pattern, root_dir=parent.parent)):
                path = Path(os.path.abspath(parent.parent / match))
                if os.path.isfile(path) and path not in self.documents:
                    yield path


def _is_same(name: Any, one: Any, other: Any, whens: dict[str, Any]) -> bool:
    first, second = (parse_schedule({name: spec}, whens=whens).jobs for spec in (one, other))
    return bool(one == other or (first and first == second))


def _read_options(path: Path) -> dict[Any, Any]:
    """Read a file's options. One that cannot be read has none, and Salt skips it too."""
    try:
        top = parse(to_text(read_bytes(path))).value if os.path.isfile(path) else {}
    except FormatError:
        return {}  # if it may hold a schedule or aliases, its own check reports the error
    return top if isinstance(top, dict) else {}


def _merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
