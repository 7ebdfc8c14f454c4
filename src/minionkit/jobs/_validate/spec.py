"""One pass over a spec: the fields of its job, and everything wrong with it."""

from collections.abc import Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.jobs._frozen import EMPTY_DICT, FrozenDict, exact
from minionkit.jobs._keys import BOOKKEEPING, CALL_OPTIONS, KEY_OF_FIELD, KEYS, KNOWN, TRIGGER_KEYS
from minionkit.jobs._problems import BadValue, Problem, ignoring_warning, kind, problem, problem_at
from minionkit.jobs._suggest.cron import cron_trap
from minionkit.jobs._suggest.keys import means_trigger, unknown_key
from minionkit.jobs._suggest.misspelt_function import unknown_function
from minionkit.jobs._times.cron import Cron
from minionkit.jobs._times.triggers import OnStart, When
from minionkit.jobs._validate.arguments import fits_as_key, freeze, has_surrogate
from minionkit.jobs._validate.never_runs import FILTERS, check_filters
from minionkit.jobs._validate.signature import Functions, check_call
from minionkit.jobs._validate.trigger import read_trigger
from minionkit.jobs._validate.values import is_blank

MAX_KEYS = 200
_MAX_GUESSES = 10  # unknown keys that get advice, which costs a few more passes over the spec
# A blank filter may be a template's missing value, and removing it would allow more runs.
_NEVER_DROPPED = ("enabled", "range", "after", "until")
_TEST_HINT = "put it under kwargs to pass it to the function, or use `dry_run` to launch nothing"


