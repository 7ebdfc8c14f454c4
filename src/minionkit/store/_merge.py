"""The merge rules: what each kind of write does to a document. No I/O."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.jobs import InvalidJob, Problem
from minionkit.jobs._internal import SETTINGS, BadValue, as_text, exact, flag, in_context, problem
from minionkit.store._errors import JobNotFound, StoreError
from minionkit.store._format.document import INTERNAL, LOCAL, StoreDocument, source_for
from minionkit.store._format.lines import Line, make_line
from minionkit.store._format.salt_spelling import RENAMED
from minionkit.store._layers import sources_of
from minionkit.store._results import Changes
from minionkit.store._validation import Accepted, Validator, is_equal_job, unused_settings

_ENABLED = "enabled"  # both a job's key and the setting for the whole schedule
# One malformed job under `schedule:` can stop Salt from running the others. So a partial sync
# puts such a local or internal job in a source of its own, which Salt does not see.
_MALFORMED = {LOCAL: "local (set aside)", INTERNAL: "internal (set aside)"}


class Draft:
    """A copy of a document, with writes applied one after another. Dropped if one raises."""

    def __init__(self, base: StoreDocument, validator: Validator) -> None:
        self._base = base
        self._validator = validator
        self._touched: dict[tuple[str, Any], None] = {}  # each source and name, for changes()
        self._warnings: list[Problem] = []
        self._set_aside: list[str] = []
        self.document = attrs.evolve(
            base,
            schedule=dict(base.schedule),
            sources={source: dict(entries) for source, entries in base.sources.items()},
            paused={source: set(names) for source, names in base.paused.items()},
        )

    def put(self, accepted: Accepted) -> None:
        """Replace local or internal entries."""
        for name, line in accepted.lines.items():
            self._replace(source_for(name), line)
        self._warnings += accepted.problems

    def remove(self, name: str) -> None:
        """Remove one local or internal job."""
        if name in SETTINGS or not self._discard(name):
            raise JobNotFound("{}; {}.".format(*self._why_not_removable(name)))

    def merge(self, patches: Mapping[str, Any]) -> None:
        """Patch what stands under `schedule:`."""
        merged = {}
        for name, patch in patches.items():
            if patch is not None:
                merged[name] = self._patched_entry(name, patch)
            elif not self._discard(name) and name not in SETTINGS:
                self._warn("nothing-removed", name, *self._why_not_removable(name))
        try:
            accepted = self._validator.for_document(self._base).accept(merged.items())
        except InvalidJob as error:
            raise InvalidJob((*self._nothing_to_patch(error), *error.problems)) from None
        for name in merged:
            patch = patches[name]
            if name == _ENABLED or (isinstance(patch, dict) and _ENABLED in patch):
                for source in (source_for(name), _MALFORMED[source_for(name)]):
                    self._mark_paused(source, name, False)  # setting `enabled` ends a pause
        self.put(accepted)

    def sync(self, source: str, accepted: Accepted) -> None:
        """Make `source` hold exactly these entries."""
        aside = _MALFORMED.get(source, source)
        given = {*accepted.lines, *accepted.bad_names}
        is_shared = source in (LOCAL, INTERNAL)  # these two and the settings share `schedule:`
        for place in dict.fromkeys((source, aside)):
            for name in list(self.document.entries(place)):
                is_foreign = is_shared and (source_for(name) != source or name in SETTINGS)
                if name not in given and not is_foreign:
                    self._delete(place, name)
        for line in accepted.lines.values():
            self._replace(source, line)
        self._warnings += self._in_context(source, accepted.problems)
        self._warnings += unused_settings(source, accepted.lines)
        for name in accepted.bad_names:
            self._set_aside.append(as_text(name))
            if name in accepted.malformed and (aside == source or name not in SETTINGS):
                self._move(name, source, aside)
                self._set(aside, accepted.malformed[name])
            elif name not in accepted.lines:
                message = "this entry cannot be stored, so any earlier version of it stays"
                self._warn("not-stored", as_text(name), message, "correct it and sync again")

    def pause(self, name: str) -> None:
        """Pause the job that `name` stands for."""
        source = self._source_of_job(name)
        if source in (LOCAL, INTERNAL):
            self._set(source, _with_enabled(self.document.schedule[name], on=False))
        self._mark_paused(source, name, True)

    def resume(self, name: str) -> None:
        """Undo a pause, or a local job's own `enabled: false`."""
        source = self._source_of_job(name)
        self._mark_paused(source, name, False)
        entries = self.document.entries(source)
        if source in (LOCAL, INTERNAL):
            self._set(source, _with_enabled(entries[name], on=True))
        elif is_disabled(entries[name]) or is_disabled(entries.get(_ENABLED)):
            message = f"the job stays off, because the source {quoted(source)} disables it"
            self._warn("disabled-by-source", name, message, "enable it there and sync again")

    def pause_all(self) -> None:
        """Switch the whole schedule off."""
        self._set(LOCAL, make_line(_ENABLED, False))
        self._mark_paused(LOCAL, _ENABLED, True)

    def resume_all(self) -> None:
        """Switch the whole schedule on."""
        if is_disabled(self.document.schedule.get(_ENABLED)):
            self._delete(LOCAL, _ENABLED)

    def changes(self, revision: str) -> Changes:
        """How the document now differs from its base."""
        outcomes = [(as_text(name), self._outcome(source, name)) for source, name in self._touched]

        def names(wanted: str) -> tuple[str, ...]:
            return tuple(dict.fromkeys(name for name, outcome in outcomes if outcome == wanted))

        jobs = dict.fromkeys(name for name, _ in outcomes if name not in SETTINGS)
        return Changes(
            added=names("added"),
            changed=names("changed"),
            removed=names("removed"),
            shadowed=tuple(name for name in jobs if len(sources_of(self.document, name)) > 1),
            set_aside=tuple(dict.fromkeys(self._set_aside)),
            warnings=tuple(self._in_context(LOCAL, self._warnings)),
            revision=revision,
        )

    def _in_context(self, source: str, warnings: list[Problem]) -> list[Problem]:
        """Drop the warnings that do not apply, given the settings of `source`."""
        if not warnings:
            return warnings
        return in_context(warnings, self._validator.settings(self.document.entries(source))[0])

    def _outcome(self, source: str, name: str) -> str:
        before, after = self._base, self.document
        old, new = before.entries(source).get(name), after.entries(source).get(name)
        if _same_line(old, new):
            was_paused = name in before.paused.get(source, ())
            is_paused = name in after.paused.get(source, ())
            return "changed" if new and was_paused != is_paused else "same"
        if name in SETTINGS or (old and new):
            return "changed"
        pair = source_for(name), _MALFORMED[source_for(name)]
        if source in pair and any(name in (before if new else after).entries(p) for p in pair):
            return "changed"  # it was set aside, or is back
        return "added" if new else "removed"

    def _replace(self, source: str, line: Line) -> None:
        """Store a new definition, and keep the pause of the old one."""
        name, old = line.key, self.document.entries(source).get(line.key)
        if source in (LOCAL, INTERNAL):
            aside = _MALFORMED[source]
            is_paused = self._is_paused(source, name) or self._is_paused(aside, name)
            self._move(name, aside, source)
            if is_paused:
                line = _with_enabled(line, on=False)
            else:
                self._mark_paused(source, name, False)
        if old and not _same_line(old, line) and is_equal_job(old, line):
            line = old
        self._set(source, line)

    def _move(self, name: str, source: str, target: str) -> None:
        """Delete the job from `source`, if it is there, and pass its pause on to `target`."""
        if source != target and name in self.document.entries(source):
            if self._is_paused(source, name):
                self._mark_paused(target, name, True)
            self._delete(source, name)

    def _is_paused(self, source: str, name: str) -> bool:
        if name not in self.document.paused.get(source, ()):
            return False
        # Under `schedule:` the job's own `enabled` decides, since editors change only that.
        return source not in (LOCAL, INTERNAL) or is_disabled(self.document.schedule.get(name))

    def _set(self, source: str, line: Line) -> None:
        self._touched[source, line.key] = None
        if source not in (LOCAL, INTERNAL):
            self.document.sources.setdefault(source, {})
        entries = self.document.entries(source)
        if not _same_line(entries.get(line.key), line):
            entries[line.key] = line

    def _delete(self, source: str, name: str) -> None:
        self._mark_paused(source, name, False)
        entries = self.document.entries(source)
        del entries[name]
        if not entries:
            self.document.sources.pop(source, None)

    def _mark_paused(self, source: str, name: str, is_paused: bool) -> None:
        self._touched[source, name] = None
        paused = self.document.paused
        if is_paused:
            paused.setdefault(source, set()).add(name)
        elif source in paused:
            paused[source].discard(name)
            if not paused[source]:
                del paused[source]

    def _discard(self, name: str) -> bool:
        """Delete an entry under `schedule:`, and tell whether there was one."""
        for source in (source_for(name), _MALFORMED[source_for(name)]):
            if name in self.document.entries(source):
                self._delete(source, name)
                return True
        if (key := self._non_text_names.get(name, name)) not in self.document.schedule:
            return False
        self._delete(LOCAL, key)
        return True

    @cached_property
    def _non_text_names(self) -> dict[str, Any]:
        """The names that YAML did not read as text, by their labels. No write adds one."""
        return {as_text(key): key for key in self._base.schedule if not isinstance(key, str)}

    def _patched_entry(self, name: str, patch: object) -> object:
        aside = self.document.entries(_MALFORMED[source_for(name)])
        line = self.document.schedule.get(name) or aside.get(name)
        if line and isinstance(line.value, dict) and isinstance(patch, dict):
            # A job that was put with `job_args` is stored with `args`.
            renamed = {old: new for old, new in RENAMED.items() if old not in line.value}
            patch = {
                key if renamed.get(key) in patch else renamed.get(key, key): value
                for key, value in patch.items()
            }
        return _patched(line and line.value, patch)

    def _why_not_removable(self, name: str) -> tuple[str, str]:
        if name in SETTINGS:
            return f"{quoted(name)} is a setting, not a job", "reset it with merge() and None"
        if sources := sources_of(self.document, name):
            message = f"{quoted(name)} stays, as it comes from the source {quoted(sources[0])}"
            return message, "pause it, or remove it from that source"
        return f"there is no job named {quoted(name)} to remove", "check the name"

    def _nothing_to_patch(self, error: InvalidJob) -> list[Problem]:
        """Explain why a partial spec was validated as a whole job."""
        problems = []
        for name in dict.fromkeys(found.job for found in error.problems):
            sources = sources_of(self.document, name)
            if sources and sources[0] not in (*_MALFORMED, *_MALFORMED.values()):
                message = f"merge() cannot patch it: it comes from the source {quoted(sources[0])}"
                hint = "sync that source, or put() a whole local job over it"
                problems.append(problem("error", "other-source", message, hint, name))
        return problems

    def _source_of_job(self, name: str) -> str:
        sources = () if name in SETTINGS else sources_of(self.document, name)
        if not sources:
            raise JobNotFound(f"there is no job named {quoted(name)}; check the name.")
        return sources[0]

    def _warn(self, code: str, name: str, message: str, hint: str) -> None:
        self._warnings.append(problem("warning", code, message, hint, name))


