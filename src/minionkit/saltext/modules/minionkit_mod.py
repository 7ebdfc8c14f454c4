"""Find the scheduled jobs that Salt would never run, or would run differently than written."""

from typing import Any

from salt.exceptions import CommandExecutionError

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]

__virtualname__ = "minionkit"
__proxyenabled__ = ["*"]

# The functions import the library late, since Salt often loads every module to find one.


def __virtual__() -> str:
    return __virtualname__


def check(show_args: bool = False, pillarenv: str | None = None) -> dict[str, Any]:
    """Check this minion's schedule, from its config, pillar and ``_schedule.conf``.

    Returns ``problems``, each with its severity, source and hint, and ``result``, which is false
    only if one of them is an error. Nothing is changed.

    show_args
        Add each problem's ``suggestion``, the corrected job, which shows the job's arguments.

    pillarenv
        Have the pillar of this environment rendered anew, and check it in place of the minion's.

    CLI Example:

    .. code-block:: bash

        salt '*' minionkit.check
        salt '*' minionkit.check pillarenv=dev show_args=True
    """
    from minionkit.saltext._audit import report, schedule_problems

    problems = schedule_problems(globals(), None if pillarenv is None else str(pillarenv))
    return report(globals(), problems, show_args=show_args is True)


def check_sls(name: str, saltenv: str | None = None, show_args: bool = False) -> dict[str, Any]:
    """Render a state or pillar file with this minion's data, and check its jobs. Apply nothing.

    Returns what ``minionkit.check`` does, with the files that it found under ``checked``, and the
    number of their jobs under ``jobs``.

    name
        The file's name, as for ``state.apply``. Pillar files are looked for in this host's own
        ``pillar_roots``, since a master does not serve them. If both kinds exist, both are checked.

    saltenv
        The environment to look in. The default is the minion's, or else ``base``.

    show_args
        As for ``minionkit.check``. It also shows render errors in full, which quote the file.

    CLI Example:

    .. code-block:: bash

        salt '*' minionkit.check_sls backup.jobs
        salt-call --local --pillar-root=pillar minionkit.check_sls schedule
    """
    from minionkit.formats import sls_problems
    from minionkit.formats._internal import count_jobs
    from minionkit.saltext._audit import context_of, render_failure, report
    from minionkit.saltext._specs import plain

    name, saltenv = str(name), str(saltenv or __opts__.get("saltenv") or "base")
    files = {}
    for kind, render in (("state", _render_state), ("pillar", _render_pillar)):
        data, errors = render(name, saltenv)
        if errors:
            raise render_failure(f"{kind.title()} '{name}'", errors, show_args=show_args is True)
        if data is not None:
            files[f"{kind} {name}"] = plain(data)
    if not files:
        raise CommandExecutionError(
            f"Environment '{saltenv}' has no state '{name}', and this host's pillar_roots have no "
            f"such file. For pillar on the master, run minionkit.check pillarenv={saltenv}"
        )
    problems = (
        {**each, "source": source}
        for source, data in files.items()
        for each in sls_problems(data, **context_of(globals()))
    )
    result = report(globals(), problems, show_args=show_args is True)
    return {**result, "checked": list(files), "jobs": sum(map(count_jobs, files.values()))}


def _render_state(name: str, saltenv: str) -> tuple[Any, list[str]]:
    if name not in __salt__["cp.list_states"](saltenv):
        return None, []
    states = __salt__["state.show_sls"](name, saltenv=saltenv, concurrent=True)
    return (states, []) if isinstance(states, dict) else (None, states)


def _render_pillar(name: str, saltenv: str) -> tuple[Any, list[str]]:
    import salt.pillar

    opts = {**__opts__, "file_client": "local", "pillar_safe_render_error": False}
    pillar = salt.pillar.Pillar(opts, dict(__grains__), opts["id"], saltenv, pillarenv=saltenv)
    try:
        if name not in pillar.avail.get(saltenv, ()):
            return None, []
        data, errors = pillar.render_pillar({saltenv: [name]})
    finally:
        pillar.destroy()
    return data, errors
