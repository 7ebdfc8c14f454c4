"""Warnings of what Salt would refuse or run differently."""

import json

import pytest

from minionkit.formats import ScheduleFile
from tests import DATA
from tests.formats.reading import PING, file

FIRING = json.loads((DATA / "cases" / "firing.json").read_text(encoding="utf-8"))
# These differ in every job of their kind, so a warning would tell an author nothing.
UNIVERSAL = {
    "start-boundary-cron",
    "dst-gap-wildcard-cron",
    "dst-fold-wildcard-cron",
    "dst-fold-interval",
}
CRON = "cron: '0 * * * *'"
DAY = "{start: 9am, end: 5pm}"


def at(*hours):
    return str([{"time": f"2027-06-08 {hour}", "time_fmt": "%Y-%m-%d %H"} for hour in hours])


def warnings(text):
    given = file(text)
    assert [p for p in given.load().problems if p.severity == "error"] == []
    problems = given.salt_problems()
    assert all(p.line and p.hint for p in problems)
    return {(p.code.removeprefix("salt-"), p.key) for p in problems if p.code.startswith("salt-")}


def of_job(keys, beside=""):
    return warnings(f"{beside}\nschedule:\n  a: {{function: test.ping, {keys}}}")


@pytest.mark.parametrize(
    "case", [c for c in FIRING if c["id"] not in UNIVERSAL], ids=lambda c: c["id"]
)
def test_each_job_that_salt_was_seen_to_misfire_is_reported(case):
    given = file(json.dumps({"schedule": case["schedule"]}))
    reported = {p.job for p in (*given.load().problems, *given.salt_problems())}
    salt, expected = case["salt_fires"], case["expected_fires"]
    assert {job for job in {*salt, *expected} if salt.get(job) != expected.get(job)} <= reported


@pytest.mark.parametrize(
    "keys",
    [
        "minutes: 5",
        "seconds: '60', args: [x], kwargs: {a: 1}, maxrunning: 2, splay: null, run: true",
        "hours: 2.0, enabled: 'true', returner: redis, metadata: {a: 1}",
        "cron: '*/15 2-4 * * mon-fri', splay: 30",
        "cron: '@daily'",
        "cron: '0 0 1,15 * thu'",
        "cron: '0 0 L * *'",
        "when: ['17:00', 09:30, Monday 5:00pm, 'June 8 2027 9:12am', Friday, 2020-01-01 01:30]",
        "once: 2027-06-08T09:00:00",
        "once: 08.06.2027 09h44, once_fmt: '%d.%m.%Y %Hh%M'",
        f"{CRON}, range: {DAY}",
        f"{CRON}, range: {{start: Monday 9am, end: Monday 5pm}}",
        f"hours: 1, run_on_start: false, skip_during_range: {DAY}",
        f"{CRON}, until: 2031-01-01",
    ],
)
def test_what_salt_runs_as_written_draws_no_warning(keys):
    assert of_job(keys) == set()


@pytest.mark.parametrize(
    ("keys", "code", "key"),
    [
        (f"{CRON}, after: 2027-01-01, until: 2028-01-01", "last-filter-wins", "until"),
        (f"{CRON}, range: {{start: 9pm, end: 3am}}", "window", "range"),
        (f"{CRON}, skip_during_range: {{start: 10pm, end: 12am}}", "window", "skip_during_range"),
        (f"{CRON}, range: {{start: Monday 9am, end: Friday 5pm}}", "window", "range"),
        (f"{CRON}, range: [start: 9am, end: 5pm]", "spelling", "range"),
        (f"{CRON}, range: {{start: 9am, end: 5pm, invert: 'false'}}", "spelling", "range"),
        (f"{CRON}, range: {{start: 9am, end: '24:00'}}", "time", "range"),
        (f"{CRON}, range: {{start: 09:00, end: 17:00}}", "unquoted-time", "range"),
        ("when: 17:00", "unquoted-time", "when"),
        ("days: 1, kwargs: {ports: [22:22]}", "unquoted-time", "kwargs"),
        ("when: noon", "time", "when"),
        ("when: 5pm UTC", "time", "when"),
        (f"{CRON}, until: '2031-01-01T00:00:00+01:00'", "time", "until"),
        ("when: 2:30am", "daylight-saving", "when"),
        ("once: 2027-06-08 09:00", "time", "once"),
        ("days: 1, job_args: [x]", "ignored-key", "job_args"),
        ("days: 1, job_kwargs: {x: 1}", "ignored-key", "job_kwargs"),
        ("days: 1, dry_run: true", "unlisted-key", "dry_run"),
        ("days: 1, timezone: Asia/Tokyo", "extension", "timezone"),
        ("days: 1, catch_up: true", "extension", "catch_up"),
        ("days: 1, timeout: 5", "extension", "timeout"),
        ("cron: 'H * * * *'", "extension", "cron"),
        ("cron: '5-5 * * * *'", "cron", "cron"),
        ("cron: '0 0 */2 * 1'", "cron", "cron"),
        ("minutes: 0.5", "fraction", "minutes"),
        ("minutes: '2.5'", "fraction", "minutes"),
        ("days: 1, enabled: 'false'", "spelling", "enabled"),
        ("days: 1, maxrunning: '2'", "spelling", "maxrunning"),
        (f"{CRON}, when: null", "spelling", "when"),
        ("days: 1, args: null", "spelling", "args"),
        (f"{CRON}, splay: '10'", "spelling", "splay"),
        (f"{CRON}, splay: [start: 1, end: 5]", "spelling", "splay"),
        ("days: 1, splay: 10", "splay", "splay"),
        ("once: 2027-06-08T09:00:00, splay: 10", "splay", "splay"),
        (f"{CRON}, splay: 4000", "splay", "splay"),
        (f"{CRON}, splay: 10, range: {DAY}", "splay", "splay"),
        ("days: 1, until: 2031-01-01", "start-run", "until"),
        ("when: 5pm, run_on_start: true", "start-run", "run_on_start"),
        (
            f"{CRON}, skip_during_range: {DAY}, run_after_skip_range: true",
            "extra-run",
            "run_after_skip_range",
        ),
        ("days: 1, jid_include: false", "hidden-effect", "jid_include"),
        ("days: 1, jid_include: 0", "hidden-effect", "jid_include"),
        (f"{CRON}, range: {DAY}, skip_explicit: []", "last-filter-wins", "range"),
        ("days: 1, run: false", "hidden-effect", "run"),
    ],
)
def test_each_quirk_of_a_job(keys, code, key):
    assert of_job(keys) == {(code, key)}


