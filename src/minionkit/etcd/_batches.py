"""Sends the small transactions of many callers as a few large ones, from one thread."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import attrs

from minionkit._threads import start_thread
from minionkit.clock import Clock
from minionkit.etcd._answers import Answer
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError, EtcdUnavailable, Rejected
from minionkit.etcd._leases import LeaseFor, Leases
from minionkit.etcd._requests import Json

_BATCH = 64  # etcd allows 128 operations by default, counting those of the largest nested one


@attrs.frozen
class Transaction:
    """A question for etcd, which is safe to repeat and may take several rounds.

    Attributes:
        subject: What it compares and writes. Those with one subject go in order, in separate
            requests, because etcd makes all of a request's comparisons before any of its writes.
        request: Builds the next round.
        judge: Turns an answer into the result, or into None for another round.
    """

    subject: str
    request: Callable[[LeaseFor], Json]
    judge: Callable[[Answer], object] = lambda answer: True
    created: float = attrs.field(init=False, factory=lambda: time.monotonic())
    result: "Future[Any]" = attrs.field(init=False, factory=Future)


class Batcher:
    """A queue of transactions. Whatever arrives during one request goes into the next."""

    def __init__(self, etcd: Etcd) -> None:
        self._etcd = etcd
        self._lock = threading.Lock()
        self._queue: deque[Transaction] = deque()
        self._sending = False

    def submit(self, transaction: Transaction, clock: Clock) -> "Future[Any]":
        """Queue a transaction. If the future is cancelled in time, it is never sent.

        A fake `clock` stands still until the queue is empty.
        """
        with self._lock:
            try:
                if not self._sending:
                    start_thread(clock, self._drain, name="minionkit-etcd-batches")
            except RuntimeError as error:  # the process has run out of threads
                transaction.result.set_exception(EtcdUnavailable(str(error)))
            else:
                self._sending = True
                self._queue.append(transaction)
        return transaction.result

    def _drain(self) -> None:
        while batch := self._take():
            while batch:
                batch = self._send(batch)

    def _take(self) -> list[Transaction]:
        """The oldest transactions, one for each subject. With none left, the thread must end."""
        batch: dict[str, Transaction] = {}
        passed_over = []
        with self._lock:
            while self._queue and len(batch) < _BATCH:
                waiting = self._queue.popleft()
                if waiting.subject in batch:
                    passed_over.append(waiting)
                elif waiting.result.set_running_or_notify_cancel():
                    batch[waiting.subject] = waiting
            self._queue.extendleft(reversed(passed_over))
            self._sending = bool(batch)
        return list(batch.values())

    def _send(self, batch: list[Transaction]) -> list[Transaction]:
        """Make one round, and return those that need another."""
        try:
            answers = self._exchange(batch)
        except BaseException as error:
            if isinstance(error, Rejected) and (half := len(batch) // 2):
                # The batch is over a limit of the server's, or one transaction is at fault.
                return self._send(batch[:half]) + self._send(batch[half:])
            for waiting in batch:
                # An error of its own for each, since every raise adds to an error's traceback.
                own = type(error)(str(error)) if isinstance(error, EtcdError) else error
                waiting.result.set_exception(own)
            return []
        for waiting, answer in zip(batch, answers, strict=True):
            try:
                if (result := waiting.judge(answer)) is not None:
                    waiting.result.set_result(result)
            except BaseException as error:
                waiting.result.set_exception(error)
        return [waiting for waiting in batch if not waiting.result.done()]

    def _exchange(self, batch: list[Transaction]) -> list[Answer]:
        def request(lease: LeaseFor) -> Json:
            self._etcd._check_outage(batch[-1].created)
            return {"success": [{"request_txn": each.request(lease)} for each in batch]}

        leases = self._etcd._shared(Leases)
        try:
            answers = leases.transact(request).nested
        except EtcdUnavailable:  # one broken connection must not cost a whole batch
            answers = leases.transact(request).nested
        if len(answers) != len(batch):
            raise EtcdError("the answer does not match the request; is this etcd 3.4 or later?")
        return answers
