"""Config, pillar, states and listings, and jobs that stand in the wrong place."""

import io
import json

import pytest

from minionkit import UsageError
from minionkit.formats import ScheduleFile, load_schedule
from minionkit.jobs import When, parse_job
from minionkit.store import ScheduleStore
from tests.formats.reading import PING, file, found, load, refusal

SPEC = {"function": "test.ping", "minutes": 5}
LISTED = {**SPEC, "enabled": True, "name": "a"}
ARGUMENTS = "[{function: test.ping}, {minutes: 5}]"
JOB = parse_job("a", SPEC)


@pytest.mark.parametrize(
    "text",
    [
        f"master: [one, two]\nschedule:\n  a: {PING}\nmine_functions: {{test.ping: []}}",
        f"#!yaml\n---\nschedule:\n  a: {PING}\n...\n",
        f"defaults: &defaults {PING}\nschedule:\n  a: {{<<: *defaults}}",
        f"defaults:\n  ping: &ping {PING}\nschedule:\n  a: *ping",
        f"schedule:\n  a: {PING}\napp: {{function: index.handler, memory: 128}}\nb: {{c: x}}",
        f"a: {{schedule.present: {ARGUMENTS}}}",
        f"a: {{schedule.present: {PING}}}",
        f"a: {{schedule.present: [{PING}]}}",
        "a: {schedule: [present, {function: test.ping}, {minutes: 5}]}",
        "a: {schedule: [{function: test.ping}, {minutes: 5}, present, {order: 1}], __sls__: x}",
        f"id: {{schedule.present: [{{name: a}}, {PING}], pkg.installed: []}}\ninclude: [other]",
        f"schedule: {{schedule.present: [{{name: a}}, {PING}]}}",
        f"a: {{schedule.present: [{PING}, {{onlyif: x}}, {{watch_in: []}}, {{persist: false}}]}}",
        f"a: {{schedule.present: {ARGUMENTS}}}\nold: schedule.absent",
        "a: {schedule.present: [{function: test.ping}, {minutes: 1}]}\n"
        "extend: {a: {schedule: [{minutes: 5}]}}",
        f"local: {{a: {{schedule.present: {ARGUMENTS}}}}}",
        f"local:\n    schedule:\n      a: {PING}",
        f"local: |\n  schedule:\n    a: {PING}",
        f"local: {{a: {PING}}}",
        json.dumps({"web1": {"a": LISTED, "enabled": True}}),
        json.dumps({"web1": {"ret": {"a": LISTED}, "retcode": 0, "jid": "1"}}),
        json.dumps({"scheduler": {"a": LISTED}}),
        json.dumps({"schedule": f"schedule:\n  a: {PING}\n"}),
        json.dumps(f"schedule:\n  a: {PING}\n"),
        json.dumps({"schedule": {"a": SPEC}}),
    ],
)
def test_every_shape_gives_the_same_job(text):
    schedule = load(text)
    assert (dict(schedule.jobs), schedule.problems) == ({"a": JOB}, ())


@pytest.mark.parametrize(
    "text",
    ["schedule:", "schedule: {}", "schedule: []", "local: {schedule: {}}", 'm: "schedule: {}\\n"'],
)
def test_an_empty_schedule_is_no_problem(text):
    schedule = load(text)
    assert (dict(schedule.jobs), schedule.problems) == ({}, ())


@pytest.mark.parametrize(
    "text", ["", "---\n", "# x", "master: salt", "vim: pkg.installed", "db: {schedule: {daily: 3}}"]
)
def test_a_file_with_no_schedule_is_said_to_be_so(text):
    assert found(load(text)) == [("warning", "no-schedule", None, None, None)]


@pytest.mark.parametrize(
    "text", ["just text", "- a\n- b", "schedule: daily", f"schedule:\n- a: {PING}"]
)
def test_what_cannot_hold_a_schedule_is_refused(text):
    assert refusal(text).code == "no-schedule"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"schedule:\na: {PING}", 2),
        (f"a: {PING}", 1),
        ("schedule:\na:\n  function: test.ping", 2),
        (f"schedule: {{}}\nbeacons:\n  a: {PING}", 3),
        (f"master: salt\njobs:\n  a: {PING}", 3),
        (f"schedules:\n  a: {PING}", 2),
        (f"Schedule:\n  a: {PING}", 2),
        (f"site:\n  minion:\n    schedule:\n      a: {PING}", 4),
        (f"schedule:\n  b:\n    function: a.b\n    days: 1\n    a: {PING}", 5),
    ],
)
def test_a_job_in_the_wrong_place_is_an_error(text, line):
    schedule = load(text)
    assert "a" not in schedule.jobs
    assert [p for p in found(schedule) if p[0] == "error"] == [
        ("error", "outside-schedule", "a", None, line)
    ]


