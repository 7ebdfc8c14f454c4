"""A real masterless minion, and Salt's own loader, on files that the store wrote."""

import json
import os
import signal
import subprocess
import sysconfig
import time
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings

from minionkit.cli import main
from minionkit.jobs import Every, Job
from minionkit.store import ScheduleStore
from tests.store import strategies
from tests.store.helpers import codes, job, python

pytestmark = pytest.mark.salt

RETURNER = """
import json

def returner(result):
    with open(__opts__["results"], "a") as file:
        file.write(json.dumps([result["schedule"], result["return"]]) + "\\n")
"""
# Loaded into each of Salt's processes. Its grains look up this machine's own name whatever the
# configuration says, so every lookup is answered here, and nothing may leave loopback.
STAY_LOCAL = """
import socket, sys

def refuse(error):
    def lookup(*args, **options):
        raise error(socket.EAI_NONAME, "no lookups in this test")
    return lookup

real = socket.getaddrinfo
socket.getaddrinfo = lambda host, *args, **options: real("127.0.0.1", *args, **options)
socket.gethostbyname = lambda host: "127.0.0.1"
socket.gethostbyaddr = refuse(socket.herror)
socket.getnameinfo = socket.gethostbyname_ex = refuse(socket.gaierror)

def guard(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        if args[1][0] != "127.0.0.1":
            raise OSError("this test stays on loopback")

sys.addaudithook(guard)
"""


class Minion:
    def __init__(self, root):
        self.root, self.results = root, root / "results"
        self.path = root / "minion.d" / "_schedule.conf"
        for name, text in {
            "returners/record.py": RETURNER,
            "site/sitecustomize.py": STAY_LOCAL,
        }.items():
            (root / name).parent.mkdir()
            (root / name).write_text(text)
        self.results.touch()
        config = {
            "id": "test",
            "root_dir": str(root),
            "master": "127.0.0.1",
            "master_type": "disable",
            "file_client": "local",
            "file_roots": {"base": [str(root / "states")]},
            "pillar_roots": {"base": [str(root / "pillar")]},
            "enable_fqdns_grains": False,
            "enable_gpu_grains": False,
            "metadata_server_grains": False,
            "returner_dirs": [str(root / "returners")],
            "schedule_returner": "record",
            "results": str(self.results),
        }
        (root / "minion").write_text(json.dumps(config))

    def start(self, program, *args):
        return subprocess.Popen(
            [Path(sysconfig.get_path("scripts"), program), "-c", self.root, *args],
            env={**os.environ, "PYTHONPATH": str(self.root / "site")},
            start_new_session=True,
        )

    @contextmanager
    def running(self):
        with self.start("salt-minion", "--disable-keepalive") as process:
            try:
                yield
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def returns(self):
        return dict(map(json.loads, self.results.read_text().split("\n")[:-1]))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the minion did not get there in time"
        time.sleep(0.2)


def test_a_minion_runs_our_file_and_we_read_the_one_that_it_saves(tmp_path_factory):
    minion = Minion(tmp_path_factory.mktemp("m"))  # a short path, for its sockets
    store, text = ScheduleStore(minion.path), 'Zoë \U0001f600 "17:00" c:\\tmp'
    with store.transaction() as writes:
        writes.put("paused", job(1))
        writes.pause("paused")
        writes.put("off", job(1, enabled="false"))
        writes.put("later", {"function": "test.ping", "once": datetime.now() + timedelta(days=9)})
        writes.put("dated", {"function": "test.ping", "run_explicit": ["2099-01-01 09:00"]})
        writes.put("tea", {"function": "test.ping", "when": "17:00", "dry_run": True})
        writes.put("echo", {"function": "test.echo", "seconds": 1, "job_args": [text]})
        writes.put("typed", Job("typed", "test.echo", Every(seconds=1), args=[1e-05]))
        writes.sync("pillar", {"hidden": job(1)})
    ours = dict(store.read().jobs)

    with minion.running():
        wait_for(lambda: {"echo", "typed"} <= set(minion.returns()))
        assert main(["pause", str(minion.path), "echo"]) == 1
        with minion.start(
            "salt-call", "schedule.add", "added", "function=test.ping", "days=1"
        ) as call:
            assert call.wait() == 0
        wait_for(lambda: b"\n  added:" in minion.path.read_bytes())
    returns = minion.returns()
    assert (returns["echo"], returns["typed"]) == (text, 1e-05)
    assert set(returns).isdisjoint({"paused", "off", "later", "tea", "hidden"})

    saved = store.read()
    del ours["hidden"]
    assert {name: saved.jobs[name] for name in ours} == ours
    assert saved.jobs["added"].trigger == Every(days=1)
    assert codes(saved.problems) == ["sources-dropped"]
    store.sync("pillar", {"hidden": job(1)})
    assert set(store.read().jobs) == {*saved.jobs, "hidden"}


LOADER = """
from salt.utils.yamlloader import safe_load
for line in sys.stdin:
    with open(line.strip(), encoding="utf-8") as file:
        print(ascii(safe_load(file)["schedule"]), flush=True)
"""


@pytest.fixture(scope="module")
def salt_reads():
    """Salt's loader, in a process of its own: importing Salt alters imports and warnings."""

    def ask(path):
        print(path, file=loader.stdin, flush=True)
        return loader.stdout.readline().strip()

    with python(STAY_LOCAL + LOADER) as loader:
        yield ask


@settings(max_examples=500)
@given(name=strategies.names, value=strategies.data)
def test_values_read_back_identically_through_salts_loader(
    salt_reads, tmp_path_factory, name, value
):
    path = tmp_path_factory.mktemp("values") / "s.conf"
    spec = job(args=[value], kwargs={name: value})
    ScheduleStore(path).put(name, spec)
    assert salt_reads(path) == ascii({name: spec})


def test_salt_reads_an_emptied_schedule_as_a_mapping(salt_reads, store, path):
    store.put("a", job())
    store.remove("a")
    assert salt_reads(path) == "{}"
