"""Show which minions are there, and which of their jobs failed or did not run."""

import fnmatch
import functools
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, ParamSpec

from minionkit import UsageError

__context__: dict[str, Any]
__opts__: dict[str, Any]

__virtualname__ = "minionkit"

_P = ParamSpec("_P")
_Result = dict[str, Any]
_Choice = str | list[str] | None
_FAULTS = ("failed", "overdue", "invalid")

# The functions import the library late, since Salt loads every runner to find one.


def __virtual__() -> str:
    return __virtualname__


def _reporting_errors(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """Return a `UsageError` as a failed result. Salt would show it as a traceback."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except UsageError as error:
            # Salt takes the job's success from the context, and the exit code from the result.
            __context__["retcode"] = 1
            return {"retcode": 1, "comment": str(error)}

    return call


@_reporting_errors
def status(minion: _Choice = None, state: _Choice = None) -> dict[str, Any]:
    """Return each accepted minion's state, since when it has been so, and when it was last heard.

    Nothing is sent to the minions. It fails if the ``minionkit_presence`` engine has not saved its
    state for three intervals and 30 seconds, which is a minute by default.

    minion
        Show only these minions: globs, with commas between them.

    state
        Show only these states: ``present``, ``suspect``, ``lost`` or ``never-seen``.

    CLI Example:

    .. code-block:: bash

        salt-run minionkit.status
        salt-run minionkit.status 'web-*' state=suspect,lost
    """
    from minionkit.presence import PresenceTracker, State
    from minionkit.saltext._master import StateFile

    tracker = PresenceTracker()
    states, minions = _states(state, State), _minions(minion)
    StateFile(__opts__, "presence", tracker).load()
    return {
        each.agent_id: {
            "state": each.state.value,
            "since": _text(each.since),
            "last_heard": _text(each.last_heard),
        }
        for each in map(tracker.status, minions)
        if each.state.value in states
    }


@_reporting_errors
def jobs(minion: _Choice = None, state: _Choice = None) -> dict[str, Any]:
    """Return the state of each minion's scheduled jobs, as the ``minionkit_jobs`` engine knows it.

    ``minions`` maps each id to its jobs. ``retcode`` is 1 if any of those is failed, overdue or
    invalid. ``unknown`` lists the minions that have never told their schedule, if there are any.
    Nothing is sent to the minions. It fails if the engine has stopped saving its state.

    minion
        Show only these minions: globs, with commas between them.

    state
        Show only these states: ``new``, ``ok``, ``failed``, ``overdue``, ``invalid``,
        ``unwatched`` or ``removed``.

    CLI Example:

    .. code-block:: bash

        salt-run minionkit.jobs
        salt-run minionkit.jobs 'web-*' state=failed,overdue --out=json
    """
    from minionkit.monitor import JobState
    from minionkit.saltext._job_watch import JobWatch
    from minionkit.saltext._master import StateFile

    watch = JobWatch()
    states, minions = _states(state, JobState), _minions(minion)
    StateFile(__opts__, "jobs", watch).load()
    result: dict[str, Any] = {"retcode": 0, "minions": {}}
    for name in minions:
        if (rows := watch.status(name)) is None:
            result.setdefault("unknown", []).append(name)
            continue
        rows = {job: row for job, row in rows.items() if row["state"] in states}
        if rows or state is None:
            result["minions"][name] = rows
        if any(row["state"] in _FAULTS for row in rows.values()):
            __context__["retcode"] = result["retcode"] = 1
    if __opts__.get("fun") == "minionkit.jobs" and not __opts__.get("output"):  # a person asks
        result["outputter"] = "minionkit_jobs"
    return result


@_reporting_errors
def forget(minion: _Choice) -> dict[str, Any]:
    """Have the ``minionkit_jobs`` engine forget minions, such as those now on another master.

    It learns their schedules again when they come back.

    minion
        Globs, with commas between them.

    CLI Example:

    .. code-block:: bash

        salt-run minionkit.forget web-1
    """
    from minionkit.saltext._job_watch import JobWatch
    from minionkit.saltext._master import StateFile

    StateFile(__opts__, "jobs", JobWatch()).load()  # to fail if no engine is there
    return {"forgotten": _minions(minion)}  # the engine sees this return on the bus


def _words(choice: object) -> list[str]:
    words = choice if isinstance(choice, list) else str(choice).split(",")
    return [str(word).strip() for word in words]


def _states(choice: _Choice, kind: Iterable[Any]) -> list[str]:
    names = [each.value for each in kind]
    chosen = names if choice is None else _words(choice)
    if unknown := [word for word in chosen if word not in names]:
        raise UsageError(f"There is no state {unknown[0]!r}; choose from {', '.join(names)}")
    return chosen


def _minions(choice: _Choice) -> list[str]:
    from minionkit.saltext._master import accepted_minions

    accepted = accepted_minions(__opts__)
    if choice is None:
        return sorted(accepted)
    chosen = {name for pattern in _words(choice) for name in fnmatch.filter(accepted, pattern)}
    if not chosen:
        raise UsageError(f"No accepted minion matches {choice!r}; see salt-key")
    return sorted(chosen)


def _text(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None
