"""Validates a section's jobs, and ties each problem to its line."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._section import DATA_KEYS, Section, Shape, is_job, problem, texts_in
from minionkit.formats._yaml.builder import Oddity
from minionkit.formats._yaml.hints import RENDER_HINT
from minionkit.jobs import InvalidJob, Job, Problem, Schedule, Settings, parse_schedule
from minionkit.jobs._internal import KNOWN

# `{{.Name}}` and `{{json .}}` are Go's templates, as passed to docker or kubectl.
_JINJA = re.compile(r"\{%[-+]?\s*[a-z]|\{\{-?\s*(?![\s.-]|\w+ \.)")


def judge(section: Section, functions: Any, whens: Mapping[str, Any]) -> Schedule:
    """Return the schedule of one section."""
    schedule = parse_schedule(section.specs, functions=functions, whens=whens)
    names = {quoted(name): name for name in section.specs if not isinstance(name, str)}
    problems = [_located(section, names, found) for found in schedule.problems]
    problems += _swallowed_jobs(section, schedule)
    jobs = schedule.jobs
    document = section.document
    by_hand = section.shape is not Shape.LISTING and not document.is_store
    if by_hand and not document.is_json:
        problems += _split_arguments(section)
    if by_hand and ("{{" in document.text or "{%" in document.text):
        unrendered = list(_unrendered(section))
        # Whatever else was said of such a value is beside the point.
        places = {(found.job, found.key) for found in unrendered}
        refused = {found.job for found in unrendered}
        problems = [found for found in problems if (found.job, found.key) not in places]
        problems += [*unrendered, *_unquoted_templates(section)]
        jobs = {name: job for name, job in jobs.items() if name not in refused}
    return Schedule(jobs, schedule.settings, problems)


def _located(section: Section, names: dict[str, Any], found: Problem) -> Problem:
    if found.job is None:
        return attrs.evolve(found, line=section.line(found.key))
    name = names.get(found.job, found.job) if found.code == "bad-name" else found.job
    return attrs.evolve(found, line=section.line(name, found.key))


def _swallowed_jobs(section: Section, schedule: Schedule) -> Iterator[Problem]:
    """Find jobs indented so far that they became an unknown key of the job above."""
    for name in dict.fromkeys(found.job for found in schedule.problems):
        spec = section.specs.get(name)
        for key, value in spec.items() if isinstance(spec, dict) else ():
            if key not in DATA_KEYS and is_job(value):
                message = f"this job is indented inside {quoted(name)}, so it is never run"
                hint = "indent it exactly one level under 'schedule:'"
                line = section.line(name, key)
                yield problem("error", "outside-schedule", message, hint, job=key, line=line)


def _split_arguments(section: Section) -> Iterator[Problem]:
    """Find arguments such as `- echo done: ok`, which YAML makes a mapping of."""
    for name, spec in section.specs.items():
        for key in ("args", "job_args") if isinstance(spec, dict) else ():
            if isinstance(spec.get(key), list) and any(map(_is_split_text, spec[key])):
                message = "an argument has a colon in it, so YAML reads it as a mapping, not text"
                hint = "if it is meant as text, put all of it in single quotes"
                yield section.problem("warning", "needs-quotes", message, hint, name, key)


def _is_split_text(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and " " in str(*value)


def _unrendered(section: Section) -> Iterator[Problem]:
    """Find Jinja that happens to be valid YAML, where no template could be meant as data."""
    for name, spec in section.specs.items():
        values = {None: name}
        if isinstance(spec, dict):
            values |= {k: v for k, v in spec.items() if k in KNOWN and k not in DATA_KEYS}
        for key, value in values.items():
            if _has_jinja(value):
                message = "this is Jinja that has not been rendered"
                yield section.problem("error", "unrendered-jinja", message, RENDER_HINT, name, key)


def _unquoted_templates(section: Section) -> Iterator[Problem]:
    """An argument may be meant to hold a template, and quoting it says so."""
    for name, key, oddity in section.oddities():
        if oddity is Oddity.TEMPLATE and key in DATA_KEYS and _has_jinja(section.specs[name][key]):
            message = "this looks like Jinja that has not been rendered, and is passed on as it is"
            hint = "render the file first, or put the text in quotes if it is meant as it stands"
            yield section.problem("warning", "unrendered-jinja", message, hint, name, key)


def _has_jinja(value: object) -> bool:
    return any(_JINJA.search(text) for text in texts_in(value))


def combine(schedules: Mapping[str, Schedule]) -> Schedule:
    """Make one schedule of several minions', in which each job is named MINION/JOB."""
    if len(schedules) < 2:
        return next(iter(schedules.values()), Schedule())
    message = f"the file lists {len(schedules)} minions, so each job is named MINION/JOB"
    hint = "to read one minion's schedule, use load_schedule(path, minion=MINION)"
    problems = [problem("warning", "several-minions", message, hint, line=None)]
    jobs = {}
    for minion, schedule in schedules.items():
        for found in schedule.problems:
            problems.append(attrs.evolve(found, job=found.job and f"{minion}/{found.job}"))
        for job in schedule.jobs.values():
            try:
                jobs[f"{minion}/{job.name}"] = _of_minion(job, minion, schedule.settings)
            except InvalidJob as error:  # the name has become too long
                problems += error.problems
    return Schedule(jobs, problems=problems)


def _of_minion(job: Job, minion: str, settings: Settings) -> Job:
    return attrs.evolve(
        job,
        name=f"{minion}/{job.name}",
        group=job.group and f"{minion}/{job.group}",
        enabled=job.enabled and settings.enabled,
        splay=job.splay or settings.splay,
        skip_during_range=job.skip_during_range or settings.skip_during_range,
    )
