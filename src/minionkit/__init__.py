"""Scheduler and connection primitives. Import the modules that you need and wire them yourself."""

import logging

from minionkit.errors import MinionkitError, UsageError

__all__ = ["MinionkitError", "UsageError"]
__version__ = "0.2.0"

logging.getLogger(__name__).addHandler(logging.NullHandler())
