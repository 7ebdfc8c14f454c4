"""Show which minions are there, as the ``minionkit_presence`` engine knows it."""

from datetime import datetime
from typing import Any

__context__: dict[str, Any]
__opts__: dict[str, Any]

__virtualname__ = "minionkit"


def __virtual__() -> str:
    return __virtualname__


def status() -> dict[str, Any]:
    """Return each accepted minion's state, since when it has been so, and when it was last heard.

    The state is ``present``, ``suspect`` (overdue), ``lost`` or ``never-seen``. Nothing is sent
    to the minions. It fails if the ``minionkit_presence`` engine has not saved its state for
    three intervals and 30 seconds, which is a minute by default.

    CLI Example:

    .. code-block:: bash

        salt-run minionkit.status
    """
    # Imported late, since Salt loads every runner to find one.
    from minionkit.presence import InvalidPresenceData, PresenceTracker
    from minionkit.saltext import _presence_file

    path, tracker = _presence_file.path_of(__opts__), PresenceTracker()
    try:
        is_fresh = _presence_file.load(path, tracker)
    except (OSError, InvalidPresenceData) as error:
        return _failure(f"Cannot read the presence engine's file ({error})")
    if not is_fresh:
        return _failure(f"The presence engine has stopped updating {path}")
    return {
        each.agent_id: {
            "state": each.state.value,
            "since": _text(each.since),
            "last_heard": _text(each.last_heard),
        }
        for each in map(tracker.status, sorted(_presence_file.accepted_minions(__opts__)))
    }


def _failure(cause: str) -> dict[str, Any]:
    # Salt would show an exception as a traceback. It takes the job's success from the context,
    # and salt-run's exit code from the result.
    __context__["retcode"] = 1
    advice = "add minionkit_presence to the master's engines, and see its log"
    return {"retcode": 1, "comment": f"{cause}; {advice}"}


def _text(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None
