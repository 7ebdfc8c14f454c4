"""The job: an immutable value that is always valid, and the ways to make one."""

from collections.abc import Collection, Mapping
from typing import Any, SupportsIndex

import attrs

from minionkit.errors import UsageError
from minionkit.jobs._frozen import EMPTY_DICT, exact
from minionkit.jobs._keys import INTERNAL_PREFIX, KEY_OF_FIELD, KEYS, KNOWN, JobFields
from minionkit.jobs._problems import InvalidJob, Problem, kind, problem
from minionkit.jobs._settings import Settings
from minionkit.jobs._times.triggers import Trigger
from minionkit.jobs._to_spec import explicit_spec, plain, trigger_spec
from minionkit.jobs._validate.entry import check_entry
from minionkit.jobs._validate.signature import Functions, check_call

_set = object.__setattr__
_RESERVED = KNOWN - {name for name, key in KEYS.items() if key.lenient}


# No slots: an instance holds only the fields that differ from the defaults, which are on the class.
@attrs.frozen(slots=False, repr=False)
class Job(JobFields):
    """A function, its arguments, and when to call it. It is deeply immutable, and hashable.

    The options are the keys of a spec, under the same rules. Use `attrs.evolve` to change one.
    Pickles are for passing jobs between processes, not for storage.

    Attributes:
        name: The job's name in its schedule.
        function: The name of the function to call.
        trigger: An `Every`, `Cron`, `When`, `Once` or `OnStart`.
        group: Salt's `name` key. Jobs of one group share `maxrunning`.
        extra: The keys that minionkit does not know.
        warnings: The problems that did not refuse the job.

    Raises:
        InvalidJob: An option is bad.
    """

    extra: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact, kw_only=True)
    warnings: tuple[Problem, ...] = attrs.field(default=(), eq=False, init=False)

    def __attrs_pre_init__(self) -> None:
        # CPython sizes instances by the attribute names that they share. __init__ sets all the
        # fields, so it gets a scratch dict, which __attrs_post_init__ replaces with a shared one.
        _set(self, "__dict__", {})

    def __attrs_post_init__(self) -> None:
        """Check the arguments as a spec, and replace them with the values that were read."""
        given, spec = vars(self), {}
        for field, key in KEY_OF_FIELD.items():
            value, default = given.pop(field), KEYS[key].default
            if value is not default and (type(value) is not type(default) or value != default):
                spec[key] = value
        name, extra = given.pop("name"), given.pop("extra")
        fields, warnings = _check_typed(name, spec, self.trigger, extra)
        del given["warnings"], given["trigger"]  # what is left are the fields of a subclass
        _set(self, "__dict__", vars(_assemble(name, fields | given, warnings)))

    @property
    def internal(self) -> bool:
        """Whether this is one of the agent's own jobs, whose names begin with two underscores."""
        return self.name.startswith(INTERNAL_PREFIX)

    def to_spec(self) -> dict[str, Any]:
        """Return the job as plain, JSON-safe data with no defaults. It parses to an equal job."""
        spec = {"function": self.function, **trigger_spec(self.trigger)}
        fields = vars(self)
        for field, key in KEY_OF_FIELD.items():
            if field in fields and (value := fields[field]) != KEYS[key].default:
                explicit = KEYS[key].kind == "times"
                spec[key] = [explicit_spec(each) for each in value] if explicit else plain(value)
        return spec | plain(self.extra) if self.extra else spec

    def __repr__(self) -> str:
        return f"<Job {self.name!r}: {self.function}, {self.trigger}>"  # arguments may be secret

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if type(self) is not Job:  # a spec would lose the subclass
            return super().__reduce_ex__(protocol)
        return parse_job, (self.name, self.to_spec()), {"warnings": self.warnings}


for _field in attrs.fields(Job):
    if _field.default is not attrs.NOTHING:
        setattr(Job, _field.name, _field.default)
Job.__match_args__ = tuple(each.name for each in attrs.fields(Job) if each.init)  # type: ignore[misc,assignment]


