"""Which masters an agent prefers."""

import hashlib
import random
from collections.abc import Sequence

from minionkit import _checks
from minionkit.masters._endpoints import Master


class Policy:
    """Puts masters in order of preference. To make your own, override `order`.

    With `failback`, an agent leaves a working master for a preferred one that has proved steady.

    A master that is lost within 4 heartbeats of a failback, or keeps being lost within 60, must
    then answer for longer than it lasted (360 pings at most) before the agent returns to it.
    """

    failback = False
    """Whether the agent returns to a preferred master."""
    _uses_all = False

    def __init__(self, *, failback: bool = False) -> None:
        self.failback = _checks.flag("failback", failback)

    def order(
        self, masters: Sequence[Master], agent_id: str, rng: random.Random
    ) -> Sequence[Master]:
        """Return `masters`, best first. Called at the start and whenever the masters change.

        Masters that it leaves out are not used. It must not block. If it fails on new SRV records,
        the order listed is used.

        Args:
            masters: The `Master`s, with each SRV name replaced by its targets.
            agent_id: The selector's.
            rng: The selector's source of randomness.
        """
        return masters

    def __repr__(self) -> str:
        return f"{type(self).__name__}(failback={self.failback})"


class Failover(Policy):
    """One master at a time, in the order listed. SRV targets go by priority, then by weight."""


class Shuffled(Policy):
    """One master at a time, in a random order that each selector draws for itself."""

    def order(
        self, masters: Sequence[Master], agent_id: str, rng: random.Random
    ) -> Sequence[Master]:
        """Shuffle the masters."""
        return rng.sample(masters, len(masters))


class Distributed(Policy):
    """One master at a time, in an order fixed by the agent's id, whatever the order listed."""

    def order(
        self, masters: Sequence[Master], agent_id: str, rng: random.Random
    ) -> Sequence[Master]:
        """Score each master by itself, so that removing one moves only its own agents."""
        return sorted(masters, key=lambda master: draw(agent_id, master))


class AllActive(Policy):
    """A link to every master at once, each kept up by itself."""

    _uses_all = True

    def __init__(self) -> None:
        super().__init__()

    def __repr__(self) -> str:
        return "AllActive()"


def draw(agent_id: str, master: Master) -> float:
    """A number in (0, 1] that looks random, and is the same in every process and release."""
    digest = hashlib.sha256(f"{agent_id}\0{master}".encode(errors="surrogatepass")).digest()
    return (int.from_bytes(digest[:6], "big") + 1) / 2**48
