"""The private names that other minionkit packages may import from `masters`."""

from minionkit.masters._selector import clock_of

__all__ = ["clock_of"]
