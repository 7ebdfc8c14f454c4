"""The merge rules: what each kind of write does to a document. No I/O.

`apply` takes a document and returns a new one. Its edits share one draft, so that a transaction
of many writes copies the document once.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.jobs import Problem
from minionkit.jobs._internal import SETTINGS, as_text, in_context, problem
from minionkit.store._document import INTERNAL, LOCAL, Document
from minionkit.store._entries import (
    ENABLED,
    Checked,
    Rules,
    all_or_none,
    check,
    is_disabled,
    source_for,
    unused_settings,
)
from minionkit.store._errors import JobNotFound, StoreError
from minionkit.store._lines import Line, make_line
from minionkit.store._results import Changes
from minionkit.store._spelling import is_same, may_keep, patched


@attrs.define(slots=False)
class Draft:
    """A copy of a document that is being edited, and what to tell the caller."""

    document: Document
    rules: Rules
    touched: dict[tuple[str, Any], None] = attrs.Factory(dict)  # sources and names, in order
    warnings: list[Problem] = attrs.Factory(list)
    bad: list[str] = attrs.Factory(list)

    def warn(self, code: str, name: object, message: str, hint: str) -> None:
        """Add a warning about a job."""
        self.warnings.append(problem("warning", code, message, hint, name))

    @cached_property
    def non_text_names(self) -> dict[str, Any]:
        """The local names that YAML did not read as text, by their labels. No edit adds one."""
        return {as_text(k): k for k in self.document.sources[LOCAL] if not isinstance(k, str)}


Edit = Callable[[Draft], None]


def apply(base: Document, edits: Iterable[Edit], rules: Rules) -> tuple[Document, Changes]:
    """The document after `edits`, which is `base` itself if there is nothing new to store."""
    document = attrs.evolve(
        base,
        sources={source: dict(entries) for source, entries in base.sources.items()},
        paused=set(base.paused),
        set_aside=set(base.set_aside),
    )
    draft = Draft(document, rules)
    for edit in edits:
        edit(draft)
    outcomes: dict[str, dict[str, None]] = {"added": {}, "changed": {}, "removed": {}, "same": {}}
    for source, name in draft.touched:
        outcomes[_outcome(base, document, source, name)][as_text(name)] = None
    jobs = dict.fromkeys(name for _, name in draft.touched if name not in SETTINGS)
    changes = Changes(
        added=tuple(outcomes["added"]),
        changed=tuple(outcomes["changed"]),
        removed=tuple(outcomes["removed"]),
        shadowed=tuple(as_text(name) for name in jobs if len(document.sources_of(name)) > 1),
        set_aside=tuple(dict.fromkeys(draft.bad)),
        warnings=tuple(_in_context(draft, LOCAL, draft.warnings)),
    )
    return document if changes or document.sources != base.sources else base, changes


def _outcome(before: Document, after: Document, source: str, name: str) -> str:
    old, new = before.entries(source).get(name), after.entries(source).get(name)
    if old and new:
        is_switched = ((source, name) in before.paused) != ((source, name) in after.paused)
        is_moved = source == LOCAL and (name in before.set_aside) != (name in after.set_aside)
        return "changed" if is_switched or is_moved or not is_same(old, new) else "same"
    if old is new:
        return "same"
    return "changed" if name in SETTINGS else "added" if new else "removed"


def put(draft: Draft, checked: Checked) -> None:
    """Replace local or internal entries."""
    for line in checked.lines.values():
        _replace(draft, LOCAL, line)
    draft.warnings += checked.problems


def remove(draft: Draft, name: str) -> None:
    """Remove one local or internal job."""
    if name in SETTINGS or not _discard(draft, name):
        raise JobNotFound("{}; {}.".format(*_why_not_removable(draft.document, name)))


def merge(draft: Draft, patches: Mapping[str, Any]) -> None:
    """Patch local and internal entries."""
    document, merged = draft.document, {}
    for name, patch in patches.items():
        if patch is not None:
            merged[name] = patched(document.sources[LOCAL].get(name), patch)
        elif not _discard(draft, name) and name not in SETTINGS:
            draft.warn("nothing-removed", name, *_why_not_removable(document, name))
        if name == ENABLED or (isinstance(patch, dict) and ENABLED in patch):
            document.paused.discard((LOCAL, name))  # setting `enabled` ends a pause
    checked = check(merged, draft.rules.within(document))
    for name in checked.bad:
        if (sources := document.sources_of(name)) and sources[0] != LOCAL:
            message = f"merge() cannot patch it: it comes from the source {quoted(sources[0])}"
            hint = "sync that source, or put() a whole local job over it"
            checked.problems.insert(0, problem("error", "other-source", message, hint, name))
    put(draft, all_or_none(checked))


def sync(draft: Draft, source: str, checked: Checked) -> None:
    """Make `source` hold exactly these entries."""
    place = LOCAL if source == INTERNAL else source
    given = {*checked.lines, *checked.bad}
    for name in list(draft.document.entries(place)):
        is_its_own = place != LOCAL or (source_for(name) == source and name not in SETTINGS)
        if is_its_own and name not in given:
            _delete(draft, place, name)
    for name, line in checked.lines.items():
        # One malformed job under `schedule:` can stop Salt from running the others.
        _replace(draft, place, line, aside=name in checked.malformed)
    draft.warnings += _in_context(draft, place, checked.problems)
    draft.warnings += unused_settings(place, checked.lines)
    draft.bad += map(as_text, checked.bad)
    for name in checked.bad:
        if name not in checked.lines:
            message = "this entry cannot be stored, so any earlier version of it stays"
            draft.warn("not-stored", as_text(name), message, "correct it and sync again")


def pause(draft: Draft, name: str) -> None:
    """Pause the job that `name` stands for."""
    source = _switch(draft, name, on=False)
    draft.document.paused.add((source, name))


def resume(draft: Draft, name: str) -> None:
    """Undo a pause, or a local job's own `enabled: false`."""
    source = _switch(draft, name, on=True)
    draft.document.paused.discard((source, name))
    entries = draft.document.sources[source]
    if source != LOCAL and (is_disabled(entries[name]) or is_disabled(entries.get(ENABLED))):
        message = f"the job stays off, because the source {quoted(source)} disables it"
        draft.warn("disabled-by-source", name, message, "enable it there and sync again")


