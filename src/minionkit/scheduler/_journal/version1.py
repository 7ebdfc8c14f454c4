"""Reads format 1 of the run state: one JSON object, with progress but no history."""

import json
from typing import Any

from minionkit.scheduler._job_state import SavedJob
from minionkit.scheduler._journal.database import Damaged, instant
from minionkit.scheduler._timeline.filters import NEVER
from minionkit.scheduler._timeline.progress import Extra, Progress

FORMAT = "minionkit-run-state"


def read(data: bytes) -> dict[str, SavedJob]:
    document = json.loads(data)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Damaged("it is not a run state file")
    if document["version"] != 1:
        raise Damaged("it is from a newer version of minionkit")
    return {name: _job(saved, bool(document["exact"])) for name, saved in document["jobs"].items()}


def _job(saved: dict[str, Any], is_complete: bool) -> SavedJob:
    def time(key: str) -> float:
        return -NEVER if saved.get(key) is None else instant(saved[key])

    began, done, shot = instant(saved["began"]), time("done"), time("shot")
    last_start = time("last_start")
    progress = Progress(
        str(saved["trigger"]),
        began,
        origin=0.0 if saved.get("origin") is None else time("origin"),
        start_up=began if done == -NEVER and saved.get("origin") is not None else -NEVER,
        done=done,
        ran=done,
        # Slots that a window blocked were not saved as done, but all before the last start were.
        slot=max(began, last_start),
        dated_done=shot,
        dated_slot=began,
        extras=tuple(
            Extra(instant(at), instant(slot), "catch_up") for at, slot in saved.get("extra", ())
        ),
        dropped=tuple(map(instant, saved.get("skip", ()))),
    )
    left = max(began, done, shot, last_start)
    return SavedJob(progress, left, None if last_start == -NEVER else last_start, (), is_complete)
