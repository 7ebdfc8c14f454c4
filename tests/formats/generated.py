"""Seeded files for the comparison with Salt. Each time in them is on the hour or the half hour."""

# Mostly what people write, and for each key some of the ways in which they get it wrong.
TRIGGERS = {
    "hours": (["1", "6", "'2'"], ["1.5", "0.5", "0", "-1", "2h", "null", "true", "[1]", "'1.0'"]),
    "minutes": (["30", "90"], ["030", "1:00", "''", "1e3"]),
    "days": (["1"], ["0", "1.0", "99999999999"]),
    "cron": (
        ["'0 * * * *'", "'30 9 * * 1-5'", "'0 */6 * * *'", "'@daily'", "'0 12 * * sat'"],
        [
            *("'0 9-9 * * *'", "'0 23/2 * * *'", "'0 0 */2 * 1'", "'0 0 30 2 *'", "'H * * * *'"),
            *("'0 9 * * saturday'", "'0 9 * *'", "5", "null", "'@reboot'", "'0 22-2/2 * * *'"),
            *("'0 3 5 * sat#1'", "'0 9 * * 7'", "'0 9 * * SAT'", "'0 9 ? * *'", "'0 24 * * *'"),
        ],
    ),
    "when": (
        ["5:00pm", "'17:00'", "Saturday 9:30am", "[9am, 5pm]", "'2030-01-05 12:00'", "tea"],
        [
            *("17:00", "noon", "5pm UTC", "5pm EST", "'2030-01-05 17:00+02:00'", "01/05/2030 9am"),
            *("[]", "null", "''", "'0 3 * * *'", "[9am, soon]", "{at: 9am}", "Sunday", "'24:00'"),
            *("every day at 5pm", "[Sunday 9am, Saturday 9am]", "5pm Europe/Berlin", "midnight"),
        ],
    ),
    "once": (
        ["'2030-01-05T12:00:00'", "2030-01-05T12:00:00"],
        ["'2030-01-05 12:00'", "5pm", "null", "'2030-01-05T12:00:00Z'", "[a]"],
    ),
}
_WINDOWS = (
    ["{start: 9am, end: 5pm}", "{start: '08:00', end: '20:30'}"],
    [
        *("{start: 9pm, end: 3am}", "{start: 9am}", "9am-5pm", "[start: 9am, end: 5pm]", "null"),
        *("{start: 9am, end: 17:00}", "{start: Saturday, end: Monday}", "{start: 9am, end: 9am}"),
        *("{start: 9am, end: 5pm, invert: true}", "{start: 9am, end: 5pm, invert: 'no'}", "{}"),
        *("{start: 9am, end: 5pm, note: x}", "{start: 9am UTC, end: 5pm UTC}"),
        *("{start: 9am, end: noon}", "{start: 3am, end: 4am}"),
    ],
)
_BAD_BOUNDS = ["soon", "null", "17:00", "'2030-01-05T12:00:00Z'", "''", "01/05/2030", "9am"]
_AT = "{time: '2030-01-05 %s', time_fmt: '%%Y-%%m-%%d %%H:%%M'}"
_EXPLICIT = (
    [f"[{_AT % '12:00'}]"],
    ["['2030-01-05 12:00']", "[]", "null", f"[{_AT % '15:00'}, {_AT % '12:00'}]", _AT % "12:00"],
)
_ARGS = (["[a]", "[a, 1]", "[]"], ["web", "null", "[a, =, b]", "[queue=True]", "[22:22]", "5"])
_KWARGS = (["{a: 1}", "{}"], ["a=1", "null", "[a: 1]", "{1: 2}", "[]", "{a: <<}"])
_FLAG = (["true", "false"], ["'false'", "null", "maybe", "0", "''", "'true'"])
OPTIONS = {
    "args": _ARGS,
    "job_args": _ARGS,
    "kwargs": _KWARGS,
    "job_kwargs": _KWARGS,
    "splay": (
        ["1", "0", "{start: 1, end: 1}"],
        ["'1'", "1m", "-1", "{start: 2, end: 1}", "{end: 1}", "[start: 1, end: 1]", "null", "{}"],
    ),
    "range": _WINDOWS,
    "skip_during_range": _WINDOWS,
    "after": (["'2030-01-05 12:00'"], _BAD_BOUNDS),
    "until": (["'2030-01-06 12:00'"], _BAD_BOUNDS),
    "run_explicit": _EXPLICIT,
    "skip_explicit": _EXPLICIT,
    "enabled": _FLAG,
    "run_on_start": _FLAG,
    "dry_run": _FLAG,
    "run_after_skip_range": _FLAG,
    "jid_include": _FLAG,
    "maxrunning": (["1", "2"], ["0", "'2'", "null", "many"]),
    "name": (["other"], ["7", "null", "[a]"]),
    "metadata": (["{a: 1}"], ["nightly", "[a: 1]", "null"]),
    "returner": (["redis"], ["7", "null", "{a: 1}"]),
    "once_fmt": ([], ["'%d.%m.%Y'", "null"]),
    "timezone": ([], ["Asia/Tokyo", "Nowhere"]),
    "retries": ([], ["3", "many"]),
    "max_late": ([], ["60"]),
    "fun": ([], ["demo.work", "demo.work now"]),
    "minuets": ([], ["5"]),
}
FUNCTIONS = (["demo.work"], ["demo.work now", "work", "demo.wrok", "null", "[demo.work]", "a.b.c"])
SETTINGS = {key: OPTIONS[key] for key in ("enabled", "splay", "skip_during_range")}
SETTINGS |= {"verbose": ([], ["true", "null", "[a]"]), "skip_function": ([], ["demo.other", "5"])}
STATE_LINES = [
    *("    - require: other", "    - require: [other]", "    - require: [test.nop: other]"),
    *("    - persist", "    - order 5", "    - 5", "    - {}", "    - enabled: true"),
    *("  schedule.disabled: []", "  test.nop: []", "  test.nop:", "  test: [nop]", "  test: []"),
    *("old:\n  schedule.absent:", "old: schedule.absent", "old:", "7: test.nop", "include: a"),
    *("old:\n  schedule.absent: {name: x}", "old:\n  schedule.abesnt: []", "extend: [a]"),
    *("extend: {job: {schedule.present: [maxrunning: 3]}}", "    - names: job"),
]
OTHER_LINES = [
    *("# {{.ID}}", "note: '${#list[@]}'", "# {%s}", "# {{ 1 + 1 }}", "# {{ nowhere }}"),
    *("# {% raw %}{{.ID}}{% endraw %}", "# {# why #}", "---", "\tnote: 1", "# {{json .}}"),
]


