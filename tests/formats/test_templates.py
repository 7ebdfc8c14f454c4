"""What is literal in a template is checked, at its true line, and the rest causes no error."""

import io
import sys
import textwrap

import pytest

from minionkit.formats import FormatError, ScheduleFile, load_schedule

STATE = "j:\n  schedule.present:\n"
PILLAR = "schedule:\n  j:\n"
BROKEN = "schedule:\n  j:\n    function: cmd.run 'uptime'\n    minutes: 5\n"
VALUES = {
    "function": "test.ping",
    "minutes": "5",
    "cron": "'0 3 * * *'",
    "when": "5pm",
    "once": "'2031-01-01T09:00:00'",
    "splay": "10",
    "enabled": "true",
    "maxrunning": "1",
    "range": "{start: 1am, end: 2am}",
    "until": "'2040-01-01'",
    "returner": "smtp",
    "metadata": "{a: 1}",
}


@pytest.fixture
def sls(tmp_path):
    def sls(text, **options):
        (tmp_path / "jobs.sls").write_text(textwrap.dedent(text))
        return ScheduleFile(tmp_path / "jobs.sls", **options)

    return sls


def failing(file):
    found = file.check(salt=True).problems
    return [(each.code, each.line) for each in found if each.severity != "note"]


def counts(file):
    result = file.check(salt=True)
    return result.jobs_checked, result.jobs_not_checked


@pytest.mark.parametrize(
    "head",
    [
        "{# owned\nby ops #}\n",
        "{#- schedule.present -#}\n\n\n",
        "{% set n = {\n  'a': 1,\n} %}\n",
        "{%- set n = 5 -%}\n\n",
        "{% set text %}\n: not [ yaml\n{% endset %}\n",
        "{% from 'map.jinja' import app with context %}\n{% import 'b.jinja' as b %}\n",
        "{% import_yaml 'defaults.yaml' as defaults %}\n{% do defaults.update({}) %}\n",
        "{% load_yaml as more %}\nschedule: [1]\n{% endload %}\n",
        "{% macro m(a) %}\n- {{ a }}\n{% endmacro %}\n",
        "{% profile as 'p' %}\nport: 1\n{% endprofile %}\n",
        "port: {{ 8000 +\n 80 }}\n",
        "{% include 'other.sls' %}\n",
        "{% for a in b %}\n{% if a %}{% continue %}{% endif %}\n{{ a }}: 1\n{% endfor %}\n",
        "{% if a %}\nport: 1\n{% elif b %}\nport: 2\n{% else %}\nport: 3\n{% endif %}\n",
        "#!jinja|yaml|gpg\n# {{ salt['cmd.run']('false') | no_such_filter }}\n",
    ],
)
def test_jinja_elsewhere_hides_nothing(sls, head):
    file = sls(head + BROKEN)
    assert failing(file) == [("function-has-arguments", head.count("\n") + 3)]
    assert counts(file) == (1, 0)
    assert "function: cmd.run\n" in file.correction(file.salt_problems()[0])


@pytest.mark.parametrize("value", ["{{ x }}", "'{{ x }}'", "{{ x }}0", "{{ a['b'] }} {{ c }}"])
@pytest.mark.parametrize("key", VALUES)
@pytest.mark.parametrize("head", [STATE, PILLAR])
def test_an_unknown_value_causes_nothing_and_hides_nothing(sls, head, key, value):
    trigger = key if key in ("cron", "when", "once") else "minutes"
    job = {"function": "test.ping", trigger: VALUES[trigger], key: value}
    dash = "- " if head == STATE else ""
    text = head + "".join(f"    {dash}{key}: {value}\n" for key, value in job.items())
    assert failing(sls(text, functions=["test.ping"])) == []
    assert counts(sls(text)) == (1, 0)
    assert failing(sls(f"{text}    {dash}run_on_start: maybe\n"))[0][1] == len(job) + 3


