"""The bridge between threads and loops, which runners, connectors and the resolver stand on."""

import asyncio
import logging
import threading
import time

import pytest

from minionkit._log import Log
from minionkit._loops import BackgroundLoop, in_thread
from minionkit.testing import FakeClock


def test_a_fake_clock_drives_a_background_loop_and_its_threads():
    clock, seen = FakeClock(), []

    async def main():
        await asyncio.sleep(5)
        seen.append(clock.monotonic())
        await in_thread(clock, clock.sleep, 30)
        seen.append(clock.monotonic())

    loop = BackgroundLoop(clock, main, name="test")
    clock.advance(10)
    assert loop.call(threading.get_ident) != threading.get_ident()
    assert (seen, clock.monotonic()) == ([5], 10)
    loop.join()
    assert (seen, loop.is_running) == ([5, 35], False)
    assert loop.call(threading.get_ident) == threading.get_ident()


def test_running_out_of_threads_is_an_answer():
    class Exhausted(FakeClock):
        def _submit_tracked(self, submit, target):
            raise RuntimeError("can't start new thread")

    async def main():
        clock = Exhausted()
        return await in_thread(clock, int), await in_thread(clock, int, or_here=True)

    (_, error), answer = asyncio.run(main())
    assert isinstance(error, RuntimeError)
    assert answer == (0, None)


@pytest.mark.parametrize("fault", [OSError, SystemExit, asyncio.CancelledError])
def test_nothing_that_a_log_handler_raises_stops_a_loop(fault, capsys, monkeypatch):
    class Broken(logging.Handler):
        def emit(self, record):
            raise fault

    log, seen = Log("minionkit.test"), []
    monkeypatch.setattr(log.logger, "handlers", [Broken()])

    async def main():
        log.warning("careful")
        seen.append(True)

    BackgroundLoop(time, main, name="test").join()
    assert seen
    assert fault.__name__ in capsys.readouterr().err
