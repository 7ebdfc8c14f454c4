"""Real Salt daemons and a name server, in network, mount and PID namespaces of their own.

`open_lab` starts this module in those namespaces, and calls the methods of its `Lab` over a pipe.
When the pipe closes the module ends, and the kernel ends every process of its PID namespace.
"""

import itertools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

from minionkit.testing import DnsServer
from tests import ROOT

# These exist only on the namespace's loopback device.
MASTERS = {"a": "192.0.2.1", "b": "192.0.2.2"}
UNUSED, MINION, NATTED, PUBLIC = "192.0.2.9", "192.0.2.50", "192.0.2.51", "198.51.100.1"
NAME, TTL = "salt.test", 2
PATIENCE = 150  # seconds; only a failing test waits this long

NETWORK = f"""
ip link set lo up
for address in {" ".join([*MASTERS.values(), UNUSED, MINION, NATTED])}; do
    ip address add $address/32 dev lo
done
ip route add local {PUBLIC} dev lo
nft add table ip nat
nft add chain ip nat out '{{ type nat hook postrouting priority 100; }}'
nft add rule ip nat out ip saddr {NATTED} tcp dport 4505-4506 snat to {PUBLIC}
mount --bind resolv.conf /etc/resolv.conf
"""
PRESENCE = {"interval": 2, "lost_after": 12}
LIGHT = {"enable_fqdns_grains": False, "enable_gpu_grains": False, "log_level_logfile": "info"}


def wait_for(condition):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {PATIENCE} s"
        time.sleep(0.2)
    return result


class Lab:
    """The side that runs in the namespaces. Each daemon has a name, and a folder of that name."""

    def __init__(self, root, dns):
        self.root, self._dns = root, dns
        self._daemons, self._clients, self._buses = {}, {}, {}
        self._altered = set()  # the masters that reset() must replace

    def dns(self, method, *args, **options):
        getattr(self._dns, method)(*args, **options)

    def point(self, *addresses, name=NAME, **options):
        self._dns.set(name, *addresses, ttl=TTL, **options)

    def queries(self):
        return self._dns.queries

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def read(self, path):
        return (self.root / path).read_text()

    def count_files(self, pattern):
        return len(list(self.root.glob(pattern)))

    def is_in_files(self, pattern, text):
        paths = [path for path in self.root.glob(pattern) if path.is_file()]
        assert paths, f"no file matches {pattern}"
        return any(text.encode() in path.read_bytes() for path in paths)

    def log(self, name):
        return self.read(f"{name}/log")

    def configure(self, name, role, **config):
        folder = self.root / name
        common = {
            "root_dir": str(folder),
            "pki_dir": "pki",
            "cachedir": "cache",
            "sock_dir": "sock",
            **({} if role == "master" else {"pillarenv": "base"}),
            "log_file": str(folder / "log"),
            "file_roots": {"base": [str(self.root / "states")]},
            "pillar_roots": {"base": [str(self.root / "pillar")], "dev": [str(self.root / "dev")]},
        }
        self.write(f"{name}/{role}", json.dumps({**common, **LIGHT, **config}))

    def start_master(self, name, **config):
        """Start a master. Both have one key pair, as Salt requires. Only `a` tracks presence."""
        keys = self.root / name / "pki"
        if not keys.exists():
            keys.mkdir(parents=True, mode=0o700)
            for key in self.root.glob("*/pki/master.p[eu][mb]"):
                if key.parent != keys:
                    shutil.copy(key, keys)
        usual = {"interface": MASTERS[name], "worker_threads": 2, "auto_accept": True}
        presence = {"engines": ["minionkit_presence"], "minionkit": PRESENCE} if name == "a" else {}
        self.configure(name, "master", **{**usual, **presence, **config})
        if config:
            self._altered.add(name)
        self._start(name, "salt-master")
        wait_for(lambda: {4505, 4506} <= self._listeners(name).keys())

    def reset(self):
        """Leave only two healthy masters running, and point the name at the first."""
        for name in set(self._daemons) - (set(MASTERS) - self._altered):
            self.kill(name)
        self._dns.restore()
        self.point(MASTERS["a"])
        for name in sorted(set(MASTERS) - set(self._daemons)):
            self.start_master(name)

    def start_minion(self, name, zone="UTC", **config):
        usual = {"id": name, "master": NAME, "source_address": MINION}
        self.configure(name, "minion", **{**usual, **config})
        self._start(name, "salt-minion", "--disable-keepalive", TZ=zone)

    def start_proxy(self, name, **config):
        # With the master's file server, salt-proxy hangs here in its first sync_all.
        usual = {"master": NAME, "file_client": "local", "use_master_when_local": True}
        self.configure(name, "proxy", **{**usual, **config})
        self._start(name, "salt-proxy", "--disable-keepalive", f"--proxyid={name}")

    def _command(self, name, program, *args):
        return [Path(sysconfig.get_path("scripts"), program), "-c", self.root / name, *args]

    def _start(self, name, *command, **environment):
        with open(self.root / name / "output", "a") as output:
            self._daemons[name] = subprocess.Popen(
                self._command(name, *command),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **environment},
                start_new_session=True,
            )

    def _processes(self, name):
        import psutil

        daemon = psutil.Process(self._daemons[name].pid)
        return [daemon, *daemon.children(recursive=True)]

    def _listeners(self, name):
        import psutil

        everyone = psutil.net_connections("tcp")
        ours = [each for each in everyone if each.laddr.ip == MASTERS[name]]
        return {each.laddr.port: each.pid for each in ours if each.status == "LISTEN"}

    def signal(self, name, number):
        """Send a signal to every process of a daemon."""
        import psutil

        self._altered.add(name)
        for process in self._processes(name):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self, name):
        self.signal(name, signal.SIGSTOP)  # so that none is replaced, and all die as one
        self.signal(name, signal.SIGKILL)
        self._daemons.pop(name).wait(PATIENCE)
        self._altered.discard(name)
        for connections in (self._clients, self._buses):
            if name in connections:
                connections.pop(name).destroy()
        if name in MASTERS:
            wait_for(lambda: not self._listeners(name))

    def kill_publisher(self, master):
        self._altered.add(master)
        self._daemons[master].send_signal(signal.SIGSTOP)  # or it would start another
        os.kill(self._listeners(master)[4505], signal.SIGKILL)

    def run(self, name, program, *args, out="json"):
        """Run one of Salt's commands with a daemon's config. Returns [exit code, output]."""
        command = self._command(name, program, *([f"--out={out}"] if out else []), *args)
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE
        )
        try:
            return done.returncode, json.loads(done.stdout)
        except ValueError:
            return done.returncode, done.stdout + done.stderr

    def _opts(self, master):
        import salt.config

        return salt.config.client_config(str(self.root / master / "master"))

    def call(self, master, minion, function, *args, timeout=PATIENCE):
        """Publish a job. Returns {"ret": ..., "retcode": ...}, or None if nothing came back."""
        import salt.client

        if master not in self._clients:
            self._clients[master] = salt.client.LocalClient(mopts=self._opts(master))
        client = self._clients[master]
        job = client.run_job(minion, function, args, "list", timeout=PATIENCE, listen=True)
        tag = f"salt/job/{job.get('jid')}/ret/{minion}"
        answer = job and client.event.get_event(wait=timeout, tag=tag)
        client.event.unsubscribe(f"salt/job/{job.get('jid')}")
        return {"ret": answer["return"], "retcode": answer["retcode"]} if answer else None

    def subscriptions(self, minion):
        """The masters whose publish port a minion is connected to."""
        process = self._processes(minion)[0]
        links = (getattr(process, "net_connections", None) or process.connections)("tcp")
        peers = {each.raddr for each in links if each.status == "ESTABLISHED"}
        return [name for name, address in MASTERS.items() if (address, 4505) in peers]

    def events(self, master):
        """The [tag, data] of each event since the last call. The first call starts listening."""
        import salt.utils.event

        if master not in self._buses:
            opts = self._opts(master)
            self._buses[master] = salt.utils.event.get_master_event(opts, opts["sock_dir"])
        events = iter(lambda: self._buses[master].get_event(wait=0.1, full=True), None)
        # A busy bus may never fall silent. What is left comes with the next call.
        return [(event["tag"], event["data"]) for event in itertools.islice(events, 1000)]