def test_jobs_under_one_other_key_may_be_a_listing_and_draw_a_warning():
    schedule = load(f"web1:\n  schedule:\n    a: {PING}")
    assert schedule.jobs == {"a": JOB}
    assert found(schedule) == [("warning", "outside-schedule", None, None, 1)]


def test_states_beside_a_schedule_are_not_dropped_in_silence():
    schedule = load(f"schedule:\n  a: {PING}\nb: {{schedule.present: {ARGUMENTS}}}")
    assert [p.code for p in schedule.problems] == ["outside-schedule"]


def test_problems_of_states_have_the_lines_of_their_arguments():
    schedule = load(
        """\
        one:
          schedule.present:
            - name: a
            - function: test.ping
            - seconds: soon
        b:
          schedule.present:
            - function:test.ping
        c:
          schedule.present:
            - minutes: 1
            - minutes: 2
        d:
          schedule.presnet: []
        enabled:
          schedule.present: [{function: a.b}, {days: 1}]
        extend:
          elsewhere:
            schedule.present: [{minutes: 1}]
        """
    )
    assert not schedule.jobs
    assert found(schedule) == [
        ("error", "bad-interval", "a", "seconds", 5),
        ("error", "bad-state", "b", None, 8),
        ("error", "bad-state", "c", None, 12),
        ("error", "bad-state", "d", None, 13),
        ("error", "bad-state", "enabled", None, 15),
        ("warning", "extends-elsewhere", "elsewhere", None, 18),
    ]


def test_a_state_that_is_only_a_test_makes_no_job_that_runs_for_real():
    schedule = load(f"a: {{schedule.present: [{PING}, test: true]}}")
    assert (schedule.jobs, found(schedule)) == ({}, [("error", "misspelt-key", "a", "test", 1)])
    assert load(f"a: {{schedule.present: [{PING}, test: false]}}").jobs == {"a": JOB}


def test_states_apply_in_order():
    schedule = load(
        f"""\
        many:
          schedule.present:
            - names: [a, b, c, d: [minutes: 1]]
            - {PING}
        b: schedule.disabled
        c: schedule.absent
        again: {{schedule.present: [name: a, function: test.ping, hours: 1]}}
        """
    )
    jobs = {name: (job.trigger.seconds, job.enabled) for name, job in schedule.jobs.items()}
    assert jobs == {"a": (3600, True), "b": (300, False), "d": (60, True)}
    assert found(schedule) == [("warning", "duplicate-job", "a", None, 7)]


@pytest.mark.parametrize("static", [True, False])
def test_several_minions_keep_their_own_jobs_and_settings(static):
    answers = {
        "web1": {"a": LISTED, "bad": {**LISTED, "minutes": "soon"}},
        "web2": f"schedule:\n  enabled: false\n  a: {PING}\n",
        "web3": "Minion did not return. [No response]",
    }
    objects = [answers] if static else [{minion: answer} for minion, answer in answers.items()]
    listing = file("\n".join(map(json.dumps, objects)))
    schedule = listing.load()
    assert {name: job.enabled for name, job in schedule.jobs.items()} == {
        "web1/a": True,
        "web2/a": False,
    }
    assert {(p.code, p.job) for p in schedule.problems} == {
        ("several-minions", None),
        ("bad-interval", "web1/bad"),
        ("no-schedule", None),
    }
    assert listing.minions == ("web1", "web2")
    assert listing.load(minion="web2").jobs == {"a": JOB}
    with pytest.raises(UsageError, match="'web1', 'web2'"):
        listing.load(minion="web3")


def test_a_broken_listing_names_its_minion():
    error = refusal('one: "schedule: {}"\ntwo: "schedule:\\n  a: @"')
    assert error.line == 2
    assert "'two', at its line 2" in str(error)


def test_other_sources_of_a_store_are_not_left_out_in_silence(tmp_path):
    path = tmp_path / "_schedule.conf"
    store = ScheduleStore(path)
    store.put("a", SPEC)
    assert load_schedule(path).problems == ()
    store.sync("pillar", {"b": SPEC})
    schedule = load_schedule(path)
    assert schedule.jobs == {"a": JOB}
    [problem] = schedule.problems
    assert (problem.severity, problem.code) == ("warning", "other-sources")
    assert "ScheduleStore" in problem.hint
    written = ScheduleFile(path)
    assert written.is_store
    assert list(written.load(minion="pillar").jobs) == ["b"]


