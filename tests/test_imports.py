"""Only the application wires modules together."""

import ast
import graphlib
import json
import re
import subprocess
import sys

import pytest

from tests import ROOT

SOURCE = ROOT / "src" / "minionkit"
SHARED = {
    "errors",
    "clock",
    "_addresses",
    "_checks",
    "_datetimes",
    "_files",
    "_log",
    "_loops",
    "_messages",
    "_threads",
    "_yaml",
}
MAY_IMPORT = {
    **{name: set() for name in sorted(SHARED)},
    "jobs": set(),
    "formats": {"jobs"},
    "store": {"jobs", "formats"},
    "scheduler": {"jobs"},
    "monitor": {"jobs", "scheduler"},
    "outbox": set(),
    "resolver": set(),
    "masters": {"resolver"},
    "presence": set(),
    "etcd": {"store", "scheduler", "presence", "resolver"},
}
MAY_IMPORT_ANYTHING = {"testing", "cli", "saltext", "__main__", "_pytest_plugin"}
LIBRARIES = {"yaml": "formats", "dns": "resolver", "croniter": "jobs", "dateutil": "jobs"}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file}: a relative import would escape this check"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_by(module):
    for file in [*SOURCE.glob(f"{module}.py"), *SOURCE.glob(f"{module}/**/*.py")]:
        yield from imports_of(file)


def ours(names):
    return {name.split(".")[1] for name in names if name.startswith("minionkit.")}


def reachable(module):
    return {module}.union(*map(reachable, MAY_IMPORT[module]))


def test_the_table_lists_every_module():
    modules = {path.stem for path in SOURCE.iterdir()} - {"__init__", "__pycache__", "py"}
    assert modules == MAY_IMPORT.keys() | MAY_IMPORT_ANYTHING


@pytest.mark.parametrize("module", MAY_IMPORT)
def test_the_source_keeps_to_the_table(module):
    assert ours(imported_by(module)) <= MAY_IMPORT[module] | SHARED | {module}


def modules():
    for file in sorted(SOURCE.rglob("*.py")):
        parts = file.relative_to(SOURCE.parent).with_suffix("").parts
        yield ".".join(parts).removesuffix(".__init__"), file


def is_private(name):
    return any(re.match("_[a-z]", part) for part in name.split("."))


@pytest.mark.parametrize("module", sorted(MAY_IMPORT.keys() | MAY_IMPORT_ANYTHING))
def test_a_package_uses_only_the_public_names_and_internal_module_of_another(module):
    others = [name for name in imported_by(module) if ours([name]) - SHARED - {module}]
    assert [name for name in others if is_private(re.sub(r"\._(internal|lint)\.", ".", name))] == []


def test_the_readers_and_the_store_do_not_import_the_salt_linter():
    users = {
        module
        for module, file in modules()
        if any(name.startswith("minionkit.formats._lint") for name in imports_of(file))
        if not module.startswith(("minionkit.formats._lint", "minionkit.cli", "minionkit.saltext"))
    }
    assert users == {"minionkit.formats"}
    assert not any(name.startswith("minionkit.formats._lint") for name in load("store"))


def test_there_is_no_import_cycle_even_through_a_function():
    files = dict(modules())
    graph = {
        module: {name if name in files else name.rpartition(".")[0] for name in imports_of(file)}
        for module, file in files.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= files.keys()


def load(module):
    """What importing `module` loads in a new interpreter, which must start no thread."""
    script = (
        f"import json, sys, threading, minionkit.{module}\n"
        "assert threading.active_count() == 1\n"
        "print(json.dumps(list(sys.modules)))"
    )
    return set(json.loads(subprocess.check_output([sys.executable, "-c", script])))


@pytest.mark.parametrize("module", sorted(MAY_IMPORT.keys() - SHARED - {"etcd"}))
def test_importing_loads_only_its_own_dependencies(module):
    loaded = load(module)
    assert ours(loaded) <= reachable(module) | SHARED
    assert {LIBRARIES[name] for name in loaded & LIBRARIES.keys()} <= reachable(module)


def test_the_pytest_plugin_loads_nothing_until_a_fixture_is_used():
    assert ours(load("_pytest_plugin")) == {"errors", "_pytest_plugin"}


def test_the_test_kit_does_not_need_pytest():
    assert "pytest" not in load("testing")


def test_only_the_extension_imports_salt_and_its_package_loads_nothing():
    users = {
        module.split(".")[1]
        for module, file in modules()
        if any(name.split(".")[0] in ("salt", "psutil") for name in imports_of(file))
    }
    assert users == {"saltext"}
    assert ours(load("saltext")) == {"errors", "saltext"}
