"""The command line's grammar."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from minionkit import __version__
from minionkit._messages import printable, quoted
from minionkit.errors import UsageError

_MAX_COUNT = 100_000
_FILE = "_schedule.conf, minion config, pillar, states or schedule.list output; - is standard input"
_Add = Callable[..., object]  # the `add_argument` of one command


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it may quote an argument

    def _print_message(self, message: str, file: Any = None) -> None:
        with suppress(BrokenPipeError):  # as argparse itself does from Python 3.11
            super()._print_message(message, file)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. Its result names the `module` whose `run` does the command."""
    parser = _Parser(
        prog="minionkit",
        description="Check, preview and edit Salt-style schedules, with no agent running.",
        epilog="Exit codes: 0 fine, 1 problems found, 2 misuse.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"minionkit {__version__}")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(whens=[], timezone=None, agent_id=None)  # not every command has these
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for name, summary, add_options in (
        ("check", "report each problem, with its line and the corrected job", _check),
        ("list", "show each job's source, state, schedule and next run", _list),
        ("next", "show the coming runs and skips, and where jobs pile up", _next),
        ("why", "tell when a job last ran, how that ended, and what was skipped", _why),
        ("resolve", "show a name's addresses, their TTL and where they came from", _resolve),
        ("add", "add a job to a store", _add),
        ("remove", "remove a job from a store", _edit),
        ("pause", "switch a store's job off", _edit),
        ("resume", "switch a store's job on again", _edit),
        ("recover", "restore a store's damaged file from its last good copy", _recover),
    ):
        text = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=text, allow_abbrev=False)
        command.set_defaults(module="edit" if add_options in (_add, _edit) else name)
        add_options(add := command.add_argument)
        add("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object")
    return parser


def _check(add: _Add) -> None:
    add("files", nargs="+", metavar="FILE_OR_FOLDER", help=f"a folder to search, or {_FILE}")
    add("--strict", action="store_true", help="fail on warnings too, and on jobs not checked")
    add("--show-args", action="store_true", help="print jobs' arguments, also into a pipe")
    add("--salt", action="store_true", help="judge by what Salt 3008 would do with the schedule")
    add(
        "--ignore",
        action="extend",
        type=lambda text: text.replace(",", " ").split(),
        default=[],
        metavar="CODE",
        help="accept the problems that have this code; repeatable",
    )
    add("--functions", metavar="FILE", help="the output of sys.list_functions, to check names by")
    _aliases(add)


def _list(add: _Add) -> None:
    add("file", metavar="FILE", help=_FILE)
    add("--at", metavar="TIME", help="the agent's start, as in '2027-06-08 09:00' (default: now)")
    add("--timezone", metavar="ZONE", help="the agent's, as in Europe/Rome (default: this host's)")
    add("--agent-id", metavar="ID", help="decides splay and H (default: this host's name)")
    add("--state", metavar="FILE", help="the agent's state_file: go on from where the agent is")
    _aliases(add)


def _next(add: _Add) -> None:
    _list(add)
    span = "look this far ahead, as in 90m, 12h or 7d (default: 24h for the timeline)"
    add("--for", dest="span", type=_duration, metavar="SPAN", help=span)
    count = "list at most N runs and skips (default: 20, or 1000 with --for)"
    add("-n", "--count", type=_count, metavar="N", help=count)
    add("--job", dest="jobs", action="append", metavar="NAME", help="only this job; repeatable")


def _why(add: _Add) -> None:
    add("name", nargs="?", metavar="JOB", help="the job's name (default: one line for each job)")
    add("--state", required=True, metavar="FILE", help="the agent's state_file")
    add("--schedule", dest="file", metavar="FILE", help="the agent's, to show the next run")
    add("--at", metavar="TIME", help="the time to look ahead from (default: now)")
    add("-n", "--count", type=_count, default=10, metavar="N", help="list N records (default: 10)")
    _aliases(add)


def _resolve(add: _Add) -> None:
    add("name", metavar="NAME", help="a host name or an address")
    server = "ask this server in place of the host's; repeatable"
    add("--nameserver", dest="nameservers", action="append", metavar="IP[:PORT]", help=server)
    add("--srv", action="store_true", help="look up a service's SRV records")
    families = ["any", "prefer-ipv4", "prefer-ipv6", "ipv4", "ipv6"]
    add("--family", choices=families, default="any", help="order or limit the addresses")
    add("--timeout", type=float, default=5.0, metavar="SECONDS", help="time to wait (default: 5)")


def _edit(add: _Add) -> None:
    add("file", metavar="FILE", help="the file of the agent's ScheduleStore")
    add("name", metavar="NAME", help="the job's name")
    add("--dry-run", action="store_true", help="check, but write nothing")


def _add(add: _Add) -> None:
    _edit(add)
    add("words", nargs="+", metavar="KEY=VALUE", help="as for Salt's schedule.add: minutes=5")
    add("--replace", action="store_true", help="overwrite a job of this name")
    add("--show-args", action="store_true", help="print a correction's arguments, also into a pipe")
    _aliases(add)


def _recover(add: _Add) -> None:
    add("file", metavar="FILE", help="a file that a ScheduleStore wrote")
    add("--force", action="store_true", help="with no good copy, start an empty store")


def _aliases(add: _Add) -> None:
    add(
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
    if not (re.fullmatch("[0-9]{1,9}", text) and 0 < int(text) <= _MAX_COUNT):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a number from 1 to {_MAX_COUNT}")
    return int(text)


def _duration(text: str) -> float:
    from minionkit.jobs import duration_seconds

    seconds = duration_seconds(text) or 0
    if not 1 <= seconds <= 36_600 * 86400:
        raise argparse.ArgumentTypeError(
            f"{quoted(text)} is not a span like 90m, 1h30m or 7d, of up to 100 years"
        )
    return seconds
