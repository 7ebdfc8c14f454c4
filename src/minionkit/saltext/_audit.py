"""Gathers what a minion knows of its schedule, and has the library judge it."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import salt.utils.event
from salt.exceptions import CommandExecutionError

from minionkit.formats import salt_problems
from minionkit.jobs._internal import SETTINGS
from minionkit.saltext._config_files import ConfigFiles
from minionkit.saltext._specs import as_written, entries_of, plain

Found = dict[str, Any]  # a problem, as `salt_problems` returns it
Dunders = Mapping[str, Any]  # the globals of a module that Salt has loaded
Entries = dict[str, Any]  # what stands under `schedule:`

_ASK, _ANSWER = "manage_schedule", "/salt/minion/minion_schedule_list_complete"
_SEVERITIES = ("error", "warning", "note")
# The parts of Salt's render errors that say where the fault is, and quote no value.
_WHERE = re.compile(
    r"SLS '[\w.:/-]+'|Specified SLS [\w./-]+ in saltenv [\w./-]+ is not available"
    r"|Jinja variable '\w+' is undefined|Jinja syntax error|\bline \d+"
)
# What only a minion can find out: the code, message and hint. No hint deletes a job's only copy.
_FINDINGS = {
    "unreadable": (
        "salt-file",
        "Salt cannot load this file, so its jobs are lost at the next start",
        "run `minionkit check` on the file",
    ),
    "set aside": (
        "salt-file",
        "Salt could not parse _schedule.conf, so it renamed it and dropped its jobs",
        "add them again, and delete this file",
    ),
    "dropped": (
        "salt-file",
        "the minion does not run this saved job, and will erase it when it next saves its schedule",
        "copy this file, and restart the minion before you change any job",
    ),
    "not loaded": (
        "shadowed",
        "the minion lacks this entry: any included file's schedule replaces this file's",
        "move it to a file beside _schedule.conf, and restart the minion",
    ),
    "overridden": (
        "shadowed",
        "the minion has its own entry of this name, which Salt uses in place of this one",
        "rename one of the two",
    ),
    "frozen": (
        "shadowed",
        "the minion runs an old copy of this job, which Salt made at a change of master",
        "stop the minion, take the copy out of _schedule.conf if it is there, and start it",
    ),
    "undefined": (
        "undefined-job",
        "the minion runs this job, but no pillar, config file or saved schedule.add defines it",
        "keep it with schedule.enable_job, or stop it with schedule.disable_job",
    ),
    "empty environment": (
        "no-schedule",
        "this environment has no pillar for the minion, so none was checked",
        "check its name and its top file",
    ),
}


def context_of(dunders: Dunders) -> dict[str, Any]:
    """Return the keyword arguments with which the library checks a job for this minion."""
    whens: dict[str, Any] = {}
    for data in (dunders["__grains__"], dunders["__pillar__"]):  # pillar wins
        if isinstance(data.get("whens"), Mapping):
            whens.update(plain(data["whens"]))
    return {
        "functions": dunders["__salt__"].value(),
        "whens": whens,
        "loop_interval": dunders["__opts__"]["loop_interval"],
    }


def describe(problem: Found) -> str:
    """Return a problem as one line."""
    key = f"{problem['key']}: " if problem["key"] else ""
    return f"{key}{problem['message']}; {problem['hint']} [{problem['code']}]"


def render_failure(file: str, errors: list[str], *, show_args: bool) -> Any:
    """Return the error to raise. Salt's own quote the file, so only their places are shown."""
    if show_args:
        return CommandExecutionError(f"{file} failed to render", info=errors)
    heads = (re.split(r"\n---\n|\nTraceback ", str(error))[0] for error in errors)
    places = [", ".join(found) for head in heads if (found := _WHERE.findall(head))]
    message = f"{file} failed to render. show_args=True shows Salt's errors, which quote the file"
    return CommandExecutionError(message, info=places)


def report(dunders: Dunders, problems: Iterable[Found], *, show_args: bool) -> dict[str, Any]:
    """Return the result of a check, with errors first, and set its exit code. Only errors fail."""
    fields = ["severity", "source", "job", "key", "message", "hint", "code"]
    fields += ["suggestion"] if show_args else []
    ordered = sorted(problems, key=lambda each: _SEVERITIES.index(each["severity"]))
    is_sound = all(each["severity"] != "error" for each in ordered)
    dunders["__context__"]["retcode"] = 0 if is_sound else 1
    return {
        "result": is_sound,
        "problems": [{field: each.get(field) for field in fields} for each in ordered],
    }


