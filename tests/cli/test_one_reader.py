"""`load_schedule`, the store and the command agree about one file."""

import random
from pathlib import Path

import pytest

from minionkit.formats import load_schedule
from minionkit.jobs import InvalidJob, When
from minionkit.store import ScheduleStore

PING = "{function: test.ping, hours: 1}"
ENTRIES = [
    f"ping: {PING}",
    "brew: {function: a.b, when: tea}",
    "lunch: {function: a.b, when: [noon, tea]}",
    "late:\n  function: a.b\n  when: 17:00",
    f"'{{{{ name }}}}': {PING}",
    "every: {function: a.b, minutes: '{{ n }}'}",
    "returns: {function: a.b, days: 1, returner: '{{ r }}'}",
    "echo:\n  function: cmd.run\n  days: 1\n  args:\n  - echo done: ok",
    "template:\n  function: cmd.run\n  days: 1\n  args:\n  - echo {{ grains.id }}",
    f"outer:\n  function: a.b\n  days: 1\n  inner: {PING}",
    "typo: {function: a.b, days: 1, sply: 3}",
    "mangled: {function: cmd.run ls, days: 1}",
    "after: {function: a.b, days: 1, run_after_skip_range: true}",
    f"12: {PING}",
    "text: hello",
    "splay: lots",
    "enabled: false",
    "skip_during_range: {start: 1am, end: 2am}",
]
BESIDE = [
    "whens:\n  tea: 16:00",
    "grains: {whens: {tea: 5pm, noon: 1pm}}",
    "master: salt  # a comment",
    f"stray: {PING}",
    "half: {function: a.b}",
    f"beacons:\n  deep: {PING}",
    f"base: &base {PING}\nuses: [*base]",
    "splay: 10",
    "state: {schedule.present: [function: a.b, days: 1]}",
]


def generate(chance):
    entries = "\n".join(chance.sample(ENTRIES, chance.randint(1, 6))).replace("\n", "\n  ")
    parts = [f"schedule:\n  {entries}", *chance.sample(BESIDE, chance.randint(0, 3))]
    chance.shuffle(parts)
    return "\n".join(parts) + "\n"


def summary(problems):
    """The store's `misplaced-job` warning is the others' `outside-schedule` error."""
    rows = [(p.severity, p.code, p.job, p.key, p.line) for p in problems]
    rows = [("error", "outside-schedule", *r[2:]) if r[1] == "misplaced-job" else r for r in rows]
    return sorted(rows, key=repr)


def agreed_jobs(run, path):
    loaded, stored = load_schedule(path), ScheduleStore(path).read()
    assert (loaded.jobs, loaded.settings) == (stored.jobs, stored.settings)
    assert summary(loaded.problems) == summary(stored.problems)
    result = run("check", "--strict", "--json", path)
    [checked] = result.json["files"]
    rows = [(p["severity"], p["code"], p["job"], p["key"], p["line"]) for p in checked["problems"]]
    assert sorted(rows, key=repr) == summary(loaded.problems)
    assert (checked["jobs"], result.code) == (len(loaded.jobs), bool(rows))
    return dict(loaded.jobs)


@pytest.mark.parametrize("seed", range(60))
def test_all_three_agree_before_and_after_a_rewrite(run, seed):
    chance, path = random.Random(seed), Path("jobs.conf")
    encoding, newline = (
        chance.choice(["utf-8", "utf-8-sig", "utf-16"]),
        chance.choice(["\n", "\r\n"]),
    )
    path.write_text(generate(chance), encoding, newline=newline)
    before = agreed_jobs(run, path)
    store = ScheduleStore(path)
    store.put("new", {"function": "a.b", "days": 1})
    store.pause("new")
    after = agreed_jobs(run, path)
    assert not after.pop("new").enabled
    assert after == before


def test_the_store_uses_the_files_aliases_and_follows_their_edits(tmp_path):
    path, spec = tmp_path / "jobs.conf", {"function": "a.b", "when": "tea"}
    path.write_text("whens: {tea: 4pm}\nschedule:\n  a: {function: a.b, when: tea}\n")
    store = ScheduleStore(path)
    store.merge({"a": {"splay": 5}})
    with store.transaction() as writes:
        writes.put("b", spec)
    store.sync("pillar", {"c": spec})
    assert [job.trigger for job in store.read().jobs.values()] == [When("4pm")] * 3
    path.write_text(path.read_text().replace("4pm", "5pm"))
    assert [job.trigger for job in store.read().jobs.values()] == [When("5pm")] * 3
    assert ScheduleStore(path, whens={"tea": "6pm"}).read().jobs["a"].trigger == When("6pm")
    with pytest.raises(InvalidJob):
        store.put("d", {**spec, "when": "coffee"})


def test_a_valid_job_of_config_runs_despite_jinja_in_its_name(run):
    (path := Path("jobs.conf")).write_text(f"schedule:\n  '{{{{ name }}}}': {PING}\n")
    assert list(agreed_jobs(run, path)) == ["{{ name }}"]
    assert summary(load_schedule(path).problems) == [
        ("warning", "unrendered-jinja", "{{ name }}", None, 2)
    ]


def test_load_schedule_notices_a_store_that_was_cut_short(tmp_path):
    ScheduleStore(path := tmp_path / "jobs.conf").put("a", {"function": "a.b", "days": 1})
    path.write_bytes(path.read_bytes().removesuffix(b"# end\n"))
    assert [p.code for p in load_schedule(path).problems] == ["damaged-store"]
