"""Applies the patches of a spec's problems, round after round, until the spec is valid."""

from typing import Any

from minionkit.jobs._to_spec import plain_spec
from minionkit.jobs._validate.spec import SpecReader

_ROUNDS = 5  # one fix can uncover another: a list, the command line in it, a misspelt name


def corrected(first: SpecReader) -> dict[str, Any] | None:
    """Return the spec that `first` read with every known fix applied, if that is a valid job."""
    # A guess at an unknown key may itself break the job, so the second try leaves warnings alone.
    for severities in (("error", "warning"), ("error",)):
        fixed, problems = dict(first.spec), first.problems
        for _ in range(_ROUNDS):
            patch: dict[str, Any] = {}
            for each in problems:  # of two patches to one key, the later waits for the next round
                if each.severity in severities and patch.keys().isdisjoint(each.suggestion or ()):
                    patch |= each.suggestion or {}
            if not patch:
                break
            fixed = {k: v for k, v in (fixed | patch).items() if v is not None or k not in patch}
            problems = SpecReader(first.name, fixed, first.functions, first.whens).problems
        if not patch and all(each.severity != "error" for each in problems):
            is_unchanged = problems is first.problems and len(severities) == 1
            return None if is_unchanged else plain_spec(fixed)
    return None
