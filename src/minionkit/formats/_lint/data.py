"""The checks of `minionkit check --salt`, for data that Salt has already loaded."""

from collections.abc import Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit._yaml import Document
from minionkit.errors import UsageError
from minionkit.formats._errors import FormatError
from minionkit.formats._lint.findings import Host
from minionkit.formats._lint.verdict import judge
from minionkit.formats._shapes import own_sections
from minionkit.jobs import Job
from minionkit.jobs._internal import Functions, check_options, thaw


def salt_problems(
    mapping: Mapping[str, Any] | None,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
    loop_interval: float = 1,
    pillar: bool = False,
) -> list[dict[str, Any]]:
    """Report what Salt 3008.4 would refuse or run differently in what stands under `schedule:`.

    Args:
        mapping: The jobs and settings. Anything but a mapping is reported, as Salt fails on it.
        functions: The minion's functions: their names, or a mapping from name to callable.
        whens: The aliases under `whens` in the minion's grains and pillar.
        loop_interval: The minion's option of that name.
        pillar: Whether the mapping is from pillar, and not from the minion's config.

    Returns:
        A plain dict for each problem, with the fields of a `Problem`. Its `severity` is "error"
        if Salt cannot read the job, never runs it or stops other jobs because of it, "warning" if
        Salt runs it differently from what was meant, and "note" for a harmless remark. Only
        `suggestion` can hold a job's arguments.
    """
    return _check({"schedule": mapping}, functions, whens, loop_interval, pillar=pillar)


def sls_problems(
    data: Mapping[str, Any] | None,
    *,
    functions: Functions | None = None,
    whens: Mapping[str, Any] | None = None,
    loop_interval: float = 1,
) -> list[dict[str, Any]]:
    """Do as `salt_problems` does, for a whole state or pillar file that Salt has rendered.

    Args:
        data: States, as written or as `state.show_sls` returns them, or pillar data.
        functions: As for `salt_problems`.
        whens: As for `salt_problems`. These aliases win over those in `data`.
        loop_interval: As for `salt_problems`.

    Returns:
        The problems, as plain dicts. There are none if the data holds no schedule.
    """
    if not isinstance(data, Mapping | None):
        raise UsageError(f"rendered states or pillar must be a mapping, not {quoted(data)}")
    return _check(data or {}, functions, whens, loop_interval, pillar=True)


def _check(
    data: Mapping[str, Any],
    functions: Functions | None,
    whens: Mapping[str, Any] | None,
    loop_interval: float,
    *,
    pillar: bool,
) -> list[dict[str, Any]]:
    check_options(functions, whens)
    top = _as_dicts(data, depth=4)  # as deep as a job's windows
    options = {"loop_interval": loop_interval}
    host = Host(functions=functions, whens=whens or {}, options=options, is_pillar=pillar)
    try:
        sections = own_sections(top)
        layout = [found for section in sections for found in section.states.problems]
        problems = judge(Document(top), sections, layout, host).problems if sections else []
    except FormatError as error:
        problems = [error.as_problem()]
    return [thaw(attrs.asdict(each, recurse=False)) for each in problems]


def _as_dicts(value: Any, depth: int) -> Any:
    """Copy the outer levels, which may be any kind of mapping, into plain dicts."""
    if isinstance(value, Job):
        return value.to_spec()
    if depth and isinstance(value, Mapping):
        return {key: _as_dicts(item, depth - 1) for key, item in value.items()}
    return value
