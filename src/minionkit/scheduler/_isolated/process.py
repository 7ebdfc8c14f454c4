"""The agent's side of an isolated run: starts the process, hears it, and ends it on request."""

import functools
import inspect
import io
import json
import logging
import marshal
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from minionkit._log import shield
from minionkit.scheduler._isolated import child
from minionkit.scheduler._records import Run

if sys.platform == "win32":
    from minionkit.scheduler._isolated import windows

# Only this is on the command line, where other users could read it.
_BOOTSTRAP = (
    "import sys; "
    "sys.path[:] = filter(None, sys.path); "  # or the current folder could supply a module
    "import _pickle, marshal; "
    "sys.stdin.buffer.peek() or sys.exit(1); "  # the agent died before it sent the request
    "code, request = _pickle.load(sys.stdin.buffer); "
    f"child = sys.modules[{child.MODULE!r}] = type(sys)({child.MODULE!r}); "
    "exec(marshal.loads(code), vars(child)); "
    "child.main(request)"
)
_MARGIN = 2.0  # seconds after the kill in which the tree should be gone


def run_process(request: Mapping[str, Any], run: Run | None) -> tuple[tuple[Any, ...], int]:
    """Serve a request in a new process, and return its reply and exit code when its tree is gone.

    The process is ended early if `run` is told to stop.
    """
    reply, exit_code = (), None
    with ExitStack() as resources:
        process = _Process(request, resources)
        try:
            process.send_request()
            if run:
                run._listen_for_stop(process.stop, clean_up=request["kill_after"] + _MARGIN)
            for message in _messages(process.pipe):
                match message:
                    case ("log", logger, fields):
                        shield(functools.partial(_log, logger, fields))
                    case ("exit code", code):
                        exit_code = code
                    case _:
                        reply = message
            own_exit_code = process.popen.wait()  # on POSIX, the supervisor's
        except BaseException:  # Ctrl-C in a direct call, or no memory for the reply
            process.stop("stop")
            raise
    return reply, own_exit_code if exit_code is None else exit_code


def _messages(pipe: io.BufferedReader) -> Iterator[Any]:
    """Put together the packets that `child._send` writes."""
    unfinished: dict[bytes, bytearray] = defaultdict(bytearray)
    while pipe.peek():
        message_id, is_last, packet = marshal.load(pipe)
        unfinished[message_id] += packet
        if is_last:
            yield pickle.loads(unfinished.pop(message_id))


def _loggers() -> Iterator[tuple[str, int, bool, bool]]:
    """The settings that the child copies, of each logger that has any."""
    for name, logger in {"": logging.root, **logging.root.manager.loggerDict}.items():
        if isinstance(logger, logging.Logger) and (
            logger.level or logger.handlers or not logger.propagate
        ):
            yield name, logger.level, logger.propagate, bool(logger.handlers)


def _log(logger: str, fields: str) -> None:
    """Give a record to the handlers of one logger only: the child does the propagating."""
    record = logging.makeLogRecord(json.loads(fields))
    origin = logging.getLogger(record.name)
    if not origin.disabled and origin.filter(record):
        for handler in logging.getLogger(logger).handlers:
            if record.levelno >= handler.level:
                handler.handle(record)


class _Process:
    """A new interpreter, and the pipe on which it replies. `resources` waits for it to end."""

    def __init__(self, request: Mapping[str, Any], resources: ExitStack) -> None:
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        arguments = [*flags, "-c", _BOOTSTRAP]
        read_end, pipe = os.pipe()
        self.pipe = resources.enter_context(os.fdopen(read_end, "rb"))
        with open(pipe, "wb"):  # closes the child's end here
            if sys.platform == "win32":
                self._job = resources.enter_context(windows.JobObject(request["max_memory"]))
                self.popen, pipe = windows.start(arguments, pipe, request["low_priority"])
            else:
                self.popen = subprocess.Popen(
                    [sys.executable, *arguments],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    pass_fds=[pipe],
                    start_new_session=True,  # Ctrl-C is for the agent, which then grants the grace
                )
        self._request = {
            **request,
            "pipe": pipe,
            "agent": os.getpid(),
            "path": [str(folder) for folder in sys.path],
            "argv": [str(word) for word in sys.argv],
            "loggers": list(_loggers()),
            "logging_disabled": logging.root.manager.disable,
        }
        self._may_stop = True
        self._lock = threading.Lock()
        resources.callback(self._close)

    def send_request(self) -> None:
        if sys.platform == "win32":
            self._job.add(self.popen.pid)  # before it has read any code
        self._write(pickle.dumps((_program(), self._request)))

    def stop(self, reason: str) -> None:
        """Begin to end the tree, and return at once. Any thread may call it."""
        with self._lock:
            if not self._may_stop:
                return
            self._may_stop = False
            self._write(reason.encode())
            if sys.platform == "win32":
                self._job.terminate_after(self._request["kill_after"])
            else:
                self.popen.send_signal(signal.SIGTERM)

    def _write(self, data: bytes) -> None:
        assert self.popen.stdin
        rest = memoryview(data)
        with suppress(OSError):  # the process has died, and its exit code will say how
            while rest:
                rest = rest[self.popen.stdin.write(rest) :]

    def _close(self) -> None:
        self.pipe.close()  # first, so that no writer can block the wait
        with self._lock:
            self._may_stop = False
        self.popen.communicate()  # closes stdin, and waits


@functools.cache
def _program() -> bytes:
    """The child's code. It is read once, so that an upgrade on disk cannot mix two versions."""
    return marshal.dumps(compile(inspect.getsource(child), child.__file__, "exec"))
