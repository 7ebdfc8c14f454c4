"""Reading a job's one trigger from the several keys that can spell it."""

from collections.abc import Mapping
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._problems import Finding
from minionkit.jobs._times.moment import time_format
from minionkit.jobs._times.triggers import UNITS, Every, Trigger, whole_interval
from minionkit.jobs._validate import filters
from minionkit.jobs._validate.values import number

_NO_TRIGGER = Finding(
    "no-trigger",
    None,
    "nothing says when to run, so the job never would",
    "add seconds, minutes, hours, days, cron, when or once",
)


def read_trigger(
    given: dict[str, Any], whens: Mapping[str, Any] | None, findings: list[Finding]
) -> Trigger | None:
    """Return the trigger that the keys in `given` spell, or add the reasons why not."""
    if len(given) == 1:  # as in most jobs, which are spared the search for conflicts
        ((key, value),) = given.items()
        if key in UNITS and type(value) is int and (every := whole_interval(value * UNITS[key])):
            return every
        if key == "cron":
            return _calendar(key, value, None, whens, findings)
    return _any_trigger(given, whens, findings)


def _any_trigger(
    given: dict[str, Any], whens: Mapping[str, Any] | None, findings: list[Finding]
) -> Trigger | None:
    fmt = _once_format(given, findings)
    units = {key: value for key, value in given.items() if key in UNITS}
    found: dict[str, Trigger | None] = {}
    if units:
        found[next(iter(units))] = _interval(units, findings)
    for key, value in given.items():
        if key in ("cron", "when", "once"):
            found[key] = _calendar(key, value, fmt, whens, findings)
    if len(found) == 1:
        return next(iter(found.values()))
    if found:
        message = f"{' and '.join(found)} each say when to run, and a job has one trigger"
        hint = "keep one, or write a job for each; `range`, `after` and `until` limit a trigger"
        # A template that fills in every unit with 0 means no interval.
        patch = dict.fromkeys(units) if all(number(each) == 0 for each in units.values()) else None
        findings.append(Finding("conflicting-triggers", [*found][-1], message, hint, patch))
    else:
        findings.append(_NO_TRIGGER)
    return None


def _once_format(given: dict[str, Any], findings: list[Finding]) -> str | None:
    if "once_fmt" not in given:
        return None
    try:
        fmt = time_format(given["once_fmt"])
    except BadValue as bad:
        findings.append(Finding.of("once_fmt", bad))
        return None
    if "once" not in given:
        message, patch = "this has no effect without `once`", {"once_fmt": None}
        findings.append(Finding("unused-key", "once_fmt", message, "remove it", patch, "warning"))
        return None
    return fmt


def _interval(units: dict[str, Any], findings: list[Finding]) -> Every | None:
    amounts = {}
    for key, value in units.items():
        try:
            amounts[key] = filters.amount(value)
        except BadValue as bad:
            findings.append(_bad_amount(key, value, bad, alone=len(units) == 1))
    if len(amounts) < len(units):
        return None
    try:
        return Every(**amounts)
    except BadValue as bad:
        findings.append(
            Finding(bad.code, max(amounts, key=amounts.__getitem__), bad.message, bad.hint)
        )
        return None


def _bad_amount(key: str, value: object, bad: BadValue, *, alone: bool) -> Finding:
    finding = Finding.of(key, bad)
    if seconds := filters.spelt_seconds(value):
        fixed = filters.in_largest_unit(seconds) if alone else {key: seconds / UNITS[key]}
        ((unit, amount),) = fixed.items()
        return finding._replace(hint=f"write `{unit}: {amount}`", patch={key: None} | fixed)
    # `hours: '1:30'` may be a length of time or a time of day, but cron can only be cron.
    patch = trigger_patch(value) if alone else None
    return _misplaced(finding, value) if patch and "cron" in patch else finding


def _calendar(
    key: str,
    value: object,
    fmt: str | None,
    whens: Mapping[str, Any] | None,
    findings: list[Finding],
) -> Trigger | None:
    try:
        if key == "cron":
            return filters.cron(value)
        return filters.when(value, whens) if key == "when" else filters.once(value, fmt)
    except BadValue as bad:
        finding = Finding.of(key, bad)
        # Moving `once` to another key would turn one run into many.
        findings.append(finding if finding.patch or key == "once" else _misplaced(finding, value))
        return None


def _misplaced(finding: Finding, value: object) -> Finding:
    """Offer to move a value that is a good trigger, but stands under the wrong key."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    patch = trigger_patch(value)
    if finding.key is None or patch is None:
        return finding
    ((key, fixed),) = patch.items()
    hint = f"write `{key}: {quoted(fixed)}`"
    return finding._replace(hint=hint, patch={finding.key: None} | patch)


def trigger_patch(value: object) -> dict[str, Any] | None:
    """Return the trigger key that would take this text, with its value, or None."""
    if seconds := filters.spelt_seconds(value):
        return filters.in_largest_unit(seconds)
    if not isinstance(value, str):
        return None
    if value.lower() in ("hourly", "daily", "weekly", "monthly", "yearly"):
        return {"cron": "@" + value.lower()}
    for key, read in (("cron", filters.cron), ("when", lambda text: filters.when(text, None))):
        try:
            read(value)
        except BadValue:
            continue
        return {key: value}
    return None
