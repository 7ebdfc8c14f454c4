"""Shorthand for reading text as if it were a file."""

import io
import textwrap

import pytest

from minionkit.formats import FormatError, ScheduleFile

PING = "{function: test.ping, minutes: 5}"


def file(text, **options):
    return ScheduleFile(
        io.BytesIO(text if isinstance(text, bytes) else textwrap.dedent(text).encode()), **options
    )


def load(text, **options):
    return file(text, **options).load()


def refusal(text):
    with pytest.raises(FormatError) as caught:
        load(text)
    return caught.value


def found(schedule):
    return [(p.severity, p.code, p.job, p.key, p.line) for p in schedule.problems]
