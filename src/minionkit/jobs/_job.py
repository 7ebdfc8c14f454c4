"""The job: an immutable value that is valid because it exists."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from minionkit.errors import UsageError
from minionkit.jobs._frozen import EMPTY_DICT, EMPTY_LIST, exact
from minionkit.jobs._keys import KEY_OF_FIELD, KEYS, KNOWN
from minionkit.jobs._problems import Finding, InvalidJob, Problem, kind
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment
from minionkit.jobs._times.triggers import Every, Once, Splay, Trigger, When
from minionkit.jobs._times.window import Window
from minionkit.jobs._to_spec import explicit_spec, plain, trigger_spec
from minionkit.jobs._validate.entry import review

Time = str | datetime.datetime | datetime.date | datetime.time | Moment

_set = object.__setattr__


# No slots: an instance holds only what differs from the defaults, which stand on the class.
@attrs.frozen(slots=False, init=False, repr=False)
class Job:
    """A function, its arguments, and when to call it.

    The options are the keys of a spec, except that Salt's `name` key is `group`, and unknown keys
    are in `extra`. They are checked by the same rules, and a bad one raises InvalidJob.
    `warnings` holds the problems that did not refuse the job. Use `attrs.evolve` to change one.
    """

    name: str
    function: str
    trigger: Trigger
    args: Sequence[Any] = attrs.field(default=EMPTY_LIST, eq=exact)
    kwargs: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact)
    group: str | None = None
    enabled: bool = True
    dry_run: bool = False
    maxrunning: int = 1
    run_on_start: bool | None = None
    splay: Splay | None = None
    range: Window | None = None
    skip_during_range: Window | None = None
    run_after_skip_range: bool = False
    after: Moment | None = None
    until: Moment | None = None
    run_explicit: tuple[Moment, ...] = ()
    skip_explicit: tuple[Moment, ...] = ()
    timezone: str | None = None
    catch_up: bool = False
    timeout: float | None = None
    jid_include: bool = True
    return_job: bool | Literal["nocache"] = True
    returner: tuple[str, ...] = ()
    return_config: str | None = None
    return_kwargs: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact)
    metadata: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact)
    extra: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact)
    warnings: tuple[Problem, ...] = attrs.field(default=(), eq=False, init=False)

    def __init__(
        self,
        name: str,
        function: str,
        trigger: Trigger,
        *,
        args: Sequence[Any] = EMPTY_LIST,
        kwargs: Mapping[str, Any] = EMPTY_DICT,
        group: str | None = None,
        enabled: bool = True,
        dry_run: bool = False,
        maxrunning: int = 1,
        run_on_start: bool | None = None,
        splay: Splay | float | None = None,
        range: Window | None = None,
        skip_during_range: Window | None = None,
        run_after_skip_range: bool = False,
        after: Time | None = None,
        until: Time | None = None,
        run_explicit: Sequence[Time] = (),
        skip_explicit: Sequence[Time] = (),
        timezone: str | datetime.tzinfo | None = None,
        catch_up: bool = False,
        timeout: float | None = None,
        jid_include: bool = True,
        return_job: bool | Literal["nocache"] = True,
        returner: str | Sequence[str] = (),
        return_config: str | None = None,
        return_kwargs: Mapping[str, Any] = EMPTY_DICT,
        metadata: Mapping[str, Any] = EMPTY_DICT,
        extra: Mapping[str, Any] = EMPTY_DICT,
    ) -> None:
        given = locals()
        options = {
            key: given[field] for field, key in _KEYS if given[field] is not KEYS[key].default
        }
        fields, problems = review(name, _as_spec(name, trigger, options, extra), None, None)
        if fields is None:
            raise InvalidJob(problems)
        _fill(self, name, fields, problems)

    @property
    def internal(self) -> bool:
        """Whether this is one of the agent's own jobs, whose names begin with two underscores."""
        return self.name.startswith("__")

    def to_spec(self) -> dict[str, Any]:
        """Return the job as plain, JSON-safe data with no defaults. It parses to an equal job."""
        spec = {"function": self.function, **trigger_spec(self.trigger)}
        for field, key in _KEYS:
            value = getattr(self, field)
            if value is KEYS[key].default:
                continue
            explicit = field in ("run_explicit", "skip_explicit")
            spec[key] = [explicit_spec(each) for each in value] if explicit else plain(value)
        return spec | plain(self.extra) if self.extra else spec

    def __repr__(self) -> str:
        return f"<Job {self.name!r}: {self.function}, {self.trigger}>"  # arguments may be secret


for _field in attrs.fields(Job):
    if _field.default is not attrs.NOTHING:
        setattr(Job, _field.name, _field.default)

_KEYS = tuple((rule.field, key) for key, rule in KEYS.items() if KEY_OF_FIELD[rule.field] == key)


def _as_spec(name: str, trigger: object, options: dict[str, Any], extra: object) -> dict[str, Any]:
    """Spell a constructor's arguments as a spec, so that one set of rules judges both."""
    if not isinstance(trigger, Every | Cron | When | Once):
        message = f"the trigger must be Every, Cron, When or Once, not {kind(trigger)}"
        finding = Finding("no-trigger", None, message, "pass one, such as Every(minutes=5)")
        raise InvalidJob([finding.problem(name if isinstance(name, str) else None)])
    if not isinstance(extra, Mapping) or not KNOWN.isdisjoint(extra):
        raise UsageError("extra must be a mapping, and hold only keys that a job does not know")
    return {**options, **trigger_spec(trigger), **extra}


def _fill(job: Job, name: Any, fields: dict[str, Any], warnings: tuple[Problem, ...]) -> Job:
    _set(job, "name", name if type(name) is str else str.__str__(name))
    for field, value in fields.items():
        _set(job, field, value)
    if warnings:
        _set(job, "warnings", warnings)
    return job


def assemble(name: object, fields: dict[str, Any], warnings: tuple[Problem, ...]) -> Job:
    """Make a job from fields that have been checked already."""
    return _fill(object.__new__(Job), name, fields, warnings)
