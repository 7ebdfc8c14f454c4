"""The program of an isolated run. A new interpreter reads its code from stdin and calls `main`.

On POSIX that interpreter forks at once, while it has just one thread:

    agent ──> supervisor ──> worker ──> whatever the job starts

The worker calls the function. The supervisor runs none of the job's code, so it can end the tree
even if the job holds the GIL and the agent is dead. On Windows a job object does that instead.

The agent writes a request to stdin, and later perhaps the reason to stop. It reads back one
reply, and then the worker's exit code from the supervisor.

Each import is paid for by every run. So this file imports nothing of minionkit, uses the C half
of `signal`, and sends small plain data with `marshal`: `pickle` would add a third to a run.
"""

import io
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import Any, NoReturn
else:
    import _signal as signal

MODULE = "_minionkit_child"  # this program's name in the child's sys.modules
MAIN = "__mp_main__"  # the name of the agent's script there, the same as under multiprocessing
EXIT_CODE_BYTES = 4
MARSHALLED = b"m"  # begins a reply that is a marshalled result; any other is a pickle

_TICK = 0.1  # how often the supervisor looks for the agent, and for new processes to end
_PR_SET_CHILD_SUBREAPER = 36

# minionkit reads these, if the job imports it.
request: "dict[str, Any]" = {}
is_importing = True
stop_reason: str | None = None


def is_plain(value: "Any", depth: int = 4) -> bool:
    """Whether `value` is small, and `marshal` would give it back with the same types."""
    if type(value) in (tuple, list, dict) and depth and len(value) <= 32:
        items = [*value, *value.values()] if type(value) is dict else value
        return all(is_plain(item, depth - 1) for item in items)
    return value is None or type(value) in (bool, int, float, str, bytes)


def main() -> None:
    request.update(marshal.loads(marshal.load(sys.stdin.buffer)))
    sys.path[:], sys.argv[:] = request["path"], request["argv"]
    control = os.dup(0)
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(null)
    if sys.platform == "win32":
        import _thread
        import msvcrt

        replies = msvcrt.open_osfhandle(request["replies"], os.O_WRONLY)
        os.set_inheritable(replies, False)
        signal.signal(signal.SIGINT, _unwind)  # the one signal that interrupts a sleep here
        _thread.start_new_thread(_wait_for_stop, (control,))
    else:
        os.set_inheritable(replies := request["replies"], False)
        os.set_blocking(control, False)
        _fork_worker(control, replies)
    _work(replies)


def _work(replies: int) -> "NoReturn":
    worker, exit_code = os.getpid(), 1
    try:
        reply = _call()
        if os.getpid() == worker:  # not a fork of the job that has returned too
            with open(replies, "wb", closefd=False) as stream:
                stream.write(reply)
        exit_code = 0
    except SystemExit as error:
        exit_code = error.code if isinstance(error.code, int) else int(error.code is not None)
    finally:
        try:
            for output in filter(None, (sys.stdout, sys.stderr)):
                output.flush()
        finally:
            os._exit(exit_code)  # a thread that the job left behind must not hold up the run


def _call() -> bytes:
    """Call the function. The reply is its result, or the description of its error."""
    global is_importing
    try:
        if request["script"]:
            _import_script(*request["script"])
        function, args, kwargs = _load_call(request["call"])
        is_importing = False
        result = _call_within_limit(getattr(function, "_isolated_function", function), args, kwargs)
    except SystemExit:
        raise
    except BaseException as error:
        return _describe("error", error)
    try:
        return MARSHALLED + marshal.dumps(result) if is_plain(result) else _pickle("result", result)
    except Exception as error:
        return _describe("bad result", error)


def _call_within_limit(function: "Any", args: "Any", kwargs: "Any") -> "Any":
    lift_limit = _limit_memory(request["max_memory"])
    try:
        result = function(*args, **kwargs)
        if hasattr(result, "__await__"):
            import asyncio

            return asyncio.run(_await(result))
        return result
    finally:
        lift_limit()  # or there might be no memory in which to report a MemoryError


def _limit_memory(limit: int | None) -> "Callable[[], object]":
    """Returns a function that lifts the limit. On Windows, the job object has the limit."""
    if sys.platform == "win32" or not limit:
        return lambda: None
    import resource

    # Linux counts all private writable memory as data. Address space would also count what
    # threads and runtimes merely reserve.
    kind = resource.RLIMIT_DATA if sys.platform == "linux" else resource.RLIMIT_AS
    soft, hard = inherited = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard))
    return lambda: resource.setrlimit(kind, inherited)


def _load_call(call: "bytes | tuple[Any, ...]") -> "Any":
    """The function and its arguments, from a pickle or from the function's name and plain data."""
    if isinstance(call, bytes):
        import pickle

        return pickle.loads(call)
    module, name, args, kwargs = call
    __import__(module)
    return getattr(sys.modules[module], name), args, kwargs


def _pickle(*reply: object) -> bytes:
    import pickle

    return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)


