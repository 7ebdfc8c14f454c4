"""The job: an immutable value that is always valid, and the ways to make one."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import attrs

from minionkit.errors import UsageError
from minionkit.jobs._data import EMPTY_DICT, EMPTY_LIST, exact
from minionkit.jobs._functions import Functions
from minionkit.jobs._keys import KEYS_OF_FIELD, KNOWN, LENIENT, RETRY_DELAY, Fields, plain
from minionkit.jobs._never_runs import Gate, filter_gates
from minionkit.jobs._other_keys import not_a_job, setting_meant
from minionkit.jobs._problems import InvalidJob, Problem, as_text, kind, problem
from minionkit.jobs._repair import with_suggestions
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.moment import Moment
from minionkit.jobs._times.triggers import Every, Once, OnStart, Splay, Trigger, in_largest_unit
from minionkit.jobs._times.window import Window
from minionkit.jobs._validate import Whens, check_name, read_job

INTERNAL_PREFIX = "__"  # begins the name of one of the agent's own jobs
SALT_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"  # the default of `once_fmt` in Salt


def _any_spelling(value: Any) -> Any:
    """Tell type checkers that an argument may be spelt as in a spec, such as `after="5pm"`."""
    return value


@attrs.frozen(repr=False, kw_only=True, slots=False)
class Job:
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

    name: str = attrs.field(kw_only=False)
    function: str = attrs.field(kw_only=False)
    trigger: Trigger = attrs.field(kw_only=False)
    args: Sequence[Any] = attrs.field(default=EMPTY_LIST, eq=exact)
    kwargs: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact)
    group: str | None = None
    enabled: bool = True
    dry_run: bool = False
    maxrunning: int = 1
    run_on_start: bool | None = None
    splay: Splay | None = attrs.field(default=None, converter=_any_spelling)
    range: Window | None = None
    skip_during_range: Window | None = None
    run_after_skip_range: bool = False
    after: Moment | None = attrs.field(default=None, converter=_any_spelling)
    until: Moment | None = attrs.field(default=None, converter=_any_spelling)
    run_explicit: tuple[Moment, ...] = attrs.field(default=(), converter=_any_spelling)
    skip_explicit: tuple[Moment, ...] = attrs.field(default=(), converter=_any_spelling)
    timezone: str | None = attrs.field(default=None, converter=_any_spelling)
    catch_up: bool = False
    timeout: float | None = None
    max_late: float | None = None
    retries: int = 0
    retry_delay: float = RETRY_DELAY
    jid_include: bool = True
    return_job: bool | Literal["nocache"] = True
    returner: tuple[str, ...] = attrs.field(default=(), converter=_any_spelling)
    return_config: str | None = None
    return_kwargs: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact)
    metadata: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact)
    extra: Mapping[str, Any] = attrs.field(default=EMPTY_DICT, eq=exact)
    warnings: tuple[Problem, ...] = attrs.field(default=(), eq=False, init=False)

    def __attrs_pre_init__(self) -> None:
        # __init__ sets every field. In the table of keys that jobs share, that would enlarge all.
        object.__setattr__(self, "__dict__", {})

    def __attrs_post_init__(self) -> None:
        """Check the arguments as a spec, and replace them with the values that were read."""
        if not isinstance(self.trigger, Trigger):
            message = f"a trigger is Every, Cron, When, Once or OnStart, not {kind(self.trigger)}"
            hint = "pass one, such as Every(minutes=5)"
            raise InvalidJob([problem("error", "no-trigger", message, hint, self.name)])
        if not isinstance(self.extra, Mapping) or self.extra.keys() & (KNOWN - LENIENT):
            raise UsageError("extra must be a mapping, and hold only keys that a job does not know")
        fields, problems = _check_spec(self.name, self._spec())
        if fields is None:
            raise InvalidJob(problems)
        object.__setattr__(self, "__dict__", fields)

    @property
    def internal(self) -> bool:
        """Whether this is one of the agent's own jobs, whose names begin with two underscores."""
        return self.name.startswith(INTERNAL_PREFIX)

    def to_spec(self) -> dict[str, Any]:
        """Return the job as plain, JSON-safe data with no defaults. It parses to an equal job."""
        spec: dict[str, Any] = plain(self._spec())
        for key in spec.keys() & {"run_explicit", "skip_explicit"}:
            spec[key] = [_explicit_spec(text) for text in spec[key]]
        return spec

    def _spec(self) -> dict[str, Any]:
        spec = {"function": self.function, **_trigger_spec(self.trigger)}
        for field, keys in KEYS_OF_FIELD.items():
            if (value := getattr(self, field)) != getattr(Job, field, None):
                spec[keys[0]] = value
        return spec | {key: value for key, value in self.extra.items() if key not in spec}

    def __repr__(self) -> str:
        return f"<Job {self.name!r}: {self.function}, {self.trigger}>"  # arguments may be secret


