"""Where Salt 3008 would refuse a valid job, or run it differently from how it is written."""

import math
from collections.abc import Iterator
from datetime import timezone
from functools import lru_cache
from itertools import pairwise
from typing import Any

import attrs

from minionkit.formats._section import Shape, differs, fails, remark
from minionkit.jobs import Cron, Every, Job, Once, Problem, Settings, When
from minionkit.jobs._internal import FUNCTION_KEYS, KEYS, TRIGGER_KEYS, UNITS, Salt, with_settings

# An exception ends Salt's whole poll of the schedule.
RAISES = "raises an error, which also stops every job listed after this one"
# In the order in which Salt applies them.
_FILTERS = ("range", "skip_during_range", "skip_explicit", "until", "after")
_EXTENSIONS = {name: key.salt for name, key in KEYS.items() if isinstance(key.salt, str)}
_SALT_KEYS = {name: key.salt for name, key in KEYS.items() if isinstance(key.salt, Salt)}
_STATE_KEYS = ("job_args", "job_kwargs")  # Salt reads these only in a state
_NEEDS_VALUE = [
    *(key for key, salt in _SALT_KEYS.items() if Salt.NO_NULL in salt),
    *sorted(TRIGGER_KEYS),
]
_UNLISTED = ["fun", "func", *(key for key, salt in _SALT_KEYS.items() if Salt.UNLISTED in salt)]
DROPPED_BY_STATES = tuple(key for key, salt in _SALT_KEYS.items() if Salt.NO_STATE in salt)


@attrs.frozen(repr=False)
class Subject:
    """A valid job: as it is written, as minionkit reads it, and what surrounds it."""

    spec: dict[Any, Any]
    job: Job
    settings: Settings
    shape: Shape
    whens: dict[str, Any]
    loop_interval: object

    @property
    def filters(self) -> list[str]:
        """The filters that Salt applies to it."""
        written = {"skip_during_range": self.settings.skip_during_range, **self.spec}
        return [key for key in _FILTERS if written.get(key) is not None]

    @property
    def runs_on_start(self) -> bool:
        """Whether Salt gives it a start-up run."""
        return bool(self.spec.get("run_on_start", isinstance(self.job.trigger, Every)))


def job_quirks(subject: Subject) -> Iterator[Problem]:
    """Yield the quirks that do not depend on reading times."""
    for rule in (_extensions, _spellings, _interval, _filters, _splay, _bookkeeping):
        yield from rule(subject)


def _extensions(subject: Subject) -> Iterator[Problem]:
    for key, instead in _EXTENSIONS.items():
        if subject.spec.get(key):
            message = f"'{key}' is minionkit's own: Salt ignores it, and {instead}"
            yield differs("salt-extension", key, message, "remove it from a job that Salt runs")


def config_quirks(spec: dict[Any, Any], *, is_pillar: bool) -> Iterator[Problem]:
    """Yield the keys that Salt loses from a job under `schedule:`."""
    for key in _STATE_KEYS:
        if spec.get(key):
            message = f"Salt ignores '{key}' outside a state, and calls the function without them"
            yield differs("salt-ignored-key", key, message, f"write '{key.removeprefix('job_')}'")
    for key in () if is_pillar else _UNLISTED:  # Salt edits no job of pillar
        if spec.get(key):
            message = f"Salt hides '{key}' from schedule.list, and an offline edit then erases it"
            hint = "write 'function'" if key in FUNCTION_KEYS else "avoid offline=True on this file"
            yield remark("salt-unlisted-key", key, message, hint)


def state_quirks(spec: dict[Any, Any]) -> Iterator[Problem]:
    """Yield the keys that Salt loses from a state."""
    for key in ("args", "kwargs"):
        if spec.get(key):
            message = f"schedule.present drops '{key}', so the function is called without them"
            yield differs("salt-ignored-key", key, message, f"write 'job_{key}'")
    for key in DROPPED_BY_STATES:
        if spec.get(key):
            hint = "define this job in the minion's config or in pillar"
            yield differs("salt-ignored-key", key, f"schedule.present silently drops '{key}'", hint)
    if "function" not in spec:
        key = "func" if "func" in spec else "fun"
        message = f"schedule.present does not know '{key}', and fails"
        yield fails("salt-ignored-key", key, message, "write 'function'")


