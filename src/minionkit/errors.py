"""The errors that all modules share."""

__all__ = ["MinionkitError", "UsageError"]


class MinionkitError(Exception):
    """The root of every error that minionkit raises. Its text names the cause and the fix."""


class UsageError(MinionkitError, ValueError):
    """The caller passed a value that cannot work, or made a call at the wrong time."""
