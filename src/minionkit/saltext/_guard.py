"""The guard, which makes Salt's schedule module refuse a job that Salt could never run.

`schedule.add`, `schedule.modify` and the `schedule.present` state all build their job with
`build_schedule_item`, so wrapping that one function covers them. The state is wrapped as well,
only because it ignores a refusal under `test=True`.
"""

import functools
import inspect
import json
import logging
import os
import shlex
from collections.abc import Mapping
from typing import Any

import salt.syspaths
import salt.version
from salt.utils.args import yamlify_arg

from minionkit import UsageError
from minionkit.saltext._options import read_options

_log = logging.getLogger(__name__)

_BUILDER = "build_schedule_item"
_CALL_OPTIONS = ("test", "persist", "offline")
_AS_KEYWORD = {"args": "job_args", "kwargs": "job_kwargs"}
_REFUSED = "Job {} was refused, because Salt could never run it."

Spec = dict[str, Any]


def install(module: dict[str, Any], opts: Mapping[str, Any]) -> None:
    """Wrap the builder in the namespace of Salt's schedule module, if the guard is switched on.

    Raises:
        UsageError: An option is wrong, or the module is not built as the guard expects.
    """
    if not read_options(opts)["guard"]:
        return
    if not _fits(module):
        raise UsageError(f"it does not fit the schedule module of Salt {salt.version.__version__}")
    build = module[_BUILDER]

    @functools.wraps(build)
    def guarded(name: str, **kwargs: Any) -> Any:
        try:
            refusal = _refusal(module, name, kwargs)
        except Exception:
            _log.exception("The schedule guard failed, and leaves job %r to Salt", name)
            refusal = None
        if refusal:
            return {"result": False, "changes": {}, "comment": refusal}
        return build(name, **kwargs)

    module[_BUILDER] = guarded


def install_in_states(module: dict[str, Any], opts: Mapping[str, Any]) -> None:
    """Make a dry run of `schedule.present` fail where a real one would, if the guard is on."""
    if not read_options(opts)["guard"]:
        return
    present = module["present"]

    @functools.wraps(present)
    def guarded(name: str, **kwargs: Any) -> Any:
        result = present(name, **kwargs)
        if str(result.get("comment")).startswith(_REFUSED.format(name)):
            result.update(result=False, changes={})
        return result

    module["present"] = guarded


def _fits(module: Mapping[str, Any]) -> bool:
    build, callers = module.get(_BUILDER), [module.get("add"), module.get("modify")]
    return (
        inspect.isfunction(build)
        and str(inspect.signature(build)) == "(name, **kwargs)"
        and all(inspect.isfunction(each) and _BUILDER in each.__code__.co_names for each in callers)
    )


def _refusal(module: Mapping[str, Any], name: str, kwargs: Spec) -> str | None:
    """Return why the job is refused, or None if Salt can run it."""
    from minionkit.formats import sls_problems  # late: most calls to the module add no job
    from minionkit.saltext._audit import context_of, describe

    options = {key: kwargs[key] for key in _CALL_OPTIONS if key in kwargs}
    spec = {key: kwargs[key] for key in kwargs if key not in options and not key.startswith("__")}
    jobs = functools.partial(
        module["list_"], show_all=True, return_yaml=False, offline=options.get("offline")
    )
    # An offline schedule.modify merges into the saved job.
    saved = _as_keywords(jobs().get(name, {})) if options.get("offline") else {}
    state = {name: {"schedule.present": [{key: value} for key, value in (saved | spec).items()]}}
    problems = sls_problems(state, **context_of(module))
    if not (errors := [each for each in problems if each["severity"] == "error"]):
        return None
    lines = [_REFUSED.format(name), *map(describe, errors)]
    if corrected := errors[0]["suggestion"]:
        kept = {key for key in saved if key not in spec and saved[key] == corrected.get(key)}
        changed = {key: value for key, value in corrected.items() if key not in kept}
        # Salt logs a state's comment, so arguments go only to whoever has just typed them.
        is_typed = kwargs.get("__pub_fun") in ("schedule.add", "schedule.modify")
        if is_typed or changed.keys().isdisjoint(_AS_KEYWORD.values()):
            action = "schedule.modify" if name in jobs() else "schedule.add"
            keywords = [f"{key}={_word(value)}" for key, value in {**changed, **options}.items()]
            command = [*_program(module["__opts__"]), action, _word(name), *keywords]
            lines.append(f"Corrected command: {shlex.join(command)}")
        else:
            lines.append("minionkit.check_sls with show_args=True shows the corrected job.")
    elif kwargs.get("__pub_fun") == "schedule.modify" and not options.get("offline"):
        lines.append("schedule.modify keeps only the old job's function, so repeat its other keys.")
    return "\n".join(lines)


def _as_keywords(spec: Spec) -> Spec:
    return {_AS_KEYWORD.get(key, key): value for key, value in spec.items()}


def _program(opts: Mapping[str, Any]) -> list[str]:
    if opts.get("__cli") != "salt-call":
        return ["salt", opts["id"]]
    folder = os.path.dirname(opts["conf_file"])
    config = [] if folder == salt.syspaths.CONFIG_DIR else ["-c", folder]
    return ["salt-call", *config, *(["--local"] if opts.get("local") else [])]


def _word(value: object) -> str:
    """Spell a value so that Salt's command line reads it back unchanged."""
    if isinstance(value, str) and value.isprintable() and yamlify_arg(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
