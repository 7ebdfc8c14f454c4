"""Turns `schedule.*` states into the schedule that applying them, in order, would leave."""

import re
from collections.abc import Iterator
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._section import SaltState, Section, Shape, differs
from minionkit.formats._yaml.builder import KeyPath
from minionkit.formats._yaml.decode import MAX_BYTES, too_large
from minionkit.formats._yaml.document import YamlDocument
from minionkit.jobs import Problem
from minionkit.jobs._internal import KEYS, SETTINGS, problem

NOT_KEY_AND_VALUE = "an argument is not '- key: value'", "put a colon and a space after the key"
_FUNCTIONS = ("present", "absent", "enabled", "disabled")
# Arguments that are meant for the state system or for the call, and never reach the job.
_NOT_FOR_THE_JOB = re.compile(
    r"(require|watch|onchanges|onfail|prereq|use|listen)(_in|_any|_all|_stop)?|reload_\w+|__\w+"
    r"|names?|onlyif|unless|creates|check_cmd|cmd_opts_exclude|order|failhard|retry|parallel"
    r"|runas|runas_password|umask|fire_event|no_log|saltenv|aggregate|persist|offline|test"
)
_TAKES_MAPPING = {name for name, key in KEYS.items() if key.kind in ("mapping", "splay", "window")}


def holds_states(value: Any) -> bool:
    """Tell whether a mapping has a `schedule.*` state in it."""
    if not isinstance(value, dict):
        return False
    extended = value.get("extend")
    bodies = [*value.values(), *(extended.values() if isinstance(extended, dict) else ())]
    return any(any(_declarations(body, ("",))) for body in bodies)


def read_states(
    document: YamlDocument, value: dict[Any, Any], path: KeyPath, problems: list[Problem]
) -> Section:
    """Return the jobs of the states in `value`, and add to `problems`."""
    section = Section(Shape.STATES, {}, document, path, holder=value)
    states = [s for key, body in value.items() for s in _declarations(body, (*path, key))]
    if isinstance(value.get("extend"), dict):
        problems += _extend(states, value["extend"], (*path, "extend"), document)
    _limit_names(states, document)
    for state in states:
        for name, named in _by_name(state):
            problems += _apply(section, name, named)
    return section


def _declarations(body: Any, path: KeyPath) -> Iterator[SaltState]:
    """Find `ID: schedule.F`, `ID: {schedule.F: [...]}` and `ID: {schedule: [F, ...]}`."""
    if isinstance(body, str) and body.removeprefix("schedule.") in _FUNCTIONS and "." in body:
        yield SaltState(path, body.removeprefix("schedule."))
    for key, items in body.items() if isinstance(body, dict) else ():
        if isinstance(key, str) and key.startswith("schedule."):
            state = SaltState(path, key.removeprefix("schedule."), siblings=_without(body, key))
            yield _read(state, items, (*path, key))
        elif key == "schedule" and isinstance(items, list):
            named = [item for item in items if item in _FUNCTIONS]
            if named or path[-2:-1] == ("extend",):
                state = SaltState(path, named[0] if named else None, siblings=_without(body, key))
                yield _read(state, items, (*path, key))


def _without(mapping: dict[Any, Any], key: Any) -> dict[Any, Any]:
    return {other: value for other, value in mapping.items() if other != key}


def _read(state: SaltState, items: Any, path: KeyPath) -> SaltState:
    """Read a state's arguments: a list of one-key mappings, or one plain mapping."""
    listed = isinstance(items, list)
    for index, item in enumerate(items if listed else [items]):
        where = (*path, index) if listed else path
        if isinstance(item, dict):
            for key, value in (_nested(item, state) if listed else item).items():
                if key in state.arguments:
                    fault = f"duplicate argument {quoted(key)}", "remove one of the two"
                    state.faults.append((*fault, (*where, key)))
                state.arguments[key] = value, (*where, key)
        elif item is not None and item != state.function:
            state.faults.append((*NOT_KEY_AND_VALUE, where))
    return state


def _nested(item: dict[Any, Any], state: SaltState) -> dict[Any, Any]:
    """Move keys under `- splay:` that YAML put beside it, because they are indented too little."""
    key = next(iter(item), None)
    if len(item) < 2 or item[key] is not None or key not in _TAKES_MAPPING:
        return item
    message = f"the keys under '{key}' are not indented past it, so to Salt it is empty"
    state.warnings.append(differs("salt-spelling", key, message, "indent them two more spaces"))
    return {key: _without(item, key)}