# A job stores only the fields that its spec gives, and finds the defaults on its class. Most specs
# have a few keys, so this makes a job quicker to build, and about half the size.
for _field in attrs.fields(Job):
    if _field.default is not attrs.NOTHING:
        setattr(Job, _field.name, _field.default)


def job_from(fields: Fields) -> Job:
    """Make a job of fields that have been checked."""
    job = object.__new__(Job)
    for field, value in fields.items():  # one by one, so that all jobs share one table of keys
        object.__setattr__(job, field, value)
    return job


def _trigger_spec(trigger: Trigger) -> dict[str, Any]:
    if isinstance(trigger, Every):
        return in_largest_unit(trigger.seconds)
    if isinstance(trigger, Cron):
        return {"cron": trigger.expression}
    if isinstance(trigger, Once):
        return {"once": trigger.moment}
    if isinstance(trigger, OnStart):
        return {"run_on_start": True}
    return {"when": trigger.moments if trigger.moments[1:] else trigger.moments[0]}


def _explicit_spec(time: str) -> dict[str, str]:
    """Spell one explicit time. Salt raises on an entry that has no `time_fmt`."""
    fits = len(time) == len("2030-01-01T00:00:00")
    return {"time": time, "time_fmt": SALT_TIME_FORMAT} if fits else {"time": time}


def gates(job: Job) -> dict[str, Gate]:
    """Return the windows that limit a job's runs, by key, in the order that they are applied."""
    return filter_gates(vars(job))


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


def check_options(functions: object, whens: object) -> None:
    """Refuse a `functions` or `whens` argument of the wrong type."""
    if isinstance(functions, str | bytes) or not isinstance(functions, Collection | None):
        wanted = "functions must be a collection of names, or map names to callables"
        raise UsageError(f"{wanted}, but this is {kind(functions)}")
    if whens is not None and not isinstance(whens, Mapping):
        raise UsageError(f"whens must map aliases to times, but this is {kind(whens)}")


def check_job(
    name: object,
    spec: object,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
    line: int | None = None,
) -> tuple[Job | None, tuple[Problem, ...]]:
    """Return the job, or None if it is refused, and its problems, errors first.

    A spec from a file has the attribute `lines`, which maps its keys to their lines. A problem
    with no such key gets `line`.
    """
    same = spec if isinstance(spec, Job) and spec.name == name else None
    if same and functions is None:
        return same, same.warnings
    given = spec.to_spec() if isinstance(spec, Job) else spec
    fields, problems = _check_spec(name, given, functions, whens, line)
    if same and problems == same.warnings:
        return same, problems
    return None if fields is None else job_from(fields), problems


def _check_spec(
    name: object,
    spec: object,
    functions: Functions | None = None,
    whens: Whens = None,
    line: int | None = None,
) -> tuple[Fields | None, tuple[Problem, ...]]:
    """Validate a spec and, if it has problems, repair it. Return its fields and its problems."""
    fields, problems = read_job(spec, name, functions, whens)
    fields["name"], of_name = as_text(name), check_name(name)
    if not (problems or of_name):
        return fields, ()
    if setting_meant(name, spec):
        problems = [not_a_job(name, spec)]
    else:
        check = functools.partial(read_job, name=name, functions=functions, whens=whens)
        problems = with_suggestions(problems, spec, check, functions or ())
    problems = sorted(of_name + problems, key=lambda each: each.severity != "error")
    job, lines = fields["name"], getattr(spec, "lines", {})
    found = tuple(attrs.evolve(each, job=job, line=lines.get(each.key, line)) for each in problems)
    return None if found[0].severity == "error" else fields | {"warnings": found}, found
