"""The merge rules: what each kind of write does to a document. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from minionkit._messages import quoted
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS, as_text, in_context, problem
from minionkit.store._document import ENABLED, INTERNAL, LOCAL, Document, is_disabled, source_for
from minionkit.store._entries import Checked, Rules, all_or_none, unused_settings
from minionkit.store._errors import JobNotFound, StoreError
from minionkit.store._lines import Line, make_line
from minionkit.store._results import Changes
from minionkit.store._spelling import is_same, may_keep, patched

Edit = Callable[["Draft"], None]


class Draft:
    """A copy of a document, which a transaction's edits change one after another."""

    def __init__(self, base: Document, rules: Rules) -> None:
        self._base, self._rules = base, rules
        self.document = base.copy()
        self._local = self.document.sources[LOCAL]
        self._touched: dict[tuple[str, Any], None] = {}  # sources and names, in order
        self._warnings: list[Problem] = []
        self._bad: dict[str, None] = {}

    def is_new(self) -> bool:
        """Whether there is anything to store, if only another spelling."""
        before, after = self._base, self.document
        return (before.sources, before.paused) != (after.sources, after.paused)

    def changes(self, revision: str, side_effects: Iterable[Problem] = ()) -> Changes:
        """What to tell the caller."""
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for source, name in self._touched:
            names[self._outcome(source, name)][as_text(name)] = None
            if name not in SETTINGS and len(self.document.sources_of(name)) > 1:
                names["shadowed"][as_text(name)] = None
        return Changes(
            added=tuple(names["added"]),
            changed=tuple(names["changed"]),
            removed=tuple(names["removed"]),
            shadowed=tuple(names["shadowed"]),
            set_aside=tuple(self._bad),
            warnings=(*self._in_context(LOCAL, self._warnings), *side_effects),
            revision=revision,
        )

    def put(self, source: str, entries: list[Checked]) -> None:
        """Store new definitions, and keep the pauses of the old ones."""
        warnings: list[Problem] = []
        for name, line, problems, is_bad in entries:
            warnings += problems
            if is_bad:
                self._bad[as_text(name)] = None
            if line is None:
                message = "this entry cannot be stored, so any earlier version of it stays"
                hint = "correct it and sync again"
                warnings.append(problem("warning", "not-stored", message, hint, as_text(name)))
            elif self.document.is_paused(source, name):
                self._set(source, _switched(source, line, on=False))
            else:
                self.document.paused.discard((source, name))
                self._set(source, line)
        self._warnings += self._in_context(source, warnings)

    def remove(self, name: str) -> None:
        """Remove one local or internal job."""
        if name in SETTINGS or not self._discard(name):
            raise JobNotFound("{}; {}.".format(*self._why_not_removable(name)))

    def merge(self, patches: Mapping[str, Any]) -> None:
        """Patch local and internal entries."""
        rules, entries = self._rules.within(self.document), []
        for name, patch in patches.items():
            if name == ENABLED or (isinstance(patch, dict) and ENABLED in patch):
                self.document.paused.discard((LOCAL, name))  # setting `enabled` ends a pause
            if patch is not None:
                entries.append(self._patched(name, patch, rules))
            elif not self._discard(name) and name not in SETTINGS:
                self._warn("nothing-removed", name, *self._why_not_removable(name))
        self.put(LOCAL, all_or_none(entries))

    def sync(self, source: str, entries: list[Checked]) -> None:
        """Make `source` hold exactly these entries."""
        place, given = LOCAL if source == INTERNAL else source, {each.name for each in entries}
        for name in list(self.document.entries(place)):
            is_its_own = place != LOCAL or (source_for(name) == source and name not in SETTINGS)
            if is_its_own and name not in given:
                self._delete(place, name)
        self.put(place, entries)
        self._warnings += unused_settings(place, self.document.entries(place))

    def pause(self, name: str) -> None:
        """Pause the job that `name` stands for."""
        self.document.paused.add((self._switch(name, on=False), name))

    def resume(self, name: str) -> None:
        """Undo a pause, or a local job's own `enabled: false`."""
        source = self._switch(name, on=True)
        self.document.paused.discard((source, name))
        entries = self.document.sources[source]
        if source != LOCAL and (is_disabled(entries[name]) or is_disabled(entries.get(ENABLED))):
            message = f"the job stays off, because the source {quoted(source)} disables it"
            self._warn("disabled-by-source", name, message, "enable it there and sync again")

    def pause_all(self) -> None:
        """Switch the whole schedule off."""
        self._set(LOCAL, make_line(ENABLED, False))
        self.document.paused.add((LOCAL, ENABLED))

    def resume_all(self) -> None:
        """Switch the whole schedule on."""
        if is_disabled(self._local.get(ENABLED)):
            self._delete(LOCAL, ENABLED)

    def _outcome(self, source: str, name: str) -> str:
        before, after = self._base, self.document
        old, new = before.entries(source).get(name), after.entries(source).get(name)
        if old and new:
            is_switched = ((source, name) in before.paused) != ((source, name) in after.paused)
            return "changed" if is_switched or not is_same(old, new) else "same"
        if old is new:
            return "same"
        return "changed" if name in SETTINGS else "added" if new else "removed"

    def _in_context(self, source: str, warnings: list[Problem]) -> list[Problem]:
        """Drop the warnings that do not apply, given the settings of `source`."""
        entries = self.document.entries(source)
        return warnings and in_context(warnings, self._rules.settings(entries)[0])

    def _patched(self, name: str, patch: object, rules: Rules) -> Checked:
        entry = rules.check(name, patched(self._local.get(name), patch))
        if entry.is_bad and (sources := self.document.sources_of(name)) and sources[0] != LOCAL:
            message = f"merge() cannot patch it: it comes from the source {quoted(sources[0])}"
            hint = "sync that source, or put() a whole local job over it"
            cause = problem("error", "other-source", message, hint, name)
            return entry._replace(problems=(cause, *entry.problems))
        return entry

    def _switch(self, name: str, *, on: bool) -> str:
        """Switch the job that `name` stands for, and return its source."""
        if name in SETTINGS or not (sources := self.document.sources_of(name)):
            raise JobNotFound(f"there is no job named {quoted(name)}; check the name.")
        source = sources[0]
        self._set(source, _switched(source, self.document.sources[source][name], on=on))
        return source

    def _set(self, source: str, line: Line) -> None:
        self._touched[source, line.key] = None
        entries = self.document.sources.setdefault(source, {})
        if line.key not in entries or not may_keep(entries[line.key], line):
            entries[line.key] = line

    def _delete(self, source: str, name: str) -> None:
        self._touched[source, name] = None
        self.document.paused.discard((source, name))
        sources = self.document.sources
        del sources[source][name]
        if source != LOCAL and not sources[source]:
            del sources[source]

    def _discard(self, name: str) -> bool:
        """Delete a local or internal entry, and tell whether there was one."""
        key = name if name in self._local else self._non_text_names.get(name, name)
        if is_there := key in self._local:
            self._delete(LOCAL, key)
        return is_there

    @cached_property
    def _non_text_names(self) -> dict[str, Any]:
        """The local names that YAML did not read as text, by their labels. No edit adds one."""
        return {as_text(name): name for name in self._local if not isinstance(name, str)}

    def _why_not_removable(self, name: str) -> tuple[str, str]:
        if name in SETTINGS:
            return f"{quoted(name)} is a setting, not a job", "reset it with merge() and None"
        if sources := self.document.sources_of(name):
            message = f"{quoted(name)} stays, as it comes from the source {quoted(sources[0])}"
            return message, "pause it, or remove it from that source"
        return f"there is no job named {quoted(name)} to remove", "check the name"

    def _warn(self, code: str, name: object, message: str, hint: str) -> None:
        self._warnings.append(problem("warning", code, message, hint, name))


def _switched(source: str, line: Line, *, on: bool) -> Line:
    """`line` with its `enabled` set if Salt sees it, since Salt ignores the record of pauses."""
    if source != LOCAL or line.is_aside:
        return line
    if line.key == ENABLED:
        return make_line(ENABLED, on)
    if not isinstance(line.value, dict):
        raise StoreError(f"{quoted(line.key)} is not a job, so it has no switch. Remove it.")
    if on and not is_disabled(line):
        return line
    return make_line(line.key, patched(line, {ENABLED: None if on else False}))
