"""The audit, the guard and the example engine, on a live minion and proxy and masterless."""

import json
import shlex
from pathlib import Path

import pytest

from minionkit.saltext._question import QUESTION, read_answer
from tests import ROOT
from tests.saltext.lab import wait_for

pytestmark = [pytest.mark.salt, pytest.mark.timeout(600)]

SECRET = "hunter2"
COMMAND_LINE = f"cmd.run 'echo {SECRET}' shell=/bin/sh"
FILES = {
    "pillar/top.sls": """
base: {plain: [faulty], guarded: [sound], device: [faulty, device], moved: [moved]}
""",
    "pillar/moved.sls": """
schedule:
  edited: {function: test.ping, days: 1}
  deleted: {function: test.ping, days: 1}
""",
    "pillar/sound.sls": """
whens: {tea: '5:00pm'}
schedule:
  tea: {function: test.ping, when: tea}
  drifts: {function: test.ping, days: 1, splay: 10}
""",
    "pillar/faulty.sls": f"""
schedule:
  typo: {{function: test.pnig, days: 1}}
  {{{{ grains.id }}}}-job: {{function: test.echo, args: [{SECRET}, 2], days: 1}}
""",
    "pillar/device.sls": """
proxy: {proxytype: dummy}
minionkit_jobs:
  packages: {function: pkg.list_pkgs, seconds: 5}
  own-pillar: {function: pillar.raw, args: [proxy], seconds: 5}
  command: {function: cmd.run, args: ['echo no; exit 3'], kwargs: {python_shell: true}, seconds: 5}
  state: {function: state.single, args: [test.fail_without_changes, it], seconds: 5}
  fails: {function: test.exception, seconds: 5}
  bad: {function: test.pnig, seconds: 5}
""",
    "dev/top.sls": "dev: {'*': [draft]}",
    "dev/draft.sls": "schedule: {draft: {function: test.ping, cron: '61 * * * *'}}",
    "states/jobs/init.sls": f"""
include: [.more]
job-of-{{{{ grains.id }}}}:
  schedule.present:
    - function: {COMMAND_LINE}
    - days: 1
""",
    "states/jobs/more.sls": """
more:
  schedule.present: [{function: test.ping}, {when: {{ pillar.get('at', "'5pm'") }} }]
""",
    "states/broken.sls": f"# {SECRET}\n{{{{ nothing.here }}}}",
    "states/sound.sls": "{}",
    "states/changed.sls": "more: {schedule.present: [{function: test.pnig}, {days: 2}]}",
    "pillar/torn.sls": f"password: {SECRET}\n{{% if %}}",
    "plain/minion.d/site.conf": """
schedule:
  idle: {function: test.ping}
  typo: {function: test.ping, days: 1}
""",
}


@pytest.fixture(scope="module", autouse=True)
def fleet(lab):
    lab.reset()
    for path, text in FILES.items():
        lab.write(path, text)
    lab.start_minion("plain")
    lab.start_minion("moved")
    lab.start_minion("guarded", minionkit={"guard": True})
    lab.start_proxy(
        "device",
        minionkit={"guard": True},
        engines_dirs=[str(ROOT / "examples" / "salt_engines")],
        engines=[{"proxy_jobs": {"store": "device/jobs.conf"}}],
    )
    for minion in ("plain", "moved", "guarded", "device"):
        lab.wait_until_on("a", minion)


def found(result, *severities):
    problems = [each for each in result["problems"] if each["severity"] in severities]
    return {(Path(each["source"]).name, each["job"], each["code"]) for each in problems}


def jobs_of(lab, minion):
    return lab.call("a", minion, "schedule.list", "return_yaml=False")["ret"]


def test_check_names_each_problem_and_its_source_and_fails_only_for_errors(lab):
    code, results = lab.run("a", "salt", "-t150", "plain", "minionkit.check")
    assert code == 1
    results["device"] = lab.call("a", "device", "minionkit.check")["ret"]
    assert found(results["plain"], "error", "warning") == {
        ("site.conf", "idle", "no-trigger"),
        ("pillar", "plain-job", "bad-arguments"),
        ("pillar", "typo", "unknown-function"),
        ("pillar", "typo", "shadowed"),
    }
    assert found(results["device"], "error", "warning") == {
        ("pillar", "device-job", "bad-arguments"),
        ("pillar", "typo", "unknown-function"),
    }
    assert all(each["hint"] for each in results["plain"]["problems"])
    assert SECRET not in json.dumps(results)

    sound = lab.call("a", "guarded", "minionkit.check")
    assert (sound["retcode"], sound["ret"]["result"]) == (0, True)
    assert [each["job"] for each in sound["ret"]["problems"]] == ["drifts"]