@pytest.mark.parametrize(
    "keys",
    [
        "{% if a %}\n- minutes: 5\n{% endif %}\n{% if not a %}\n- cron: '0 3 * * *'\n{% endif %}",
        "{% if a %}\n- minutes: 5\n{% elif b %}\n- minutes: 6\n{% endif %}",
        "- minutes: {% if a %}5{% elif b %}6{% endif %}",
        "- days: 1\n- job_args:\n{% if a %}\n  - x\n{% endif %}",
        "- days: 1\n- job_args:\n{% for a in b %}\n  - {{ a }}\n{% endfor %}",
        "- days: 1\n- job_args: {{ a | json }}",
        "- days: 1\n- job_kwargs:\n    {{ a | yaml }}",
        "- job_kwargs:\n{{ a | yaml(False) | indent(8, true) }}\n- days: 1",
        "- days: 1\n- require:\n  {{ requisites() }}",
        "- seconds: 0\n- minutes: {{ n }}",
        "- once: '1 May 2031'\n- once_fmt: {{ layout }}",
        "- {{ unit }}: 5",
        "{% for k, v in job.items() %}\n- {{ k }}: {{ v }}\n{% endfor %}",
        "{{ trigger() }}",
        "- days: 1\n- job_kwargs:\n  {{- keywords() }}",
        "{% include 'trigger.jinja' %}",
        "- job_args:  # which\n  {{ a | yaml }}\n- days: 1",
        "{{ trigger() }}  # which",
        "{{- trigger() }}",
        "- require:\n  - pkg: vim\n{{ trigger() }}",
        "{%- include 'trigger.jinja' %}",
        "{{ more() -}}\n- days: 1",
        "- once: {{ time }}\n- once_fmt: '%Y'\n- splay: 5",
        "- when: [{{ a }}, '2001-01-01 09:00']",
        "- job_args: [a]\n{{ trigger() }}\n{{ more() }}",
        "- hours: {{ n }}\n- range: {start: 1am, end: 2am}\n- run_on_start: {{ b }}",
    ],
)
def test_valid_templates_pass(sls, keys):
    lines = [line if line[0] == "{" else f"    {line}" for line in keys.split("\n")]
    file = sls("\n".join([f"{STATE}    - function: test.ping", *lines, "next: test.nop\n"]))
    assert (failing(file), counts(file)) == ([], (1, 0))


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ("function: cmd.run '{{ x }}'\ndays: 1", "function-has-arguments"),
        ("minutes: {{ n }}m\nfunction: a.b", "bad-interval"),
        ("args: echo {{ x }}\nfunction: a.b\ndays: 1", "not-a-list"),
        ("when: [{{ x }}, teatime]\nfunction: a.b", "bad-time"),
        ("disabled: {{ x }}\nfunction: a.b\ndays: 1", "misspelt-key"),
        ("kwarg: {a: {{ x }} }\nfunction: a.b\ndays: 1", "misspelt-key"),
        ("when: {{ x }}\nfunction: a.b\ncron: {{ y }}", "conflicting-triggers"),
        ("splay: 5m\nfunction: a.b\ndays: {{ n }}", "bad-splay"),
        ("args: [queue=True]\nfunction: state.apply\ndays: {{ n }}", "salt-arguments"),
        ("range: {start: 1am, end: 2am}\nfunction: a.b\ndays: 1\nargs: {{ a }}", "salt-start-run"),
    ],
)
def test_a_literal_fault_is_found_beside_an_expression(sls, keys, code):
    assert failing(sls(PILLAR + textwrap.indent(keys, "    "))) == [(code, 3)]


def test_the_else_of_a_loop_is_checked(sls):
    file = sls(f"{{% for a in b %}}\nschedule: {{}}\n{{% else %}}\n{BROKEN}{{% endfor %}}")
    assert (failing(file), counts(file)) == ([("function-has-arguments", 6)], (1, 0))


