"""Run state: how far each job has got, in a file of its own, so that a restart can go on."""

import json
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs

from minionkit import _files
from minionkit._messages import printable, quoted
from minionkit.errors import UsageError
from minionkit.scheduler._progress import Progress, progress_of
from minionkit.scheduler._records import Skip
from minionkit.scheduler._rules import NEVER
from minionkit.scheduler._steps import is_fixed_time
from minionkit.scheduler._timeline import Timeline

_log = logging.getLogger("minionkit.scheduler")

_FORMAT = "minionkit-run-state"
_VERSION = 1
# A frequent job is saved this often. So after a crash, this much of its past is in doubt.
_SAVE_EVERY = 60.0
_KEEP_ABSENT = 90 * 86400  # a job may be missing from the schedule for a while and come back


class RunState:
    """The file, and the decision when to write it. Its faults are reported and never raised."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise UsageError(f"state_file must be a path, not {quoted(path)}")
        self.problem: str | None = None
        self._path = Path(path).absolute()
        self._absent: dict[str, Progress] = {}  # loaded, but not yet matched with a job
        self._in_doubt = 0.0
        self._saved: dict[str, dict[str, Any]] = {}
        self._saved_at = -NEVER
        self._failing = self._is_a_schedule = False
        self._load()

    def restore(self, timeline: Timeline, now: float) -> list[Skip]:
        """Continue a new timeline from its job's saved progress, if any."""
        saved = self._absent.pop(timeline.job.name, None)
        return saved.resume(timeline, now, self._in_doubt) if saved else []

    def is_due(self, advanced: Iterable[Timeline], now: float) -> bool:
        """Whether to save before the runs of these timelines may start."""
        if not 0 <= now - self._saved_at < _SAVE_EVERY:
            return True
        return any(map(self._could_repeat, advanced))

    def save(self, timelines: Iterable[Timeline], now: float, *, exact: bool = False) -> None:
        """Write the file. `exact` promises that the next run of any job saves it again."""
        if self._is_a_schedule:
            return
        self._saved = {
            name: attrs.asdict(saved)
            for name, saved in self._absent.items()
            if saved.latest > now - _KEEP_ABSENT
        }
        self._saved.update((timeline.job.name, progress_of(timeline)) for timeline in timelines)
        document = {"format": _FORMAT, "version": _VERSION, "exact": exact, "jobs": self._saved}
        self._saved_at = -NEVER if exact else now
        try:
            _files.make_folder(str(self._path.parent))
            _files.replace_file(self._path, json.dumps(document).encode() + b"\n")
        except OSError as error:
            self._failing = True
            self._report(f"cannot be written ({error.strerror}); a restart may repeat a run")
        else:
            if self._failing:
                self._failing, self.problem = False, None

    def _could_repeat(self, timeline: Timeline) -> bool:
        saved, done = self._saved.get(timeline.job.name, {}), timeline.regular.done
        if timeline.shots and timeline.shots.done != saved.get("shot", -NEVER):
            return True
        if "extra" in saved and len(saved["extra"]) != len(timeline.extras):
            return True
        if "done" not in saved:
            return done > -NEVER
        # Any other job goes on from the time of the restart, so it cannot repeat a run.
        guarded = timeline.job.catch_up or is_fixed_time(timeline)
        return guarded and not saved["done"] <= done <= saved["done"] + _SAVE_EVERY

    def _load(self) -> None:
        try:
            data = _files.read_file(self._path)
            if data and b"schedule" in data and _FORMAT.encode() not in data:
                self._is_a_schedule = True
                self._report("looks like a schedule, and is left alone; give state_file a new path")
            elif data is not None:
                self._read(json.loads(data))
        except OSError as error:
            self._report(f"cannot be read ({error.strerror}); jobs start afresh")
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            self._report(f"is damaged ({error}); {self._set_aside()}, and jobs start afresh")

    def _read(self, document: Any) -> None:
        if not isinstance(document, dict) or document.get("format") != _FORMAT:
            raise ValueError("it is not a run state file")
        if document["version"] != _VERSION:
            raise ValueError("it is from a newer version of minionkit")
        self._in_doubt = 0.0 if document["exact"] else _SAVE_EVERY
        self._absent = {name: Progress(**saved) for name, saved in document["jobs"].items()}

    def _set_aside(self) -> str:
        aside = self._path.with_name(f"{self._path.name}.damaged-{os.urandom(3).hex()}")
        try:
            os.replace(self._path.resolve(), aside)
        except OSError as error:
            return f"it could not be set aside ({error.strerror})"
        return f"it is kept as {aside.name}"

    def _report(self, fault: str) -> None:
        problem = printable(f"run state {self._path} {fault}")
        if problem != self.problem:
            _log.error("%s", problem)
        self.problem = problem
