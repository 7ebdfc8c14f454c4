"""What a row of results is, and how it is judged."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.contenders import MINIONKIT

NOISY = 11  # rounds for a short trial, which one busy moment of the machine can double


class Target(NamedTuple):
    """`bound(peers, results)` is the most that minionkit's figure may be."""

    text: str
    bound: Callable


class Row(NamedTuple):
    """`trial` is a function and its arguments. It gets a contender first, and returns figures by
    name, of which the row shows one. Rows with the same trial share it. Less is better.
    """

    title: str
    unit: str
    trial: tuple
    contenders: tuple[str, ...]
    targets: tuple[Target, ...] = ()
    figure: str = "value"
    rounds: int = 5
    summary: Callable = statistics.median  # of the rounds
    chart: str = ""  # its label, if it is drawn
    readme: str = ""  # its label, if the README repeats it


def beats(peer, times=1):
    text = f"no more than {peer}" if times == 1 else f"{times}x {peer}"
    return Target(text, lambda peers, results: peers[peer] / times)


def within(times, peer):
    return Target(f"within {times}x of the {peer}", lambda peers, results: peers[peer] * times)


def at_most(limit, unit="", size=1):
    return Target(f"at most {limit:g} {unit}".strip(), lambda peers, results: limit * size)


def flat_since(row):
    return Target("flat (1.5x at most)", lambda peers, results: results[row][MINIONKIT] * 1.5)