def schedule_problems(dunders: Dunders, pillarenv: str | None) -> Iterator[Found]:
    """Yield the problems of the minion's own jobs and those of its pillar, each with its source.

    Args:
        dunders: Those of the calling module.
        pillarenv: An environment whose pillar is checked in place of the minion's.
    """
    opts, running = dunders["__opts__"], _running_entries(dunders)
    live = _unless_failed(dunders["__pillar__"])
    if running and running.keys() & entries_of(live.get("schedule")).keys():
        # A change of master can also copy the minion's own jobs into the pillar that it holds.
        live = _render_pillar(dunders, opts["pillarenv"])
    pillar = live if pillarenv is None else _render_pillar(dunders, pillarenv)
    if pillarenv is not None and not pillar:
        yield _found("warning", "empty environment", "pillar")

    files, own = ConfigFiles(opts), as_written(opts.get("schedule", {}))
    given = as_written(pillar.get("schedule", {}))
    yield from _file_problems(files, running)
    if isinstance(own, dict):
        own, found = _own_entries(files, own, running, entries_of(live.get("schedule")))
        yield from found
        for name in entries_of(given):
            if name in own:
                yield _found("warning", "overridden", "pillar", name)

    context = context_of({**dunders, "__pillar__": pillar})
    for each in salt_problems(own, **context):
        yield {**each, "source": files.source_of(each["job"] or each["key"])}
    for each in salt_problems(given, **context, pillar=True):
        yield {**each, "source": "pillar"}


def _file_problems(files: ConfigFiles, running: Entries | None) -> Iterator[Found]:
    for path in files.unreadable:
        yield _found("error", "unreadable", path)
    if (renamed := files.saved.with_suffix(".confYAMLError")).exists():
        yield _found("warning", "set aside", renamed)
    for name in files.entries(files.saved):
        if running is not None and name not in running:
            yield _found("error", "dropped", files.saved, name)


def _own_entries(
    files: ConfigFiles, loaded: Entries, running: Entries | None, pillar: Entries
) -> tuple[Entries, list[Found]]:
    """Return the minion's own entries, and what is wrong with where they come from.

    Salt copies pillar's jobs among them at each change of master. Those copies are left out.
    """
    saved = files.entries(files.saved)
    own = {**saved, **loaded, **(running or {})}  # a job that is only saved loads at the next start
    lost = [name for name in files.entries(files.main) if name not in own]
    found = [_found("warning", "not loaded", files.main, name) for name in lost]
    unsaved = {name: job for name, job in loaded.items() if name not in saved}
    for name, job in (unsaved if running is None else running).items():
        if not isinstance(job, dict) or name in SETTINGS or files.defines(name):
            continue
        original = pillar.get(name)
        if name not in pillar:
            # A job from `schedule.add persist=False`, or typed into _schedule.conf, looks the same.
            severity = "warning" if "enabled" in job or name in saved else "error"
            found.append(_found(severity, "undefined", files.source_of(name), name))
        elif isinstance(original, dict) and original.get("function") == job.get("function"):
            del own[name]
            if not original.items() <= job.items():  # Salt adds keys
                found.append(_found("error", "frozen", "pillar", name))
    return own, found


def _running_entries(dunders: Dunders) -> Entries | None:
    """Ask the running minion for its entries that are not pillar's. None if no minion answers."""
    # `schedule.list` hides keys, and raises on the very entries that an audit is for.
    with salt.utils.event.get_event("minion", opts=dunders["__opts__"]) as bus:
        if not dunders["__salt__"]["event.fire"]({"func": "list", "where": "opts"}, _ASK):
            return None
        answer = bus.get_event(tag=_ANSWER, wait=10)
    return entries_of(answer["schedule"]) if answer else None


def _render_pillar(dunders: Dunders, pillarenv: str | None) -> Mapping[str, Any]:
    items = dunders["__salt__"]["pillar.items"]
    unmask = {"unmask": True} if "unmask" in inspect.signature(items).parameters else {}  # 3008
    return _unless_failed(items(pillarenv=pillarenv, **unmask))


def _unless_failed(pillar: Mapping[str, Any]) -> Mapping[str, Any]:
    if "_errors" in pillar:
        raise CommandExecutionError("Pillar failed to render", info=list(pillar["_errors"]))
    return pillar


def _found(severity: str, finding: str, source: object, job: object = None) -> Found:
    found = dict(zip(("code", "message", "hint"), _FINDINGS[finding], strict=True))
    return {**found, "severity": severity, "source": str(source), "job": job and str(job)}
