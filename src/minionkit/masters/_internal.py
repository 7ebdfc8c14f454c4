"""The private names that other minionkit packages may import from `masters`."""

from minionkit.clock import Clock
from minionkit.masters._selector import MasterSelector


def clock_of(selector: MasterSelector) -> Clock:
    return selector._clock
