"""The program of an isolated run. A new interpreter reads its code from stdin and calls `main`.

On POSIX that interpreter forks at once, while it has just one thread:

    agent ──> supervisor ──> worker ──> whatever the job starts

The worker calls the function, and then exits as a script does. The supervisor runs none of the
job's code, so it can end the tree even if the job holds the GIL and the agent is dead. On Windows
a job object does that instead.

The agent writes a request to stdin, and later perhaps the reason to stop. It reads messages from a
pipe: log records, the worker's reply, and last the worker's exit code from the supervisor.

Each import is paid for by every run. So this file imports nothing of minionkit, uses the C halves
of `pickle` and `signal`, and leaves it to the job to import `logging`.
"""

import marshal
import os
import stat
import sys
import time
from contextlib import suppress
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    import pickle
    import signal
    from collections.abc import Callable
    from typing import Any
else:
    import _pickle as pickle
    import _signal as signal

MODULE = "_minionkit_child"  # this program's name in the child's sys.modules
MAIN = "__mp_main__"  # the name of the agent's script there, the same as under multiprocessing

_PACKET = (4096 if sys.platform == "linux" else 512) - 32  # PIPE_BUF, less a packet's own fields
_TICK = 0.1  # how often the supervisor looks for the agent, and for new processes to end
_LAST_WORDS = 0.2  # seconds for the `finally` of a job whose command took all of kill_after
_PR_SET_CHILD_SUBREAPER = 36

# minionkit reads these, if the job imports it.
request: "dict[str, Any]" = {}
is_importing = True
stop_reason: str | None = None


def main(received: "dict[str, Any]") -> None:
    request.update(received)
    sys.path[:], sys.argv[:] = request["path"], request["argv"]
    control = os.dup(0)
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(null)
    if sys.platform == "win32":
        import _thread
        import msvcrt

        request["pipe"] = msvcrt.open_osfhandle(request["pipe"], os.O_WRONLY)
        signal.signal(signal.SIGINT, _unwind)  # the one signal that interrupts a sleep here
        _thread.start_new_thread(_wait_for_stop, (control,))
    else:
        os.set_blocking(control, False)
        _fork_worker(control)
    os.set_inheritable(request["pipe"], False)
    _work()


def _send(*message: object) -> None:
    """Send plain data to the agent.

    A pipe keeps only small writes whole, and the job's threads and forks may all be logging, or be
    killed half way. So a message goes in small packets, which carry its id.
    """
    data, message_id = pickle.dumps(message), os.urandom(8)
    for start in range(0, len(data), _PACKET):
        packet, is_last = data[start : start + _PACKET], start + _PACKET >= len(data)
        with suppress(BrokenPipeError):  # the agent is dead, and nobody is left to tell
            os.write(request["pipe"], marshal.dumps((message_id, is_last, packet)))


def _work() -> None:
    """Call the function, and reply with its result or its error."""
    worker = os.getpid()
    try:
        result = _call(*_load())
    except BaseException as error:
        is_fork = os.getpid() != worker  # of the job, and it must not reply too
        if is_fork or (is_importing and isinstance(error, SystemExit)):
            raise
        _send_error("import error" if is_importing else "error", error)
        return
    if os.getpid() == worker:
        try:
            _send("result", pickle.dumps(result))
        except Exception as error:
            _send_error("bad result", error)


def _send_error(kind: str, error: BaseException) -> None:
    import traceback

    frames = [
        (frame.f_code.co_filename, line, frame.f_globals.get("__name__", ""))
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals is not globals()
    ]
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            _send("exit", frames, "")
            raise error
        _send("exit", frames, str(error.code))
        sys.exit(1)  # Python would print the text, which may quote the job's arguments
    name, text = type(error).__name__, "".join(traceback.format_exception(error))
    if isinstance(status := getattr(error, "status", None), int):  # HTTPError cannot be unpickled
        name += f" (status {status})"
    chain = [error]  # pickle leaves out the causes, and one of them may have the errno
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    _send(kind, frames, text, name, [_pickle_error(each) for each in chain])


def _pickle_error(error: BaseException) -> bytes:
    try:
        return pickle.dumps(error)
    except Exception:
        return b""  # the agent reports the error by name instead


def _load() -> "Any":
    """Import the function, and return it with its arguments."""
    global is_importing
    sys.meta_path.insert(0, _LoggingImporter())
    _mirror_loggers()  # so that a module's `logging.basicConfig` does nothing, as in the agent
    if request["script"]:
        source, path, package = request["script"]
        script = sys.modules["__main__"] = sys.modules[MAIN] = type(sys)(MAIN)
        script.__file__, script.__package__ = path, package
        exec(compile(source, path, "exec"), vars(script))
    function, args, kwargs = pickle.loads(request["call"])
    _mirror_loggers()  # the agent has its own copy of any handler that the imports added
    is_importing = False
    _send("called")
    return getattr(function, "_isolated_function", function), args, kwargs


def _call(function: "Any", args: "Any", kwargs: "Any") -> object:
    lift_limit = _limit_memory(request["max_memory"])
    try:
        result = function(*args, **kwargs)
        if hasattr(result, "__await__"):
            import asyncio

            return asyncio.run(asyncio.wait_for(result, None))  # `run` takes only a coroutine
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


class _LoggingImporter:
    """An import hook that calls `_mirror_loggers` as soon as `logging` has been loaded."""

    def find_spec(self, name: str, path: object, target: object = None) -> "Any":
        if name != "logging":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name)
        self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _mirror_loggers()