def test_a_proxy_answers_the_question_of_the_jobs_engine_without_arguments(lab):
    arguments = [[{"__kwarg__": True, **keywords}] for keywords in QUESTION.values()]
    returned = lab.call("a", "device", list(QUESTION), *arguments)["ret"]
    assert SECRET not in json.dumps(returned)
    assert "device-job" in json.loads(returned["slsutil.renderer"])
    assert "device-job" in json.loads(returned["file.apply_template_on_contents"])["given"]
    assert read_answer(returned, now=0).schedule.jobs.keys() == {"typo", "device-job"}


def sign_in_again(lab, minion):
    before = lab.log(minion).count("ready to receive")
    lab.call("a", minion, "event.fire", {"master": "salt.test"}, "__master_disconnected", timeout=1)
    wait_for(lambda: lab.log(minion).count("ready to receive") > before)
    lab.wait_until_on("a", minion)


def test_check_finds_the_pillar_jobs_that_salt_froze_at_a_sign_in(lab):
    def check():
        result = lab.call("a", "moved", "minionkit.check")["ret"]
        assert "schedule.delete" not in str(result)
        return found(result, "error", "warning")

    sign_in_again(lab, "moved")
    assert check() == set()
    lab.write("pillar/moved.sls", "schedule: {edited: {function: test.ping, days: 2}}")
    lab.call("a", "moved", "saltutil.refresh_pillar", "wait=True")
    assert {job for _, job, _ in check()} == {"edited", "deleted"}
    lab.call("a", "moved", "schedule.add", "mine", "function=test.ping", "days=1")  # Salt saves
    frozen = {("pillar", "edited", "shadowed"), ("_schedule.conf", "deleted", "undefined-job")}
    assert check() == frozen

    sign_in_again(lab, "moved")  # which also puts `mine` and `deleted` in the minion's pillar
    assert check() >= frozen
    assert ("pillar", "mine", "shadowed") not in check()
    lab.call("a", "moved", "schedule.disable_job", "deleted")
    assert ("_schedule.conf", "deleted", "undefined-job") not in check()


def test_check_tries_the_pillar_of_another_environment_without_applying_it(lab):
    result = lab.call("a", "guarded", "minionkit.check", "pillarenv=dev")["ret"]
    assert found(result, "error") == {("pillar", "draft", "bad-cron")}
    assert "draft" not in jobs_of(lab, "guarded")
    misspelt = lab.call("a", "guarded", "minionkit.check", "pillarenv=dve")["ret"]
    assert found(misspelt, "warning") == {("pillar", None, "no-schedule")}


def test_without_the_guard_salt_accepts_a_command_line_and_check_finds_it(lab):
    added = lab.call("a", "plain", "schedule.add", "j", f"function={COMMAND_LINE}", "days=1")
    assert added["ret"]["result"] is True
    quiet = lab.call("a", "plain", "minionkit.check")["ret"]
    assert ("_schedule.conf", "j", "function-has-arguments") in found(quiet, "error")
    assert SECRET not in json.dumps(quiet)
    asked = lab.call("a", "plain", "minionkit.check", "show_args=True")["ret"]
    (suggestion,) = [each["suggestion"] for each in asked["problems"] if each["job"] == "j"]
    assert (suggestion["function"], suggestion["args"]) == ("cmd.run", [f"echo {SECRET}"])


@pytest.mark.parametrize("minion", ["guarded", "device"])
def test_the_guard_refuses_a_command_line_and_its_corrected_command_works(lab, minion):
    lab.events("a")
    refused = lab.call("a", minion, "schedule.add", "j", f"function={COMMAND_LINE}", "seconds=2")
    assert (refused["retcode"], refused["ret"]["result"]) == (1, False)
    assert "j" not in jobs_of(lab, minion)

    program, *words = shlex.split(refused["ret"]["comment"].split("Corrected command: ")[1])
    assert lab.run("a", program, "-t150", *words)[0] == 0
    wanted = {"id": minion, "schedule": "j", "return": SECRET}.items()
    wait_for(lambda: any(wanted <= data.items() for _, data in lab.events("a")))

    modified = lab.call("a", minion, "schedule.modify", "j", "function=test.pnig", "days=2")["ret"]
    assert modified["comment"].endswith(
        f"salt {minion} schedule.modify j function=test.ping days=2"
    )
    partial = lab.call("a", minion, "schedule.modify", "j", "days=2")["ret"]
    assert partial["comment"].endswith("repeat its other keys.")
    assert jobs_of(lab, minion)["j"]["function"] == "cmd.run"
    assert lab.call("a", minion, "schedule.delete", "j")["ret"]["result"] is True


