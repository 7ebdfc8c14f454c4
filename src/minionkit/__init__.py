"""Scheduler and connection primitives. Import the modules that you need and wire them yourself."""

from minionkit.errors import MinionkitError, UsageError

__all__ = ["MinionkitError", "UsageError"]
__version__ = "0.3.0"
