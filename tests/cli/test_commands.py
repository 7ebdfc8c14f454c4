"""What each command prints, and its exit code."""

import json
import re
from pathlib import Path

import pytest

from minionkit.resolver import SrvTarget
from minionkit.scheduler import SkipReason
from minionkit.store import ScheduleStore
from minionkit.testing import DnsServer
from tests import DATA

AT = ("--at", "2027-06-08 09:00", "--timezone", "Europe/Berlin")
SPEC = {"function": "test.ping", "hours": 1}
GOOD = "schedule:\n  a: {function: test.ping, hours: 1}\n"
MANGLED = "schedule:\n  a:\n    function: cmd.run 'dir d:\\out' shell=cmd\n    minutes: 5\n"
WITH_JOBS = [p for p in sorted((DATA / "salt-files").iterdir()) if p.suffix != ".jsonl"]


def schedule(**jobs):
    return json.dumps(
        {"schedule": {name: {"function": "a.b", **job} for name, job in jobs.items()}}
    )


@pytest.fixture
def stored(tmp_path):
    path = tmp_path / "_schedule.conf"
    store = ScheduleStore(path)
    store.put("both", SPEC)
    store.sync(
        "pillar", {"both": {**SPEC, "hours": 2}, "theirs": SPEC, "held": {**SPEC, "hours": 3}}
    )
    store.sync("internal", {"__alive": SPEC})
    store.pause("held")
    return path


def test_check_passes_a_good_file(run):
    summary = "No problems in 1 file; 1 job checked, 0 not checked.\n"
    assert run("check", "-", stdin=GOOD) == (0, summary, "")


@pytest.mark.parametrize("options", [(), ("--json",), ("--salt",), ("--salt", "--json")])
@pytest.mark.parametrize(
    "text",
    [
        "schedule: {a: {function: a.b, seconds: 5m, kwargs: {password: SECRET}}}",
        "schedule: {a: {function: a.b, seconds: 5m, metadata: {token: SECRET}}}",
        "schedule: {a: {function: a.b, days: 1, kwarg: {password: SECRET}}}",
        "schedule: {a: {function: cmd.run 'login SECRET', days: 1}}",
        "a: {schedule.present: [function: a.b, seconds: 5m, runas_password: SECRET]}",
        "a: {schedule.present: [function: a.b, seconds: 5m], user.present: [password: SECRET]}",
    ],
)
def test_a_pipe_gets_arguments_only_on_request(run, text, options):
    result = run("check", *options, "-", stdin=text)
    assert (result.code, "SECRET" in result.out + result.err) == (1, False)
    assert ('"withheld": true' if "--json" in options else "add --show-args") in result.out
    assert "SECRET" in run("check", "--show-args", *options, "-", stdin=text).out


def test_a_pipe_gets_a_correction_that_has_no_arguments(run):
    assert "corrected:\n" in run("check", "-", stdin=schedule(a={"seconds": "5m"})).out


def test_check_prints_a_correction_that_passes_when_pasted(run):
    Path("jobs.conf").write_text(MANGLED)
    code, out, _ = run("check", "--show-args", "jobs.conf")
    assert code == 1
    assert out.startswith("jobs.conf:3: error: job 'a', key 'function': ")
    pasted = "schedule:\n" + out.split("\n\n")[1]
    assert "- dir d:\\out" in pasted
    assert run("check", "--strict", "--salt", "-", stdin=pasted).code == 0


def test_check_goes_on_past_files_that_it_cannot_read(run):
    Path("star.conf").write_text("schedule:\n  a:\n    cron: */5 * * * *\n")
    Path("empty").mkdir()
    paths = "missing", "empty", "star.conf", "-"
    code, out, _ = run("check", *paths, "--json", "--show-args", stdin=MANGLED)
    files = json.loads(out)["files"]
    assert code == 1
    assert [(f["file"], f["problems"][0]["code"], f["problems"][0]["line"]) for f in files] == [
        ("missing", "unreadable", None),
        ("empty", "no-schedule", None),
        ("star.conf", "needs-quotes", 3),
        ("<stdin>", "function-has-arguments", 3),
    ]
    assert files[3]["problems"][0]["suggestion"]["kwargs"] == {"shell": "cmd"}


