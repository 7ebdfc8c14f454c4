"""Stops a runner: the grace, then a moment for cleaning up, then the last save."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from minionkit.scheduler._records import CLEAN_UP, SkipReason
from minionkit.scheduler._service import Execution, Service


class Shutdown:
    """Begins when it is made, on the service's loop, and is over when its `task` is done."""

    def __init__(self, service: Service) -> None:
        self._service, self._core, self._now = service, service.core, service.core.clock.monotonic
        self.is_hurried = False  # wait for no run or hook any longer
        self.callers: list[asyncio.Task[Any] | None] = []  # a hook among these is not waited for
        self.task = asyncio.Task(self._shut_down())
        self.task.add_done_callback(lambda _: service.detach())

    async def _shut_down(self) -> None:
        service, hooks = self._service, self._service.hooks
        grace_ends = self._now() + service.options.grace
        for each in service.under_way():
            if each.is_queueing and each.task:
                each.task.cancel()
        await self._wait(lambda: grace_ends if any(map(_is_open, service.under_way())) else 0)
        await self._end_all_runs()
        hooks_by = max(grace_ends, self._now() + CLEAN_UP)
        await self._wait(lambda: self._clean_up_ends(hooks_by))
        for task in service.tasks:
            task.cancel()
        hooks.close(self.callers)
        await self._end_all_runs()  # again, for those that have left their claims since
        if self._core.journal:
            await service.commit(is_final=True)
        hooks.tell_news([])
        log_by = self._now() + CLEAN_UP
        await self._wait(lambda: log_by if hooks.is_logging else 0)

    async def _end_all_runs(self) -> None:
        """End them, and save that. Those that wait stay owed if the journal can keep them."""

        def end(now: float) -> None:
            for each in self._service.under_way():
                each.end_early("stop", now)
            if not (self._core.journal and self._core.journal.is_working):
                self._core.runs.skip_ready(SkipReason.SHUTDOWN)

        with suppress(asyncio.CancelledError):
            await self._service.ask_and_save(end)

    def _clean_up_ends(self, hooks_by: float) -> float:
        """Nothing can hurry a thread, so it is awaited only if it heeds its `stop_reason`."""
        service, executions = self._service, self._service.under_way()
        in_threads = [each for each in executions if each.is_in_thread]
        has_hooks = any(task not in self.callers for task in service.hooks.tasks)
        has_tasks = any(not each.is_in_thread for each in (*executions, *service.tasks.values()))
        ends = [(each.ended or 0) + each.run._clean_up for each in in_threads]
        return max([*ends, hooks_by if has_hooks or has_tasks else 0])

    async def _wait(self, until: Callable[[], float]) -> None:
        """Wait until the time that `until` gives, which is asked again after each tick."""
        ticked = self._service.ticked_in_stop
        while not self.is_hurried and (left := until() - self._now()) > 1e-6:
            ticked.clear()
            timer = asyncio.get_running_loop().call_later(left, ticked.set)
            try:
                await ticked.wait()
            except asyncio.CancelledError:
                self.is_hurried = True
            timer.cancel()


def _is_open(execution: Execution) -> bool:
    return execution.ended is None
