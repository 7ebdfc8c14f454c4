"""The command line's grammar."""

import argparse
import re

from minionkit import __version__
from minionkit._messages import quoted
from minionkit.errors import UsageError

MAX_COUNT = 100_000
_FILE = "_schedule.conf, minion config, pillar, states or schedule.list output; - is standard input"


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. A command named X is run by `run` in `_X.py`, or in its `module`."""
    parser = argparse.ArgumentParser(
        prog="minionkit",
        description="Check, preview and edit Salt-style schedules, with no agent running.",
        epilog="Exit codes: 0 fine, 1 problems found, 2 misuse.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"minionkit {__version__}")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for name, summary, add_options in (
        ("check", "report each problem, with its line and the corrected job", _check),
        ("list", "show each job's source, state, schedule and next run", _preview_options),
        ("next", "show the coming runs and skips, and where jobs pile up", _next),
        ("why", "tell when a job last ran, how that ended, and what was skipped", _why),
        ("resolve", "show a name's addresses, their TTL and where they came from", _resolve),
        ("add", "add a job to a store", _add),
        ("remove", "remove a job from a store", _edit),
        ("pause", "switch a store's job off", _edit),
        ("resume", "switch a store's job on again", _edit),
        ("recover", "restore a store's damaged file from its last good copy", _recover),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        add_options(command)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object"
        )
    return parser


def _check(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "files", nargs="+", metavar="FILE_OR_FOLDER", help=f"a folder to search, or {_FILE}"
    )
    command.add_argument(
        "--strict", action="store_true", help="fail on warnings too, and on jobs not checked"
    )
    command.add_argument(
        "--show-args",
        action="store_true",
        help="print corrected jobs that have arguments even if the output is no terminal",
    )
    command.add_argument(
        "--salt", action="store_true", help="judge by what Salt 3008 would do with the schedule"
    )
    command.add_argument(
        "--ignore",
        action="extend",
        type=lambda text: text.replace(",", " ").split(),
        default=[],
        metavar="CODE",
        help="accept the problems that have this code; repeatable",
    )
    command.add_argument(
        "--functions", metavar="FILE", help="the output of sys.list_functions, to check names by"
    )
    _aliases(command)


def _preview_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help=_FILE)
    command.add_argument(
        "--at",
        metavar="TIME",
        help="when the agent starts, as in '2027-06-08 09:00' (default: now)",
    )
    command.add_argument(
        "--timezone", metavar="ZONE", help="the agent's, as in Europe/Berlin (default: this host's)"
    )
    command.add_argument(
        "--agent-id", metavar="ID", help="decides splay and H (default: this host's name)"
    )
    command.add_argument(
        "--state", metavar="FILE", help="the agent's state_file: go on from where the agent is"
    )
    _aliases(command)


def _next(command: argparse.ArgumentParser) -> None:
    _preview_options(command)
    command.add_argument(
        "--for",
        dest="span",
        type=_duration,
        metavar="SPAN",
        help="look this far ahead, as in 90m, 12h or 7d (default: 24h for the timeline)",
    )
    command.add_argument(
        "-n",
        "--count",
        type=_count,
        metavar="N",
        help="list at most N runs and skips (default: 20, or 1000 with --for)",
    )
    command.add_argument(
        "--job", dest="jobs", action="append", metavar="NAME", help="only this job; repeatable"
    )


def _why(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "name", nargs="?", metavar="JOB", help="the job's name (default: one line for each job)"
    )
    command.add_argument("--state", required=True, metavar="FILE", help="the agent's state_file")
    command.add_argument(
        "--schedule", dest="file", metavar="FILE", help="the agent's schedule, to show the next run"
    )
    command.add_argument("--at", metavar="TIME", help="the time to look ahead from (default: now)")
    command.add_argument(
        "-n", "--count", type=_count, default=10, metavar="N", help="list N records (default: 10)"
    )
    command.set_defaults(timezone=None, agent_id=None)
    _aliases(command)


def _resolve(command: argparse.ArgumentParser) -> None:
    command.add_argument("name", metavar="NAME", help="a host name or an address")
    command.add_argument(
        "--nameserver",
        dest="nameservers",
        action="append",
        metavar="IP[:PORT]",
        help="ask this server in place of the host's; repeatable",
    )
    command.add_argument("--srv", action="store_true", help="look up a service's SRV records")
    command.add_argument(
        "--family",
        choices=["any", "prefer-ipv4", "prefer-ipv6", "ipv4", "ipv6"],
        default="any",
        help="order or limit the addresses",
    )
    command.add_argument(
        "--timeout",
        type=float,
        default=5.0,
        metavar="SECONDS",
        help="how long to wait (default: 5)",
    )


def _edit(command: argparse.ArgumentParser) -> None:
    command.set_defaults(module="edit", whens=[])
    command.add_argument("file", metavar="FILE", help="the file of the agent's ScheduleStore")
    command.add_argument("name", metavar="NAME", help="the job's name")
    command.add_argument("--dry-run", action="store_true", help="check, but write nothing")


def _add(command: argparse.ArgumentParser) -> None:
    _edit(command)
    command.add_argument(
        "words", nargs="+", metavar="KEY=VALUE", help="as for Salt's schedule.add: minutes=5"
    )
    command.add_argument("--replace", action="store_true", help="overwrite a job of this name")
    _aliases(command)


def _recover(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="a file that a ScheduleStore wrote")


def _aliases(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--when",
        dest="whens",
        type=_alias,
        action="append",
        default=[],
        metavar="ALIAS=TIME",
        help="an alias that Salt would find under 'whens' in grains or pillar; repeatable",
    )


def _alias(text: str) -> tuple[str, str]:
    from minionkit.jobs import When

    alias, _, time = text.partition("=")
    if not (alias and time):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not like 'tea time=Friday 4pm'")
    try:
        When(time)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return alias, time


def _count(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,9}", text) and 0 < int(text) <= MAX_COUNT):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a number from 1 to {MAX_COUNT}")
    return int(text)


def _duration(text: str) -> float:
    from minionkit.jobs import duration_seconds

    seconds = duration_seconds(text) or 0
    if not 1 <= seconds <= 36_600 * 86400:
        raise argparse.ArgumentTypeError(
            f"{quoted(text)} is not a span like 90m, 1h30m or 7d, of up to 100 years"
        )
    return seconds