def test_unknown_defaults_may_give_what_a_job_lacks(sls):
    file = sls(f"{PILLAR}    <<: {{{{ defaults }}}}\n    days: 1\n")
    assert (failing(file), counts(file)) == ([], (1, 0))


def test_unknown_lines_between_jobs_may_end_the_first_or_be_another(sls):
    file = sls(f"{PILLAR}    function: a.b\n{{{{ more() }}}}\n  k: {{function: a.b, days: 1}}\n")
    assert (failing(file), counts(file)) == ([("unrendered-jinja", 4)], (2, 1))


def test_an_unknown_key_may_be_where_jobs_belong(sls):
    file = sls("{{ key }}:\n  a: {function: a.b, days: 1}\nschedule: {}\n")
    assert (failing(file), counts(file)) == ([("unrendered-jinja", 2)], (0, 1))


def test_every_branch_is_checked(sls):
    file = sls("""\
        schedule:
        {%- if a %}
          j:
            function: test.ping
          {%- if b %}
            minutes: 5m
          {%- elif c %}
            minutes: 5
          {%- else %}
            cron: '61 * * * *'
          {%- endif %}
        {%- else %}
          j:
            function: test.ping
          k:
            function: test.ping
            hours: {% if d %}1{% else %}1h{% endif %}
        {%- endif %}
        """)
    expected = [("bad-interval", 6), ("bad-cron", 10), ("no-trigger", 13), ("bad-interval", 17)]
    assert (failing(file), counts(file)) == (expected, (3, 0))


def test_a_job_in_a_loop_is_checked_and_never_corrected(sls):
    file = sls("""\
        {% for name in names %}
        backup-{{ name }}:
          schedule.present:
            - function: cmd.run 'backup'
            - hours: {{ n }}
        {% endfor %}
        """)
    [error] = [each for each in file.salt_problems() if each.severity == "error"]
    assert (error.job, error.line, error.suggestion) == ("backup-{{ ... }}", 4, None)


def test_unicode_line_breaks_do_no_harm():
    text = "{# a #}\nnote: 'a" + "\u2028" * 20 + " b'\n" + BROKEN
    file = ScheduleFile(io.BytesIO(text.encode()))
    assert [code for code, _ in failing(file)] == ["function-has-arguments"]


def test_a_correction_never_replaces_jinja(sls):
    file = sls(BROKEN + "{% if a %}\n    splay: 5\n{% endif %}\n")
    assert [file.correction(each) for each in file.salt_problems()] == [None]


def test_salts_own_rules_apply_beside_an_unknown_value(sls):
    text = (
        f"{STATE}    - function: state.sls\n    - minutes: {{{{ n }}}}\n    - args: {{{{ a }}}}\n"
    )
    assert failing(sls(text)) == [("salt-ignored-key", 5)]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("schedule: {{ jobs | json }}\n", 1),
        ("schedule:\n  {{ jobs | yaml }}\n", 1),
        ("schedule:\n{{ jobs() }}\n", 1),
        ("schedule:\n{% for n in a %}\n  {{ n }}: {{ a[n] }}\n{% endfor %}\n", 3),
        (PILLAR + "    function: {{ f }}\n    {{ unit }}: 5\n", 2),
        ("j:\n  schedule.present: {{ arguments }}\n", 1),
        ("j:\n  schedule.{{ state }}:\n    - function: a.b\n", 1),
        (STATE + "    - {{ argument }}\n", 1),
        ("{% macro m() %}\n" + STATE + "    - days: 1\n{% endmacro %}\n{{ m() }}\n", 3),
        (STATE + "    - cron: */{{ n }} * * * *\n", 2),
        ("#!py\ndef run():\n    return {'j': {'schedule.present': []}}\n", 1),
    ],
)
def test_a_job_that_cannot_be_checked_is_counted(sls, text, line):
    assert (failing(sls(text)), counts(sls(text))) == ([("unrendered-jinja", line)], (0, 1))


