"""Run state: how far each job has got, in a file of its own, so that a restart can go on."""

import json
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs

from minionkit import _files
from minionkit._checks import printable
from minionkit.jobs import Cron, Every, Once, Settings
from minionkit.scheduler._records import LAST_INSTANT, Skip, SkipReason
from minionkit.scheduler._rules import INSTANT
from minionkit.scheduler._timeline import NEVER, Grid, Timeline

_log = logging.getLogger("minionkit.scheduler")

_FORMAT = "minionkit-run-state"
_VERSION = 1
# A frequent job is saved this often. So after a crash, this much of its past is in doubt.
_SAVE_EVERY = 60.0
_KEEP_ABSENT = 90 * 86400  # a job may be missing from the schedule for a while and come back


def _instant(value: object) -> float:
    if isinstance(value, int | float) and abs(value) < LAST_INSTANT:
        return float(value)
    raise ValueError("a time is not a timestamp")


def _instants(values: Iterable[object]) -> tuple[float, ...]:
    return tuple(map(_instant, values))


@attrs.frozen(kw_only=True)
class _Progress:
    trigger: str
    done: float = attrs.field(converter=_instant)
    origin: float | None = attrs.field(default=None, converter=attrs.converters.optional(_instant))
    last_start: float | None = attrs.field(
        default=None, converter=attrs.converters.optional(_instant)
    )
    skip: tuple[float, ...] = attrs.field(default=(), converter=_instants)
    extra: tuple[float, ...] = attrs.field(default=(), converter=_instants)


class RunState:
    """The file, and the decision when to write it. Its faults are reported and never raised."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.problem: str | None = None
        self._path = Path(path).absolute()
        self._absent: dict[str, _Progress] = {}  # loaded, but not yet matched with a job
        self._in_doubt = 0.0
        self._saved_done: dict[str, float] = {}
        self._saved_at = -NEVER
        self._failing = False
        self._load()

    def restore(self, timeline: Timeline, settings: Settings, now: float) -> list[Skip] | None:
        """Continue a job from its saved progress. None if there is none that still applies."""
        job = timeline.job
        saved = self._absent.pop(job.name, None)
        if saved is None:
            return None
        timeline.history.last_start = saved.last_start
        if saved.trigger != _trigger_key(timeline):
            return None
        # A clock that is behind the saved time says nothing about how much has elapsed.
        if timeline.floats and (job.run_on_start or saved.done > now + _SAVE_EVERY):
            return None
        timeline.resume(saved.done, saved.origin, settings, now)
        timeline.dropped = saved.skip
        for slot in saved.extra:
            timeline.add_postponed_run(slot)
        limit = now - 2 * INSTANT
        if job.catch_up:
            limit = min(limit, saved.done + self._in_doubt)
        return timeline.skip_through(limit, now, SkipReason.NOT_RUNNING)

    def is_due(self, advanced: Iterable[Timeline], now: float) -> bool:
        """Whether to save before the runs of these timelines may start."""
        if not 0 <= now - self._saved_at < _SAVE_EVERY:
            return True
        return any(map(self._could_repeat, advanced))

    def save(self, timelines: Iterable[Timeline], now: float, *, exact: bool = False) -> None:
        """Write the file. `exact` promises that the next run of any job saves it again."""
        jobs = {
            name: attrs.asdict(saved)
            for name, saved in self._absent.items()
            if saved.done > now - _KEEP_ABSENT
        }
        jobs.update((t.job.name, saved) for t in timelines if (saved := _progress(t)))
        document = {"format": _FORMAT, "version": _VERSION, "exact": exact, "jobs": jobs}
        self._saved_done = {name: saved["done"] for name, saved in jobs.items()}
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
        saved = self._saved_done.get(timeline.job.name, -NEVER)
        if timeline.dated or timeline.job.run_explicit or saved == -NEVER:
            return True
        # Any other job goes on from the time of the restart, so it cannot repeat a run.
        guarded = timeline.job.catch_up or timeline.fixed_time
        return guarded and not saved <= timeline.done <= saved + _SAVE_EVERY

    def _load(self) -> None:
        try:
            data = _files.read_file(self._path)
            if data is not None:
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
        self._absent = {name: _Progress(**saved) for name, saved in document["jobs"].items()}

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


def _progress(timeline: Timeline) -> dict[str, Any] | None:
    done = timeline.done
    if done == -NEVER:
        if isinstance(timeline.slots, Grid) or timeline.began == -NEVER:
            return None  # it still owes its start-up run
        done = timeline.began - 2 * INSTANT
    saved: dict[str, Any] = {"trigger": _trigger_key(timeline), "done": done}
    if isinstance(timeline.slots, Grid):
        saved["origin"] = timeline.slots.origin
    optional = {
        "last_start": timeline.history.last_start,
        "skip": timeline.dropped,
        "extra": timeline.owed,
    }
    return saved | {key: value for key, value in optional.items() if value}


def _trigger_key(timeline: Timeline) -> str:
    """Progress applies only to the trigger that made it."""
    trigger = timeline.job.trigger
    if isinstance(trigger, Every):
        return f"{'every' if timeline.floats else 'aligned'} {float(trigger.seconds)!r}"
    if isinstance(trigger, Cron):
        return f"cron {trigger.expression}"
    moments = [trigger.moment] if isinstance(trigger, Once) else trigger.moments
    return "at " + ", ".join(sorted(map(str, moments)))
