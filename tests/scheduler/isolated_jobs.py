"""Functions for test_isolated.py. This module imports little, so that a child starts quickly."""

import os
import sys
import time


def echo(value, *, times=1):
    return value * times


def evaluate(source):
    return eval(source)


def execute(source):
    exec(source, {})


async def nap(value):
    import asyncio

    return await asyncio.sleep(0, value)


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def fail(awkward):
    raise Awkward("hunter2", 2) if awkward else KeyError("hunter2")


def whoami():
    from minionkit.scheduler import current_run

    run = current_run()
    return run.id, run.attempt, run.cause, run.job.name, run.agent_id, run.slot


def hold(port):
    """Connect to the test, which learns of this process's death when the socket closes."""
    import socket

    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(b"!")
    return connection


def stubborn(port, then):
    """Start a process that ignores SIGTERM in a session of its own, and is orphaned at once."""
    import subprocess

    escape = (
        "import os, signal, socket, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        f"link = socket.create_connection(('127.0.0.1', {port})); link.sendall(b'!')\n"
        "if hasattr(os, 'fork') and os.fork(): os._exit(0)\n"
        "print(flush=True); time.sleep(60)"
    )
    away = sys.platform == "linux"
    command = [sys.executable, "-c", escape]
    subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=away).stdout.readline()
    with hold(port):
        if then == "hold the GIL":
            sum(range(10**11))


def lose_supervisor(port):
    """Fork a child that holds the pipe to the agent, and then kill the supervisor."""
    with hold(port):
        if os.fork():
            os.kill(os.getppid(), 9)
        time.sleep(60)


def tidy(port):
    import socket

    from minionkit.scheduler import current_run

    run = current_run()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        try:
            connection.sendall(b"!")
            for _ in range(600):  # a signal that comes just before a sleep does not end it
                time.sleep(0.1)
        finally:
            connection.sendall(run.stop_reason.encode())


def leak():
    kept = None
    while True:
        kept = (kept,)


def niceness():
    return os.nice(0)


def leave_work(path):
    import atexit
    import threading

    global file
    file = open(path, "w")  # noqa: SIM115 - left open, as a library's file often is
    file.write("job")
    atexit.register(file.write, ", exit handler")
    threading.Timer(0.1, file.write, [", thread"]).start()
    return "returned"


def report():
    import logging
    import threading

    log = logging.getLogger("demo")
    log.debug("below the level")
    log.info("filtered")
    log.info("100%% of %d", 3, extra={"files": ["a"], "lock": threading.Lock()})
    try:
        divmod(1, 0)
    except ZeroDivisionError:
        logging.getLogger("other").exception("failed")


def shout_together(letters):
    import logging

    for letter in letters:
        if not os.fork():
            for _ in range(5):
                logging.warning(letter * 100_000)
            os._exit(0)
    for _ in letters:
        os.wait()
    return letters


def run_command(port, takes, size=1, call="run(command, capture_output=True)"):
    """Run a command that takes some seconds to clean up after SIGTERM, and prints as it does."""
    import subprocess

    source = (
        "import signal, socket, time\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        f"link = socket.create_connection(('127.0.0.1', {port})); link.sendall(b'!')\n"
        "signal.sigwait([signal.SIGTERM])\n"
        f"time.sleep({takes}); print('.' * {size}, flush=True); link.sendall(b'tidy')"
    )
    with hold(port) as connection:
        try:
            exec(call, vars(subprocess) | {"command": [sys.executable, "-c", source]})
        finally:
            connection.sendall(b"finally")


def terminate_fork():
    import multiprocessing

    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
    fork.start()
    fork.terminate()
    fork.join()
    return fork.exitcode
