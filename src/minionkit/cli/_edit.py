"""`minionkit add`, `remove`, `pause` and `resume`: edit a store that a live agent may follow."""

import difflib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from minionkit._messages import quoted
from minionkit._yaml import read_word, write_word
from minionkit.cli._console import Console
from minionkit.cli._inputs import is_missing
from minionkit.cli._problems import show, show_correction
from minionkit.cli._salt_minion import refuse_if_running
from minionkit.errors import UsageError
from minionkit.formats._lint import may_hold_secrets
from minionkit.jobs import InvalidJob, Schedule
from minionkit.scheduler import Scheduler
from minionkit.store import Changes, Conflict, JobNotFound, ScheduleStore, StoreError
from minionkit.store._internal import NEVER_WRITTEN

_DONE = {"add": "added", "remove": "removed", "pause": "paused", "resume": "resumed"}
_IN_SALT = {"add": "add", "remove": "delete", "pause": "disable_job", "resume": "enable_job"}
_WORD = re.compile(r"([^\d\W][\w.-]*)=(?!=)(.*)", re.DOTALL)  # as Salt's command line splits one
_ATTEMPTS = 50  # each failure means that another writer succeeded


def run(options: Namespace, out: Console, err: Console) -> bool:
    """Make one edit. Failure changes nothing."""
    path, name = options.file, options.name
    spec = _spec(options) if options.command == "add" else None
    refuse_if_running(path, _salt_words(options, spec or {}))
    store = ScheduleStore(path, whens=dict(options.whens))
    is_new = is_missing(store, path, may_create=spec is not None)
    try:
        if is_new and not options.dry_run:
            _edit(store, options, spec, dry_run=True)  # a refused job creates nothing
            _create_for_folders_owner(path)
        changes, sources = _edit(store, options, spec, dry_run=options.dry_run)
    except InvalidJob as error:
        _show_refusal(error, options, out, err)
        return False
    if options.json:
        outcome = {"changed": bool(changes), "created": is_new, "dry_run": options.dry_run}
        out.json({"ok": True, "file": path, "job": name, **outcome, "problems": changes.warnings})
        return True
    for warning in changes.warnings:
        show(err, path, warning)
    out.line(_outcome(options, changes, sources, is_new))
    if options.command in ("add", "resume"):
        schedule = store.read()
        job = None if options.dry_run else schedule.jobs.get(name)
        if not schedule.settings.enabled:
            out.line("The whole schedule is switched off, so no job runs.")
        elif spec is not None and job and not job.enabled:
            out.line("It is paused, so it does not run until 'minionkit resume'.")
        elif job and (why_idle := _why_idle(Schedule({name: job}, schedule.settings), name)):
            out.line(f"It has no run ahead: {why_idle}.")
    return True


def _why_idle(schedule: Schedule, name: str) -> str | None:
    scheduler = Scheduler()
    scheduler.update(schedule)
    return scheduler.status(name).why_idle


def _spec(options: Namespace) -> dict[str, Any]:
    """The job to add. The options of Salt's own `schedule.add` are no part of it."""
    if _WORD.fullmatch(options.name):
        raise UsageError(f"the job's name must come before {quoted(options.name)}")
    spec: dict[str, Any] = {}
    for word in options.words:
        if not (found := _WORD.fullmatch(word)):
            raise UsageError(
                f"{quoted(word)} is not like key=value; put a value that has spaces in quotes, "
                "as in when='Monday 5pm'"
            )
        key, text = found.groups()
        if key in spec:
            raise UsageError(f"{key} is given twice; give several values as a list, [a, b]")
        spec[key] = read_word(text)
        if spec[key] == text and text.startswith(("[", "{")):
            raise UsageError(
                f"the value of {key} starts like a list or a mapping, but is not valid YAML; check "
                f"its brackets, quotes and repeated keys, and quote the word: \"{key}=['a', 'b']\""
            )
    spec.pop("offline", None)
    if not spec.pop("persist", True):
        raise UsageError("a store keeps every job, so leave out persist")
    if spec.pop("test", False):
        options.dry_run = True
    return spec


def _salt_words(options: Namespace, spec: dict[str, Any]) -> Iterator[str]:
    """The same edit as a call of Salt's. The job's arguments may be secret, so are left out."""
    yield "schedule." + ("modify" if spec and options.replace else _IN_SALT[options.command])
    yield options.name
    for key, value in spec.items():
        if key.removeprefix("job_") in ("args", "kwargs"):
            yield f"job_{key.removeprefix('job_')}=..."
        elif isinstance(value, str) and ":" in value:  # Salt reads a bare 17:00 as a number
            yield f"{key}={json.dumps(value)}"
        else:
            yield f"{key}={write_word(value)}"


