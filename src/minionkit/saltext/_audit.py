"""Gathers what a minion knows of its schedule, and has the library judge it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import salt.utils.yaml
import yaml

from minionkit.formats import salt_problems

Found = dict[str, Any]  # a problem, as `salt_problems` returns it
Dunders = Mapping[str, Any]  # the globals of a module that Salt has loaded

_SAVED = "_schedule.conf"
_SEVERITIES = ("error", "warning", "note")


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
    saved, faults = _read_saved(opts)
    yield from faults
    if isinstance(own, dict):
        # Each time that it signs in again, a minion copies pillar's jobs in among its own.
        current = _as_written(dunders["__pillar__"].get("schedule"))
        copies = current if isinstance(current, dict) else {}
        own = {name: job for name, job in own.items() if name not in copies or job != copies[name]}
        own = {**saved, **own}  # a job that is only in the file loads at the next start
        if isinstance(given, dict):
            yield from (_hidden(name) for name in given if name in own)
    for each in salt_problems(own, **context):
        yield {**each, "source": _SAVED if (each["job"] or each["key"]) in saved else "config"}
    for each in salt_problems(given, **context, pillar=True):
        yield {**each, "source": "pillar"}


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


def _read_saved(opts: Mapping[str, Any]) -> tuple[dict[str, Any], list[Found]]:
    """Return the jobs in `_schedule.conf`, and what is wrong with the file."""
    config = opts.get("conf_dir") or os.path.dirname(opts["conf_file"])
    path = Path(config, os.path.dirname(opts["default_include"]), _SAVED)
    faults = []
    if (renamed := path.with_name(f"{_SAVED}YAMLError")).exists():
        message = f"Salt could not parse this file, and set its jobs aside in {renamed}"
        faults.append(_problem("warning", "salt-file", message, "add them again, and delete that"))
    try:
        content = salt.utils.yaml.safe_load(path.read_bytes())
    except FileNotFoundError:
        content = None
    except (OSError, yaml.YAMLError) as error:  # its text may quote arguments
        message = f"Salt cannot load {path} ({type(error).__name__}), and will start without it"
        faults.append(_problem("error", "salt-file", message, "run `minionkit check` on the file"))
        content = None
    jobs = _as_written(content.get("schedule")) if isinstance(content, Mapping) else None
    return jobs if isinstance(jobs, dict) else {}, faults


def _hidden(name: object) -> Found:
    message = "the minion has its own entry of this name, which Salt uses in place of this one"
    hint = "rename one; if the minion's is an old copy of this, remove it with schedule.delete"
    return {**_problem("warning", "shadowed", message, hint), "source": "pillar", "job": str(name)}


def _problem(severity: str, code: str, message: str, hint: str) -> Found:
    return {"severity": severity, "code": code, "message": message, "hint": hint, "source": _SAVED}
