"""Lists the public API. To accept a change: python -m tests.public_api > tests/data/api.txt"""

import enum
import importlib
import importlib.util
import inspect
import re

import attrs

PARTS = "clock jobs formats store scheduler monitor outbox resolver masters presence etcd testing"
MODULES = ["minionkit", *(f"minionkit.{part}" for part in PARTS.split())]
if not importlib.util.find_spec("urllib3"):  # an extra; `nox -s newest` has it
    MODULES.remove("minionkit.etcd")
PROTOCOLS = {"__enter__", "__aenter__", "__iter__", "__bool__"}
# Only the library makes these, so their constructors are not part of the API.
HANDED_OUT = {"Moment", "Run", "Simulation", "StoredSchedule", "Transaction"}


def is_ours(cls):
    return cls.__module__.startswith("minionkit")


def members(module):
    """Each exported name, and each public member that our own classes give it."""
    for name in sorted(module.__all__):
        thing = getattr(module, name)
        yield name, thing
        if isinstance(thing, type):
            classes = [cls for cls in thing.__mro__ if is_ours(cls)]
            own = {key for cls in classes for key in vars(cls)}
            fields = attrs.fields_dict(thing).keys() if attrs.has(thing) else set()
            fields |= {key for cls in classes for key in inspect.get_annotations(cls)} - own
            for key in sorted(own | fields):
                if not key.startswith("_") or key == "__call__":
                    yield f"{name}.{key}", None if key in fields else getattr(thing, key)


def signature(thing):
    """Without annotations or memory addresses, whose text differs between Pythons."""
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for name, parameter in inspect.signature(thing).parameters.items()
        if name != "self"
    ]
    return re.sub(r"<module '(\w+)'.*?>| at 0x\w+", r"\1", str(inspect.Signature(parameters)))


def describe(thing):
    if isinstance(thing, enum.Enum):
        return f" = {thing.value!r}"
    if inspect.isroutine(thing):
        return signature(thing) + (" async" if inspect.iscoroutinefunction(thing) else "")
    if not isinstance(thing, type):
        return ""
    made_by_us = getattr(thing.__init__, "__module__", "").startswith("minionkit")
    is_plain = made_by_us and thing.__name__ not in {"Clock", *HANDED_OUT}
    errors = [cls.__name__ for cls in thing.__mro__[1:-2] if issubclass(cls, Exception)]
    protocols = sorted(name for name in PROTOCOLS if name in dir(thing))
    notes = [] if issubclass(thing, enum.Enum) else errors + protocols
    return (signature(thing.__init__) if is_plain else "") + "".join(f" {note}" for note in notes)


def listing():
    return [
        f"{name}.{key}{describe(thing)}"
        for name in MODULES
        for key, thing in members(importlib.import_module(name))
    ]


if __name__ == "__main__":
    print("\n".join(listing()))
