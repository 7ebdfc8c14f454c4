"""The decisions of the minionkit_jobs engine, with no Salt and a fake clock."""

import functools
import json
import random
from collections import Counter
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from jinja2 import StrictUndefined
from jinja2.sandbox import SandboxedEnvironment

from minionkit.saltext._job_watch import JobWatch
from minionkit.saltext._question import QUESTION
from minionkit.testing import FakeClock
from tests import DATA

MINUTE, HOUR, DAY = 60, 3600, 86400
SECRET = "hunter2"
PING = {"function": "test.ping"}
OFTEN = {**PING, "minutes": 1}
NIGHTLY = {**PING, "cron": "0 3 * * *"}
FIRING = json.loads((DATA / "cases" / "firing.json").read_text("utf-8"))
compile_jinja = functools.cache(SandboxedEnvironment(undefined=StrictUndefined).from_string)


class Master:
    """Drives a JobWatch as the engine does, beside stock minions that answer its questions."""

    def __init__(self, start=datetime(2030, 1, 7, tzinfo=timezone.utc), **schedules):
        self.clock = FakeClock(start)
        self.schedules, self.questions, self.events = schedules, [], []
        self.mute, self.running, self.ahead, self.parts = set(), [], 0, {}
        self.returns = {}  # of the functions that the question's templates call
        self.watch = self.new_watch()
        self.watch.expect(schedules.keys())

    def new_watch(self):
        return JobWatch(grace=300, clock=self.clock, rng=random.Random(1))

    def restart(self, after):
        saved = json.loads(json.dumps(self.watch.snapshot()))
        self.clock.advance(after)
        self.watch = self.new_watch()
        self.watch.restore(saved)

    def wait(self, seconds, step=20, running=()):
        """Let time pass, with results from these jobs of `web`. Returns the events, in short."""
        before = len(self.events)
        for _ in range(seconds // step):
            self.clock.advance(step)
            for job in running:
                self.result(job)
            self.events += self.watch.poll()
            names = self.watch.to_ask()
            self.questions += [names] if names else []
            for name in set(names) - self.mute:
                self.answer(name)
        return [(each.get("job", each["minion"]), each["state"]) for each in self.events[before:]]

    def answer(self, name):
        local = datetime.fromtimestamp(self.clock.time(), timezone.utc) + timedelta(0, self.ahead)
        returns = {
            "schedule.list": {"__mine_interval": OFTEN, **self.schedules[name]},
            "config.option": "",
            "pillar.raw": {},
            "saltutil.running": [
                {"arg": [SECRET]},
                *({"schedule": each, "fun_args": [SECRET]} for each in self.running),
            ],
            **self.returns,
        }
        salt = {key: lambda *_, value=value, **__: value for key, value in returns.items()}
        parts = {
            function: compile_jinja(template).render(salt=salt)
            for function, keywords in QUESTION.items()
            if (template := keywords.get("string") or keywords.get("contents"))
        }
        parts |= {"status.time": local.strftime("%Y-%m-%dT%H:%M:%S"), **self.parts}
        assert SECRET not in json.dumps(parts)
        self.watch.hear(f"salt/job/1/ret/{name}", {"fun": list(QUESTION), "return": parts})

    def result(self, label, retcode=0, fun="test.ping"):
        data = {"schedule": label, "fun": fun, "retcode": retcode, "success": True}
        self.watch.hear("salt/job/1/ret/web", {**data, "fun_args": [SECRET], "return": SECRET})

    def start(self, name="web"):
        self.watch.hear(f"salt/minion/{name}/start", {"id": name})

    def states(self):
        return {job: row["state"] for job, row in self.watch.status("web").items()}


def watching(schedule, **attributes):
    """Return a master that has learnt this schedule of `web`, just after midnight UTC."""
    master = Master(web=schedule)
    vars(master).update(attributes)
    master.wait(40)
    return master


def test_a_result_is_judged_by_its_retcode_and_each_change_is_told_once():
    master = watching({"job": OFTEN})
    for retcode, told in [(0, "ok"), (0, None), (2, "failed"), (2, None)]:
        master.result("job", retcode)
        assert master.wait(20) == ([("job", told)] if told else [])
    assert master.events[-1].items() >= {"minion": "web", "reason": "retcode 2"}.items()


def test_results_find_their_job_by_its_name_and_function():
    other = {"function": "test.true", "minutes": 1}
    master = watching({"a": {**OFTEN, "name": "both"}, "b": {**other, "name": "both"}})
    master.result("both", 1, fun="test.true")
    master.wait(20)
    assert master.states() == {"a": "new", "b": "failed"}


def test_a_result_that_comes_before_the_schedule_counts():
    master = Master(web={"job": NIGHTLY})
    master.result("job", 1)
    master.wait(40)
    assert master.states() == {"job": "failed"}


def test_a_broken_job_is_invalid_and_the_one_that_it_starves_is_overdue():
    master = watching({"broken": {**PING, "seconds": "5m"}, "starved": OFTEN})
    assert master.states() == {"broken": "invalid", "starved": "new"}
    assert master.wait(10 * MINUTE) == [("starved", "overdue")]
    assert master.states()["starved"] == "overdue"


def test_entries_that_are_no_jobs_are_invalid_and_hide_no_other():
    junk = {"seconds": 5, "function": "test.ping", "nothing": None, "listed": [OFTEN], "empty": {}}
    master = watching({"job": OFTEN, **junk})
    assert master.states() == {"job": "new", **dict.fromkeys(junk, "invalid")}


def test_no_argument_is_kept_or_told():
    mangled = {"function": f"cmd.run 'echo {SECRET}'", "days": 1}
    odd = {"function": "test.echo", "args": [SECRET], "days": 1, "cron": "0 3 * * *"}
    sound = {**OFTEN, "args": [SECRET], "kwargs": {"a": SECRET}, "metadata": {"a": SECRET}}
    master = watching({"mangled": mangled, "odd": odd, "sound": sound})
    master.result("mangled", 254, fun=mangled["function"])
    master.result("sound", 1)
    master.wait(MINUTE)
    assert master.states() == {"mangled": "invalid", "odd": "unwatched", "sound": "failed"}
    assert SECRET not in json.dumps([master.watch.snapshot(), master.events])


@pytest.mark.parametrize(
    ("entry", "state"),
    [
        ({**OFTEN, "kwargs": {"name": SECRET}, "return_kwargs": {"key": SECRET}}, "new"),
        ({**OFTEN, "arg": [SECRET], "kwarg": {"name": SECRET}, "job_args": [SECRET]}, "new"),
        ({**OFTEN, "args": ""}, "new"),
        ({**OFTEN, "args": SECRET}, "invalid"),
        ({**OFTEN, "kwargs": [{"name": SECRET}]}, "invalid"),
        ({**OFTEN, "function": ["test.echo", SECRET]}, "invalid"),
        ({**OFTEN, "function": f"test.echo('{SECRET}')"}, "invalid"),
        ({**OFTEN, "range": {"args": [SECRET]}}, "invalid"),
        ([{"function": "test.echo"}, {"args": [SECRET]}], "invalid"),
        (f"test.echo {SECRET}", "invalid"),
    ],
)
@pytest.mark.parametrize("name", ["job", "cron"])
def test_a_minion_sends_no_argument_however_it_is_written(name, entry, state):
    if name == "cron" and not isinstance(entry, dict):
        name = "args"
    master = watching({name: entry})  # `answer` looks for the secret
    assert master.states() == {name: state}


@pytest.mark.parametrize("key", ["result", "success"])
def test_a_function_that_returns_its_failure_has_failed(key):
    master = watching({"job": OFTEN})
    for value, state in [(False, "failed"), (None, "ok")]:
        data = {"schedule": "job", "fun": "test.ping", "retcode": 0, "return": {key: value}}
        master.watch.hear("salt/job/1/ret/web", data)
        assert master.wait(20) == [("job", state)]


def test_a_master_that_cannot_send_its_question_still_tells_of_an_overdue_job():
    master = watching({"works": OFTEN, "stopped": OFTEN})
    master.mute = {"web"}
    assert master.wait(HOUR, running=["works"]) == [("works", "ok"), ("stopped", "overdue")]


def test_a_failure_is_told_even_if_a_success_follows_at_once():
    master = watching({"job": OFTEN})
    master.result("job", 1)
    master.result("job")
    assert master.wait(20) == [("job", "failed"), ("job", "ok")]


@pytest.mark.parametrize(
    ("now", "told"),
    [
        ({}, [("job", "removed")]),
        ({"job": {**OFTEN, "enabled": False}}, []),
        ({"job": NIGHTLY}, []),
    ],
)
def test_a_job_that_was_deleted_paused_or_moved_is_never_called_overdue(now, told):
    master = watching({"job": OFTEN})
    master.schedules["web"] = now
    events = []
    for _ in range(60):
        events += master.wait(20)
        assert master.states()["job"] != "overdue"
    assert events == told


def test_a_run_under_way_may_take_an_hour_but_not_for_ever():
    master = watching({"job": NIGHTLY}, running=["job"])
    assert master.wait(4 * HOUR) == []
    assert master.states() == {"job": "new"}
    assert master.wait(10 * MINUTE) == [("job", "overdue")]


def test_a_silent_minion_gives_one_event_and_one_more_when_it_is_back():
    often = {f"job-{n}": {**PING, "minutes": n} for n in range(1, 11)}
    master = watching({**often, "nightly": NIGHTLY})
    master.wait(MINUTE, running=often)
    master.mute = {"web"}
    assert master.wait(4 * HOUR) == [("web", "silent")]
    assert set(master.states().values()) == {"overdue"}
    master.restart(after=MINUTE)
    assert master.wait(HOUR) == []

    master.mute = set()
    assert master.wait(MINUTE, running=often) == [("web", "back")]
    assert master.states() == {**dict.fromkeys(often, "ok"), "nightly": "overdue"}
    assert master.wait(6 * MINUTE, running=often) == [("nightly", "overdue")]


def test_a_minion_that_reports_but_cannot_tell_its_schedule_is_not_silent():
    master = watching({"works": OFTEN, "stopped": OFTEN})
    master.parts = dict.fromkeys(QUESTION, "Minion in blackout mode")
    assert master.wait(HOUR, running=["works"]) == [("works", "ok"), ("stopped", "overdue")]


def test_a_restart_of_the_master_repeats_no_event_and_raises_no_alarm():
    master = watching({"often": OFTEN, "nightly": NIGHTLY, "bad": PING})
    master.result("often", 1)
    master.wait(20)
    master.restart(after=4 * HOUR)
    assert master.wait(2 * MINUTE) == []
    assert master.states() == {"often": "failed", "nightly": "new", "bad": "invalid"}
    assert master.wait(10 * MINUTE) == [("often", "overdue")]


def test_a_restart_of_the_minion_begins_an_interval_anew():
    master = watching({"waits": {**PING, "hours": 1}, "ran": {**PING, "hours": 1}})
    master.wait(50 * MINUTE)
    master.start()
    master.result("ran")
    assert master.wait(67 * MINUTE) == [("ran", "ok"), ("ran", "overdue")]
    assert master.wait(10 * MINUTE) == [("waits", "overdue")]


@pytest.mark.parametrize(
    ("ahead", "due"), [(0, 3 * HOUR), (-5.5 * HOUR, 8.5 * HOUR), (45, 3 * HOUR)]
)
def test_the_zone_is_measured_by_the_minions_clock(ahead, due):
    master = watching({"job": NIGHTLY}, ahead=ahead)
    assert master.wait(int(due)) == []
    assert master.wait(10 * MINUTE) == [("job", "overdue")]


@pytest.mark.parametrize("attributes", [{"ahead": 7 * MINUTE}, {"parts": {"status.time": "no"}}])
def test_an_unclear_zone_is_not_guessed(attributes):
    master = watching({"job": NIGHTLY}, **attributes)
    assert master.wait(23 * HOUR, step=40) == []
    assert master.wait(30 * HOUR, step=40) == [("job", "overdue")]


def test_salt_may_stand_still_while_daylight_saving_repeats_an_hour():
    master = watching({"job": OFTEN})
    master.wait(MINUTE, running=["job"])
    master.ahead = -HOUR
    assert master.wait(HOUR) + master.wait(HOUR, running=["job"]) == []
    assert master.wait(10 * MINUTE) == [("job", "overdue")]


@pytest.mark.parametrize("shift", [HOUR, -HOUR])
def test_a_clock_change_just_before_a_run_raises_no_alarm(shift):
    master = watching({"job": NIGHTLY})
    master.wait(2 * HOUR - MINUTE)
    master.ahead = shift
    master.wait(HOUR - shift + 20)
    master.result("job")
    master.wait(6 * HOUR)
    assert [each["state"] for each in master.events] == ["new", "ok"]


@pytest.mark.parametrize(
    "keys",
    [
        {"skip_explicit": [{"time": "2030-02-01", "time_fmt": "%Y-%m-%d"}]},
        {"range": {"start": "Monday 9:00", "end": "Friday 17:00"}},
    ],
)
def test_a_job_that_salt_fires_differently_is_unwatched_unless_it_fails(keys):
    master = watching({"job": {**OFTEN, **keys}})
    assert master.wait(HOUR) + master.wait(MINUTE, running=["job"]) == []
    assert master.states() == {"job": "unwatched"}
    master.result("job", 1)
    assert master.wait(20) == [("job", "failed")]


def test_a_job_is_watched_again_once_its_skipped_run_is_past():
    skip = [{"time": "2030-01-07T03:00", "time_fmt": "%Y-%m-%dT%H:%M"}]
    master = watching({"job": {**NIGHTLY, "skip_explicit": skip}})
    assert master.states() == {"job": "unwatched"}
    assert master.wait(2 * DAY + 4 * HOUR, step=100) == [("job", "new"), ("job", "overdue")]


@pytest.mark.parametrize("case", FIRING, ids=lambda case: case["id"])
def test_runs_recorded_from_salt_raise_no_false_alarm(case):
    zone = ZoneInfo(case["tz"])
    start, end = (
        datetime.fromisoformat(case[key]).replace(tzinfo=zone) for key in ("start", "end")
    )
    master = Master(start, web=case["schedule"])
    fires = [
        (datetime.fromisoformat(time).timestamp(), job)
        for job, times in case["salt_fires"].items()
        for time in times
    ]
    while (now := master.clock.time()) < end.timestamp():
        master.ahead = datetime.fromtimestamp(now + 100, zone).utcoffset().total_seconds()
        master.wait(100, step=100, running=[job for at, job in fires if now <= at < now + 100])
    alarmed = {each["job"] for each in master.events if each["state"] in ("overdue", "invalid")}
    assert [job for job in alarmed if case["salt_fires"].get(job)] == []
    assert master.states().keys() >= case["salt_fires"].keys()


def test_the_jobs_of_a_sub_proxy_are_unwatched():
    master = watching({"job": OFTEN}, parts={"config.option": True})
    assert (master.wait(HOUR), master.states()) == ([], {"job": "unwatched"})


def test_only_the_keys_that_salt_heeds_count():
    master = watching(
        {
            "last filter": {**OFTEN, "until": "2001-01-01", "after": "2000-01-01"},
            "our zone": {**NIGHTLY, "timezone": "America/Denver"},
            "skipped": {**PING, "cron": "0 * * * *"},
            "skip_during_range": {"start": "0:30", "end": "2:30"},
        }
    )
    assert master.wait(3 * HOUR) == [("last filter", "overdue")]
    assert sorted(master.wait(10 * MINUTE)) == [("our zone", "overdue"), ("skipped", "overdue")]


@pytest.mark.parametrize("listing", [{"dry": OFTEN, "tea": {"when": "tea"}}, "Traceback ...", {}])
def test_what_the_listing_hides_or_fails_on_is_read_from_its_sources(listing):
    returns = {
        "schedule.list": listing,
        "config.option": {"dry": {**OFTEN, "dry_run": True, "_seconds": 60}, "__mine": OFTEN},
        "pillar.raw": {"splay": 10, "tea": {"fun": "test.ping", "when": "tea"}},
    }
    master = watching({}, returns=returns, parts={"grains.get": {"tea": "5:00pm"}})
    assert master.states() == {"dry": "unwatched", "tea": "new"}


def test_a_large_fleet_is_asked_a_few_at_a_time_and_then_rarely():
    master = Master(**{f"web-{n}": {} for n in range(200)})
    master.mute = {"web-0"}
    master.wait(22, step=2)
    assert [len(each) for each in master.questions] == [20] * 10
    master.questions.clear()
    master.wait(2 * HOUR)
    times = Counter(name for each in master.questions for name in each)
    assert 2 < times.pop("web-0") < 10
    assert (len(times), max(times.values())) in [(199, 1), (199, 2)]
    assert max(map(len, master.questions)) <= 10


def test_a_start_an_edit_and_an_unknown_result_each_bring_one_question():
    master = watching({"job": NIGHTLY})
    for cause in (
        master.start,
        lambda: master.watch.hear("salt/job/1/ret/web", {"fun": "schedule.delete"}),
        lambda: master.result("elsewhere"),
    ):
        master.questions.clear()
        cause()
        master.wait(20)
        master.wait(5 * MINUTE, running=["__mine_interval"])
        assert master.questions == [["web"]]
    master.wait(5 * MINUTE, running=["elsewhere"])
    assert master.questions == [["web"]]


@pytest.mark.parametrize("by_runner", [True, False])
def test_a_minion_that_is_forgotten_or_loses_its_key_raises_no_alarm(by_runner):
    master = watching({"job": OFTEN})
    master.mute = {"web"}
    if by_runner:
        data = {"fun": "runner.minionkit.forget", "return": {"forgotten": ["web"]}}
        master.watch.hear("salt/run/1/ret", data)
    master.watch.expect({"web"} if by_runner else set())
    assert master.wait(HOUR) == []
    assert master.watch.status("web") is None


def test_version_1_of_the_state_opens_and_damage_is_refused():
    snapshot = json.loads((DATA / "salt-jobs-v1.json").read_text())["snapshot"]
    with pytest.raises(ValueError, match="damaged"):
        JobWatch().restore({**snapshot, "minions": {"web": {"what": 1}}})
    watch = JobWatch()
    watch.restore(snapshot)
    assert watch.status("web")["command"]["state"] == "failed"
    watch = JobWatch()
    watch.restore({**snapshot, "minions": {"wec": snapshot["minions"]["web"]}})
    assert watch.poll() == []