def value(chance, choices):
    good, bad = choices
    return chance.choice(good if good and chance.random() < 0.7 else bad)


def job(chance):
    """Return the keys of one job, as YAML."""
    keys = {"function": value(chance, FUNCTIONS) if chance.random() < 0.2 else "demo.work"}
    for key in chance.sample(sorted(TRIGGERS), chance.choices([0, 1, 2], [1, 30, 2])[0]):
        keys[key] = value(chance, TRIGGERS[key])
    for key in chance.sample(sorted(OPTIONS), chance.choice([0, 1, 1, 2, 3])):
        keys[key] = value(chance, OPTIONS[key])
    return [f"{key}: {text}" for key, text in keys.items()]


def generate(chance):
    """Return the kind of a file, which is "config", "pillar" or "states", and its text."""
    kind = chance.choice(["config", "pillar", "states"])
    if kind == "states":
        lines = ["other: test.nop", "job:", "  schedule.present:"]
        lines += [f"    - {line}" for line in job(chance)]
        lines += [chance.choice(STATE_LINES)] * (chance.random() < 0.3)
    else:
        lines = ["schedule:"]
        if chance.random() < 0.15:
            key = chance.choice(sorted(SETTINGS))
            lines.append(f"  {key}: {value(chance, SETTINGS[key])}")
        if chance.random() < 0.97:
            lines += [f"  {chance.choices(['job', '2030'], [40, 1])[0]}:"]
            lines += [f"    {line}" for line in job(chance)]
    lines += [chance.choice(OTHER_LINES)] * (chance.random() < 0.08)
    return kind, "\n".join(lines) + "\n"
