"""Finds what stops Salt 3008.4 from compiling a file of states, in any state of the file."""

import graphlib
from collections.abc import Iterator
from typing import Any

from minionkit._messages import quoted
from minionkit.formats._salt_states import NOT_KEY_AND_VALUE
from minionkit.formats._section import Section
from minionkit.formats._yaml.builder import KeyPath
from minionkit.jobs import Problem
from minionkit.jobs._internal import problem

_Fault = tuple[str, str, KeyPath]  # cause, hint, where
_REQUISITES = {
    *(kind + end for kind in ("require", "watch", "onchanges", "onfail") for end in ("", "_any")),
    *("onfail_all", "onfail_stop", "prereq", "prerequired", "listen"),
}


def compile_failures(section: Section) -> Iterator[Problem]:
    """Yield an error for each fault. One is enough for Salt to apply none of the states."""
    for cause, hint, path in [*_file(section.holder)] or _cycle(section.holder):
        message = f"Salt cannot compile the file, because {cause}"
        line = section.document.line(*section.path, *path)
        yield problem("error", "salt-state", message, hint, line=line)


def _file(states: dict[Any, Any]) -> Iterator[_Fault]:
    for key, body in states.items():
        if key in ("include", "exclude"):
            if not isinstance(body, list):
                yield f"'{key}' is not a list", "put a dash before each entry, or remove it", (key,)
        elif key == "extend" and not isinstance(body, dict):
            yield "'extend' is not a mapping", "write each ID below it, with no dash", (key,)
        elif not isinstance(key, str):
            yield f"the ID {quoted(key)} is not text", "put it in quotes", (key,)
        elif key == "extend" or key.startswith("__"):
            continue
        elif isinstance(body, dict):
            yield from _state(key, body)
        elif not (isinstance(body, str) and "." in body):
            yield f"the ID {quoted(key)} holds no state", "indent its state below it", (key,)


def _state(name: str, body: dict[Any, Any]) -> Iterator[_Fault]:
    modules = set()
    for key, arguments in body.items():
        if str(key).startswith("__"):
            continue
        path, module = (name, key), str(key).partition(".")[0]
        if arguments is None:
            yield f"{quoted(key)} has a colon but no arguments", "write '[]' after the colon", path
        elif not isinstance(arguments, list):
            yield f"the arguments of {quoted(key)} are not a list", "put a dash before each", path
        elif module in modules:
            cause = f"the ID {quoted(name)} has two states of the module {quoted(module)}"
            yield cause, "give each its own ID, with the same 'name'", path
        else:
            yield from _arguments(arguments, path)
        modules.add(module)


def _arguments(arguments: list[Any], path: KeyPath) -> Iterator[_Fault]:
    has_function = "." in str(path[-1])
    for index, item in enumerate(arguments):
        where = (*path, index)
        if item == {} or (isinstance(item, str) and (has_function or " " in item.strip())):
            yield *NOT_KEY_AND_VALUE, where
        has_function |= isinstance(item, str)
        key = next(iter(item), None) if isinstance(item, dict) else None
        if (key == "names" or key in _REQUISITES) and not isinstance(item[key], list):
            yield f"'{key}' is not a list", "put each entry below it, after a dash", where
        elif key in _REQUISITES and not (len(item) == 1 and all(map(_is_requisite, item[key]))):
            yield f"'{key}' is malformed", "write each entry as '- ID' or '- module: ID'", where
    if not has_function:
        yield f"{quoted(path[-1])} names no function", "write it as 'module.function'", path


def _cycle(states: dict[Any, Any]) -> Iterator[_Fault]:
    """Find well-formed states that wait for one another. A requisite names an ID or a `name`."""
    named: dict[tuple[str, Any], list[KeyPath]] = {}
    wanted: dict[KeyPath, list[tuple[str, Any]]] = {}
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
        path = error.args[1][0]
        yield f"the requisites of {quoted(path[0])} lead back to it", "remove one of them", path


def _is_requisite(entry: object) -> bool:
    if not isinstance(entry, dict):
        return isinstance(entry, str)
    return len(entry) == 1 and all(
        "." not in str(module) and not isinstance(target, dict | list)
        for module, target in entry.items()
    )
