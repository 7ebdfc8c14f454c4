"""Who is there, by identity and heartbeat: for one master, and merged over several. No I/O."""

from minionkit.presence._documents import InvalidPresenceData
from minionkit.presence._merged import MergedPresence, MergedStatus
from minionkit.presence._states import Change, State, Status, salt_events
from minionkit.presence._tracker import PresenceTracker, TrackerFull

__all__ = [
    "Change",
    "InvalidPresenceData",
    "MergedPresence",
    "MergedStatus",
    "PresenceTracker",
    "State",
    "Status",
    "TrackerFull",
    "salt_events",
]
