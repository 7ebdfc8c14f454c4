"""Finds what Salt 3008.4 would refuse in a whole file, or do differently with its settings."""

from collections.abc import Iterator
from typing import Any

import attrs

from minionkit._messages import quoted
from minionkit.formats._errors import FormatError
from minionkit.formats._salt_lint.failures import RAISES
from minionkit.formats._salt_lint.jobs import false_text
from minionkit.formats._salt_lint.times import window_warnings
from minionkit.formats._section import DATA_KEYS, Section, differs, remark
from minionkit.formats._shapes import store_sections
from minionkit.formats._yaml.document import YamlDocument, read_text
from minionkit.jobs import Problem, Settings
from minionkit.jobs._internal import problem

_TIME_KEYS = ("when", "once", "after", "until", "range", "skip_during_range")


def file_problems(document: YamlDocument, encoding: str) -> Iterator[Problem]:
    """Yield what concerns the whole of a file that Salt reads."""
    faults = list(document.salt_refuses)
    if not encoding.startswith("utf-8"):
        faults.append((f"it is in {encoding.upper()}", "save it as UTF-8", 1))
    if document.is_json:
        hint = "write 1000.0 for 1e3, write characters in place of \\u escapes, and use no tabs"
        try:
            if read_text(f"# not JSON\n{document.text}").value != document.value:
                message = "Salt reads JSON as YAML, which reads this file differently"
                yield problem("warning", "salt-file", message, hint, line=1)
        except FormatError:
            faults.append(("it reads JSON as YAML, and this is not valid YAML", hint, 1))
    for cause, hint, line in faults:
        message = f"Salt refuses the whole file, because {cause}"
        yield problem("error", "salt-file", message, hint, line=line)
    for section in store_sections(document):
        message = f"Salt does not see the jobs of the source {quoted(section.source)}"
        hint = "give Salt these jobs through its own pillar or config"
        yield problem("warning", "salt-extension", message, hint, line=document.line(*section.path))
    for path in document.base60:
        if path[0] == "whens" or path[:2] == ("grains", "whens"):
            yield attrs.evolve(unquoted_time("when"), key=None, line=document.line(*path))


def unquoted_time(key: Any) -> Problem:
    """Report that a key holds a value such as 17:00 without quotes."""
    message = "Salt reads an unquoted time such as 17:00 as the number 1020"
    if key in _TIME_KEYS:
        message += f", and {RAISES}"
    elif key in DATA_KEYS:
        message += ", and passes that on"
    return differs("salt-unquoted-time", key, message, "put it in quotes, as in '17:00'")


def setting_warnings(key: str, section: Section, settings: Settings) -> Iterator[Problem]:
    """Yield how Salt differs on one of the schedule's own settings."""
    value = section.specs[key]
    if key == "enabled":
        yield from false_text(key, value)
        if section.is_pillar:
            message = "in pillar, a schedule's own 'enabled' makes Salt's next pillar refresh fail"
            yield differs("salt-setting", key, message, "set 'enabled' on each job")
    elif not getattr(settings, key):
        return
    elif key == "skip_function":
        message = "once 'skip_function' has stood in for a job, Salt calls it for every later run"
        yield differs("salt-setting", key, message, "remove it")
    else:
        message = f"Salt copies '{key}' into each job and saves it, so later edits miss them"
        yield remark("salt-setting", key, message, f"set '{key}' on each job")
        if key == "skip_during_range":
            yield from window_warnings(key, value)
        elif isinstance(value, int):
            message = "a number as the schedule's own 'splay' makes Salt's schedule.list fail"
            yield differs("salt-setting", key, message, "set 'splay' on each job")
