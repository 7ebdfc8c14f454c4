"""A Griffe extension: it gives the API reference what reading the source alone does not."""

import inspect
import pkgutil
import re

import attrs
import griffe

# Only the library makes these, so their constructors are not part of the API.
HANDED_OUT = {"Moment", "Run", "Simulation", "StoredSchedule", "Transaction"}
# Users also make these attrs classes. They only receive the others.
BUILT_BY_USERS = {"Job", "Master", "Schedule", "Settings", "Splay", "SrvTarget", "Stored"}


def constructor(cls):
    """The `__init__` that attrs generates."""
    parameters = [
        griffe.Parameter(
            each.name,
            kind=griffe.ParameterKind[each.kind.name.lower()],
            default=None if each.default is each.empty else repr(each.default),
        )
        for each in inspect.signature(cls.__init__).parameters.values()
    ]
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters))


def name_public_bases(cls):
    """Leave out the private ones, which the reader cannot look up."""
    packages = [part for part in cls.package.modules.values() if part.is_init_module]
    public = {name for part in packages for name in part.exports or ()}
    names = [str(base) for base in cls.bases]
    if bases := [f"`{name}`" for name in names if name in public or name.endswith("Error")]:
        summary, gap, rest = cls.docstring.value.partition("\n\n")
        cls.docstring.value = f"{summary}\n\nA subclass of {' and '.join(bases)}.{gap}{rest}"


class Docstrings(griffe.Extension):
    def on_class(self, *, cls, **_):
        if cls.docstring:
            name_public_bases(cls)
        if cls.name in HANDED_OUT:
            cls.members.pop("__init__", None)
        elif cls.name in BUILT_BY_USERS and attrs.has(real := pkgutil.resolve_name(cls.path)):
            cls.set_member("__init__", constructor(real))
        elif cls.name in {"JobState", "Reason", "SkipReason", "State"} and cls.bases:  # enums
            for member in pkgutil.resolve_name(cls.path):
                meaning = cls[member.name].docstring
                text = f'`"{member.value}"`: {meaning.value if meaning else member.text}'
                cls[member.name].docstring = griffe.Docstring(text, parent=cls[member.name])

    def on_attribute(self, *, attr, **_):
        attr.labels -= {"class-attribute", "instance-attribute", "module-attribute"}

    def on_function(self, *, func, **_):
        """A store's writing methods return a private type variable. Their docstrings explain."""
        if str(func.returns) == "_Result":
            func.returns = None

    def on_object(self, *, obj, **_):
        """Salt's docstrings are reStructuredText. Turn their two constructs into Markdown."""
        if obj.docstring and obj.path.startswith("minionkit.saltext."):
            text = re.sub(r"(?m)^\.\. code-block::.*\n", "", obj.docstring.value)
            obj.docstring.value = re.sub(r"(?m)^(\w+)\n {4}", r"`\1`\n:   ", text)
