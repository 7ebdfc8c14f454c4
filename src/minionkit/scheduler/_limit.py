"""A limit that any number of runners share, on any threads and loops."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import Protocol

from minionkit import _checks
from minionkit._loops import call_soon, resolve


class _Holder(Protocol):
    @property
    def is_hung(self) -> bool: ...


class SharedLimit:
    """Bounds how many runs go at once across all the runners that get it as `limit`.

    Runs get their places in order of arrival. The wait does not count against a timeout, and a
    place is held until the function has really returned. Internal jobs need no place.
    """

    def __init__(self, places: int) -> None:
        self._places = _checks.count("a SharedLimit", places)
        self._lock = threading.Lock()
        self._holders: set[_Holder] = set()
        self._waiting: OrderedDict[_Holder, asyncio.Future[None]] = OrderedDict()

    async def _enter(self, holder: _Holder) -> None:
        """Wait for a place. `_leave` must follow, even if this is cancelled."""
        with self._lock:
            if len(self._holders) < self._places:
                self._holders.add(holder)
                return
            self._waiting[holder] = turn = asyncio.get_running_loop().create_future()
        await turn

    def _leave(self, holder: _Holder) -> None:
        """Give up a place, or the wait for one. Any thread may call it, and more than once."""
        with self._lock:
            self._waiting.pop(holder, None)
            self._holders.discard(holder)
            while self._waiting and len(self._holders) < self._places:
                holder, turn = self._waiting.popitem(last=False)
                if not turn.get_loop().is_closed():
                    self._holders.add(holder)
                    call_soon(turn.get_loop(), resolve, turn)

    def _is_stuck_for(self, runs: Iterable[_Holder]) -> bool:
        """Whether one of `runs` waits for places that are all held by runs past their end."""
        is_waiting = any(run in self._waiting for run in runs)
        return is_waiting and all(holder.is_hung for holder in self._holders.copy())