def _extend(
    states: list[SaltState], extensions: dict[Any, Any], path: KeyPath, document: YamlDocument
) -> Iterator[Problem]:
    by_id = {state.id: state for state in states}
    for key, body in extensions.items():
        for extension in _declarations(body, (*path, key)):
            if state := by_id.get(key):
                state.function = extension.function or state.function
                state.arguments.update(extension.arguments)
                state.faults += extension.faults
                state.is_whole = False
            else:
                yield problem(
                    "warning",
                    "extends-elsewhere",
                    "this extends a state in another file, so it is no whole job and is not read",
                    "check the output of 'salt-call state.show_sls NAME --out=json' instead",
                    job=key,
                    line=document.line(*extension.path),
                )


def _limit_names(states: list[SaltState], document: YamlDocument) -> None:
    """Refuse a file that `names`, which repeats a state's arguments, makes too large."""
    size = 0
    for state in states:
        names = state.arguments.get("names", (None,))[0]
        if isinstance(names, list):
            repeated = [
                (key, value) for key, (value, _) in state.arguments.items() if key != "names"
            ]
            size += len(names) * (len(repr(repeated)) + 50 * len(state.faults))
        if size > MAX_BYTES:
            message = (
                f"'names' repeats the state's arguments past the limit of {MAX_BYTES >> 20} MiB"
            )
            raise too_large(message, document.line(*state.path))


def _by_name(state: SaltState) -> Iterator[tuple[Any, SaltState]]:
    """Yield a state once for each job that it names: by `names`, by `name` or by its ID."""
    names, path = state.arguments.get("names", (None, ()))
    if not names:
        yield _named(state.arguments.get("name", (state.id,))[0], state)
        return
    entries = names if isinstance(names, list) else [names]
    state.is_whole &= not any(isinstance(entry, dict) for entry in entries)
    for index, entry in enumerate(entries):
        one = attrs.evolve(
            state, path=(*path, index), arguments=dict(state.arguments), faults=list(state.faults)
        )
        if isinstance(entry, dict) and len(entry) == 1:
            [(entry, items)] = entry.items()
            own = _read(SaltState(path, None), items, (*path, index, entry))
            one.arguments.update(own.arguments)
            one.faults += own.faults
        yield _named(entry, one)


def _named(name: Any, state: SaltState) -> tuple[Any, SaltState]:
    if name is None or isinstance(name, dict | list):
        state.faults.append(("the state's name is not text", "give it one name", state.path))
        return state.id, state
    return name, state


def _apply(section: Section, name: Any, state: SaltState) -> Iterator[Problem]:
    line = section.document.line
    if name in SETTINGS:
        message = f"{name} is a setting of the schedule, so it cannot name a job"
        state.faults.append((message, "give the job another name", state.path))
    if state.function not in _FUNCTIONS:
        message = f"there is no state function {quoted(f'schedule.{state.function}')}"
        state.faults.append((message, f"the functions are {', '.join(_FUNCTIONS)}", state.path))
    for message, hint, where in state.faults:
        yield problem("error", "bad-state", message, hint, job=name, line=line(*where))
    if state.faults:
        if state.function == "present" and name not in SETTINGS:
            arguments = {key: value for key, (value, _) in state.arguments.items()}
            arguments.pop("name", None)  # Salt uses the ID in place of a name that is not text
            section.malformed[name] = section.document.with_base60_numbers(arguments)
        return
    if state.function == "present":
        yield from _present(section, name, state)
    elif state.function == "absent":
        _forget(section, name)
    elif name in section.specs:
        section.specs[name]["enabled"] = state.function == "enabled"


def _present(section: Section, name: Any, state: SaltState) -> Iterator[Problem]:
    if name in section.specs:
        message = f"this state replaces the job of the same name on line {section.line(name)}"
        hint, line = "give each state its own name", section.document.line(*state.path)
        yield problem("warning", "duplicate-job", message, hint, job=name, line=line)
        _forget(section, name)
    spec = {}
    for key, (value, where) in state.arguments.items():
        if not _NOT_FOR_THE_JOB.fullmatch(str(key)):
            spec[key], section.origins[name, key] = value, where
    section.specs[name], section.origins[name,] = spec, state.path
    section.states[name] = state


def _forget(section: Section, name: Any) -> None:
    for key in section.specs.pop(name, ()):
        section.origins.pop((name, key), None)
