"""The options under `minionkit` in Salt's config."""

import logging
from collections.abc import Mapping
from typing import Any

from minionkit import UsageError, _checks

_log = logging.getLogger(__name__)

_FLAGS = {"guard": False, "salt_presence_tags": False}
_SECONDS = {"interval": 10, "lost_after": None, "grace": 300}


def read_options(opts: Mapping[str, Any], **overrides: object) -> dict[str, Any]:
    """Return every option, with defaults. `overrides` are an engine's own arguments.

    Raises:
        UsageError: An option has a value of the wrong kind.
    """
    written = opts.get("minionkit") or {}
    if not isinstance(written, Mapping):
        raise UsageError("'minionkit' in Salt's config must hold options, such as 'guard: true'")
    defaults = {**_FLAGS, **_SECONDS}
    given = {name: value for name, value in {**written, **overrides}.items() if value is not None}
    for name, value in given.items():
        if name == "version":
            _log.warning(
                "A store's file of format 1 hides minionkit's options, until its next edit"
            )
        elif name not in defaults:
            _log.warning("minionkit has no option %r; it has %s", name, ", ".join(defaults))
        else:
            check = _checks.flag if name in _FLAGS else _checks.seconds
            check(f"minionkit's '{name}'", value)
    return {**defaults, **given}