async def _await(awaitable: "Any") -> object:
    return await awaitable


def _describe(kind: str, error: BaseException) -> bytes:
    import pickle
    import traceback

    places = [f"{f.f_code.co_filename}:{n}" for f, n in traceback.walk_tb(error.__traceback__)]
    try:
        pickled = pickle.dumps(error)
    except Exception:
        pickled = b""  # the agent reports the error by name instead
    text = "".join(traceback.format_exception(error))
    return _pickle(kind, pickled, type(error).__name__, places[-1], text)


def _import_script(code: "Any", package: str | None) -> None:
    """Define the functions of the agent's script, but do not enter its `__main__` block."""
    script = sys.modules["__main__"] = sys.modules[MAIN] = type(sys)(MAIN)
    script.__file__, script.__package__ = code.co_filename, package
    exec(code, vars(script))


def _unwind(number: int, frame: object) -> "NoReturn":
    """End the job by an exception, so that its `finally` blocks run."""
    signal.signal(number, lambda *_: None)  # once is enough, and SIG_IGN would be inherited
    raise SystemExit(128 + number)


def _read_stop_reason(control: int) -> None:
    global stop_reason
    try:
        stop_reason = os.read(control, 64).decode() or "stop"
    except BlockingIOError:  # the signal is not the agent's
        stop_reason = stop_reason or "stop"


if sys.platform == "win32":

    def _wait_for_stop(control: int) -> None:
        _read_stop_reason(control)
        signal.raise_signal(signal.SIGINT)

else:

    def _fork_worker(control: int, replies: int) -> None:
        """Returns in the worker only."""

        def on_sigterm(number: int, frame: object) -> None:
            _read_stop_reason(control)
            _unwind(number, frame)

        _adopt_orphans()
        lifeline, supervisors_end = os.pipe()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an agent that ignores it passes that on
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM])  # until there are handlers
        if worker := os.fork():
            exit_code = _Supervisor(worker).wait()
            try:
                os.write(replies, exit_code.to_bytes(EXIT_CODE_BYTES, "big", signed=True))
            finally:  # the agent may be dead
                os._exit(0)
        os.setpgid(0, 0)
        _kill_group_on_close(lifeline)
        os.close(supervisors_end)
        if request["low_priority"]:
            os.nice(10)
        signal.signal(signal.SIGTERM, on_sigterm)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _adopt_orphans() -> None:
        """Orphans become our children, so that none can escape."""
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def _kill_group_on_close(pipe: int) -> None:
        """Have the kernel kill our process group if the supervisor, the pipe's writer, dies."""
        if sys.platform == "linux":
            import fcntl

            fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)

    class _Supervisor:
        """Ends the tree when the worker has exited, the agent asks, or the agent has died."""

        def __init__(self, worker: int) -> None:
            self._worker = worker
            self._kill_at: float | None = None

        def wait(self) -> int:
            """Return the worker's exit code, once the whole tree is gone."""
            signal.signal(signal.SIGTERM, self._terminate)
            signal.signal(signal.SIGALRM, self._tick)
            signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            while (ended := os.wait())[0] != self._worker:
                pass
            while self._has_survivors():
                self._terminate()
                time.sleep(0.005)
            return os.waitstatus_to_exitcode(ended[1])

        def _has_survivors(self) -> bool:
            if self._kill_at is not None and time.monotonic() > self._kill_at + 1:
                return False  # stuck in the kernel, or another user's
            try:
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            except ChildProcessError:
                return sys.platform != "linux" and _send(-self._worker, 0)
            return True

        def _terminate(self, *_: object) -> None:
            if self._kill_at is None:
                self._kill_at = time.monotonic() + request["kill_after"]
                self._signal_tree(signal.SIGTERM)

        def _tick(self, *_: object) -> None:
            if os.getppid() != request["agent"]:
                self._terminate()
            if self._kill_at is not None and time.monotonic() >= self._kill_at:
                self._signal_tree(signal.SIGKILL)

        def _signal_tree(self, number: int) -> None:
            outsiders = [pid for pid, group in _descendants() if group != self._worker]
            for target in [-self._worker, *outsiders]:
                _send(target, number)

    def _send(target: int, number: int) -> bool:
        try:
            os.kill(target, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _descendants() -> list[tuple[int, int]]:
        """The id and process group of each process under this one. Only Linux can tell."""
        children: dict[int, list[tuple[int, int]]] = {}
        has_proc = sys.platform == "linux" and os.path.isdir("/proc")
        for name in filter(str.isdigit, os.listdir("/proc") if has_proc else []):
            try:
                with io.FileIO(f"/proc/{name}/stat") as stat:
                    parent, group = stat.readall().rpartition(b")")[2].split()[1:3]
            except (OSError, ValueError):  # it has just ended
                continue
            children.setdefault(int(parent), []).append((int(name), int(group)))
        found = children.pop(os.getpid(), [])
        for pid, _ in found:  # the list grows as it is read
            found.extend(children.pop(pid, []))
        return found
