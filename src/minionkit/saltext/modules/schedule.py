# Only a file of this name can replace Salt's schedule module, and it does so wherever minionkit is
# installed. So it runs Salt's own code in this namespace, docstring and all, and changes nothing
# more unless the guard is on. Its own names are private, or Salt would offer them as functions.

import importlib.util as _importlib_util
import logging as _logging
from typing import Any as _Any

_stock: _Any = _importlib_util.find_spec("salt.modules.schedule")
exec(_stock.loader.get_code(_stock.name))


def __init__(opts: dict[str, _Any]) -> None:  # Salt calls this before it collects the functions
    if not opts.get("minionkit"):
        return
    try:
        from minionkit.saltext._guard import install

        install(globals(), opts)
    except Exception as error:  # if this escaped, Salt would have no schedule module at all
        _logging.getLogger("minionkit.saltext").error("The schedule guard is off: %s", error)
