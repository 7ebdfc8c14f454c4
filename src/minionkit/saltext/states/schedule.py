# Salt's own schedule states, run in this namespace for the reasons given in modules/schedule.py.

import importlib.util as _importlib_util
import logging as _logging
from typing import Any as _Any

_stock: _Any = _importlib_util.find_spec("salt.states.schedule")
exec(_stock.loader.get_code(_stock.name))


def __init__(opts: dict[str, _Any]) -> None:  # Salt calls this before it collects the functions
    if not opts.get("minionkit"):
        return
    try:
        from minionkit.saltext._guard import install_in_states

        install_in_states(globals(), opts)
    except Exception as error:  # if this escaped, Salt would have no schedule states at all
        _logging.getLogger("minionkit.saltext").error("The guard for test=True is off: %s", error)
