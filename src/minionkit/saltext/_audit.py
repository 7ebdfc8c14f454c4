"""Gathers what a minion knows of its schedule, and has the library judge it."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import salt.utils.yaml
import yaml

from minionkit.formats import salt_problems

Found = dict[str, Any]  # a problem, as `salt_problems` returns it
Dunders = Mapping[str, Any]  # the globals of a module that Salt has loaded

_SEVERITIES = ("error", "warning", "note")
# The parts of Salt's render errors that say where the fault is, and quote no value.
_WHERE = re.compile(
    r"SLS '[\w.:/-]+'|Specified SLS [\w./-]+ in saltenv [\w./-]+ is not available"
    r"|Jinja variable '\w+' is undefined|Jinja syntax error|\bline \d+"
)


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


def plain(value: Any) -> Any:
    """Copy Salt's own kinds of mapping and list, which mask or share their content."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def describe(problem: Found) -> str:
    """Return a problem as one line."""
    key = f"{problem['key']}: " if problem["key"] else ""
    return f"{key}{problem['message']}; {problem['hint']} [{problem['code']}]"


def places_of(errors: Iterable[object]) -> list[str]:
    """Cut Salt's render errors down to files and lines, since they quote the file's text."""
    heads = (re.split(r"\n---\n|\nTraceback ", str(error))[0] for error in errors)
    return [", ".join(places) for head in heads if (places := _WHERE.findall(head))]


def report(problems: Iterable[Found], *, show_args: bool) -> dict[str, Any]:
    """Return the result of a check, with errors first. Only errors make it false."""
    fields = ["severity", "source", "job", "key", "message", "hint", "code"]
    fields += ["suggestion"] if show_args else []
    ordered = sorted(problems, key=lambda each: _SEVERITIES.index(each["severity"]))
    return {
        "result": all(each["severity"] != "error" for each in ordered),
        "problems": [{field: each.get(field) for field in fields} for each in ordered],
    }


def schedule_problems(dunders: Dunders, pillar: Mapping[str, Any]) -> Iterator[Found]:
    """Yield the problems of the minion's own jobs and those of `pillar`, each with its source."""
    opts, context = dunders["__opts__"], context_of({**dunders, "__pillar__": pillar})
    own, given = _as_written(opts.get("schedule", {})), _as_written(pillar.get("schedule", {}))
    main = Path(opts["conf_file"])
    saved = main.parent / os.path.dirname(opts["default_include"]) / "_schedule.conf"
    files: dict[Path, dict[str, Any]] = {}
    for path in [main, *sorted(map(Path, glob.glob(str(main.parent / opts["default_include"]))))]:
        try:
            files[path] = _read_schedule(path)
        except (OSError, yaml.YAMLError) as error:  # its text may quote arguments
            yield _unreadable(path, type(error).__name__)
    if (renamed := saved.with_suffix(".confYAMLError")).exists():
        yield _set_aside(renamed)
    if isinstance(own, dict):
        # Each time that it signs in again, a minion copies pillar's jobs in among its own.
        copies = _jobs(dunders["__pillar__"].get("schedule"))
        own = {name: job for name, job in own.items() if name not in copies or job != copies[name]}
        own = {**files.get(saved, {}), **own}  # a job that is only there loads at the next start
        yield from (_overridden(name) for name in _jobs(given) if name in own)
        yield from (_not_loaded(name, main) for name in files.get(main, ()) if name not in own)
    sources = {name: str(path) for path, jobs in files.items() for name in jobs}  # the last wins
    for each in salt_problems(own, **context):
        yield {**each, "source": sources.get(each["job"] or each["key"], "config")}
    for each in salt_problems(given, **context, pillar=True):
        yield {**each, "source": "pillar"}


def empty_environment(name: str) -> Found:
    """Return the warning for a pillar environment that gave nothing, as a misspelt one does."""
    message = f"environment '{name}' has no pillar for this minion, so none was checked"
    return _problem("warning", "no-schedule", "pillar", message, "check its name and its top file")


def _as_written(schedule: object) -> Any:
    """Copy a schedule, without Salt's internal jobs and the state that it keeps in each job."""
    if not isinstance(schedule, Mapping):
        return schedule
    return {
        name: {key: value for key, value in job.items() if not str(key).startswith("_")}
        if isinstance(job, dict)
        else job
        for name, job in plain(schedule).items()
        if not str(name).startswith("__")
    }


def _jobs(schedule: object) -> dict[str, Any]:
    return _as_written(schedule) if isinstance(schedule, Mapping) else {}


def _read_schedule(path: Path) -> dict[str, Any]:
    # Not with Salt's config loader, which renames a file that it cannot parse.
    content = salt.utils.yaml.safe_load(path.read_bytes()) if path.exists() else None
    return _jobs(content.get("schedule")) if isinstance(content, Mapping) else {}


def _unreadable(path: Path, cause: str) -> Found:
    message = f"Salt cannot load this file ({cause}), so its jobs are lost at the next start"
    return _problem("error", "salt-file", path, message, "run `minionkit check` on the file")


def _set_aside(path: Path) -> Found:
    message = "Salt could not parse _schedule.conf, so it renamed it and dropped its jobs"
    return _problem("warning", "salt-file", path, message, "add them again, and delete this file")


def _overridden(name: str) -> Found:
    message = "the minion has its own entry of this name, which Salt uses in place of this one"
    hint = "rename one; if the minion's is an old copy of this, remove it with schedule.delete"
    return {**_problem("warning", "shadowed", "pillar", message, hint), "job": str(name)}


def _not_loaded(name: str, path: Path) -> Found:
    message = "the minion lacks this entry: any included file's schedule replaces this file's"
    hint = "move it to a file beside _schedule.conf, and restart the minion"
    return {**_problem("warning", "shadowed", path, message, hint), "job": str(name)}


def _problem(severity: str, code: str, source: Path | str, message: str, hint: str) -> Found:
    verdict = {"severity": severity, "code": code, "source": str(source)}
    return {**verdict, "message": message, "hint": hint}