def test_aliases_come_from_the_caller_then_pillar_then_grains():
    text = """\
        grains: {whens: {x: 1pm, y: 1pm, z: 1pm}}
        whens: {y: 2pm, z: 2pm}
        schedule: {a: {function: test.ping, when: [x, y, z]}}
        """
    assert load(text, whens={"z": "3pm"}).jobs["a"].trigger == When("1pm", "2pm", "3pm")


def test_functions_are_checked_and_so_are_the_options():
    assert not load(f"schedule: {{a: {PING}}}", functions={"test.echo"}).jobs
    with pytest.raises(UsageError):
        load("", whens=["x"])


def test_settings_and_names_that_are_not_text_have_lines():
    schedule = load(f"schedule:\n  splay: lots\n  on: {PING}\n  12: {PING}")
    assert [(p.job, p.line) for p in schedule.problems] == [(None, 2), ("True", 3), ("12", 4)]


@pytest.mark.parametrize(
    ("entry", "job", "key"),
    [
        ("a: {function: test.ping, minutes: '{{ every }}'}", "a", "minutes"),
        ("a:\n    function: cmd.{{ how }}\n    days: 1", "a", "function"),
        ("a: {function: a.b, days: 1, returner: ['{{ pillar.x }}']}", "a", "returner"),
        (f"a_{{{{ n }}}}: {PING}", "a_{{ n }}", None),
    ],
)
def test_jinja_that_parses_refuses_only_its_job(tmp_path, entry, job, key):
    (path := tmp_path / "pillar.sls").write_text(f"schedule:\n  {entry}\n  ok: {PING}")
    schedule = load_schedule(path)
    assert list(schedule.jobs) == ["ok"]
    assert [p[:4] for p in found(schedule)] == [("error", "unrendered-jinja", job, key)]


@pytest.mark.parametrize(
    ("argument", "codes"),
    [
        ("echo {{ grains.id }}", ["unrendered-jinja"]),
        ("'echo {{ grains.id }}'", []),
        ('"{% raw %}"', []),
        ("docker ps --format {{.Names}} {{ .ID }} {{json .Ports}}", []),
    ],
)
def test_an_argument_may_hold_a_template(argument, codes):
    schedule = load(f"schedule:\n a:\n  function: cmd.run\n  days: 1\n  args:\n  - {argument}")
    assert schedule.jobs["a"].args == [argument.strip("'\"")]
    assert [p.code for p in schedule.problems] == codes


def test_a_hundred_thousand_jobs_fit():
    jobs = "".join(f"  j{n}: *job\n" for n in range(100_000))
    schedule = load(f"job: &job {PING}\nschedule:\n{jobs}  last: 1".encode())
    assert len(schedule.jobs) == 100_000
    assert found(schedule) == [("error", "not-a-job", "last", None, 100_003)]


def test_one_minion_can_be_picked_from_a_listing():
    text = json.dumps({"web1": {"b": LISTED}, "web2": {"a": LISTED}})
    schedule = load_schedule(io.BytesIO(text.encode()), minion="web2")
    assert (dict(schedule.jobs), schedule.problems) == ({"a": JOB}, ())


@pytest.mark.parametrize(
    ("key", "inner"),
    [
        ("splay", {"start": 2, "end": 3}),
        ("range", {"start": "9am", "end": "5pm"}),
        ("job_kwargs", {"saltenv": "dev", "test": True}),
    ],
)
def test_keys_indented_under_a_states_argument_belong_to_it(key, inner):
    lines = "".join(f"      {name}: {value}\n" for name, value in inner.items())
    given = file(f"a:\n  schedule.present:\n    - {PING}\n    - {key}:\n{lines}")
    schedule = given.load()
    assert (schedule.jobs["a"], schedule.problems) == (parse_job("a", {**SPEC, key: inner}), ())
    assert ("salt-spelling", key, 4) in [(p.code, p.key, p.line) for p in given.salt_problems()]


@pytest.mark.parametrize(
    ("argument", "warned"),
    [("echo done: ok", True), ("echo done:", True), ("'echo done: ok'", False), ("a: b", False)],
)
def test_a_colon_that_splits_an_argument_draws_a_warning(argument, warned):
    schedule = load(f"schedule:\n a:\n  function: cmd.run\n  days: 1\n  args:\n  - {argument}")
    assert found(schedule) == [("warning", "needs-quotes", "a", "args", 5)] * warned


def test_a_setting_beside_the_schedule_draws_a_warning():
    schedule = load(f"schedule:\n  a: {PING}\nsplay: 10")
    assert found(schedule) == [("warning", "outside-schedule", None, "splay", 3)]


def test_a_misspelt_schedule_is_to_be_renamed():
    assert load(f"schedules:\n  a: {PING}").problems[-1].hint == "rename 'schedules' to 'schedule'"
