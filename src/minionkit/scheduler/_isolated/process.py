"""The agent's side of an isolated run: starts the process, and ends it on request."""

import functools
import inspect
import marshal
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from minionkit.scheduler._isolated import child
from minionkit.scheduler._records import Run

if sys.platform == "win32":
    from minionkit.scheduler._isolated import windows

# Only this is on the command line, where other users could read it.
_BOOTSTRAP = (
    "import marshal, sys; "
    f"child = sys.modules[{child.MODULE!r}] = type(sys)({child.MODULE!r}); "
    "exec(marshal.loads(marshal.load(sys.stdin.buffer)), vars(child)); "
    "child.main()"
)
_MARGIN = 2.0  # seconds after the kill in which the tree should be gone


def run_process(request: Mapping[str, Any], run: Run | None) -> tuple[bytes, int]:
    """Serve a request in a new process, and return its reply and exit code when its tree is gone.

    The process is ended early if `run` is told to stop.
    """
    with ExitStack() as resources:
        read_end, write_end = os.pipe()
        replies = resources.enter_context(open(read_end, "rb", buffering=0))
        try:
            process = _Process(request, write_end, resources)
        finally:
            os.close(write_end)
        try:
            process.send_request()
            if run:
                run._listen_for_stop(process.stop, clean_up=request["kill_after"] + _MARGIN)
            return process.finish(replies.readall())
        except BaseException:  # Ctrl-C in a direct call, or no memory for the reply
            process.stop("stop")
            raise


class _Process:
    def __init__(self, request: Mapping[str, Any], replies: int, resources: ExitStack) -> None:
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        arguments = [*flags, "-c", _BOOTSTRAP]
        if sys.platform == "win32":
            self._job = resources.enter_context(windows.JobObject(request["max_memory"]))
            self._popen, replies = windows.start(arguments, replies, request["low_priority"])
        else:
            self._popen = subprocess.Popen(
                [sys.executable, *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=[replies],
                start_new_session=True,  # Ctrl-C is for the agent, which then grants the grace
            )
        self._request = {
            **request,
            "replies": replies,
            "agent": os.getpid(),
            "path": [str(folder) for folder in sys.path],
            "argv": [str(word) for word in sys.argv],
        }
        self._may_stop = True
        self._lock = threading.Lock()
        resources.callback(self._close)

    def send_request(self) -> None:
        if sys.platform == "win32":
            self._job.add(self._popen.pid)  # before it has read any code
        self._write(_program() + marshal.dumps(marshal.dumps(self._request)))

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
                self._popen.send_signal(signal.SIGTERM)

    def finish(self, output: bytes) -> tuple[bytes, int]:
        exit_code = self._popen.wait()
        if sys.platform == "win32" or exit_code or not output:
            return output, exit_code
        split = -child.EXIT_CODE_BYTES
        return output[:split], int.from_bytes(output[split:], "big", signed=True)

    def _write(self, data: bytes) -> None:
        assert self._popen.stdin
        rest = memoryview(data)
        with suppress(OSError):  # the process has died, and its exit code will say how
            while rest:
                rest = rest[self._popen.stdin.write(rest) :]

    def _close(self) -> None:
        assert self._popen.stdin
        with self._lock:
            self._may_stop = False
            self._popen.stdin.close()
        self._popen.wait()


@functools.cache
def _program() -> bytes:
    """The child's code, compiled once here so that no run pays for it."""
    code = compile(inspect.getsource(child), child.__file__, "exec", dont_inherit=True)
    return marshal.dumps(marshal.dumps(code))
