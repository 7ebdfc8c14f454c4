"""Looking ahead, by running copies of the real timelines."""

import heapq
import itertools
from collections.abc import Iterable, Iterator

import attrs

from minionkit.scheduler._records import Run, SkipReason
from minionkit.scheduler._timeline.filters import NEVER
from minionkit.scheduler._timeline.timeline import Timeline

_SEARCH = 2000  # skips in a row after which a job is taken never to run


def idle_skip(timeline: Timeline, now: float) -> Run | None:
    """The one skip that stands for a job with nothing ahead."""
    if not timeline.enabled:
        return timeline.skip(SkipReason.DISABLED, now, now)
    never_ran = timeline.at == NEVER and all(track.done == -NEVER for track in timeline.tracks)
    if never_ran and not timeline.job.run_on_start:
        return timeline.skip(SkipReason.PAST, now, now)
    return None


def upcoming(copies: Iterable[Timeline], now: float, until: float) -> Iterator[Run]:
    """The runs and skips before `until`, in order, if jobs take no time."""
    queue = []
    for order, timeline in enumerate(copies):
        if skip := idle_skip(timeline, now):
            yield skip
        else:
            queue.append((max(timeline.at, now), order, timeline))
    heapq.heapify(queue)
    while queue and queue[0][0] < until:
        at, order, timeline = queue[0]
        for run in timeline.take(at):
            is_rehearsal = run.job.dry_run and run._state != "skipped"
            yield timeline.skip(SkipReason.DRY_RUN, run._slot, at) if is_rehearsal else run
        heapq.heapreplace(queue, (timeline.at, order, timeline))


def next_run(timeline: Timeline, now: float) -> Run | str:
    """The job's next launch of its own function, or else why there is none."""
    if timeline.job.dry_run and timeline.enabled:
        return SkipReason.DRY_RUN.text
    # Without stand-ins, a whole window is passed over in one step.
    rules = attrs.evolve(timeline.rules, skip_function=None)
    copy = Timeline(timeline.job, rules, timeline.progress())
    last = None
    for run in itertools.islice(upcoming([copy], now, NEVER), _SEARCH):
        if run._state != "skipped":
            return run
        last = run
    if last is None:
        block = rules.block(now)
        if block is None and timeline.job.run_on_start:
            return "it runs again when the agent next starts"
        return (block.reason if block else SkipReason.PAST).text
    why = SkipReason(last._reason).text
    is_endless = copy.enabled and copy.at < NEVER
    return f"no run is allowed before {last.at.date()}: {why}" if is_endless else why
