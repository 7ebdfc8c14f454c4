"""The `minionkit` command: asks about a schedule or a name with no agent running."""

from minionkit.cli._main import main

__all__ = ["main"]
