"""The whole verdict on one entry: its name, its spec, and the corrected spec to offer."""

from collections.abc import Mapping
from typing import Any

from minionkit._checks import quoted
from minionkit.jobs._data import MAX_KEY, fits_as_key, has_surrogate
from minionkit.jobs._functions import Functions
from minionkit.jobs._keys import KNOWN
from minionkit.jobs._problems import Finding, Problem, kind, nearest
from minionkit.jobs._reading import MAX_KEYS, Reading
from minionkit.jobs._spec import plain_spec
from minionkit.jobs._values import as_mapping

SETTINGS = ("enabled", "splay", "skip_during_range", "skip_function")
_BESIDE_SCHEDULE = ("loop_interval", "schedule_returner", "scheduler_before_connect")
_ROUNDS = 5  # one fix can uncover another: a list, the command line in it, a misspelt name


def review(
    name: object, spec: object, functions: Functions | None, whens: Mapping[str, Any] | None
) -> tuple[dict[str, Any] | None, tuple[Problem, ...]]:
    """Return the fields of the job, or None if it is refused, and all of its problems."""
    plain_name = type(name) is str and 0 < len(name) < 80 and name.isprintable()
    if plain_name and name not in SETTINGS and name[0] != " ":  # type: ignore[index]
        findings = []
    else:
        findings = check_name(name)
    fields, mapping = None, spec
    if (type(spec) is dict or isinstance(spec, Mapping)) and len(spec) <= MAX_KEYS:
        reading = Reading(name, spec, functions, whens)
        fields = reading.fields
        if not findings and not reading.findings:
            return fields, ()
        findings += reading.findings
    else:
        findings.append(_not_a_job(name, spec))
        mapping = None if isinstance(spec, Mapping) else as_mapping(spec)
    suggestion = None
    if isinstance(mapping, Mapping) and len(mapping) <= MAX_KEYS:
        if mapping is not spec or any(finding.patch for finding in findings):
            suggestion = _correct(name, mapping, functions, whens)
    findings.sort(key=lambda finding: finding.severity != "error")
    label = str.__str__(name) if isinstance(name, str) else _label(name)
    problems = tuple(
        each.problem(label, suggestion if each.patch or each.severity == "error" else None)
        for each in findings
    )
    return (None if findings[0].severity == "error" else fields), problems


def _label(name: object) -> str:
    import datetime

    return name.isoformat() if isinstance(name, datetime.date) else quoted(name)


def check_name(name: object) -> list[Finding]:
    """Report what is wrong with the name of a job."""
    if not isinstance(name, str):
        hint = "put the name in quotes, so that YAML reads it as text"
        return [Finding("bad-name", None, f"a job's name must be text, not {kind(name)}", hint)]
    if name in SETTINGS:
        message = f"{name} is a setting of the schedule, so it cannot name a job"
        return [Finding("reserved-name", None, message, "give the job another name")]
    if not name.strip() or not fits_as_key(name) or has_surrogate(name):
        message = f"the name is blank, is broken text, or takes over {MAX_KEY} characters to write"
        return [Finding("bad-name", None, message, "give the job a short name")]
    if not name.isprintable() or name[0] == " ":
        message = "the name has a leading space or a character that cannot be seen"
        return [Finding("unusual-name", None, message, "retype the name", severity="warning")]
    return []


def _not_a_job(name: object, spec: object) -> Finding:
    if isinstance(spec, Mapping):
        return Finding("not-a-job", None, f"it has over {MAX_KEYS} keys", "check the indentation")
    hint = "write its keys, such as function and minutes, indented under its name"
    if spec and as_mapping(spec) is not None:
        hint = "remove the dash before each of its keys"
    elif isinstance(name, str):
        if name in KNOWN:
            hint = "this is a key of a job, so indent it under a job's name"
        elif name in _BESIDE_SCHEDULE:
            hint = "this is an option of Salt's, which stands beside `schedule`, not under it"
        elif setting := nearest(name, SETTINGS, 0.75):
            hint = f"did you mean the setting {quoted(setting)}?"
    return Finding("not-a-job", None, f"a job must be a mapping, not {kind(spec)}", hint)


def _correct(
    name: object,
    spec: Mapping[Any, Any],
    functions: Functions | None,
    whens: Mapping[str, Any] | None,
) -> dict[str, Any] | None:
    """Apply every fix that is known, and return the result only if it is a valid job."""
    # A guess at an unknown key may itself break the job, and is then left out.
    for severities in (("error", "warning"), ("error",)):
        fixed, changed = dict(spec), False
        for _ in range(_ROUNDS):
            findings = Reading(name, fixed, functions, whens).findings
            patch = _combined([each for each in findings if each.severity in severities])
            if not patch:
                break
            fixed = {k: v for k, v in (fixed | patch).items() if v is not None or k not in patch}
            changed = True
        else:
            continue
        if all(each.severity != "error" for each in findings) and (changed or len(severities) == 2):
            return plain_spec(fixed)
    return None


def _combined(findings: list[Finding]) -> dict[str, Any]:
    """Join the patches. One that touches the same key as an earlier one waits a round."""
    patch: dict[str, Any] = {}
    for finding in findings:
        if finding.patch and patch.keys().isdisjoint(finding.patch):
            patch |= finding.patch
    return patch