def test_warnings_fail_only_when_strict(run):
    text = "schedule:\n  a: {function: a.b, days: 1, args: [17:00]}\n"
    assert run("check", "--strict", "-", stdin=text).code == 0
    assert run("check", "--salt", "-", stdin=text).code == 0
    code, out, _ = run("check", "--salt", "--strict", "-", stdin=text)
    assert code == 1
    assert out.startswith("<stdin>:2: warning: job 'a', key 'args': Salt reads an unquoted time")


def test_aliases_can_be_given(run):
    text = schedule(a={"when": "tea time"})
    assert run("check", "-", stdin=text).code == 1
    assert run("check", "-", "--when", "tea time=4pm", stdin=text).code == 0
    assert "16:00:00" in run("next", "-", "--when", "tea time=4pm", *AT, stdin=text).out


@pytest.mark.parametrize("command", ["check", "list", "next"])
@pytest.mark.parametrize("path", WITH_JOBS, ids=lambda path: path.name)
def test_every_file_that_salt_wrote(run, command, path):
    bad = path.name.startswith("bad")
    options = {"check": (), "list": AT, "next": (*AT, "--for", "1h")}[command]
    assert run(command, path, *options).code == bad


def test_list(run):
    text = schedule(
        __alive={"seconds": 30},
        bad={"seconds": "5m"},
        dry={"days": 1, "dry_run": True},
        night={"cron": "0 * * * *", "range": {"start": "10pm", "end": "6am"}, "args": ["SECRET"]},
        off={"days": 1, "enabled": False},
        past={"once": "2020-01-01T00:00:00"},
    )
    result = run("--json", "list", "-", *AT, stdin=text)
    assert result.code == 1
    assert [(j["name"], j["source"], j["state"], j["next_run"]) for j in result.json["jobs"]] == [
        ("__alive", "internal", "active", "2027-06-08T09:00:00+02:00"),
        ("bad", "local", "invalid", None),
        ("dry", "local", "dry-run", None),
        ("night", "local", "active", "2027-06-08T22:00:00+02:00"),
        ("off", "local", "disabled", None),
        ("past", "local", "idle", None),
    ]
    _, out, err = run("list", "-", *AT, stdin=text)
    assert re.search(
        r"night +local +active +a.b +Tue 2027-06-08 22:00:00 .+, only from 22:00 to", out
    )
    assert err.startswith("<stdin>:1: error: job 'bad'")
    assert "SECRET" not in out + err + result.out


@pytest.mark.parametrize("piped", [False, True])
def test_all_sources_of_a_store_are_seen(run, stored, piped):
    file, stdin = ("-", stored.read_bytes()) if piped else (stored, "")
    before = sorted(stored.parent.iterdir())
    jobs = run("list", file, "--json", stdin=stdin).json["jobs"]
    assert [(job["name"], job["source"], job["state"]) for job in jobs] == [
        ("__alive", "internal", "active"),
        ("both", "local", "active"),
        ("both", "pillar", "shadowed"),
        ("held", "pillar", "disabled"),
        ("theirs", "pillar", "active"),
    ]
    ahead = run("next", file, "--json", stdin=stdin).json
    assert {event["job"] for event in ahead["events"]} == {"__alive", "both", "theirs"}
    [checked] = run("check", file, "--json", stdin=stdin).json["files"]
    assert (checked["jobs"], [p["code"] for p in checked["problems"]]) == (4, ["shadowed"])
    assert sorted(stored.parent.iterdir()) == before


def test_check_looks_into_every_job_of_a_store_even_hidden_ones(run, stored):
    text = (
        stored.read_text()
        .replace('"hours": 2', '"hours": "2h"')
        .replace('"hours": 3', '"hours": "x"')
    )
    stored.write_text(text)
    problems = run("check", stored, "--json").json["files"][0]["problems"]
    errors = [p for p in problems if p["severity"] == "error"]
    assert sorted(p["job"] for p in errors) == ["both", "held"]
    assert all(f'"{p["job"]}"' in text.split("\n")[p["line"] - 1] for p in errors)


