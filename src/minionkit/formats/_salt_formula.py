"""Reads `salt:minion:schedule`, the pillar from which salt-formula writes a minion's config."""

from typing import Any

from minionkit.formats._errors import FormatError
from minionkit.formats._section import Section, Shape
from minionkit.formats._yaml.builder import KeyPath
from minionkit.formats._yaml.document import YamlDocument


def formula_config(top: dict[Any, Any]) -> dict[Any, Any] | None:
    """Return what stands under `salt:minion`, if it has a schedule."""
    config = top["salt"].get("minion") if isinstance(top.get("salt"), dict) else None
    return config if isinstance(config, dict) and config.get("schedule") else None


def read_formula(document: YamlDocument, config: dict[Any, Any], top_path: KeyPath) -> Section:
    """Return the jobs in `config`. They, and the keys of each, may be lists of mappings."""
    path = (*top_path, "salt", "minion", "schedule")
    section = Section(Shape.FORMULA, {}, document, path, holder=config)
    jobs = _entries(config["schedule"], path)
    if jobs is None:
        message = "'salt:minion:schedule' holds something other than jobs"
        hint = "write each job as '- NAME:', with its keys below"
        raise FormatError(message, hint, code="no-schedule", line=document.line(*path))
    for name, spec, where in jobs:
        keys = _entries(spec, where)
        section.specs[name] = spec if keys is None else {key: value for key, value, _ in keys}
        section.origins[name,] = where
        section.origins |= {(name, key): place for key, _, place in keys or ()}
    return section


def _entries(value: Any, path: KeyPath) -> list[tuple[Any, Any, KeyPath]] | None:
    """Return each key, value and path of a mapping or a list of mappings; else None."""
    if isinstance(value, dict):
        return [(key, item, (*path, key)) for key, item in value.items()]
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        return None
    return [(k, v, (*path, i, k)) for i, each in enumerate(value) for k, v in each.items()]
