"""One minion's schedule as a file spells it, with its lines, and the host that will run it."""

import enum
from collections.abc import Iterator
from typing import Any

import attrs

from minionkit.formats._yaml.builder import KeyPath, Unquoted
from minionkit.formats._yaml.document import YamlDocument
from minionkit.jobs import Problem
from minionkit.jobs._internal import KEYS, TRIGGER_KEYS, Functions, looks_like_job, problem

# These hold the application's own data, in which any text and any shape is legitimate.
DATA_KEYS = tuple(name for name, key in KEYS.items() if key.kind in ("list", "mapping"))


class Shape(enum.Enum):
    """The kind of file that a section came from."""

    CONFIG = enum.auto()  # _schedule.conf, minion config or pillar
    STATES = enum.auto()
    FORMULA = enum.auto()  # pillar from which salt-formula writes a minion's config
    LISTING = enum.auto()  # what `schedule.list` prints
    RENDERED = enum.auto()  # pillar as `slsutil.renderer` or `pillar.items` prints it


@attrs.define(repr=False)
class SaltState:
    """One `schedule.*` state, as it is written."""

    path: KeyPath  # of its ID
    function: str | None
    arguments: dict[Any, tuple[Any, KeyPath]] = attrs.Factory(dict)  # each value, and where it is
    faults: list[tuple[str, str, KeyPath]] = attrs.Factory(list)  # message, hint, where
    warnings: list[Problem] = attrs.Factory(list)
    siblings: dict[Any, Any] = attrs.Factory(dict)  # the other states of the same ID
    is_whole: bool = True  # False if `extend` or an entry of `names` has arguments of its own
    id: Any = attrs.Factory(lambda self: self.path[-1], takes_self=True)


@attrs.define(eq=False, repr=False)
class Section:
    """The mapping that would stand under `schedule:`, unchecked."""

    shape: Shape
    specs: dict[Any, Any]
    document: YamlDocument
    path: KeyPath = ()
    minion: str | None = None  # or the source, in a store's file
    # A state's keys are scattered: where each job, `(name,)`, and each key, `(name, key)`, is.
    origins: dict[KeyPath, KeyPath] = attrs.Factory(dict)
    states: dict[Any, SaltState] = attrs.Factory(dict)
    # The line of the string that holds `document`, if it is a listing inside another document.
    outer_line: int | None = None
    # The mapping at `path` for states. Else the one with the `schedule` key, and with `whens`.
    holder: dict[Any, Any] = attrs.Factory(dict)
    is_pillar: bool = False
    is_template: bool = False  # Salt renders the file, so Jinja in it is not meant as it stands
    malformed: dict[Any, dict[Any, Any]] = attrs.Factory(dict)  # the arguments of unread states

    @property
    def source(self) -> str:
        """Its name among the sections of its file."""
        return "local" if self.minion is None else self.minion

    @property
    def is_output(self) -> bool:
        """Whether Salt printed this, so that it says nothing of how a person wrote it."""
        return self.shape in (Shape.LISTING, Shape.RENDERED)

    def as_salt_reads(self, name: Any) -> Any:
        """Return an entry as Salt's loader reads it, which is less forgiving than ours."""
        spec = self.document.with_base60_numbers(self.specs[name])
        if name in self.states:  # a key whose mapping is not indented past it is empty
            spec = {**spec, **{each.key: None for each in self.states[name].warnings}}
        return spec

    def line(self, name: Any, key: Any = None) -> int | None:
        """Return the line of a job's key, or else of the job."""
        path = self.origins.get((name, key)) or self.origins.get((name,)) or (*self.path, name, key)
        return self.outer_line or self.document.line(*path)

    def unquoted(self) -> Iterator[tuple[Any, Any, Unquoted]]:
        """Yield the name, key (None for a bare value) and kind of each `Unquoted` scalar."""
        found = self.document.find_unquoted(self.specs)
        return iter({(name, (*keys, None)[0], kind): None for (name, *keys), kind in found})


@attrs.frozen(kw_only=True, repr=False)
class Host:
    """The facts outside a schedule that decide what Salt does with it."""

    functions: Functions | None
    whens: dict[str, Any]
    loop_interval: object = 1
    is_master: bool = False
    # The aliases that stand only under a top-level `whens` in config, where Salt does not look.
    misplaced_whens: frozenset[str] = frozenset()


def texts_in(value: object) -> Iterator[str]:
    """Yield each string in plain data, keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from texts_in(item)


def fails(code: str, key: Any, message: str, hint: str) -> Problem:
    """Report that Salt cannot read a job, never runs it, or stops other jobs because of it.

    As with `differs` and `remark`, the linter adds the job and the line.
    """
    return problem("error", code, message, hint, key=key)


def differs(code: str, key: Any, message: str, hint: str) -> Problem:
    """Report that Salt runs a job, but not as it was meant."""
    return problem("warning", code, message, hint, key=key)


def remark(code: str, key: Any, message: str, hint: str) -> Problem:
    """Report a harmless habit of Salt's."""
    return problem("note", code, message, hint, key=key)


def is_job(value: Any) -> bool:
    """Tell whether `value` has both a function and a trigger, and so is surely a job."""
    return looks_like_job(value) and any(key in value for key in (*TRIGGER_KEYS, "run_on_start"))