def test_unknown_jobs_beside_literal_ones_are_counted(sls):
    text = f"{PILLAR}    function: a.b\n    days: 1\n  {{{{ more | yaml | indent(2) }}}}\n"
    assert counts(sls(text)) == (1, 1)


@pytest.mark.parametrize(("head", "tail"), [("{% set a = 1 %}", ""), ("{% if a %}", "{% endif %}")])
def test_a_literal_fault_of_syntax_is_an_error(sls, head, tail):
    text = f"{head}\n{PILLAR}    function: a.b\n    cron: */5 * * * *\n{tail}"
    assert ("needs-quotes", 5) in failing(sls(text))


def test_an_included_file_may_define_an_anchor(sls):
    text = f"{{% include 'a.sls' %}}\n{PILLAR}    function: a.b\n    days: *n\n"
    assert failing(sls(text)) == [("unrendered-jinja", 4)]


def test_an_alias_may_be_unknown(sls):
    text = f"whens:\n  tea: {{{{ time }}}}\n{PILLAR}    function: a.b\n    when: tea\n"
    assert failing(sls(text)) == []


def test_nothing_is_executed(sls, tmp_path):
    call = f"lipsum.__globals__.os.mkdir({str(tmp_path / 'made')!r})"
    assert failing(sls(f"a: {{{{ {call} }}}}\nb: {{{{ 9 ** (9 ** 9) }}}}\n{BROKEN}"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("head", "job"),
    [
        ("", "j{0}:\n  schedule.present: [function: a.b, days: 1]"),
        ("schedule:\n", "  j{0}: {{function: a.b, days: 1}}"),
    ],
)
def test_the_work_is_bounded_and_what_is_left_is_counted(sls, head, job):
    branch = "{{% if n == {0} %}}\n" + job + "\n{{% endif %}}\n"
    checked, unchecked = counts(sls(head + "".join(map(branch.format, range(150)))))
    assert (checked + unchecked, checked > 90) == (150, True)
    assert counts(sls(BROKEN + "a: {{ " + "(" * 5000 + "1" + ")" * 5000 + " }}")) == (0, 1)


def test_without_jinja2_the_extra_is_named(sls, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.delitem(sys.modules, "minionkit.formats._lint.jinja", raising=False)
    [problem] = sls("{# a #}\n" + BROKEN).salt_problems()
    assert (problem.severity, "minionkit[jinja]" in problem.message) == ("warning", True)
    file = sls(BROKEN + "  k: {function: a.b, days: '{{ n }}'}\n")
    assert failing(file) == [("function-has-arguments", 3), ("unrendered-jinja", 5)]
    assert counts(file) == (1, 1)


def test_the_hint_for_pillar_does_not_ask_a_minion_for_the_file(sls, tmp_path):
    (tmp_path / "top.sls").touch()
    assert "pillar.raw" in sls("schedule: {{ a }}").salt_problems()[0].hint
    assert "check_sls jobs'" in sls("j:\n  schedule.present: {{ a }}").salt_problems()[0].hint


def test_load_schedule_still_refuses_a_template(sls, tmp_path):
    sls(f"{PILLAR}    function: a.b\n    days: {{{{ n }}}}\n")
    with pytest.raises(FormatError, match="unrendered-jinja"):
        load_schedule(tmp_path / "jobs.sls")


@pytest.mark.parametrize(
    "call",
    [
        "[schedule.add: [name: j, function: FUNCTION, days: 1]]",
        "[schedule.add: [j, function: FUNCTION, days: 1], require: [pkg: x]]",
        "[name: schedule.add, m_name: j, kwargs: {function: FUNCTION, days: 1}]",
    ],
)
def test_a_job_that_module_run_adds_is_checked(sls, call):
    text = f"add:\n  module.run: {call}\n"
    assert list(sls(text.replace("FUNCTION", "a.b")).load().jobs) == ["j"]
    file = sls(text.replace("FUNCTION", "cmd.run ls"))
    [problem] = file.salt_problems()
    assert (problem.severity, problem.job, file.correction(problem)) == ("error", "j", None)
