"""Turns `schedule.*` states into the schedule that applying them, in order, would leave."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit._yaml import MAX_BYTES, Map, entries, line_of, too_large
from minionkit.formats._document import MAX_ITEMS, check_count, refused
from minionkit.jobs import Problem
from minionkit.jobs._internal import KEYS, SETTINGS, problem

Fault = tuple[str, str, int | None]  # the cause, a hint and the line
NOT_KEY_AND_VALUE = "an argument is not '- key: value'", "put a colon and a space after the key"
_FUNCTIONS = ("present", "absent", "enabled", "disabled")
# Arguments that are meant for the state system or for the call, and never reach the job.
_NOT_FOR_THE_JOB = re.compile(
    r"(require|watch|onchanges|onfail|prereq|use|listen)(_in|_any|_all|_stop)?|reload_\w+|__\w+"
    r"|names?|onlyif|unless|creates|check_cmd|cmd_opts_exclude|order|failhard|retry|parallel"
    r"|runas|runas_password|umask|fire_event|no_log|saltenv|aggregate|persist|offline"
)
_TAKES_MAPPING = {name for name, key in KEYS.items() if key.kind in ("mapping", "splay", "window")}


@attrs.define(repr=False)
class State:
    """One `schedule.*` state as it is written, or one call of `schedule.add` by `module.run`."""

    id: Any
    line: int | None
    function: str | None
    key: Any = None  # the one that declares it, among the states of its ID
    arguments: Map = attrs.Factory(Map)
    faults: list[Fault] = attrs.Factory(list)
    misindented: list[str] = attrs.Factory(list)  # keys whose mapping YAML puts beside them
    is_whole: bool = True  # whether one `schedule.present` block holds all its arguments

    def override(self, other: "State") -> None:
        """Take on the arguments that an `extend`, or an entry of `names`, gives."""
        self.arguments = Map([*entries(self.arguments), *entries(other.arguments)])
        self.faults = self.faults + other.faults
        self.function = other.function or self.function


@attrs.define(repr=False)
class AppliedStates:
    """The jobs that a file's states leave, and the state that made each."""

    specs: Map = attrs.Factory(Map)
    makers: dict[Any, State] = attrs.Factory(dict)
    malformed: dict[Any, State] = attrs.Factory(dict)  # these would make a job, but are not read
    problems: list[Problem] = attrs.Factory(list)


def holds_states(top: Any) -> bool:
    """Tell whether a mapping has a state in it that edits the schedule."""
    return isinstance(top, dict) and (any(_states(top)) or any(_states(top.get("extend"), True)))


def apply_states(top: dict[Any, Any]) -> AppliedStates:
    """Apply the states of one file."""
    applied, states = AppliedStates(), list(islice(_states(top), MAX_ITEMS + 1))
    check_count(len(states), "states")
    by_id = {state.id: state for state in states}
    for extension in _states(top.get("extend"), True):
        if state := by_id.get(extension.id):
            state.override(extension)
            state.is_whole = False
        else:
            message = "this extends a state in another file, so it is no whole job and is not read"
            hint = "check the output of 'salt-call state.show_sls NAME --out=json' instead"
            what = "extends-elsewhere", message, hint, extension.id
            applied.problems.append(problem("warning", *what, line=extension.line))
    _limit_names(states)
    for state in states:
        for name, named in _by_name(state):
            _apply(applied, name, named)
            check_count(len(applied.problems), "problems")
    return applied


def _states(top: Any, is_extension: bool = False) -> Iterator[State]:
    """Find `ID: schedule.F`, `ID: {schedule.F: [...]}` and `ID: {schedule: [F, ...]}`."""
    for name, body, line in entries(top) if isinstance(top, dict) else ():
        if body in [f"schedule.{function}" for function in _FUNCTIONS]:
            yield State(name, line, body.removeprefix("schedule."))
        for key, items in body.items() if isinstance(body, dict) else ():
            module, dot, function = str(key).partition(".")
            listed = items if isinstance(items, list) else []
            if module == "schedule" and dot:
                yield _read(State(name, line, function, key), items, line_of(body, key))
            elif module == "schedule" and listed:
                named = next((item for item in listed if item in _FUNCTIONS), None)
                if named or is_extension:
                    yield _read(State(name, line, named, key), items, line)
            elif module == "module" and not is_extension:
                yield from _calls(name, line, listed)