def _check_typed(
    name: object, spec: dict[str, Any], trigger: object, extra: object
) -> tuple[dict[str, Any], tuple[Problem, ...]]:
    """Return the fields and warnings for the arguments of `Job()`, or raise InvalidJob."""
    if not isinstance(trigger, Trigger):
        message = f"the trigger must be Every, Cron, When, Once or OnStart, not {kind(trigger)}"
        hint, job = "pass one, such as Every(minutes=5)", name if isinstance(name, str) else None
        raise InvalidJob([problem("error", "no-trigger", message, hint, job)])
    if not isinstance(extra, Mapping) or not _RESERVED.isdisjoint(extra):
        raise UsageError("extra must be a mapping, and hold only keys that a job does not know")
    fields, problems = check_entry(name, {**spec, **trigger_spec(trigger), **extra, **spec})
    if fields is None:
        raise InvalidJob(problems)
    return fields, problems


def _assemble(name: Any, fields: dict[str, Any], warnings: tuple[Problem, ...]) -> Job:
    """Make a job from fields that have been checked already."""
    job = object.__new__(Job)
    _set(job, "name", name if type(name) is str else str.__str__(name))
    for field, value in fields.items():
        _set(job, field, value)
    if warnings:
        _set(job, "warnings", warnings)
    return job


def with_settings(job: Job, settings: Settings) -> Job:
    """Return the job as it runs under `settings`: its own splay and skip window, or else theirs.

    It is disabled if the schedule is.
    """
    changes: dict[str, Any] = {} if settings.enabled else {"enabled": False}
    if settings.splay and not job.splay:
        changes["splay"] = settings.splay
    if settings.skip_during_range and not job.skip_during_range:
        changes["skip_during_range"] = settings.skip_during_range
    return _assemble(job.name, vars(job) | changes, job.warnings) if changes else job


def parse_job(
    name: str,
    spec: Mapping[str, Any] | Job,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> Job:
    """Validate a spec, and return the job that it describes.

    Args:
        name: The job's name.
        spec: A mapping of Salt's schedule keys, or a `Job`.
        functions: The names that jobs may call. If it maps them to callables, the arguments are
            checked against their signatures too. A decorator that supplies arguments itself
            should set `__signature__`.
        whens: Maps aliases to times, as Salt's `whens` in pillar or grains does.

    Returns:
        The job. Its warnings are in `Job.warnings`.

    Raises:
        InvalidJob: The job could not run. It holds all the problems.
    """
    check_options(functions, whens)
    job, problems = check_job(name, spec, functions=functions, whens=whens)
    if job is None:
        raise InvalidJob(problems)
    return job


parse_job.__module__ = "minionkit.jobs"  # so that a pickle names no private module


def check_options(functions: object, whens: object) -> None:
    """Refuse a `functions` or `whens` argument of the wrong type."""
    if functions is not None and (
        isinstance(functions, str | bytes) or not isinstance(functions, Collection)
    ):
        raise UsageError(
            f"functions must be a collection of names, or map names to callables, "
            f"but this is {kind(functions)}"
        )
    if whens is not None and not isinstance(whens, Mapping):
        raise UsageError(f"whens must map aliases to times, but this is {kind(whens)}")


def check_job(
    name: object,
    spec: object,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
) -> tuple[Job | None, tuple[Problem, ...]]:
    """Return the job, or None if it is refused, and all of its problems."""
    if not isinstance(spec, Job):
        fields, problems = check_entry(name, spec, functions, whens)
        return (None if fields is None else _assemble(name, fields, problems)), problems
    same_name = isinstance(name, str) and name == spec.name
    if same_name and functions is None:
        return spec, spec.warnings
    if same_name and functions and spec.function in functions:
        mismatch = check_call(spec.function, functions, spec.args, spec.kwargs)
        if not mismatch and not spec.warnings:
            return spec, ()
    job, problems = check_job(name, spec.to_spec(), functions=functions)
    return (spec if job and same_name and problems == spec.warnings else job), problems