def _mirror_loggers() -> None:
    """Set up logging as it is in the agent, with a stand-in for each logger's handlers."""
    if "logging" not in sys.modules:
        return
    logging = sys.modules["logging"]
    logging.disable(request["logging_disabled"])
    for name, level, propagate, has_handlers in request["loggers"]:
        logger, stand_in = logging.getLogger(name), logging.Handler()
        stand_in.emit = partial(_send_record, stand_in, name)
        logger.setLevel(level)
        logger.propagate, logger.handlers = propagate, [stand_in] if has_handlers else []


def _send_record(stand_in: "Any", logger: str, record: "Any") -> None:
    import json

    try:
        stand_in.format(record)  # fills in `message` and `exc_text`
        fields = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
        # Unlike pickle, JSON takes any `extra`, and the agent can always read it.
        _send("log", logger, json.dumps(fields, default=str, skipkeys=True))
    except Exception:
        stand_in.handleError(record)


def _unwind(number: int, frame: object) -> None:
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
    _WAKE_SUPERVISOR = (signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM)

    def _fork_worker(control: int) -> None:
        """Returns in the worker only."""
        _adopt_orphans()
        lifeline, supervisors_end = os.pipe()
        # With no handler, macOS would not deliver it. And an agent that ignores it passes that on.
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, _WAKE_SUPERVISOR)
        if worker := os.fork():
            _send("exit code", _supervise(worker))
            os._exit(0)
        os.setpgid(0, 0)
        _kill_group_on_close(lifeline)
        os.close(supervisors_end)
        if request["low_priority"]:
            os.nice(10)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _handle_sigterm(control)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _handle_sigterm(control: int) -> None:
        """Turn SIGTERM into SystemExit in the worker, but not in its forks.

        Python can lose a signal that a new fork handles, and `multiprocessing` would wait for ever.
        """

        def on_sigterm(number: int, frame: object) -> None:
            _read_stop_reason(control)
            _spare_commands(time.monotonic() + request["kill_after"])
            _unwind(number, frame)

        def in_fork() -> None:
            if signal.getsignal(signal.SIGTERM) is on_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            unblock()

        block = partial(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGTERM])
        unblock = partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, [signal.SIGTERM])
        os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_fork)
        signal.signal(signal.SIGTERM, on_sigterm)

    def _spare_commands(deadline: float) -> None:
        """Make `Popen.kill` wait until the deadline for its command, which has had SIGTERM too.

        `subprocess.run` and asyncio answer any exception by killing their command and closing its
        pipes at once, and neither has an option to wait.
        """
        subprocess = sys.modules.get("subprocess")
        if not subprocess or not hasattr(subprocess, "Popen"):
            return
        from select import select

        def kill(command: "Any") -> None:
            pipes = [p.fileno() for p in (command.stdout, command.stderr) if p and not p.closed]
            while pipes and (left := deadline - time.monotonic()) > 0:
                ready = select(pipes, [], [], left)[0]
                pipes = [pipe for pipe in pipes if pipe not in ready or os.read(pipe, 65_536)]
            with suppress(subprocess.TimeoutExpired):
                command.wait(deadline - time.monotonic())
            command.send_signal(signal.SIGKILL)

        subprocess.Popen.kill = kill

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

    def _supervise(worker: int) -> int:
        """End the tree when the worker has exited, the agent asks, or the agent has died.

        Returns the worker's exit code, once the whole tree is gone.
        """
        statuses: dict[int, int] = {}
        signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
        while _reap(statuses) and worker not in statuses and os.getppid() == request["agent"]:
            if signal.sigwait(_WAKE_SUPERVISOR) == signal.SIGTERM:
                break
        kill_at = None
        while _reap(statuses) or _kill(-worker, 0):
            if kill_at is None:
                kill_at = time.monotonic() + request["kill_after"] + _LAST_WORDS
                _keep_pipes_open(worker)
                _signal_tree(worker, signal.SIGTERM)
            elif (overdue := time.monotonic() - kill_at) >= 0:
                _signal_tree(worker, signal.SIGKILL)
                if overdue > 1:  # stuck in the kernel, or another user's
                    break
            signal.sigwait(_WAKE_SUPERVISOR)
        return os.waitstatus_to_exitcode(statuses.get(worker, signal.SIGKILL))

    def _reap(statuses: dict[int, int]) -> bool:
        """Note how each child that has ended did so. Returns whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                statuses.setdefault(*ended)
        except ChildProcessError:
            return False
        return True

    def _keep_pipes_open(worker: int) -> None:
        """The job closes its commands' output as it ends, and their next print would kill them."""
        for name in _list_proc(f"/proc/{worker}/fd"):
            with suppress(OSError):  # it has just been closed
                path = f"/proc/{worker}/fd/{name}"
                if os.readlink(path).startswith("pipe:") and os.lstat(path).st_mode & stat.S_IRUSR:
                    os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def _signal_tree(worker: int, number: int) -> None:
        outsiders = [pid for pid, group in _descendants() if group != worker]
        for target in [-worker, *outsiders]:
            _kill(target, number)

    def _kill(target: int, number: int) -> bool:
        try:
            os.kill(target, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _descendants() -> list[tuple[int, int]]:
        """The id and process group of each process under this one. Only Linux can tell."""
        children: dict[int, list[tuple[int, int]]] = {}
        for name in _list_proc("/proc"):
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    parent, group = file.read().rpartition(b")")[2].split()[1:3]
            except (OSError, ValueError):  # it has just ended
                continue
            children.setdefault(int(parent), []).append((int(name), int(group)))
        found = children.pop(os.getpid(), [])
        for pid, _ in found:  # the list grows as it is read
            found.extend(children.pop(pid, []))
        return found

    def _list_proc(folder: str) -> list[str]:
        """The numbers in a folder of Linux's /proc, if there is one."""
        try:
            return [name for name in os.listdir(folder) if name.isdigit()]
        except OSError:
            return []
