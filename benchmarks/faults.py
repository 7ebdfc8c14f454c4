"""What each store loses to concurrent writers, kills and a full disk."""

import contextlib
import itertools
import logging
import multiprocessing
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.contenders import APSCHEDULER, MINIONKIT, SALT, adapter
from benchmarks.measure import isolated
from benchmarks.rows import Row, at_most
from benchmarks.storage import filled, stored_jobs
from benchmarks.work import Job

STORED, WRITERS, EACH, KILLS = 100, 4, 100, 50
OLD = {job.name for job in stored_jobs(STORED)}
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def missing(contender, folder, acknowledged):
    """How many jobs, old or acknowledged, are not read back. Nothing is repaired first."""
    return len((OLD | set(acknowledged)) - set(adapter(contender).Store(folder).names()))


def try_adding(store, names):
    """The names whose write raised no error."""
    for name in names:
        try:
            store().add(Job(name, seconds=300))
        except Exception:  # a refusal is a fair answer to a fault, and is counted
            continue
        yield name


def add_share(contender, folder, writer):
    # Opened anew for each write, as a command would. Otherwise Salt must lose the others' jobs.
    names = (f"writer-{writer}-{n}" for n in range(EACH))
    return list(try_adding(lambda: adapter(contender).Store(folder), names))


def forking(contender):
    adapter(contender)  # imported once, here, and not by each child
    logging.disable()  # Salt logs each damaged file
    return multiprocessing.get_context("fork")


def concurrent(contender):
    folder = filled(contender, STORED)
    with forking(contender).Pool(WRITERS) as pool:
        shares = pool.starmap(add_share, [(contender, folder, n) for n in range(WRITERS)])
    acknowledged = list(itertools.chain(*shares))
    return {
        "value": missing(contender, folder, acknowledged),
        "refused": WRITERS * EACH - len(acknowledged),
    }


def add_forever(contender, folder, pipe):
    store = adapter(contender).Store(folder)
    for name in map("new-{}".format, itertools.count()):
        store.add(Job(name, seconds=300))
        pipe.send(name)


def kills(contender):
    processes, harmful = forking(contender), 0
    for kill in range(KILLS):
        folder = filled(contender, STORED)
        receiver, sender = processes.Pipe(duplex=False)
        writer = processes.Process(target=add_forever, args=(contender, folder, sender))
        writer.start()
        sender.close()
        acknowledged = [receiver.recv()]
        began = time.perf_counter()
        acknowledged.append(receiver.recv())
        time.sleep((time.perf_counter() - began) * kill / KILLS)  # evenly through the next write
        writer.kill()
        writer.join()
        with receiver, contextlib.suppress(EOFError):
            while True:
                acknowledged.append(receiver.recv())
        harmful += bool(missing(contender, folder, acknowledged))
    return {"value": harmful}


def full_disk(contender):
    if subprocess.run([*PRIVATE_MOUNTS, "true"]).returncode:
        return {}  # shown as "not run"
    return isolated(on_small_disk, contender, under=PRIVATE_MOUNTS)


def on_small_disk(contender):
    disk = Path(tempfile.mkdtemp())
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
    folder, ballast = filled(contender, STORED, disk), disk / "ballast"
    store = adapter(contender).Store(folder)
    logging.disable()
    with contextlib.suppress(OSError):
        ballast.write_bytes(bytes(2**20))
    assert shutil.disk_usage(disk).free == 0
    acknowledged = list(try_adding(lambda: store, (f"new-{n}" for n in range(EACH))))
    ballast.unlink()
    return {"value": missing(contender, folder, acknowledged), "refused": EACH - len(acknowledged)}


def row(title, trial, figure="value"):
    targets = (at_most(0),) if figure == "value" else ()
    return Row(title, "", (trial,), (MINIONKIT, APSCHEDULER, SALT), targets, figure, rounds=1)


FAULTS = [
    row(f"{WRITERS} writers add {EACH} jobs each: jobs lost, old or new", concurrent),
    row("The same: writes refused", concurrent, "refused"),
    row(f"{KILLS} kills during a write: kills that lost jobs", kills)._replace(
        readme=f"Kills during a write that lost jobs, of {KILLS}"
    ),
    row(f"{EACH} writes to a full disk: jobs lost, old or new", full_disk),
    row("The same: writes refused with an error", full_disk, "refused"),
]