def test_each_minion_of_a_listing_is_its_own_agent(run):
    listed = {"a": {"function": "a.b", "cron": "0 * * * *", "splay": 3000, "enabled": True}}
    text = json.dumps({"web1": listed, "web2": listed})
    jobs = run("list", "-", *AT, "--json", stdin=text).json["jobs"]
    assert [(job["name"], job["source"]) for job in jobs] == [("a", "web1"), ("a", "web2")]
    assert jobs[0]["next_run"] != jobs[1]["next_run"]
    alone = run(
        "list", "-", *AT, "--agent-id", "web2", "--json", stdin=json.dumps({"schedule": listed})
    )
    assert alone.json["jobs"][0]["next_run"] == jobs[1]["next_run"]
    events = run("next", "-", *AT, "--json", stdin=text).json["events"]
    assert {event["job"] for event in events} == {"web1/a", "web2/a"}
    assert events == sorted(events, key=lambda event: event["at"])


def test_next_shows_runs_skips_and_pile_ups(run):
    text = schedule(
        a={"cron": "0 * * * *", "skip_during_range": {"start": "10am", "end": "11am"}},
        b={"cron": "0,30 11 * * *"},
        off={"days": 1, "enabled": False},
    )
    assert run("next", "-", *AT, "--for", "4h", "-n", "4", stdin=text).out.splitlines() == [
        "As if an agent started on Tue 2027-06-08 09:00:00 +0200 (Europe/Berlin).",
        "",
        "TIME                     JOB  WHAT HAPPENS",
        "Tue 2027-06-08 09:00:00  a    runs a.b",
        "Tue 2027-06-08 10:00:00  a    skipped until Tue 2027-06-08 11:00:00: "
        "it falls in skip_during_range",
        "Tue 2027-06-08 11:00:00  a    runs a.b",
        "Tue 2027-06-08 11:00:00  b    runs a.b",
        "... and more, which --count shows",
        "",
        "off will not run: the job or the whole schedule is disabled",
        "",
        "Timeline: runs per 5 minutes (+ is 10 or more, x a skip)",
        "            |09:00      |10:00      |11:00      |12:00        runs",
        "a           1...........x...........1...........1...........  3",
        "b           ........................1.....1.................  2",
        "all 2 jobs  1.......................2.....1.....1...........  5",
        "",
        "Pile-ups: jobs that start in the same second (splay spreads them)",
        "Tue 2027-06-08 11:00:00  2 jobs  a, b",
    ]


@pytest.mark.parametrize("span", ["90m", "1h30m", "1.5h", "1 hour 30 minutes"])
def test_a_span_is_read_like_any_other_duration(run, span):
    text = schedule(a={"cron": "20 * * * *"})
    events = run("next", "-", *AT, "--for", span, "--json", stdin=text).json["events"]
    assert [event["at"][11:16] for event in events] == ["09:20", "10:20"]


def test_list_shows_the_settings_that_apply_to_each_job(run):
    text = "schedule:\n  splay: 9\n  skip_during_range: {start: 1am, end: 2am}\n"
    text += "  a: {function: a.b, days: 1}\n  b: {function: a.b, days: 1, splay: 0}\n"
    assert [job["schedule"] for job in run("list", "-", "--json", stdin=text).json["jobs"]] == [
        "every day, not from 01:00 to 02:00, splay 1-9 s",
        "every day, not from 01:00 to 02:00",
    ]


def test_next_gives_pile_ups_and_reasons_as_json(run):
    text = schedule(a={"cron": "0 10 * * *"}, b={"when": "10am"}, c={"days": 1, "enabled": False})
    ahead = run("next", "-", *AT, "--json", stdin=text).json
    assert ahead["pile_ups"] == [{"at": "2027-06-08T10:00:00+02:00", "jobs": ["a", "b"]}]
    [idle] = ahead["idle"]
    assert (idle["job"], idle["reason"], idle["why"]) == ("c", "disabled", SkipReason.DISABLED.text)


def test_the_jobs_of_one_state_share_one_correction(run):
    text = "x: {schedule.present: [names: [a, b], function: cmd.run ls, days: 1]}"
    out = run("check", "-", stdin=text).out
    assert (out.count("error: job"), out.count("corrected:")) == (2, 1)


def test_a_store_cut_short_is_damaged_even_without_its_copy(run, stored):
    result = run("check", "-", "--json", stdin=stored.read_bytes()[:-6])
    assert [p["code"] for p in result.json["files"][0]["problems"]] == ["damaged-store"]
    assert "minionkit recover" not in result.out


