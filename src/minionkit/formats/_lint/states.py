"""Finds what stops Salt 3008.4 from compiling a file of states, in any state of the file."""

import graphlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from minionkit._messages import quoted
from minionkit._yaml import entries, line_of
from minionkit.formats._states import NOT_KEY_AND_VALUE, Fault
from minionkit.jobs import Problem
from minionkit.jobs._internal import problem

_REQUISITES = {
    *(kind + end for kind in ("require", "watch", "onchanges", "onfail") for end in ("", "_any")),
    *("onfail_all", "onfail_stop", "prereq", "prerequired", "listen"),
}


def compile_failures(states: dict[Any, Any]) -> Iterator[Problem]:
    """Yield an error for each fault. One is enough for Salt to apply none of the states."""
    for cause, hint, line in [*islice(_file(states), 1000)] or _cycle(states):
        message = f"Salt cannot compile the file, because {cause}"
        yield problem("error", "salt-state", message, hint, line=line)


def _file(states: dict[Any, Any]) -> Iterator[Fault]:
    for key, body, line in entries(states):
        if key in ("include", "exclude"):
            if not isinstance(body, list):
                yield f"'{key}' is not a list", "put a dash before each entry, or remove it", line
        elif key == "extend" and not isinstance(body, dict):
            yield "'extend' is not a mapping", "write each ID below it, with no dash", line
        elif not isinstance(key, str):
            yield f"the ID {quoted(key)} is not text", "put it in quotes", line
        elif key == "extend" or key.startswith("__"):
            continue
        elif isinstance(body, dict):
            yield from _state(key, body)
        elif not (isinstance(body, str) and "." in body):
            yield f"the ID {quoted(key)} holds no state", "indent its state below it", line


def _state(name: str, body: dict[Any, Any]) -> Iterator[Fault]:
    modules = set()
    for key, arguments, line in entries(body):
        if str(key).startswith("__"):
            continue
        module = str(key).partition(".")[0]
        if arguments is None:
            yield f"{quoted(key)} has a colon but no arguments", "write '[]' after the colon", line
        elif not isinstance(arguments, list):
            yield f"the arguments of {quoted(key)} are not a list", "put a dash before each", line
        elif module in modules:
            cause = f"the ID {quoted(name)} has two states of the module {quoted(module)}"
            yield cause, "give each its own ID, with the same 'name'", line
        else:
            yield from _arguments(key, arguments, line)
        modules.add(module)


def _arguments(declared: Any, arguments: list[Any], line: int | None) -> Iterator[Fault]:
    has_function = "." in str(declared)
    for _, item, where in entries(arguments):
        if item == {} or (isinstance(item, str) and (has_function or " " in item.strip())):
            yield *NOT_KEY_AND_VALUE, where
        has_function |= isinstance(item, str)
        key = next(iter(item), None) if isinstance(item, dict) else None
        if (key == "names" or key in _REQUISITES) and not isinstance(item[key], list):
            yield f"'{key}' is not a list", "put each entry below it, after a dash", where
        elif key in _REQUISITES and not (len(item) == 1 and all(map(_is_requisite, item[key]))):
            yield f"'{key}' is malformed", "write each entry as '- ID' or '- module: ID'", where
    if not has_function:
        yield f"{quoted(declared)} names no function", "write it as 'module.function'", line


def _cycle(states: dict[Any, Any]) -> Iterator[Fault]:
    """Find well-formed states that wait for one another. A requisite names an ID or a `name`."""
    named: dict[tuple[str, Any], list[tuple[str, Any]]] = {}
    wanted: dict[tuple[str, Any], list[tuple[str, Any]]] = {}
    for name, body in states.items():
        for key, items in body.items() if isinstance(body, dict) and name != "extend" else ():
            if isinstance(items, list) and not str(key).startswith("__"):
                given = {k: v for item in items if isinstance(item, dict) for k, v in item.items()}
                for target in {name, str(given.get("name", name))}:
                    for module in ("id", str(key).partition(".")[0]):
                        named.setdefault((module, target), []).append((name, key))
                wanted[name, key] = [
                    ("id", entry) if isinstance(entry, str) else next(iter(entry.items()))
                    for kind in ("require", "watch", "onchanges")
                    if isinstance(given.get(kind), list)
                    for entry in filter(_is_requisite, given[kind])
                ]
    graph = {path: [x for each in wanted[path] for x in named.get(each, ())] for path in wanted}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        name, key = error.args[1][0]
        cause = f"the requisites of {quoted(name)} lead back to it"
        yield cause, "remove one of them", line_of(states[name], key)


def _is_requisite(entry: object) -> bool:
    if not isinstance(entry, dict):
        return isinstance(entry, str)
    return len(entry) == 1 and all(
        "." not in str(module) and not isinstance(target, dict | list)
        for module, target in entry.items()
    )
