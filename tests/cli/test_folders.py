"""`check` on whole folders, and its options for a CI."""

import os
import sys
from pathlib import Path

import pytest

from minionkit.formats._lint import tree
from minionkit.store import ScheduleStore

PING = "{function: test.ping, hours: 1}"
GOOD, BAD = f"schedule:\n  a: {PING}\n", "schedule:\n  a: {function: test.ping, hours: 1h}\n"
TEMPLATE = "j:\n  schedule.present:\n    - function: test.ping\n    - hours: {{ n }}\n"
HIDDEN = "schedule: {{ jobs | json }}\n"
TEA = "schedule:\n  t: {function: test.ping, when: tea}\n"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs symlinks and named pipes")


@pytest.fixture
def check(run):
    """Write the files under `top`, and return the exit code and each problem of the folder."""

    def check(files, *options, folder="top"):
        for name, text in files.items():
            (path := Path("top", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        result = run("check", "--json", *options, folder)
        return result.code, [
            (Path(each["file"]).relative_to("top").as_posix(), p["severity"], p["code"])
            for each in result.json["files"]
            for p in each["problems"] + each["notes"]
        ]

    return check


@pytest.mark.parametrize(
    ("data", "code"),
    [
        *((BAD.encode(name), "bad-interval") for name in ("utf-8-sig", "utf-16-be", "utf-32")),
        (f"# caf\xe9\n{GOOD}".encode("cp1252"), "bad-encoding"),
        (b"a: 1\n" + GOOD.encode("utf-16-le"), "bad-encoding"),
    ],
)
def test_it_finds_a_schedule_in_any_encoding(check, data, code):
    assert check({"jobs.sls": data}) == (1, [("jobs.sls", "error", code)])


def test_it_finds_schedules_and_is_quiet_about_the_rest(check):
    files = {
        "pillar/bad.sls": BAD,
        "pillar/windows.yaml": BAD.encode("utf-16"),
        "pillar/misspelt.sls": GOOD.replace("schedule", "schedules"),
        "pillar/app.sls": f"app:\n  schedule:\n    a: {PING}\n",
        "salt/cron.sls": "schedule:\n  cron.present:\n    - minute: 5\n",
        "salt/web.sls": "{% if x %}\n# schedule.present\nweb: pkg.installed\n{% endif %}\n",
        "salt/binary.sls": bytes(range(256)),
        "renovate.json": '{"schedule": ["weekly"]}',
        "other.yml": "schedule: daily\nfunction: x\n",
        "cluster.yaml": "a: 1\n---\nspec:\n  schedule: x\n  function: y\n",
        ".git/old.sls": BAD,
        "README.md": BAD,
    }
    assert check(files, "--salt") == (
        1,
        [
            ("pillar/bad.sls", "error", "bad-interval"),
            ("pillar/misspelt.sls", "warning", "outside-schedule"),
            ("pillar/windows.yaml", "error", "salt-file"),
            ("pillar/windows.yaml", "error", "bad-interval"),
        ],
    )


@pytest.mark.parametrize("options", [(), ("--salt",)])
def test_a_template_is_checked_and_what_it_hides_is_counted(check, run, options):
    files = {"srv/top.sls": "", "srv/web/jobs/init.sls": TEMPLATE, "srv/a.sls": GOOD}
    found = [("srv/web/jobs/init.sls", "note", "unrendered-jinja")]
    assert check(files, "--strict", *options) == (0, found)
    out = run("check", *options, "top").out
    assert "'salt-call minionkit.check_sls web.jobs'" in out
    assert out.endswith("No problems in 2 files; 2 jobs checked, 0 not checked.\n")
    assert check({"srv/b.sls": HIDDEN}, *options)[0] == 0
    assert run("check", "--strict", *options, "top").code == 1
    assert run("check", *options, "top").out.endswith("; 2 jobs checked, 1 not checked.\n")
    assert check({"srv/b.sls": "{# ours #}\n" + BAD}, *options)[0] == 1


def test_a_run_that_checked_nothing_does_not_say_no_problems(run):
    Path("jobs.sls").write_text(HIDDEN)
    out = run("check", "--salt", "--ignore", "unrendered-jinja", "jobs.sls").out
    assert out.startswith("Nothing checked in 1 file; 0 jobs checked, 1 not checked;")
    result = run("check", "--salt", "--json", "jobs.sls").json
    assert (result["not_checked"], result["jobs_not_checked"]) == (["jobs.sls"], 1)
    assert run("check", "-", stdin="schedule: {}").out.startswith("Nothing checked")


def test_a_named_template_passes_only_for_salt_since_an_agent_refuses_it(run):
    Path("jobs.sls").write_text(TEMPLATE)
    assert run("check", "jobs.sls").code == 1
    assert run("check", "--salt", "--strict", "jobs.sls").code == 0
    assert run("check", "--salt", "--strict", "-", stdin=TEMPLATE).code == 0
    Path("jobs.sls").write_text("{# ours #}\n" + BAD)
    found = [code for _, code in codes(run("check", "--json", "jobs.sls"))]
    assert found == ["unrendered-jinja", "bad-interval"]


@pytest.mark.parametrize("marker", ["repo/top.sls", "repo/.git/HEAD"])
def test_a_hint_names_a_state_from_the_root_of_its_tree(run, marker):
    write({marker: "", "repo/app/config/jobs.sls": TEMPLATE})
    assert "check_sls app.config.jobs'" in run("check", "--salt", "repo").out


def test_jobs_in_pillar_and_in_a_formulas_layout_are_one_minions(run):
    text = f"{GOOD}salt: {{minion: {{schedule: {{b: {PING}}}}}}}"
    assert [job["name"] for job in run("list", "--json", "-", stdin=text).json["jobs"]] == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("name", ["times.sls", "grains", "minion.d/times.conf"])
def test_a_file_of_aliases_that_cannot_be_read_is_named(check, name):
    aliases = "grains: {whens: {tea: 4pm}}" if ".conf" in name else "whens: {tea: 4pm}"
    files = {name: f"# f\xfcr\n{aliases}".encode("cp1252"), "jobs.sls": TEA}
    code, found = check(files)
    assert (code, {*found}) == (
        1,
        {(name, "error", "bad-encoding"), ("jobs.sls", "note", "bad-time")},
    )


def test_an_unreadable_neighbour_of_a_config_file_is_named(run):
    write({"minion.d/a.conf": TEA, "minion.d/b.conf": "grains: {whens: {tea: 4pm}"})
    assert codes(run("check", "--salt", "--json", "minion.d/a.conf")) == [("b.conf", "bad-yaml")]


def test_a_template_gives_its_aliases(check):
    assert check({"times.sls": "whens:\n  tea: {{ t }}\n", "jobs.sls": TEA}) == (0, [])


@pytest.mark.parametrize("options", [(), ("--salt",)])
@pytest.mark.parametrize(
    "aliases", ["whens: {{ all | json }}\n", "whens:\n  {{ name }}: 4pm\n", "whens:\n{{ all() }}\n"]
)
def test_a_time_may_be_an_alias_that_a_template_hides(check, aliases, options):
    note = [("jobs.sls", "note", "bad-time")]
    assert check({"jobs.sls": aliases + TEA}, *options) == (0, note)
    assert check({"jobs.sls": TEA, "times.sls": aliases}, *options) == (0, note)


def test_the_extensions_options_are_not_unknown(check):
    files = {"minion": "minionkit: {guard: true, interval: 10}\n" + GOOD}
    assert check(files, "--strict") == check({}, "--strict", "--salt") == (0, [])


def test_an_older_store_that_hides_the_extensions_options_is_reported(check):
    assert check({"minion.d/a.conf": "minionkit: {version: 1}\n" + GOOD}, "--salt") == (0, [])
    found = [("minion.d/a.conf", "warning", "shadowed")]
    assert check({"minion": "minionkit: {guard: true}\n"}, "--salt") == (0, found)


def test_jinja_in_config_is_an_error_unless_it_is_among_states(check):
    files = {"minion.d/a.conf": "schedule: {{ jobs }}\n"}
    assert check(files, "--salt") == (1, [("minion.d/a.conf", "error", "unrendered-jinja")])
    assert check({"init.sls": ""}, "--salt")[0] == 0


@pytest.mark.parametrize(
    "aliases",
    [
        {"minion.d/z.conf": "grains: {whens: {tea: 4pm}}"},
        {"minion": "grains: {whens: {tea: 4pm}}"},
        {"grains": "whens: {tea: 4pm}"},
        {"pillar/times.sls": "whens: {tea: 4pm}"},
    ],
)
def test_aliases_from_another_file_count(check, aliases):
    assert check({"minion.d/a.conf": TEA})[0] == 1
    assert check(aliases, "--salt", "--strict") == (0, [])


def test_salt_does_not_look_for_aliases_at_the_top_of_config(check):
    files = {"minion.d/a.conf": TEA, "minion.d/z.conf": "whens: {tea: 4pm}"}
    assert check(files) == (0, [])
    assert check({}, "--salt") == (0, [("minion.d/a.conf", "warning", "salt-time")])


def test_a_job_that_a_later_file_hides_is_reported(check):
    files = {
        "minion": f"include: [minion, /elsewhere/*.conf]\nschedule: {{main: {PING}}}",
        "minion.d/A.conf": f"schedule: {{a: {PING}, saved: {PING}}}",
        "minion.d/_schedule.conf": "schedule: {saved: {function: test.ping, hours: 1, run: true}}",
        "minion.d/b.conf": "schedule: {a: {function: test.ping, days: 1}}",
    }
    found = [
        ("minion", "error", "shadowed"),
        ("minion", "note", "includes-elsewhere"),
        ("minion.d/A.conf", "warning", "shadowed"),
    ]
    assert check(files, "--salt") == (1, found)
    assert check({}, "--salt", folder="top/minion.d") == (0, found[2:])


def test_salt_does_not_fail_on_a_job_that_it_never_sees(check):
    code, found = check({"minion.d/a.conf": BAD, "minion.d/b.conf": GOOD}, "--salt")
    assert (code, {each[2] for each in found}) == (0, {"bad-interval", "shadowed"})


def test_a_master_polls_once_a_minute_and_calls_runners(check):
    Path("functions.txt").write_text("test.ping\n")
    files = {"master.d/a.conf": "schedule: {a: {function: manage.up, when: 5am}}"}
    found = [("master.d/a.conf", "warning", "salt-loop-interval")]
    assert check(files, "--salt", "--functions", "functions.txt") == (0, found)


def test_a_store_in_a_folder_is_read_whole(check):
    Path("top/minion.d").mkdir(parents=True)
    store = ScheduleStore(path := Path("top/minion.d/_schedule.conf"))
    store.sync("pillar", {"a": {"function": "test.ping", "hours": 7}})
    assert check({}, "--strict") == (0, [])
    path.write_text(path.read_text().replace("7", '"x"'))
    assert check({}) == (1, [("minion.d/_schedule.conf", "error", "bad-interval")])
    path.write_text("")
    assert check({}) == (1, [("minion.d/_schedule.conf", "error", "damaged-store")])


def test_a_folder_without_schedules_is_a_warning(check):
    assert check({"a.sls": "a: 1"}, "--strict") == (1, [(".", "warning", "no-schedule")])


@posix
def test_links_are_followed_once_and_pipes_are_left_alone(check):
    Path("top/real").mkdir(parents=True)
    Path("outside").mkdir()
    Path("outside/a.sls").write_text(BAD)
    links = {"alias": "real", "real/up": "../..", "self": "self", "linked": "../outside"}
    for name, target in {**links, "gone.sls": "nowhere"}.items():
        Path("top", name).symlink_to(target)
    os.mkfifo("top/pipe.sls")
    _, found = check({"real/a.sls": BAD})
    assert [name for name, _, _ in found] == ["linked/a.sls", "real/a.sls"]


def test_a_file_that_salt_reads_and_we_cannot_is_an_error(check, monkeypatch):
    def refuse(path):
        raise tree.FormatError("cannot read the file", code="unreadable")

    monkeypatch.setattr(tree, "read_bytes", refuse)  # permissions would not stop root
    found = [("a.sls", "error", "unreadable"), ("b.json", "warning", "unreadable")]
    assert check({"a.sls": GOOD, "b.json": ""}) == (1, found)


def test_a_note_fails_nothing_and_stays_out_of_problems(run):
    text = "schedule: {a: {function: a.b, hours: 1, splay: 5}}"
    result = run("check", "--salt", "--strict", "--json", "-", stdin=text)
    [report] = result.json["files"]
    assert (result.code, report["problems"], report["notes"][0]["code"]) == (0, [], "salt-splay")


def test_a_code_can_be_accepted(run):
    result = run("check", "--ignore", "x,bad-interval", "--ignore", "y", "-", stdin=BAD)
    assert result[:2] == (
        0,
        "No problems in 1 file; 1 job checked (0 valid), 0 not checked; 1 problem ignored.\n",
    )
    assert run("check", "--ignore", "bad-cron", "-", stdin=BAD).code == 1


@pytest.mark.parametrize(
    "listing",
    [
        "local:\n    - state.apply\n    - test.ping\n",
        '{"a.b": ["state.apply"]}\n{"web2": ["test.ping"]}\n{"web3": "No a.b response"}\n',
        "state.apply\ntest.ping\n",
    ],
)
def test_names_are_checked_against_a_list_of_functions(run, listing):
    Path("functions").write_text(listing)
    for name, code in {"test.ping": 0, "state.apply": 0, "state.aply": 1, "a.b": 1}.items():
        text = GOOD.replace("test.ping", name)
        assert run("check", "--salt", "--functions", "functions", "-", stdin=text).code == code


def test_a_list_without_functions_is_misuse(run):
    Path("functions").write_text("web1: Minion did not return.\n")
    result = run("check", "--functions", "functions", "-", stdin=GOOD)
    assert (result.code, "names no function" in result.err) == (2, True)


def test_a_code_that_does_not_exist_is_pointed_out(run):
    Path("a.conf").write_text(GOOD)
    result = run("check", "--ignore", "salt-splya,bad-cron", "a.conf")
    assert result.code == 0
    assert result.err.endswith("has the code salt-splya; did you mean salt-splay?\n")


def test_a_file_in_minion_d_that_salt_skips_or_cannot_read_is_an_error(check):
    files = {"a.conf": GOOD, "b.yaml": GOOD, "c": GOOD, "a.conf.bak": GOOD, "d.conf": "id: [x\n"}
    files |= {"e.conf": "", "f.conf": "master: salt\n", "README": "Add files here"}
    assert check({f"minion.d/{name}": text for name, text in files.items()}, "--salt") == (
        1,
        [
            ("minion.d/b.yaml", "error", "salt-file"),
            ("minion.d/c", "error", "salt-file"),
            ("minion.d/d.conf", "error", "bad-yaml"),
        ],
    )


def test_pillar_may_change_one_key_of_a_job_in_another_file(check):
    files = {"all.sls": GOOD, "off.sls": "schedule:\n  a: {enabled: false}\n"}
    assert check(files, "--salt", "--strict") == (0, [("off.sls", "note", "extends-elsewhere")])
    assert check({"off.sls": GOOD.replace("function", "funtion")}, "--salt")[0] == 1
    assert check({"off.sls": "schedule:\n  b: {enabled: false}\n"}, "--salt")[0] == 1


def test_only_salts_templates_are_listed(check):
    files = {
        "chart/cron.yaml": "spec:\n  schedule: {{ .Values.s }}\n  function: {{ .Values.f }}\n",
        "salt/ps.sls": TEMPLATE.replace("{{ n }}", "1\n    - job_args: ['{{.ID}}']"),
    }
    assert check(files, "--salt") == (1, [("salt/ps.sls", "error", "salt-file")])


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def codes(result):
    return [(Path(f["file"]).name, p["code"]) for f in result.json["files"] for p in f["problems"]]


@pytest.mark.parametrize("paths", [("salt", "pillar"), ("salt/jobs.sls", "pillar/times.sls")])
def test_paths_given_together_share_their_aliases(run, paths):
    write({"salt/jobs.sls": TEA, "pillar/times.sls": f"whens: {{tea: '16:00'}}\n{GOOD}"})
    assert run("check", paths[0]).code == 1
    assert run("check", "--strict", *paths).code == 0


def test_a_grains_file_gives_aliases_to_pillar(check):
    assert check({"jobs.sls": TEA, "grains": "whens: {tea: '16:00'}\n"}) == (0, [])


def test_one_folder_with_schedules_is_enough(run):
    write({"salt/web.sls": "web: pkg.installed\n", "pillar/jobs.sls": GOOD})
    assert codes(run("check", "--json", "salt")) == [("salt", "no-schedule")]
    assert codes(run("check", "--json", "salt", "pillar")) == []


def test_a_file_that_two_paths_hold_is_reported_once(run):
    write({"top/jobs.sls": BAD})
    result = run("check", "--json", "top", "top/jobs.sls", "./top")
    assert codes(result) == [("jobs.sls", "bad-interval")]


def test_one_config_file_is_merged_with_its_neighbours_for_salt(run):
    other = GOOD.replace("hours: 1", "hours: 2")
    write({"etc/minion": "", "etc/minion.d/a.conf": GOOD, "etc/minion.d/b.conf": other})
    command = ("check", "--json", "etc/minion.d/a.conf")
    assert codes(run(*command)) == []
    assert codes(run(*command, "--salt")) == [("a.conf", "shadowed")]


def test_a_package_called_schedule_is_no_schedule(check):
    assert check({"python.sls": "schedule: pip.installed\n", "jobs.sls": GOOD}, "--salt") == (0, [])