def _create_for_folders_owner(path: str) -> None:
    """A store keeps a file's owner, but a new file of root's would lock the agent out."""
    if sys.platform == "win32" or os.geteuid() != 0:
        return
    target = os.path.realpath(path)
    try:
        folder = os.stat(os.path.dirname(target))
        if folder.st_uid != 0:
            with tempfile.NamedTemporaryFile(dir=os.path.dirname(target), buffering=0) as file:
                file.write(NEVER_WRITTEN)
                os.fchown(file.fileno(), folder.st_uid, folder.st_gid)
                os.fsync(file.fileno())
                with suppress(FileExistsError):  # the agent came first
                    os.link(file.name, target)
    except OSError as error:
        raise StoreError(f"cannot create {path}: {error.strerror}") from error


def _edit(
    store: ScheduleStore, options: Namespace, spec: dict[str, Any] | None, *, dry_run: bool
) -> tuple[Changes, tuple[str, ...]]:
    """Return what the edit did, and the sources that had the job before it."""
    name = options.name
    for _ in range(_ATTEMPTS):
        schedule = store.read()
        sources = schedule.sources(name)
        if spec is None and not sources:
            if close := difflib.get_close_matches(name, schedule.jobs, 1):
                raise JobNotFound(
                    f"there is no job named {quoted(name)}; did you mean {quoted(close[0])}?"
                )
        elif spec is not None and sources and not options.replace:
            effect = "replace" if sources[0] in ("local", "internal") else "hide"
            raise StoreError(
                f"{quoted(name)} already exists, from the source {quoted(sources[0])}; choose "
                f"another name, or {effect} it with --replace"
            )
        # Only a check that the name is free can go stale. The other edits check for themselves.
        expected = None if spec is None or options.replace else schedule.revision
        with suppress(Conflict):
            with store.transaction(expected=expected, dry_run=dry_run) as writes:
                if spec is None:
                    getattr(writes, options.command)(name)
                else:
                    writes.put(name, spec)
            return writes.changes, sources
    raise Conflict(f"other writers kept changing {options.file}, so nothing was written; try again")


def _outcome(options: Namespace, changes: Changes, sources: tuple[str, ...], is_new: bool) -> str:
    job = quoted(options.name)
    if not changes:
        state = {"add": "is already as given", "pause": "is already paused"}
        return f"Nothing to change: {job} {state.get(options.command, 'is not paused')}."
    done = "replaced" if options.command == "add" and changes.changed else _DONE[options.command]
    text = f"Would have {done}" if options.dry_run else done.capitalize()
    text += f" {job} in {'the new file ' if is_new else ''}{options.file}."
    if options.command == "remove" and sources[1:]:
        text += f" The job of that name from {quoted(sources[1])} takes its place."
    elif options.command == "add" and changes.shadowed:
        text += f" It hides the job of that name from {quoted(sources[-1])}."
    return text


def _show_refusal(error: InvalidJob, options: Namespace, out: Console, err: Console) -> None:
    spec = next((each.suggestion for each in error.problems if each.suggestion), None)
    show_args = options.show_args or (out if options.json else err).is_terminal
    is_withheld = spec is not None and not show_args and may_hold_secrets(spec)
    command = None if spec is None or is_withheld else _corrected_command(spec, options)
    if options.json:
        correction = {"correction": command, "withheld": is_withheld}
        out.json({"ok": False, "error": str(error), "problems": error.problems, **correction})
        return
    for problem in error.problems:
        show(err, options.file, problem)
    if is_withheld:
        show_correction(err, None)
    elif command and command.encode(err.encoding, "replace").decode(err.encoding) == command:
        show_correction(err, f"  {command}")
        err.line()
    err.line("Nothing was changed.")


def _corrected_command(spec: Mapping[str, Any], options: Namespace) -> str | None:
    """The command that adds the suggested job, or None if there is none that can be pasted."""
    if not all(_WORD.fullmatch(f"{key}=") for key in spec):
        return None
    flags = ["--replace"] * options.replace + ["--dry-run"] * options.dry_run
    flags += ["--json"] * options.json + [f"--when={alias}={time}" for alias, time in options.whens]
    if options.file.startswith("-") or options.name.startswith("-"):
        flags.append("--")
    words = ["minionkit", "add", *flags, options.file, options.name]
    words += [f"{key}={write_word(value)}" for key, value in spec.items()]
    command = subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
    return command if command.isprintable() else None