class Remote:
    """The tests' side of the pipe."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, method):
        def call(*args, **options):
            reply = self._exchange(json.dumps([method, args, options]))
            assert reply, "the lab has ended; it needs root, unshare, ip and nft"
            error, result = json.loads(reply)
            assert not error, error
            return result

        return call

    def _exchange(self, request):
        try:
            print(request, file=self._process.stdin, flush=True)
            limit = 3 * PATIENCE  # more than the lab's own waits, whose errors say more
            assert select.select([self._process.stdout], [], [], limit)[0], f"no reply to {request}"
            return self._process.stdout.readline()
        except BaseException:
            self._process.kill()  # or the next test would read this request's reply
            raise

    def wait_until_on(self, master, minion):
        """Wait until the minion answers a `test.ping` from this master."""
        wait_for(lambda: master in self.subscriptions(minion))
        # A job published too early is lost, so try again; but give a slow machine longer.
        timeouts = (min(2**power, PATIENCE / 3) for power in itertools.count(1))
        wait_for(lambda: self.call(master, minion, "test.ping", timeout=next(timeouts)))


@contextmanager
def open_lab():
    """Yield a new, empty lab."""
    with tempfile.TemporaryDirectory(prefix="lab") as root:  # a short path, for Salt's sockets
        Path(root, "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:1\n")
        unshare = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
        # The shell stays as process 1, which reaps the orphans.
        script = f'{NETWORK}\n"$0" -m tests.saltext.lab\nexit'
        with subprocess.Popen(
            [*unshare, "bash", "-ec", script, sys.executable],
            cwd=root,
            env={**os.environ, "PYTHONPATH": str(ROOT), "PATH": f"{os.environ['PATH']}:/usr/sbin"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield Remote(process)
            finally:
                with suppress(BrokenPipeError):
                    process.stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(20)
                process.kill()


def serve():
    assert os.getppid() == 1, "this must run in the namespaces that open_lab makes"
    replies, sys.stdout = sys.stdout, sys.stderr
    with DnsServer(port=53) as dns:
        lab = Lab(Path.cwd(), dns)
        for line in sys.stdin:
            method, args, options = json.loads(line)
            try:
                reply = [None, getattr(lab, method)(*args, **options)]
            except Exception:
                reply = [traceback.format_exc(), None]
            print(json.dumps(reply, default=repr), file=replies, flush=True)
    os._exit(0)  # Salt's clients may hang while they are collected


if __name__ == "__main__":
    serve()
