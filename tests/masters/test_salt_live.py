"""`from_salt` on the options of real minions, connected to a real master on loopback."""

import getpass
import json
import os
import signal
import socket
from contextlib import contextmanager, suppress

import pytest

from minionkit.masters._salt_options import DEFAULTS
from tests.store.test_salt import Minion, wait_for

pytestmark = pytest.mark.salt

# Runs inside the minion, so `__opts__` is the very object that an extension gets.
MODULE = """
from minionkit.masters import from_salt
from minionkit.masters._salt_options import DEFAULTS

def report():
    setup = from_salt(__opts__)
    targets = setup.selector.status().targets if setup.selector else []
    return {
        "in_use": __opts__["master"],
        "masters": [str(target.endpoint) for target in targets],
        "unused": sorted(setup.unused),
    }

def defaults():
    import salt.config
    return {option: salt.config.DEFAULT_MINION_OPTS.get(option) for option in DEFAULTS}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


@contextmanager
def running(daemon, *command):
    with daemon.start(*command) as process:
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def master_port(tmp_path_factory):
    master, port = Minion(tmp_path_factory.mktemp("master")), free_port()
    config = {
        "root_dir": str(master.root),
        "user": getpass.getuser(),
        "interface": "127.0.0.1",
        "ret_port": port,
        "publish_port": free_port(),
        "open_mode": True,
        "worker_threads": 1,
        "enable_fqdns_grains": False,
    }
    (master.root / "master").write_text(json.dumps(config))
    with running(master, "salt-master"):
        yield port


def ask_a_minion(root, function, **options):
    minion = Minion(root)
    (root / "modules").mkdir()
    (root / "modules" / "probe.py").write_text(MODULE)
    config = json.loads((root / "minion").read_text()) | options
    config["module_dirs"] = [str(root / "modules")]
    config["schedule"] = {"probe": {"function": f"probe.{function}", "seconds": 1}}
    (root / "minion").write_text(json.dumps(config))
    with minion.running():
        wait_for(lambda: "probe" in minion.returns())
    return minion.returns()["probe"]


def test_a_failover_minion_on_its_second_master(tmp_path_factory, master_port):
    masters = [f"127.0.0.1:{free_port()}", f"127.0.0.1:{master_port}"]
    report = ask_a_minion(
        tmp_path_factory.mktemp("minion"),
        "report",
        master=masters,
        master_type="failover",
        file_client="remote",
        master_alive_interval=-1,
        master_failback_interval=False,
        acceptance_wait_time_max=-1,
        acceptance_wait_time=1,
    )
    assert report == {"in_use": "127.0.0.1", "masters": masters, "unused": ["acceptance_wait_time"]}


def test_a_masterless_minion(tmp_path_factory):
    report = ask_a_minion(tmp_path_factory.mktemp("minion"), "report")
    assert (report["masters"], report["unused"]) == ([], [])


def test_the_defaults_are_salts(tmp_path_factory):
    theirs = ask_a_minion(tmp_path_factory.mktemp("minion"), "defaults")
    assert theirs == DEFAULTS | {"publish_port": None}  # unset: minions assume the master's 4505