def _calls(name: Any, line: int | None, items: list[Any]) -> Iterator[State]:
    """Find the calls of `schedule.add` in a `module.run` state, in either of its two styles."""
    given = Map(entry for item in items if isinstance(item, dict) for entry in entries(item))
    calls = [entry for entry in entries(given) if str(entry[0]).partition(":")[0] == "schedule.add"]
    if not calls and given.get("name", name) == "schedule.add":
        state = State(given.get("m_name"), line, "present", is_whole=False)
        if "kwargs" not in given or "m_name" not in given:
            message = "in this style, module.run takes the job from 'm_name' and 'kwargs'"
            state.faults.append((message, "write a schedule.present state instead", line))
        yield _read(state, given.get("kwargs"), line_of(given, "kwargs"))
    for _, arguments, at in calls:
        state = State(name, at, "present", is_whole=False)
        if isinstance(arguments, list) and arguments and isinstance(arguments[0], str):
            state.id, *arguments = arguments  # the job's name, by position
        yield _read(state, arguments, at)


def _read(state: State, items: Any, line: int | None) -> State:
    """Read a state's arguments: a list of one-key mappings, or one plain mapping."""
    is_list = isinstance(items, list)
    for _, item, at in entries(items) if is_list else [(0, items, line)]:
        if isinstance(item, dict):
            for key, value, where in entries(_nested(item, state) if is_list else item):
                if key in state.arguments:
                    cause = f"duplicate argument {quoted(key)}"
                    state.faults.append((cause, "remove one of the two", where))
                state.arguments[key], state.arguments.lines[key] = value, where
        elif item is not None and item != state.function:
            state.faults.append((*NOT_KEY_AND_VALUE, at or line))
    return state


def _nested(item: dict[Any, Any], state: State) -> dict[Any, Any]:
    """Move keys under `- splay:` that YAML put beside it, because they are indented too little."""
    if len(item) < 2:
        return item
    (key, value, line), *others = entries(item)
    if value is not None or key not in _TAKES_MAPPING:
        return item
    state.misindented.append(key)
    return Map([(key, Map(others), line)])


def _limit_names(states: list[State]) -> None:
    """Refuse a file that `names`, which repeats a state's arguments, makes too large."""
    size = 0
    for state in states:
        if isinstance(names := state.arguments.get("names"), list):
            repeated = [each for each in state.arguments.items() if each[0] != "names"]
            # Each entry costs memory, however short its text is.
            size += len(names) * (len(repr(repeated)) + 100 * (len(repeated + state.faults) + 1))
        if size > MAX_BYTES:
            message = f"'names' repeats the arguments past the limit of {MAX_BYTES >> 20} MiB"
            raise refused(too_large(message, state.line))


def _by_name(state: State) -> Iterator[tuple[Any, State]]:
    """Yield a state once for each job that it names: by `names`, by `name` or by its ID."""
    if not (names := state.arguments.get("names")):
        yield state.arguments.get("name", state.id), state
        return
    names = names if isinstance(names, list) else [names]
    state.is_whole &= not any(isinstance(name, dict) for name in names)
    for _, name, line in entries(names):
        one = attrs.evolve(state, line=line or line_of(state.arguments, "names"))
        if isinstance(name, dict) and len(name) == 1:
            [(name, items)] = name.items()
            one.override(_read(State(name, line, None), items, line))
        yield name, one


def _apply(applied: AppliedStates, name: Any, state: State) -> None:
    specs, faults = applied.specs, state.faults[:100]
    if name is None or isinstance(name, dict | list):
        name = state.id if isinstance(state.id, str) else ""
        faults = faults or [("the state's name is not text", "give it one name", state.line)]
    if name in SETTINGS:
        message = f"{name} is a setting of the schedule, so it cannot name a job"
        faults.append((message, "give the job another name", state.line))
    if state.function not in _FUNCTIONS:
        message = f"there is no state function {quoted(f'schedule.{state.function}')}"
        faults.append((message, f"the functions are {', '.join(_FUNCTIONS)}", state.line))
    for message, hint, line in faults:
        applied.problems.append(problem("error", "bad-state", message, hint, name, line=line))
    if faults:
        if state.function not in _FUNCTIONS[1:]:
            applied.malformed[name] = state
    elif state.function == "present":
        if specs.pop(name, None) is not None:
            message = f"this state replaces the job of the same name on line {specs.lines[name]}"
            what = "duplicate-job", message, "give each state its own name", name
            applied.problems.append(problem("warning", *what, line=state.line))
        specs[name], specs.lines[name] = job_of(state), state.line
        applied.makers[name] = state
    elif state.function == "absent":
        specs.pop(name, None)
    elif name in specs:
        specs[name]["enabled"] = state.function == "enabled"


def job_of(state: State) -> Map:
    """Return the arguments of a state that are meant for its job."""
    arguments = entries(state.arguments)
    return Map(each for each in arguments if not _NOT_FOR_THE_JOB.fullmatch(str(each[0])))
