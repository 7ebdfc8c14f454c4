"""The private names that other minionkit packages may import from `scheduler`."""

from collections.abc import Iterator
from datetime import tzinfo
from itertools import islice

from minionkit.jobs import Job, Settings
from minionkit.scheduler._timeline.changes import Plan, build
from minionkit.scheduler._timeline.filters import NEVER, Rules, rules_for
from minionkit.scheduler._timeline.preview import upcoming

_SEARCH = 100  # runs and skips; the monitor searches under its lock


def launches(job: Job, zone: tzinfo, after: float) -> Iterator[float]:
    """The times at which `job` would start, if it were added at `after`. The search is bounded."""
    rules = rules_for(job, Settings(), Rules(zone, aligned=False), agent_id="")
    timeline, _ = build(Plan(job, rules, job.enabled), None, after)
    for run in islice(upcoming([timeline], after, NEVER), _SEARCH):
        if run._state != "skipped":
            yield run._slot
