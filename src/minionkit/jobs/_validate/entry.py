"""The whole verdict on one entry: its name, its spec, and the corrected spec to offer."""

from collections.abc import Mapping
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs._keys import KNOWN
from minionkit.jobs._problems import Finding, Problem, kind, nearest
from minionkit.jobs._to_spec import plain_spec
from minionkit.jobs._validate.arguments import MAX_KEY, fits_as_key, has_surrogate
from minionkit.jobs._validate.signature import Functions
from minionkit.jobs._validate.spec import MAX_KEYS, Reading
from minionkit.jobs._validate.values import as_mapping

SETTINGS = ("enabled", "splay", "skip_during_range", "skip_function")
_BESIDE_SCHEDULE = ("loop_interval", "schedule_returner", "scheduler_before_connect")
_ROUNDS = 5  # one fix can uncover another: a list, the command line in it, a misspelt name


def review(
    name: object, spec: object, functions: Functions | None, whens: Mapping[str, Any] | None
) -> tuple[dict[str, Any] | None, tuple[Problem, ...]]:
    """Return the fields of the job, or None if it is refused, and all of its problems."""
    findings = check_name(name)
    fields = suggestion = None
    if (type(spec) is dict or isinstance(spec, Mapping)) and len(spec) <= MAX_KEYS:
        reading = Reading(name, spec, functions, whens)
        fields = reading.fields
        if not findings and not reading.findings:
            return fields, ()
        findings += reading.findings
        if any(finding.patch for finding in findings):
            suggestion = _correct(name, spec, functions, whens)
    else:
        findings.append(_not_a_job(name, spec))
        if (mapping := as_mapping(spec)) and len(mapping) <= MAX_KEYS:
            suggestion = _correct(name, mapping, functions, whens)
    findings.sort(key=lambda finding: finding.severity != "error")
    label = str.__str__(name) if isinstance(name, str) else quoted(name)
    problems = tuple(
        each.problem(label, suggestion if each.patch or each.severity == "error" else None)
        for each in findings
    )
    return (None if findings[0].severity == "error" else fields), problems


def check_name(name: object) -> list[Finding]:
    """Report what is wrong with the name of a job."""
    if not isinstance(name, str):
        hint = "put the name in quotes, so that YAML reads it as text"
        return [Finding("bad-name", None, f"a job's name must be text, not {kind(name)}", hint)]
    if name in SETTINGS:
        message = f"{name} is a setting of the schedule, so it cannot name a job"
        return [Finding("reserved-name", None, message, "give the job another name")]
    if 0 < len(name) < 80 and name.isprintable() and name[0] != " ":
        return []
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
    if as_mapping(spec):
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
        fixed = dict(spec)
        for _ in range(_ROUNDS):
            findings = Reading(name, fixed, functions, whens).findings
            patch = _combined([each for each in findings if each.severity in severities])
            if not patch:
                break
            fixed = {k: v for k, v in (fixed | patch).items() if v is not None or k not in patch}
        unchanged = fixed.keys() == spec.keys() and all(fixed[key] is spec[key] for key in spec)
        if not patch and all(each.severity != "error" for each in findings):
            return None if unchanged and len(severities) == 1 else plain_spec(fixed)
    return None


def _combined(findings: list[Finding]) -> dict[str, Any]:
    """Join the patches. One that touches the same key as an earlier one waits a round."""
    patch: dict[str, Any] = {}
    for finding in findings:
        if finding.patch and patch.keys().isdisjoint(finding.patch):
            patch |= finding.patch
    return patch