@pytest.mark.parametrize(
    ("keys", "code", "key"),
    [
        (f"{CRON}, skip_explicit: {at(10)}", "explicit", "skip_explicit"),
        (f"run_explicit: {at(10)}", "explicit", "run_explicit"),
        (f"{CRON}, run_explicit: {at(11, 10)}", "explicit", "run_explicit"),
        (f"once: 2027-06-09T09:00:00, run_explicit: {at(10)}", "explicit", "run_explicit"),
        (f"{CRON}, run_explicit: [2027-06-08 10:00:00]", "spelling", "run_explicit"),
    ],
)
def test_quirks_of_listed_times(keys, code, key):
    assert of_job(keys) - {("unlisted-key", key)} == {(code, key)}


def test_once_repeats_under_a_long_loop_interval():
    assert of_job("once: 2027-06-08T09:00:00", "loop_interval: 5") == {("extra-run", "once")}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("[function: a.b, days: 1, job_args: [x]]", set()),
        ("[function: a.b, days: 1, args: [x]]", {("ignored-key", "args")}),
        ("[function: a.b, days: 1, dry_run: true]", {("ignored-key", "dry_run")}),
        (
            f"[function: a.b, {CRON}, skip_during_range: {DAY}, run_after_skip_range: true]",
            {("ignored-key", "run_after_skip_range")},
        ),
        (
            f"[function: a.b, {CRON}, range: {DAY}, skip_explicit: {at(10)}]",
            {("ignored-key", "skip_explicit")},
        ),
        ("[fun: a.b, days: 1]", {("ignored-key", "fun")}),
        ("[function: a.b, when: [17:00]]", {("unquoted-time", "when")}),
        ("{function: a.b, days: 1}", {("state", None)}),
    ],
)
def test_quirks_of_states(arguments, expected):
    assert warnings(f"a:\n  schedule.present: {arguments}") == expected


def test_a_state_cannot_use_an_alias():
    given = file("a: {schedule.present: [function: a.b, when: tea]}", whens={"tea": "4pm"})
    [problem] = given.salt_problems()
    assert "refuses the alias 'tea'" in problem.message


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("enabled: false", set()),
        ("enabled: 'false'", {("spelling", "enabled")}),
        ("splay: 10", {("setting", "splay")}),
        ("skip_function: test.ping", {("setting", "skip_function")}),
        ("skip_during_range: {start: 22:00, end: 3am}", {("unquoted-time", "skip_during_range")}),
        ("skip_during_range: {start: 10pm, end: 3am}", {("window", "skip_during_range")}),
    ],
)
def test_quirks_of_settings(setting, expected):
    assert warnings(f"schedule:\n  {setting}") == expected


def test_jobs_inherit_the_quirks_of_settings():
    text = (
        f"schedule:\n  skip_during_range: {DAY}\n  a: {{function: a.b, {CRON}, until: 2031-01-01}}"
    )
    assert ("last-filter-wins", "skip_during_range") in warnings(text)


def test_the_schedules_switch_breaks_pillar(tmp_path):
    path = tmp_path / "jobs.sls"
    path.write_text("schedule:\n  enabled: true\n")
    assert [(p.code, p.line) for p in ScheduleFile(path).salt_problems()] == [("salt-setting", 2)]


def test_no_offline_edit_threatens_pillar(tmp_path):
    path = tmp_path / "jobs.sls"
    path.write_text("schedule:\n  a: {fun: a.b, days: 1, dry_run: true}\n")
    assert ScheduleFile(path).salt_problems() == ()


@pytest.mark.parametrize(
    "text",
    [
        f"schedule: {{a: {PING}}}".encode("utf-16"),
        f"schedule: {{a: {PING}}}\n---\n",
        "x: &x {days: 1}\ny: &y {days: 2}\nschedule: {a: {<<: [*x, *y], function: a.b}}",
        '{"schedule": {"a": {"function": "a.b", "seconds": 1e3}}}',
    ],
)
def test_files_that_salt_cannot_read(text):
    assert warnings(text) == {("file", None)}


def test_salt_does_not_see_a_stores_other_sources():
    text = f"minionkit: {{version: 1, sources: {{pillar: {{a: {PING}}}}}}}\nschedule: {{}}"
    assert warnings(text) == {("extension", None)}