def _spellings(subject: Subject) -> Iterator[Problem]:
    """Spellings with one plain meaning, which Salt nevertheless misses."""
    spec, in_state = subject.spec, subject.shape is Shape.STATES
    for key in _NEEDS_VALUE:
        if key in spec and spec[key] is None and (in_state or key not in _STATE_KEYS):
            message = f"Salt does not take an empty '{key}' as absent, so the job fails or misfires"
            yield differs("salt-spelling", key, message, "remove the key")
    for key in _SALT_KEYS:
        if KEYS[key].kind == "flag":
            yield from false_text(key, spec.get(key))
        elif KEYS[key].kind == "mapping" and isinstance(spec.get(key), list):
            message = f"Salt cannot use '{key}' written as a list"
            yield fails("salt-spelling", key, message, "write a mapping, without dashes")
    if isinstance(spec.get("maxrunning"), str):
        message = f"when runs overlap and 'maxrunning' is text, Salt {RAISES}"
        yield differs("salt-spelling", "maxrunning", message, "remove the quotes")


def false_text(key: str, value: object) -> Iterator[Problem]:
    """To Salt any text is true."""
    if isinstance(value, str) and value.strip().lower() in ("false", "no", "off", "n", "0"):
        message = f"Salt reads the text '{value.strip()}' as true"
        yield differs("salt-spelling", key, message, "write false, without quotes")


def _interval(subject: Subject) -> Iterator[Problem]:
    trigger = subject.job.trigger
    for key in UNITS if isinstance(trigger, Every) else ():
        value = subject.spec.get(key)
        if isinstance(value, float) and not value.is_integer():
            message = f"Salt cuts {value:g} {key} down to {int(value)}"
            if not any(_whole(subject.spec.get(unit)) for unit in UNITS):
                message += ", and so runs the job on every poll"
            yield differs("salt-fraction", key, message, "write whole numbers, in a smaller unit")
        elif isinstance(value, str) and _whole(value) is None:
            message = f"when '{key}' is text other than a whole number, Salt {RAISES}"
            yield fails("salt-fraction", key, message, "write a whole number, without quotes")
    for key in UNITS if not isinstance(trigger, Every) else ():
        if subject.spec.get(key) is not None:
            message = f"Salt lets '{key}' win over the job's other trigger, even when it is 0"
            yield differs("salt-spelling", key, message, "remove the key")


def _whole(value: Any) -> int | None:
    try:
        return int(value)
    except (TypeError, ValueError):
        return None


def _filters(subject: Subject) -> Iterator[Problem]:
    spec, filters = subject.spec, subject.filters
    for key in filters[:-1]:
        message = f"Salt heeds only a job's last filter, so '{filters[-1]}' cancels '{key}'"
        if (key, filters[-1]) == ("until", "after"):
            message += " and the job never stops"
        yield differs("salt-last-filter-wins", key, message, "keep one filter for each job")
    if filters and subject.runs_on_start:
        message = f"Salt runs the job each time the minion starts, whatever '{filters[0]}' says"
        key = "run_on_start" if "run_on_start" in spec else filters[0]
        yield differs("salt-start-run", key, message, "add 'run_on_start: false'")
    if subject.runs_on_start and isinstance(subject.job.trigger, When):
        message = "if the 'when' time has passed, Salt holds the start-up run until one is ahead"
        yield differs("salt-start-run", "run_on_start", message, "use 'cron' in place of 'when'")
    if "func" in spec and spec.get("function", spec["func"]) != spec["func"] and filters:
        message = "in a job with a filter, Salt calls 'func' in place of 'function'"
        yield differs("salt-spelling", "func", message, "remove 'func'")
    if spec.get("run_after_skip_range") and "skip_during_range" in filters:
        message = "Salt makes the extra run even if none was skipped, and the job grows without end"
        yield differs("salt-extra-run", "run_after_skip_range", message, "remove it")
    interval = subject.loop_interval
    if isinstance(subject.job.trigger, Once) and isinstance(interval, int) and interval > 1:
        message = "with 'loop_interval' above 1, Salt runs a 'once' job once for each second of it"
        yield differs("salt-extra-run", "once", message, "use 'when' in place of 'once'")