def test_the_guard_fails_a_bad_state_and_applies_a_good_one(lab):
    logged = len(lab.log("guarded"))
    for test in (True, False):
        states = lab.call("a", "guarded", "state.apply", "jobs", f"test={test}")["ret"].values()
        results = {each["name"]: (each["result"], each["changes"]) for each in states}
        assert (results["more"][0], results["job-of-guarded"]) == (True, (False, {}))
        assert SECRET not in str(states) + lab.log("guarded")[logged:]
    assert {"more", "job-of-guarded"} & set(jobs_of(lab, "guarded")) == {"more"}

    (state,) = lab.call("a", "guarded", "state.apply", "changed")["ret"].values()
    assert state["comment"].endswith("salt guarded schedule.modify more function=test.ping days=2")


@pytest.mark.parametrize("minion", ["plain", "device"])
def test_check_sls_renders_a_state_for_the_minion_and_applies_nothing(lab, minion):
    result = lab.call("a", minion, "minionkit.check_sls", "jobs")
    assert (result["retcode"], result["ret"]["jobs"]) == (1, 2)
    assert found(result["ret"], "error") == {
        ("state jobs", f"job-of-{minion}", "function-has-arguments")
    }
    assert SECRET not in json.dumps(result)
    assert "more" not in jobs_of(lab, minion)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("broken", "SLS 'base:broken', Jinja variable 'nothing' is undefined, line 2"),
        ("torn", "SLS 'torn', Jinja syntax error, line 2"),
        ("missing", "has no state"),
    ],
)
def test_check_sls_fails_for_a_file_that_it_cannot_render(lab, name, words):
    result = lab.call("a", "plain", "minionkit.check_sls", name)
    assert result["retcode"] != 0
    assert words in result["ret"]
    assert SECRET not in result["ret"]


def test_check_sls_shows_a_render_error_in_full_when_asked(lab):
    assert (
        SECRET in lab.call("a", "plain", "minionkit.check_sls", "broken", "show_args=True")["ret"]
    )


def test_both_checks_work_masterless(lab):
    lab.configure("alone", "minion", id="plain", file_client="local")
    lab.write("alone/minion.d/_schedule.conf", "schedule: {saved: {function: test.ping}}")
    code, result = lab.run("alone", "salt-call", "--local", "minionkit.check")
    assert code == 1
    assert found(result["local"], "error") == {
        ("_schedule.conf", "saved", "no-trigger"),
        ("pillar", "plain-job", "bad-arguments"),
        ("pillar", "typo", "unknown-function"),
    }
    code, result = lab.run("alone", "salt-call", "--local", "minionkit.check_sls", "faulty")
    assert code == 1
    assert ("pillar faulty", "plain-job", "bad-arguments") in found(result["local"], "error")
    assert result["local"]["checked"] == ["pillar faulty"]
    code, result = lab.run("alone", "salt-call", "--local", "minionkit.check_sls", "sound")
    assert (code, result["local"]["checked"]) == (0, ["state sound", "pillar sound"])
    assert result["local"]["jobs"] == 2


def test_the_example_engine_runs_a_store_on_a_proxy_and_fills_the_job_cache(lab):
    returns = {}

    def all_have_returned():
        returns.update({data.get("schedule"): data for _, data in lab.events("a")})
        return {"packages", "own-pillar", "fails", "command", "state"} <= set(returns)

    wait_for(all_have_returned)
    assert returns["own-pillar"]["return"] == {"proxytype": "dummy"}
    assert returns["command"]["return"] == "no"
    for name, retcode in {"packages": 0, "fails": 1, "command": 3, "state": 2}.items():
        assert (returns[name]["retcode"], returns[name]["success"]) == (retcode, not retcode)
    assert "bad" not in returns
    packages = lab.call("a", "device", "pkg.list_pkgs")["ret"]
    assert "coreutils" in packages
    cached = lab.run("a", "salt-run", "jobs.lookup_jid", returns["packages"]["jid"])
    assert cached == [0, {"device": packages}]