class SpecReader:
    """Reads a spec into `fields`, which leave out defaults, and `problems`.

    The work is in proportion to the keys present: most jobs have a few of the forty.
    """

    _repairs: Mapping[str, Any] = EMPTY_DICT  # the Call that each invalid function key stands for

    def __init__(
        self,
        name: object,
        spec: Mapping[Any, Any],
        functions: Functions | None,
        whens: Mapping[str, Any] | None,
    ) -> None:
        self.name, self.spec, self.functions, self.whens = name, spec, functions, whens
        self.fields: dict[str, Any] = {}
        self.problems: list[Problem] = []
        timing = self._read_keys()
        fields = self.fields
        if not timing and "run_explicit" in fields:
            fields["trigger"] = When(*fields.pop("run_explicit"))
        elif not timing and fields.get("run_on_start") and not any(map(means_trigger, spec)):
            fields["trigger"] = OnStart()
        else:
            fields["trigger"] = read_trigger(timing, whens, self.problems)
        if type(fields["trigger"]) is Cron and (trap := cron_trap(fields["trigger"].expression)):
            self.problems.append(problem_at("cron", trap))
        if "function" not in fields:
            self._explain_function()
        elif functions is not None:
            self._check_call(functions)
        if not FILTERS.isdisjoint(fields):
            self.problems += check_filters(fields)
        if self.problems:
            self.problems = [
                _drop_if_unset(_avoid_taken_keys(each, spec), spec) for each in self.problems
            ]

    def _read_keys(self) -> dict[str, Any]:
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
            field = rule.field
            # Salt takes a null `enabled` for false, so that one is not simply left out.
            if value is None and field != "enabled":
                continue
            if field == "group" and isinstance(value, str) and value == self.name:
                continue
            try:
                value = rule.read(value)
            except BadValue as bad:
                if (value := self._report(key, value, bad)) is None:
                    continue
            if field in fields:
                self._check_repeat(key, field, value)
            elif rule.default is None or value != rule.default:
                fields[field] = value
        return timing

    def _written(self, field: str) -> list[str]:
        """Return the keys under which the spec gives `field`."""
        keys = (key for key, value in self.spec.items() if key in KEYS and value is not None)
        return [key for key in keys if KEYS[key].field == field]

    def _key(self, field: str) -> str:
        return next(iter(self._written(field)), KEY_OF_FIELD[field])

    def _check_repeat(self, key: str, field: str, value: object) -> None:
        if value and exact(value) != exact(self.fields[field]):
            message = f"{' and '.join(self._written(field))} are names for one key, but they differ"
            hint = "keep only one of them"
            self.problems.append(problem("error", "conflicting-keys", message, hint, key=key))

    def _other_key(self, key: object, value: object) -> None:
        if not isinstance(key, str) or not fits_as_key(key) or has_surrogate(key):
            what = "overlong or broken text" if isinstance(key, str) else kind(key)
            hint = "use a short word, in quotes if YAML would read it as something else"
            patch: dict[Any, Any] | None = None if isinstance(key, str) else {key: None}
            if type(key) in (int, float):
                patch = {key: None, quoted(key): value}
            message = f"one of the job's keys is {what}"
            self.problems.append(problem("error", "bad-key", message, hint, patch=patch))
        elif key in CALL_OPTIONS:
            if value is not None and value is not CALL_OPTIONS[key]:
                message = "this is an option of Salt's schedule.add, and has no effect in a job"
                hint = _TEST_HINT if key == "test" else "remove it"
                self.problems.append(problem("warning", "unused-key", message, hint, key=key))
        elif not key.startswith("_"):
            self._keep_in_extra(str.__str__(key), value)
            trial = self._trial if len(self.fields["extra"]) <= _MAX_GUESSES else None
            self.problems.append(unknown_key(str.__str__(key), self.spec, trial))

    def _trial(self, patch: dict[str, Any]) -> Problem | None:
        """Return the first fault that `patch` would add to the job: an error, or an ignored key."""

        def faults(spec: Mapping[Any, Any]) -> dict[object, Problem]:
            known = {key: spec[key] for key in spec if key in KNOWN}  # so that trials do not nest
            reader = SpecReader(self.name, known, self.functions, self.whens)
            ignored = reader.fields.get("extra", ())
            found = (p for p in reader.problems if p.severity == "error" or p.key in ignored)
            return {(each.code, each.key): each for each in found}

        after = faults({**self.spec, **patch})
        before = faults(self.spec) if after else {}
        return next((found for place, found in after.items() if place not in before), None)

    def _keep_in_extra(self, key: str, value: object) -> bool:
        """Keep a value that the job does not read. Report it and return False if it is not data."""
        try:
            frozen, is_data = ignoring_warning(freeze, value), True
        except BadValue as bad:
            self.problems.append(problem_at(key, bad))
            frozen, is_data = None, False
        self.fields["extra"] = FrozenDict({**self.fields.get("extra", {}), key: frozen})
        return is_data

    def _arguments_are_valid(self) -> bool:
        bad_keys = {found.key for found in self.problems if found.severity == "error"}
        return not bad_keys or bad_keys.isdisjoint(self._written("args") + self._written("kwargs"))

    def _explain_function(self) -> None:
        """Report a missing function, or offer to split one that holds its arguments too."""
        keys = self._written("function")
        if not keys:
            message, hint = "the job names no function", "add one, such as `function: test.ping`"
            self.problems.append(problem("error", "no-function", message, hint, key="function"))
            return
        # Arguments can be merged once those already there are valid, which may take a round.
        call = self._repairs.get(keys[0]) if self._arguments_are_valid() else None
        call = call and call.merged(self.fields.get("args", []), self.fields.get("kwargs", {}))
        if not call or any(self.spec.get(each) is not None for each in call.keys):
            return
        patch = {keys[0]: call.function, **call.keys}
        if call.args:
            patch[self._key("args")] = call.args
        if call.kwargs:
            patch[self._key("kwargs")] = call.kwargs
        self.problems = [
            attrs.evolve(each, suggestion=patch) if each.key == keys[0] else each
            for each in self.problems
        ]

    def _check_call(self, functions: Functions) -> None:
        name = self.fields["function"]
        if name not in functions:
            self.problems.append(unknown_function(self._key("function"), name, functions))
            return
        if self.problems:
            # The application has this function, so its name is not unusual.
            self.problems = [each for each in self.problems if each.code != "unusual-function"]
            if not self._arguments_are_valid():
                return
        kwargs = self.fields.get("kwargs", EMPTY_DICT)
        if found := check_call(name, functions, self.fields.get("args", ()), kwargs):
            # A missing argument is reported at whichever of the two keys the job has.
            key = (self._written(str(found.key)) or self._written("kwargs") or ["args"])[0]
            renames = found.suggestion or {}
            renamed = {renames.get(old, old): value for old, value in kwargs.items()}
            patch = {key: renamed} if renames else None
            self.problems.append(attrs.evolve(found, key=key, suggestion=patch))

    def _report(self, key: str, value: object, bad: BadValue) -> Any:
        """Record a reader's error. Return the value to use if it is only a warning, else None."""
        if KEYS[key].field == "function" and bad.usable is None:
            from minionkit.jobs._suggest.malformed_function import diagnose  # slow to import

            bad, call = diagnose(value, bad)
            self._repairs = {**self._repairs, key: call}
        found = problem_at(key, bad)
        if KEYS[key].lenient and bad.usable is None:
            if not self._keep_in_extra(key, value):
                return None
            message = f"{bad.message}, so the key is ignored"
            found = attrs.evolve(found, severity="warning", message=message)
        named = bad.code == "not-a-list" and isinstance(value, Mapping) and value
        if named and not self._written("kwargs"):
            found = attrs.evolve(found, suggestion={key: None, "kwargs": value})
        self.problems.append(found)
        return bad.usable


def _avoid_taken_keys(found: Problem, spec: Mapping[Any, Any]) -> Problem:
    """Replace the advice to move a trigger to another key, if the job has no room for it there."""
    others = {key for key in spec if key != found.key and spec[key] is not None}
    if found.code == "cron-as-time" and not others.isdisjoint(TRIGGER_KEYS - {"once_fmt"}):
        return attrs.evolve(found, hint="write a time such as '17:00', or remove this key")
    is_moved = found.key in TRIGGER_KEYS and "run_on_start" in (found.suggestion or ())
    if is_moved and "run_on_start" in others:
        return attrs.evolve(found, hint="remove this key: another says whether to run at start")
    return found


def _drop_if_unset(found: Problem, spec: Mapping[Any, Any]) -> Problem:
    """Offer to leave out a key whose bad value is a way to write "nothing"."""
    key = found.key or ""
    is_unusable = found.severity == "error" or (key in KEYS and KEYS[key].lenient)
    if key not in KNOWN or not is_unusable:
        return found
    value = spec.get(key)
    if isinstance(value, str) and value == "None":  # how Jinja writes an unset value
        hint = "YAML reads None as text; write null, or leave the key out"
        return attrs.evolve(found, hint=hint, suggestion={key: None})
    if is_blank(value) and not found.suggestion and key not in _NEVER_DROPPED:
        return attrs.evolve(found, suggestion={key: None})
    return found
