"""Shorthand for reading text as if it were a file."""

import io
import textwrap

import pytest

from minionkit.formats import FormatError
from minionkit.formats._load import ScheduleFile

PING = "{function: test.ping, minutes: 5}"


def file(text):
    return ScheduleFile(
        io.BytesIO(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    )


def load(text, **options):
    return file(text).load(**options)


def refusal(text):
    with pytest.raises(FormatError) as caught:
        file(text)
    return caught.value


def found(schedule):
    return [(p.severity, p.code, p.job, p.key, p.line) for p in schedule.problems]
