"""Sends the small transactions of many callers as a few large ones, from one thread."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import NamedTuple

from minionkit._threads import attempt, start_thread
from minionkit.clock import Clock
from minionkit.etcd._answers import Answer
from minionkit.etcd._client import Etcd
from minionkit.etcd._errors import EtcdError, EtcdUnavailable, Rejected
from minionkit.etcd._requests import Json

_BATCH = 64  # etcd allows 128 operations by default, counting those of the largest nested one


class _Waiting(NamedTuple):
    subject: str
    request: Json
    queued_at: float
    answer: Future[Answer]


class Batcher:
    """A queue of transactions. Whatever arrives during one request goes into the next."""

    def __init__(self, etcd: Etcd) -> None:
        self._etcd = etcd
        self._lock = threading.Lock()
        self._queue: deque[_Waiting] = deque()
        self._sending = False

    def submit(self, subject: str, request: Json, clock: Clock) -> Future[Answer]:
        """Queue a transaction. If the future is cancelled in time, it is never sent.

        Args:
            subject: What it compares and writes. Those with one subject go in order, in separate
                requests, because etcd makes all of a request's comparisons before any write.
            request: The transaction, which must be safe to repeat.
            clock: A fake one stands still until the queue is empty.
        """
        with self._lock:
            try:
                if not self._sending:
                    start_thread(clock, self._drain, name="minionkit-etcd-batches")
            except RuntimeError as error:  # the process has run out of threads
                raise EtcdUnavailable(str(error)) from None
            self._sending = True
            self._queue.append(waiting := _Waiting(subject, request, time.monotonic(), Future()))
        return waiting.answer

    def _drain(self) -> None:
        while batch := self._take():
            self._send(batch)

    def _take(self) -> list[_Waiting]:
        """The oldest transactions, one for each subject. With none left, the thread must end."""
        batch: dict[str, _Waiting] = {}
        passed_over = []
        with self._lock:
            while self._queue and len(batch) < _BATCH:
                waiting = self._queue.popleft()
                if waiting.subject in batch:
                    passed_over.append(waiting)
                elif waiting.answer.set_running_or_notify_cancel():
                    batch[waiting.subject] = waiting
            self._queue.extendleft(reversed(passed_over))
            self._sending = bool(batch)
        return list(batch.values())

    def _send(self, batch: list[_Waiting]) -> None:
        answers, error = attempt(self._exchange, batch)
        if isinstance(error, EtcdUnavailable):  # one broken connection must not cost a whole batch
            answers, error = attempt(self._exchange, batch)
        if isinstance(error, Rejected) and (half := len(batch) // 2):
            # The batch is over a limit of the server's, or one transaction is at fault.
            self._send(batch[:half])
            self._send(batch[half:])
            return
        for number, waiting in enumerate(batch):
            if error is None:
                waiting.answer.set_result(answers[number])
            else:  # an error of its own for each, since every raise adds to an error's traceback
                own = type(error)(str(error)) if isinstance(error, EtcdError) else error
                waiting.answer.set_exception(own)

    def _exchange(self, batch: list[_Waiting]) -> list[Answer]:
        self._etcd._check_outage(batch[-1].queued_at)
        answer = self._etcd._transact(success=[{"request_txn": each.request} for each in batch])
        if len(answer.nested) != len(batch):
            raise EtcdError("the answer does not match the request; is this etcd 3.4 or later?")
        return answer.nested
