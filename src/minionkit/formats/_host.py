"""What is known of the minion or master that will run a schedule."""

from typing import Any

import attrs

from minionkit.jobs._internal import Functions


@attrs.frozen(kw_only=True, repr=False)
class Host:
    """The facts outside a schedule that decide what Salt does with it."""

    functions: Functions | None
    whens: dict[str, Any]
    loop_interval: object = 1
    is_master: bool = False
    # The aliases that stand only under a top-level `whens` in config, where Salt does not look.
    misplaced_whens: frozenset[str] = frozenset()