def test_next_is_bounded_and_still_finds_a_rare_job(run, monkeypatch):
    monkeypatch.setattr("minionkit.cli._chart._MAX_EVENTS", 500)
    text = schedule(busy={"seconds": 0.01}, rare={"cron": "0 0 29 2 *"})
    ahead = run("next", "-", *AT, "--json", stdin=text).json
    assert (len(ahead["events"]), ahead["more"]) == (20, True)
    assert "stops early, after 500 runs" in run("next", "-", *AT, stdin=text).out
    rare = run("next", "-", *AT, "--job", "rare", "--json", stdin=text).json
    assert rare["events"][0]["at"] == "2028-02-29T00:00:00+01:00"


def test_next_tells_the_two_passes_of_a_repeated_hour_apart(run):
    options = ("--at", "2027-10-31 01:45", "--timezone", "Europe/Berlin")
    out = run("next", "-", *options, stdin=schedule(a={"cron": "30 * * * *"})).out
    assert "02:30:00        a" in out
    assert "02:30:00 +0100  a" in out


@pytest.mark.parametrize(
    "argv",
    [
        (),
        ("frobnicate",),
        ("check",),
        ("check", "-", "-"),
        ("check", "-", "--when", "x"),
        ("check", "-", "--when", "x=banana"),
        ("next", "-", "--at", "soon"),
        ("next", "-", "--at", "9999-12-31"),
        ("next", "-", "--timezone", "Mars/Olympus"),
        ("next", "-", "--for", "5"),
        ("next", "-", "--count", "0"),
        ("next", "-", "--job", "nobody"),
        ("resolve", "127.0.0.1", "--nameserver", "not an address"),
        ("resolve", "127.0.0.1", "--timeout", "nan"),
        ("recover", "-"),
    ],
)
def test_misuse(run, argv):
    code, out, err = run(*argv, stdin=GOOD)
    assert (code, out) == (2, "")
    assert "error: " in err


def test_a_failure_is_json_too(run):
    result = run("list", "missing", "--json")
    assert (result.code, result.json["ok"]) == (1, False)
    assert result.json["error"].startswith("missing: cannot read the file")


def test_resolve(run):
    with DnsServer() as dns:
        dns.set("master.test", "127.0.0.7", ttl=3600)
        dns.set_srv("_salt._tcp.test", SrvTarget("master.test", 4506, 10, 5), ttl=60)
        ask = ("resolve", "--nameserver", dns.address)
        answer = run(*ask, "master.test.", "--json").json
        assert (answer["addresses"], answer["source"]) == (["127.0.0.7"], "dns")
        assert 3500 < answer["ttl"] <= 3600
        assert f"from     DNS ({dns.address})\n" in run(*ask, "master.test.").out
        assert (
            "master.test:4506 (priority 10, weight 5)" in run(*ask, "--srv", "_salt._tcp.test.").out
        )
        assert run(*ask, "127.0.0.9", "--json").json["source"] == "literal"
        code, _, err = run(*ask, "nobody.test.")
        assert code == 1
        assert "nobody.test" in err


@pytest.mark.parametrize("left", [0, 100, -6, None])
def test_damage_is_reported_and_recovered(run, stored, left):
    whole = stored.read_bytes()
    stored.unlink() if left is None else stored.write_bytes(whole[:left])
    for command in ("check", "list", "next"):
        code, out, err = run(command, stored)
        assert code == 1
        assert "minionkit recover" in out + err
    result = run("recover", stored, "--json")
    assert (result.code, result.json["restored"], result.json["jobs"]) == (0, True, 4)
    assert stored.read_bytes() == whole
    assert "Nothing to restore" in run("recover", stored).out


def test_recover_fails_without_a_good_copy(run):
    assert run("recover", "missing").code == 1
    assert run("recover", ".").code == 1
    assert list(Path().iterdir()) == []
    Path("broken").write_text("schedule: [")
    assert run("recover", "broken").code == 1
    assert Path("broken").read_text() == "schedule: ["


@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_advice_for_a_store_whose_copy_is_damaged_too_works(run, stored, is_deleted):
    Path(f"{stored}.last-good").write_bytes(b"")
    stored.unlink() if is_deleted else stored.write_bytes(b"")
    result = run("recover", stored)
    assert (result.code, "force the recovery" in result.err) == (1, True)
    result = run("recover", stored, "--force", "--json")
    assert (result.code, result.json["lost"], result.json["jobs"]) == (0, True, 0)
    assert run("list", stored).code == 0
