"""Reads the jobs in each of a minion's config files, to tell where a job comes from."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.utils.yaml
import yaml

from minionkit.saltext._specs import entries_of


class ConfigFiles:
    """The main config file and those that it includes, as they are on disk now.

    Attributes:
        main: The main file.
        saved: The path of `_schedule.conf`, where Salt saves every job that is not from pillar.
        unreadable: The files that Salt could not load.
    """

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self.main = Path(opts["conf_file"])
        self.saved = self.main.parent / os.path.dirname(opts["default_include"]) / "_schedule.conf"
        self.unreadable: list[Path] = []
        self._entries: dict[Path, dict[str, Any]] = {}
        self._read(self.main, opts["default_include"])

    def _read(self, path: Path, *patterns: str) -> None:
        self._entries[path] = {}
        try:
            # Not with Salt's config loader, which renames a file that it cannot parse.
            content = salt.utils.yaml.safe_load(path.read_bytes()) if path.exists() else None
        except (OSError, yaml.YAMLError):  # its text may quote arguments
            self.unreadable.append(path)
            content = None
        content = content if isinstance(content, Mapping) else {}
        self._entries[path] = entries_of(content.get("schedule"))
        include = content.get("include") or []
        for pattern in [*patterns, *(include if isinstance(include, list) else [include])]:
            for name in sorted(glob.glob(str(path.parent / os.path.expanduser(str(pattern))))):
                if (included := Path(os.path.normpath(name))) not in self._entries:
                    self._read(included)

    def entries(self, path: Path) -> dict[str, Any]:
        """Return what stands under `schedule:` in one file."""
        return self._entries.get(path, {})

    def source_of(self, name: str) -> str:
        """Return the file whose entry of this name wins, or "config" if none has one."""
        paths = [str(path) for path, entries in self._entries.items() if name in entries]
        return paths[-1] if paths else "config"

    def defines(self, name: str) -> bool:
        """Whether a config file holds this job, or `schedule.add` saved it.

        Salt also saves copies of jobs from config and pillar, which outlive their originals. Those
        usually lack the key `enabled`, which `schedule.add` always writes.
        """
        if any(name in entries for path, entries in self._entries.items() if path != self.saved):
            return True
        job = self.entries(self.saved).get(name)
        return isinstance(job, dict) and "enabled" in job
