"""One pass over a spec: the fields of its job, and everything wrong with it."""

from collections.abc import Mapping
from typing import Any

from minionkit.jobs._bad_value import BadValue
from minionkit.jobs._frozen import EMPTY_DICT, FrozenDict, exact
from minionkit.jobs._keys import BOOKKEEPING, CALL_OPTIONS, KEY_OF_FIELD, KEYS, KNOWN, TRIGGER_KEYS
from minionkit.jobs._problems import Doubt, Finding, Severity, kind
from minionkit.jobs._suggest.keys import unknown_key
from minionkit.jobs._times.triggers import When
from minionkit.jobs._validate.arguments import fits_as_key, freeze, has_surrogate
from minionkit.jobs._validate.never_runs import FILTERS, check_filters
from minionkit.jobs._validate.signature import Functions, check_call, unknown_function
from minionkit.jobs._validate.trigger import read_trigger

MAX_KEYS = 200
_TEST_HINT = "put it under kwargs to pass it to the function, or use `dry_run` to launch nothing"


class Reading:
    """Reads a spec into `fields`, which leave out defaults, and `findings`.

    The work is in proportion to the keys present: most jobs have a few of the forty.
    """

    __slots__ = ("fields", "findings", "spec")

    def __init__(
        self,
        name: object,
        spec: Mapping[Any, Any],
        functions: Functions | None,
        whens: Mapping[str, Any] | None,
    ) -> None:
        self.spec = spec
        self.fields: dict[str, Any] = {}
        self.findings: list[Finding] = []
        timing = self._read_keys(name)
        fields = self.fields
        if not timing and "run_explicit" in fields:
            fields["trigger"] = When(*fields.pop("run_explicit"))
        else:
            fields["trigger"] = read_trigger(timing, whens, self.findings)
        if "function" not in fields:
            self._explain_function()
        elif functions is not None:
            self._check_call(functions)
        if not FILTERS.isdisjoint(fields):
            self.findings += check_filters(fields)
        if self.findings:
            self.findings = [_spot_none(each, spec) for each in self.findings]

    def _read_keys(self, name: object) -> dict[str, Any]:
        """Read each key that stands alone, and return those that spell the trigger."""
        fields, timing = self.fields, {}
        for key, value in self.spec.items():
            rule = KEYS.get(key)
            if rule is None:
                if key in TRIGGER_KEYS:
                    if value is not None:
                        timing[key] = value
                elif key not in BOOKKEEPING:
                    self._other_key(key, value)
                continue
            field, read, default = rule
            # Salt takes a null `enabled` for false, so that one is not simply left out.
            if value is default or (value is None and field != "enabled"):
                continue
            if field == "group" and isinstance(value, str) and value == name:
                continue
            try:
                value = read(value)
            except BadValue as bad:
                self.findings.append(self._complaint(key, value, bad))
                if not isinstance(bad, Doubt):
                    continue
                value = bad.value
            if field in fields:
                self._check_repeat(key, field, value)
            elif default is None or value != default:
                fields[field] = value
        return timing

    def _add(
        self,
        severity: Severity,
        code: str,
        key: str | None,
        message: str,
        hint: str,
        patch: Mapping[str, Any] | None = None,
    ) -> None:
        self.findings.append(Finding(code, key, message, hint, patch, severity))

    def _written(self, field: str) -> list[str]:
        """Return the keys under which the spec gives `field`."""
        keys = (key for key, value in self.spec.items() if key in KEYS and value is not None)
        return [key for key in keys if KEYS[key].field == field]

    def _key(self, field: str) -> str:
        return next(iter(self._written(field)), KEY_OF_FIELD[field])

    def _check_repeat(self, key: str, field: str, value: object) -> None:
        if value and exact(value) != exact(self.fields[field]):
            message = f"{' and '.join(self._written(field))} are names for one key, but they differ"
            self._add("error", "conflicting-keys", key, message, "keep only one of them")

    def _other_key(self, key: object, value: object) -> None:
        if not isinstance(key, str) or not fits_as_key(key) or has_surrogate(key):
            what = "overlong or broken text" if isinstance(key, str) else kind(key)
            hint = "use a short word, in quotes if YAML would read it as something else"
            self._add("error", "bad-key", None, f"one of the job's keys is {what}", hint)
        elif key in CALL_OPTIONS:
            if value is not None and value is not CALL_OPTIONS[key]:
                message = "this is an option of Salt's schedule.add, and has no effect in a job"
                hint = _TEST_HINT if key == "test" else "remove it"
                self._add("warning", "unused-key", key, message, hint)
        elif not key.startswith("_"):
            self._keep_unknown(str.__str__(key), value)

    def _keep_unknown(self, key: str, value: object) -> None:
        try:
            frozen = freeze(value)
        except Doubt as doubt:
            frozen = doubt.value
        except BadValue as bad:
            self.findings.append(Finding.of(key, bad))
            frozen = None
        self.fields["extra"] = FrozenDict({**self.fields.get("extra", {}), key: frozen})
        self.findings.append(unknown_key(key, self.spec))

    def _arguments_are_sound(self) -> bool:
        faulty = {finding.key for finding in self.findings if finding.severity == "error"}
        return not faulty or faulty.isdisjoint(self._written("args") + self._written("kwargs"))

    def _explain_function(self) -> None:
        """Report a missing function, or offer to take a mangled one apart."""
        keys = self._written("function")
        if not keys:
            hint = "add one, such as `function: test.ping`"
            self._add("error", "no-function", "function", "the job names no function", hint)
            return
        # Arguments can be merged once those already there are sound, which may take a round.
        if self._arguments_are_sound() and (patch := self._unmangle(keys[0])):
            self.findings = [
                each._replace(patch=patch) if each.key == keys[0] else each
                for each in self.findings
            ]

    def _unmangle(self, key: str) -> dict[str, Any] | None:
        from minionkit.jobs._suggest.function import repair, repair_collection

        value = self.spec[key]
        call = repair(value) if isinstance(value, str) else repair_collection(value)
        call = call and call.merged(self.fields.get("args", []), self.fields.get("kwargs", {}))
        if not call or any(self.spec.get(each) is not None for each in call.keys):
            return None
        patch = {key: call.function, **call.keys}
        if call.args:
            patch[self._key("args")] = call.args
        if call.kwargs:
            patch[self._key("kwargs")] = call.kwargs
        return patch

    def _check_call(self, functions: Functions) -> None:
        name = self.fields["function"]
        if name not in functions:
            self.findings.append(unknown_function(self._key("function"), name, functions))
            return
        if self.findings:
            # The application has this function, so its name is beyond doubt.
            self.findings = [each for each in self.findings if each.code != "unusual-function"]
            if not self._arguments_are_sound():
                return
        kwargs = self.fields.get("kwargs", EMPTY_DICT)
        if misfit := check_call(name, functions, self.fields.get("args", ()), kwargs):
            # A missing argument is a fault of whichever of the two keys the job has.
            key = (self._written(misfit.field) or self._written("kwargs") or ["args"])[0]
            renamed = {misfit.renames.get(old, old): value for old, value in kwargs.items()}
            patch = {key: renamed} if misfit.renames else None
            self._add("error", "bad-arguments", key, misfit.message, misfit.hint, patch)

    def _complaint(self, key: str, value: object, bad: BadValue) -> Finding:
        finding = Finding.of(key, bad)
        named = bad.code == "not-a-list" and isinstance(value, Mapping) and value
        if named and not self._written("kwargs"):
            return finding._replace(patch={key: None, "kwargs": value})
        return finding


def _spot_none(finding: Finding, spec: Mapping[Any, Any]) -> Finding:
    """Jinja writes an unset value as `None`, which is text to YAML. It was meant as null."""
    value = spec.get(finding.key) if finding.key in KNOWN and finding.severity == "error" else None
    if finding.key is None or not (isinstance(value, str) and value == "None"):
        return finding
    hint = "YAML reads None as text; write null, or leave the key out"
    return finding._replace(hint=hint, patch={finding.key: None})