def _patched(target: object, patch: object) -> object:
    """Apply a JSON merge patch (RFC 7386). Anything but a dict replaces the target."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _patched(result.get(key), value)
    return result


def is_disabled(line: Line | None) -> bool:
    """Whether a job, or the setting `enabled`, is switched off in its own text."""
    if line is None:
        return False
    value = line.value
    if line.key != _ENABLED:
        value = value.get(_ENABLED, True) if isinstance(value, dict) else True
    try:
        return not flag(value)
    except BadValue:
        return True  # an unreadable `enabled` counts as off


def _with_enabled(line: Line, *, on: bool) -> Line:
    """The job or setting with its `enabled` set, in a spelling that Salt reads."""
    if line.key == _ENABLED:
        return make_line(_ENABLED, on)
    if not isinstance(line.value, dict):
        raise StoreError(f"{quoted(line.key)} is not a job, so it has no switch. Remove it.")
    if not on:
        return make_line(line.key, {**line.value, _ENABLED: False})
    return (
        make_line(line.key, _patched(line.value, {_ENABLED: None})) if is_disabled(line) else line
    )


def _same_line(old: Line | None, new: Line | None) -> bool:
    """Whether they are equal but for the order of keys."""
    if old is None or new is None:
        return old is new
    return old.text == new.text or exact(old.value) == exact(new.value)
