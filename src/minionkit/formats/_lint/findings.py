"""What the checks are told about a file's surroundings, and what they report."""

from collections.abc import Mapping
from typing import Any

import attrs

from minionkit.formats._entries import OnJinja, aliases_in
from minionkit.formats._shapes import Section, Shape
from minionkit.jobs import Problem, Settings
from minionkit.jobs._internal import Functions

# How Salt fails. An exception ends its whole poll of the schedule.
RAISES = "raises an error, which also stops every job listed after this one"
NEVER = "never runs the job"


@attrs.frozen(kw_only=True, repr=False)
class Host:
    """The facts outside a schedule that decide what is done with it."""

    functions: Functions | None
    whens: Mapping[str, Any]
    is_salt: bool = True  # whether Salt runs it, and not minionkit
    options: dict[str, Any] = attrs.Factory(dict)  # the daemon's, if more than one file is known
    settings: Settings = attrs.Factory(Settings)  # the schedule's own, as we read them
    on_jinja: OnJinja = "ignore"
    is_config: bool = False
    is_master: bool = False
    is_pillar: bool = False  # a schedule outside states is then pillar
    # The aliases that stand only under a top-level `whens` in config, where Salt does not look.
    misplaced_whens: frozenset[str] = frozenset()

    @property
    def has_long_loop(self) -> bool:
        """Whether `loop_interval` is above the second that is a minion's default."""
        interval = self.options.get("loop_interval", 60 if self.is_master else 1)
        return isinstance(interval, int | float) and interval > 1

    def of(self, section: Section, settings: Settings, top: Any) -> "Host":
        """Add what one section, and the document `top` that holds it, tell."""
        options = section.parent | self.options
        whens = aliases_in(top, aliases_in(options, self.whens))
        seen = aliases_in({"grains": options.get("grains")}, self.whens)
        is_pillar = self.is_pillar and section.shape is Shape.CONFIG
        return attrs.evolve(
            self,
            whens=whens,
            options=options,
            settings=settings,
            is_pillar=is_pillar or section.shape is Shape.RENDERED,
            misplaced_whens=frozenset(whens.keys() - seen.keys() if self.is_config else ()),
        )


@attrs.frozen(repr=False)
class Findings:
    """What one file holds, and what is wrong with it."""

    problems: list[Problem] = attrs.Factory(list)
    sections: list[Section] = attrs.Factory(list)
    valid: int = 0
    checked: int = 0
    # The rest is for templates.
    unchecked: list[tuple[int, str]] = attrs.Factory(list)  # each job's line, and any name
    obstacle: str | None = None  # why it was not parsed; this completes "the template ..."
    templated_line: int | None = None  # of the first checked job that has an unknown value
    whens: dict[str, Any] = attrs.Factory(dict)


def not_read(obstacle: str) -> Findings:
    """Return the findings of a template that cannot be checked at all."""
    return Findings(unchecked=[(1, "")], obstacle=obstacle)