def _splay(subject: Subject) -> Iterator[Problem]:
    job, written = subject.job, subject.spec.get("splay")
    yield from splay_spelling(written)
    if "splay" in subject.spec and written is None:
        if subject.settings.splay and subject.settings.splay.end:
            message = "Salt takes an empty 'splay' as none, and does not use the schedule's"
            yield differs("salt-splay", "splay", message, "remove the key, or write 0")
        return
    splay = with_settings(job, subject.settings).splay
    if not (splay and splay.end):
        return
    if isinstance(job.trigger, Every):
        message = f"Salt adds the splay to each period, so runs drift by up to {splay.end:g} s each"
        yield remark("salt-splay", "splay", message, "use 'cron' if the rhythm matters")
    elif isinstance(job.trigger, Once):
        message = "Salt ignores splay on a 'once' job"
        yield differs("salt-splay", "splay", message, "use 'when' in place of 'once'")
    elif isinstance(job.trigger, When) and subject.runs_on_start:
        message = "after a start-up run, Salt adds the splay of a 'when' job twice"
        yield differs("salt-splay", "splay", message, "use 'cron' in place of 'when'")
    elif isinstance(job.trigger, Cron) and splay.end >= _shortest_gap(job.trigger):
        message = "the splay can outlast the time between runs, and Salt loses those that it covers"
        yield differs("salt-splay", "splay", message, "shorten the splay")
    if {"range", "skip_during_range"} & set(subject.filters):
        effect = "stalls the job" if isinstance(job.trigger, When) else "runs it when allowed again"
        message = f"if a window blocks a splayed run, Salt {effect}"
        yield differs("salt-splay", "splay", message, "use a window or a splay, not both")


def splay_spelling(value: object) -> Iterator[Problem]:
    """Salt takes a whole number, or a mapping of two."""
    ends = [value.get("start"), value.get("end")] if isinstance(value, dict) else [value]
    if value and not all(isinstance(end, int) for end in ends):
        hint = "write a whole number without quotes, or '{start: 5, end: 10}'"
        yield fails("salt-spelling", "splay", f"on a splay written this way, Salt {RAISES}", hint)


def _shortest_gap(cron: Cron) -> float:
    runs = sample_runs(cron)
    return min((b - a for a, b in pairwise(runs)), default=math.inf)


def _bookkeeping(subject: Subject) -> Iterator[Problem]:
    spec = subject.spec
    if spec.get("jid_include") == 0:
        message = "with 'jid_include: false' Salt does not enforce maxrunning, so runs can pile up"
        yield differs("salt-hidden-effect", "jid_include", message, "remove it if overlap matters")
    if spec.get("run") is False:
        message = "with a saved 'run: false', Salt's schedule.run_job silently does nothing"
        yield remark("salt-hidden-effect", "run", message, "remove the key")


SAMPLE_START = 1_893_456_017.0  # early in 2030, at an odd second


@lru_cache(maxsize=1024)
def sample_runs(cron: Cron) -> tuple[float, ...]:
    """Return enough of an expression's runs, in UTC, to show its pattern."""
    runs = [SAMPLE_START]
    while len(runs) <= 64 and (run := cron.next_after(runs[-1], timezone.utc)) is not None:
        runs.append(run)
    return tuple(runs[1:])
