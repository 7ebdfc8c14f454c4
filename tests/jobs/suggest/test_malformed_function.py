"""Function strings that hold more, or other, than a name."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minionkit.jobs import InvalidJob, parse_job
from tests.jobs.specs import codes, refusal


def suggestion(text, **keys):
    problems = refusal({"function": text, "minutes": 5, **keys})
    assert "function" in [problem.key for problem in problems if problem.severity == "error"]
    return problems[0].suggestion


def call(text, **keys):
    fixed = parse_job("job", suggestion(text, **keys))
    return fixed.function, fixed.args, fixed.kwargs


@pytest.mark.parametrize(
    "text",
    [
        " test.ping",
        "test.ping\n",
        "\ttest.ping\r\n",
        "test.ping\0",
        "'test.ping'",
        '"test.ping",',
        "test.ping'",
        "`test.ping`",
        "\u201ctest.ping\u201d",
        "\u2018test.ping\u2019",
        "\u00abtest.ping\u00bb",
        "test.ping,",
        "test.ping;",
        "test.ping:",
        "test.ping.",
        "test.ping)",
        "test..ping",
        "test. ping",
        "test . ping",
        "test:ping",
        "test,ping",
        "test.ping()",
        "test.ping ( );",
        "[test.ping]",
        "['test.ping']",
        "**test.ping**",
        "test.ping # is it alive?",
        "\ufefftest.ping",
        "test.\u200bping",
        "te\u00adst.ping",
        "test.ping\u00a0",
        "test.ping\u3164",
        "\u202etest.ping",
        "\uff54\uff45\uff53\uff54\uff0e\uff50\uff49\uff4e\uff47",
        "test\u3002ping",
        "t\u0435st.\u0440ing",
        "function=test.ping",
        "function: test.ping",
        "Function = 'test.ping'",
        "salt '*' test.ping",
        "salt \\* test.ping",
        "salt web.example.com test.ping",
        "salt -G 'os:Ubuntu' test.ping --out=json",
        "salt -C 'G@os:Ubuntu and web*' -t 30 test.ping",
        "salt-call --local -l debug test.ping",
        "/usr/bin/salt-call test.ping >/dev/null 2>&1",
        "/usr/bin/salt-call test.ping",
        "salt-run test.ping",
        "$ sudo salt-call test.ping",
        "# salt-call test.ping",
    ],
)
def test_only_the_name_is_kept(text):
    assert suggestion(text) == {"function": "test.ping", "minutes": 5}


@pytest.mark.parametrize(
    ("text", "args", "kwargs"),
    [
        (
            r"cmd.run 'get-date >> c:\tmp\nowdate.txt' shell=powershell",
            [r"get-date >> c:\tmp\nowdate.txt"],
            {"shell": "powershell"},
        ),
        (r'cmd.run "dir c:\new\" cwd="d:\tmp"', ["dir c:\\new\\"], {"cwd": r"d:\tmp"}),
        (r'cmd.run "echo \"hi\" there"', ['echo "hi" there'], {}),
        (r"cmd.run \\server\share\go.cmd", [r"\\server\share\go.cmd"], {}),
        ("cmd.run \u201cls -l\u201d", ["ls -l"], {}),
        ("cmd.run\u00a0'ls -l',", ["ls -l"], {}),
        ("cmd.run\n  'ls -l'\n  runas=web", ["ls -l"], {"runas": "web"}),
        ("cmd.run ls -l /tmp | wc runas=web", ["ls -l /tmp | wc"], {"runas": "web"}),
        ("cmd.run 'LANG=C make all'", ["LANG=C make all"], {}),
        ("cmd.run cmd='ls -l'", [], {"cmd": "ls -l"}),
        ("cmd.run cwd='/a b' ls", ["ls"], {"cwd": "/a b"}),
        ("cmd.run true", ["true"], {}),
        ("cmd.run grep \"a b\" '#' x cwd=/srv", ["grep \"a b\" '#' x"], {"cwd": "/srv"}),
        ("cmd.run LANG=C make", ["LANG=C make"], {}),
        ("cmd.run dd if=/dev/zero of=/x bg=true", ["dd if=/dev/zero of=/x"], {"bg": True}),
        ("cmd.run mine=1 'ls -l'", ["ls -l"], {"mine": 1}),
        (r"cmd.run 'echo it'\''s'", ["echo it's"], {}),
        ("cmd.run \u2019ls -l\u2019", ["ls -l"], {}),
        ("cmd.run 'ls' '#' '|' '='", ["ls", "#", "|", "="], {}),
        ("sudo salt '*' cmd.run 'df -h' --out json", ["df -h"], {}),
        ("function=cmd.run 'uptime'", ["uptime"], {}),
        ("cmd.run('uptime', timeout=5, bg=True)", ["uptime"], {"timeout": 5, "bg": True}),
        (r"cmd.run('type c:\tmp\new.txt')", [r"type c:\tmp\new.txt"], {}),
        (r'cmd.run("dir C:\Users", cwd=r"d:\x")', [r"dir C:\Users"], {"cwd": r"d:\x"}),
        ("cmd.run(uptime, bg=true,)", ["uptime"], {"bg": True}),
        ("cmd.run('x', env={'A': [-1.5]}, a=None)", ["x"], {"env": {"A": [-1.5]}, "a": None}),
        ("cmd.run 'echo $(date)'", ["echo $(date)"], {}),
    ],
)
def test_arguments_are_taken_apart(text, args, kwargs):
    assert call(text) == ("cmd.run", args, kwargs)


@pytest.mark.parametrize(
    ("word", "value"),
    [
        *[("12", 12), ("012", 12), ("-3", -3), ("0x1f", 31), ("0b11", 3), ("1.10", 1.1)],
        *[("yes", True), ("on", True), ("True", True), ("no", False), ("off", False)],
        *[("None", None), ("null", None), ("~", None), ("'5'", "5"), (" 5a ", "5a")],
        *[("[1, a, '2', 17:00]", [1, "a", "2", "17:00"]), ("{a: {b: on}}", {"a": {"b": True}})],
        *[("[]", []), ("{}", {})],
        *[(text, text) for text in ("17:00", "1:30:00", "08:30", "a #b", "a: b", "- a", "", "---")],
        *[(text, text) for text in ("!", "1_000", "1e3", "0o17", "none", "y", "2027-01-01", "*")],
        *[(text, text) for text in ("[a", "a\tb", "a==b")],
        ("20271225061728123456", "20271225061728123456"),
    ],
)
def test_values_are_typed_as_on_the_command_line(word, value):
    quoted = f'"{word}"'
    _, args, kwargs = call(f"test.arg {quoted} key={quoted}")
    assert repr((args, kwargs)) == repr(([value], {"key": value}))


def test_unquoted_collections_stay_whole_and_the_last_keyword_wins():
    text = 'state.apply a=1 web pillar={"a b": [1, 2]} a=2'
    assert call(text) == ("state.apply", ["web"], {"a": 2, "pillar": {"a b": [1, 2]}})


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", "state.", ".apply", "1.2", "my-module.run", "a" * 300 + ".b", "x " * 9000),
        *("/usr/local/bin/backup.sh", "./backup.sh", r"C:\jobs\run.bat", "salt://a.sh"),
        *("ls -l", "backup.sh --full", "test ping", "cmd.run 'open", "test.ping | grep x"),
        *("test.ping, test.version", "test.ping\ntest.version", "test.ping && test.version"),
        *("{{ function }}", "$FUNCTION", "<function>", "salt-call", "salt '*'"),
        *("cmd.run(open('x').read())", "cmd.run('a' + 'b')", "cmd.run(**kw)", "cmd.run(1if 1)"),
        *("cmd.run 'ls' shell = bash", "cmd.run(ls -l /tmp)", "cmd.run['ls', 1]"),
        *("salt cmd.run ls", "salt-call -c conf.d test.ping", "salt-call test.echo hi -c conf"),
        *("function=state.sls job_args=[web] seconds=60", "test.ping >/dev/null", "a.b x={a: 1"),
        *(r"cmd.run('dir c:\\tmp')", r"cmd.run('echo \'a\', b')", "cmd.run('x', env=[None])"),
        *("cmd.run(b'x')", "cmd.run(" + "[" * 5000 + ")", "cmd.run(" + "-" * 5000 + "1)"),
    ],
    ids=lambda text: text[:40],
)
def test_nothing_is_guessed_where_the_intent_is_not_plain(text):
    assert suggestion(text) is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (" ", "empty"),
        ("{{ pillar['function'] }}", "Jinja"),
        ("test.ping && test.version", "several functions"),
        ("cmd.run 'open", "command line"),
        ("/usr/bin/salt-call state.apply >> /var/log/x", "command line"),
        ("/usr/local/bin/backup.sh", "path"),
        ("backup.sh --full", "not the name"),
    ],
)
def test_what_cannot_be_repaired_is_called_what_it_is(text, said):
    assert said in refusal({"function": text, "minutes": 5})[0].message


def test_a_name_with_its_python_package_is_shortened():
    spec = {"function": "salt.modules.test.ping", "minutes": 5}
    assert refusal(spec, functions=["test.ping"])[0].suggestion["function"] == "test.ping"


def test_arguments_merge_with_those_already_there():
    assert call("a.b x k=1", args=["y"], kwargs={"j": 2}) == ("a.b", ["x", "y"], {"k": 1, "j": 2})
    assert call("a.b x k=1", args=["x"], kwargs={"k": 1}) == ("a.b", ["x"], {"k": 1})
    assert call("a.b x", args="y") == ("a.b", ["x", "y"], {})
    assert suggestion("a.b x", job_args=["y"])["job_args"] == ["x", "y"]
    assert suggestion("a.b k=1", kwargs={"k": 2}) is None


@pytest.mark.parametrize("name", ["ping", "backup.sh"])
def test_an_unusual_name_is_a_warning_unless_the_application_has_it(name):
    spec = {"function": name, "minutes": 5}
    assert codes(parse_job("job", spec).warnings) == [("unusual-function", "function")]
    assert parse_job("job", spec, functions=[name]).warnings == ()


@given(st.lists(st.from_regex(r"x[a-z \\/:$*\"']{0,8}x", fullmatch=True), min_size=1, max_size=4))
def test_quoted_words_split_as_in_a_shell(words):
    assert call("test.arg " + shlex.join(words)) == ("test.arg", words, {})


PIECES = [
    "a.b",
    "cmd.run",
    "salt ",
    "function=",
    "k=",
    "1",
    "if",
    "x",
    "\u200b",
    "\ud800",
    "\u201c",
]


@given(st.lists(st.sampled_from([*PIECES, *" \n'\"\\()[]{},:.#$-&*!"]), max_size=14).map("".join))
def test_any_text_is_accepted_or_refused_with_a_suggestion_that_parses(text):
    try:
        name = parse_job("job", {"function": text, "minutes": 5}).function
    except InvalidJob as error:
        fixed = error.problems[0].suggestion
        assert fixed is None or parse_job("job", fixed).function == fixed["function"]
    else:
        assert name == text
