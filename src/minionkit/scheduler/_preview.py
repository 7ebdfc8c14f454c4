"""Looking ahead, by running copies of the real timelines."""

import heapq
import itertools
from collections.abc import Iterable, Iterator

import attrs

from minionkit.scheduler._records import Run, Skip, SkipReason, skip_of
from minionkit.scheduler._rules import NEVER
from minionkit.scheduler._timeline import Timeline

_SEARCH = 2000  # skips in a row after which a job is taken never to run


def idle_skip(timeline: Timeline, now: float) -> Skip | None:
    """The one skip that stands for a job with nothing ahead."""
    if not timeline.enabled:
        return timeline.skip(SkipReason.DISABLED, now, now)
    if timeline.at == NEVER and timeline.done == -NEVER:
        return timeline.skip(SkipReason.PAST, now, now)
    return None


def upcoming(copies: Iterable[Timeline], now: float, until: float) -> Iterator[Run | Skip]:
    """What the timelines will do before `until`, in order, if jobs take no time."""
    queue = []
    for order, timeline in enumerate(copies):
        if skip := idle_skip(timeline, now):
            yield skip
        else:
            queue.append((max(timeline.at, now), order, timeline))
    heapq.heapify(queue)
    while queue and queue[0][0] < until:
        at, order, timeline = queue[0]
        for event in timeline.take(at):
            if isinstance(event, Run) and event.job.dry_run:
                yield skip_of(event, SkipReason.DRY_RUN)
            else:
                yield event
        heapq.heapreplace(queue, (timeline.at, order, timeline))


def next_run(copy: Timeline, now: float) -> Run | str:
    """The job's next launch of its own function, or else why there is none."""
    if copy.job.dry_run and copy.enabled:
        return SkipReason.DRY_RUN.text
    if copy.rules.stand_in:
        copy.rules = attrs.evolve(copy.rules, stand_in=None)
    last = None
    for event in itertools.islice(upcoming([copy], now, NEVER), _SEARCH):
        if isinstance(event, Run):
            return event
        last = event
    if last and copy.enabled and copy.at < NEVER:
        return f"no run is allowed before {last.at.date()}: {last.reason.text}"
    cause = last or copy.rules.block(now)
    return (cause.reason if cause else SkipReason.PAST).text
