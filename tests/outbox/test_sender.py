import asyncio
import errno
import os
import threading

import pytest

from minionkit import UsageError
from minionkit.outbox import AsyncSender, Outbox, Sender
from tests.outbox import make_read_only


@pytest.fixture
def outbox(tmp_path):
    outbox = Outbox(tmp_path / "outbox")
    for data in "abc":
        outbox.put(data)
    return outbox


@pytest.fixture
def clock(minionkit_clock):
    return minionkit_clock


class Receiver(list):
    def send(self, link, message):
        self.append(f"{link}:{message.data}")


def test_messages_wait_for_a_link_and_go_in_order(outbox, clock):
    links, received = [], Receiver()
    with Sender(outbox, received.send, links=lambda: links, clock=clock) as sender:
        clock.advance(5)
        assert (received, sender.problems()) == ([], [])
        links += ["one", "two"]
        clock.advance(1)
        outbox.put("d")
        clock.advance(1)
    assert (received, outbox.count()) == (["one:a", "one:b", "one:c", "one:d"], 0)


def test_an_idle_sender_finds_what_another_program_puts(tmp_path, clock):
    received = Receiver()
    with Sender(Outbox(tmp_path / "outbox"), received.send, links=lambda: ["one"], clock=clock):
        clock.advance(1)
        Outbox(tmp_path / "outbox").put("a")
        clock.advance(5)
    assert received == ["one:a"]


def test_a_blocked_send_is_abandoned_with_its_link(outbox):
    links, received, done = ["dead"], Receiver(), threading.Event()

    def send(link, message):
        if link == "dead":
            links[:] = ["new"]
            done.wait()
            raise ConnectionError
        received.send(link, message)
        if message.data == "c":
            done.set()

    with Sender(outbox, send, links=lambda: links):
        assert done.wait(60)
    assert received == ["new:a", "new:b", "new:c"]


def test_an_async_send_is_cancelled_with_its_link_and_a_slow_one_is_overtaken(outbox, clock):
    links, events = ["one"], Receiver()

    async def send(link, message):
        try:
            await asyncio.sleep(1000 if (link, message.data) == ("one", "a") else 1)
            events.send(link, message)
        except asyncio.CancelledError:
            events.append("cancelled")
            raise

    async def main():
        async with AsyncSender(outbox, send, links=lambda: links, at_once=2, clock=clock):
            await asyncio.sleep(5)
            outbox.put("d")
            await asyncio.sleep(5)
            links[:] = ["two"]
            await asyncio.sleep(5)

    clock.run(main())
    assert (events, outbox.count()) == (["one:b", "one:c", "one:d", "cancelled", "two:a"], 0)


@pytest.mark.parametrize(
    ("failure", "told"),
    [
        (ConnectionResetError("reset"), "reset"),
        (KeyError("hunter2"), "KeyError at "),
        (SystemExit("hunter2"), "SystemExit"),
        (asyncio.CancelledError(), "CancelledError"),
        (None, "returned False"),
    ],
)
def test_a_failed_send_is_reported_once_and_tried_again(outbox, clock, caplog, failure, told):
    received, tries = Receiver(), []

    def send(link, message):
        if clock.monotonic() < mended:
            tries.append(message.data)
            if failure:
                raise failure
            return False
        return received.send(link, message)

    mended = clock.monotonic() + 100
    with Sender(outbox, send, links=lambda: ["one"], clock=clock) as sender:
        clock.advance(100)
        (problem,) = sender.problems()
        assert (outbox.count(), tries) == (3, ["a"] * 8)
        clock.advance(31)
        assert sender.problems() == []
    assert received == ["one:a", "one:b", "one:c"]
    assert caplog.messages == [problem]
    assert told in problem
    assert "hunter2" not in problem


def test_on_a_read_only_disk_each_message_goes_once(outbox, clock, monkeypatch):
    received = Receiver()
    make_read_only(monkeypatch)
    with Sender(outbox, received.send, links=lambda: ["one"], clock=clock) as sender:
        clock.advance(10)
        assert ["Read-only" in problem for problem in sender.problems()] == [True]
        monkeypatch.undo()
        clock.advance(1)
        assert (sender.problems(), outbox.count()) == ([], 0)
    assert received == ["one:a", "one:b", "one:c"]


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
def test_a_message_that_is_unreadable_for_a_while_is_not_lost(outbox, clock, monkeypatch, code):
    received, first = Receiver(), next(outbox.pending()).id
    if code == errno.EIO:  # on a disk that can be written, it would be set aside as damaged
        make_read_only(monkeypatch)

    def refuse_first(path, *args, real=os.open):
        if path.endswith(first):
            raise OSError(code, os.strerror(code))
        return real(path, *args)

    monkeypatch.setattr(os, "open", refuse_first)
    monkeypatch.setattr("minionkit._files.replace._retry_while_open", lambda call, _: call())
    with Sender(outbox, received.send, links=lambda: ["one"], clock=clock) as sender:
        clock.advance(5)
        assert any(first in problem for problem in sender.problems())
        monkeypatch.undo()
        clock.advance(1)
        assert (sender.problems(), outbox.count()) == ([], 0)
    assert received == ["one:b", "one:c", "one:a"]


def test_an_outbox_that_cannot_be_opened_is_a_problem_until_it_can(tmp_path, clock):
    (tmp_path / "outbox").write_text("something else")
    outbox = Outbox(tmp_path / "outbox", lazy=True)
    with Sender(outbox, print, links=lambda: ["one"], clock=clock) as sender:
        clock.advance(1)
        assert ["another kind" in problem for problem in sender.problems()] == [True]
        (tmp_path / "outbox").unlink()
        clock.advance(1)
        assert sender.problems() == []


@pytest.mark.parametrize("sender", [Sender, AsyncSender])
@pytest.mark.parametrize("bad", [{"outbox": "path"}, {"send": None}, {"links": ()}, {"at_once": 0}])
def test_bad_arguments_are_refused(outbox, sender, bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        sender(**{"outbox": outbox, "send": print, "links": list, **bad})