def pause_all(draft: Draft) -> None:
    """Switch the whole schedule off."""
    _set(draft, LOCAL, make_line(ENABLED, False))
    draft.document.paused.add((LOCAL, ENABLED))


def resume_all(draft: Draft) -> None:
    """Switch the whole schedule on."""
    if is_disabled(draft.document.sources[LOCAL].get(ENABLED)):
        _delete(draft, LOCAL, ENABLED)


def _switch(draft: Draft, name: str, *, on: bool) -> str:
    """Find a job's source. If Salt sees the job, set its `enabled`, which Salt honours."""
    document = draft.document
    if name in SETTINGS or not (sources := document.sources_of(name)):
        raise JobNotFound(f"there is no job named {quoted(name)}; check the name.")
    line = document.sources[sources[0]][name]
    if sources[0] == LOCAL and name not in document.set_aside:
        line = _with_enabled(line, on=on)
    _set(draft, sources[0], line)
    return sources[0]


def _with_enabled(line: Line, *, on: bool) -> Line:
    if line.key == ENABLED:
        return make_line(ENABLED, on)
    if not isinstance(line.value, dict):
        raise StoreError(f"{quoted(line.key)} is not a job, so it has no switch. Remove it.")
    if on and not is_disabled(line):
        return line
    return make_line(line.key, patched(line, {ENABLED: None if on else False}))


def _replace(draft: Draft, source: str, line: Line, *, aside: bool = False) -> None:
    """Store a new definition, and keep the pause of the old one."""
    document, name = draft.document, line.key
    if source == LOCAL:
        # Setting `enabled: true` by hand ends the pause.
        if name not in document.set_aside and not is_disabled(document.sources[LOCAL].get(name)):
            document.paused.discard((LOCAL, name))
        if (LOCAL, name) in document.paused and not aside:
            line = _with_enabled(line, on=False)
        (document.set_aside.add if aside else document.set_aside.discard)(name)
    _set(draft, source, line)


def _set(draft: Draft, source: str, line: Line) -> None:
    draft.touched[source, line.key] = None
    entries = draft.document.sources.setdefault(source, {})
    if line.key not in entries or not may_keep(entries[line.key], line):
        entries[line.key] = line


def _delete(draft: Draft, source: str, name: str) -> None:
    document = draft.document
    draft.touched[source, name] = None
    document.paused.discard((source, name))
    del document.sources[source][name]
    if source == LOCAL:
        document.set_aside.discard(name)
    elif not document.sources[source]:
        del document.sources[source]


def _discard(draft: Draft, name: str) -> bool:
    """Delete a local or internal entry, and tell whether there was one."""
    local = draft.document.sources[LOCAL]
    key = name if name in local else draft.non_text_names.get(name, name)
    if is_there := key in local:
        _delete(draft, LOCAL, key)
    return is_there


def _why_not_removable(document: Document, name: str) -> tuple[str, str]:
    if name in SETTINGS:
        return f"{quoted(name)} is a setting, not a job", "reset it with merge() and None"
    if sources := document.sources_of(name):
        message = f"{quoted(name)} stays, as it comes from the source {quoted(sources[0])}"
        return message, "pause it, or remove it from that source"
    return f"there is no job named {quoted(name)} to remove", "check the name"


def _in_context(draft: Draft, source: str, warnings: list[Problem]) -> list[Problem]:
    """Drop the warnings that do not apply, given the settings of `source`."""
    entries = draft.document.entries(source)
    return warnings and in_context(warnings, draft.rules.settings(entries)[0])
