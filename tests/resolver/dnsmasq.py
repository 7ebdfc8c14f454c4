"""A real dnsmasq on loopback. Import the `dnsmasq` fixture into a test marked `servers`."""

import getpass
import os
import shutil
import signal
import subprocess
import time

import dns.exception
import dns.message
import dns.query
import pytest

from minionkit.testing import DnsServer


class Dnsmasq:
    """Serves `.test` with a TTL of 2 s, and forwards nothing.

    salt.test is an alias of master.test, with a TTL of 1 s. _salt._tcp.test has the targets
    master.test:4506 and then standby.test:4507. `point` gives names their addresses.
    """

    def __init__(self, directory):
        self._hosts = directory / "dnsmasq-hosts"
        self._log = directory / "dnsmasq.log"
        self._names = {}
        self._generation = 0
        self._process = None
        with DnsServer() as finder:  # for a port that is free for both UDP and TCP
            self.address = finder.address
        self._port = int(self.address.rpartition(":")[2])
        self._write_hosts()

    def start(self):
        program = shutil.which("dnsmasq", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
        assert program, "dnsmasq is needed: install Debian's dnsmasq-base"
        options = [
            *("--keep-in-foreground", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"),
            *("--bind-interfaces", "--listen-address=127.0.0.1", f"--port={self._port}"),
            *("--local=/test/", "--local-ttl=2", f"--addn-hosts={self._hosts}"),
            "--cname=salt.test,master.test,1",
            "--srv-host=_salt._tcp.test,master.test,4506,10,5",
            "--srv-host=_salt._tcp.test,standby.test,4507,20,0",
            *("--pid-file=", f"--user={getpass.getuser()}", "--log-facility=-"),
        ]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen([program, *options], stdout=log, stderr=log)
        self._wait_until_loaded()

    def stop(self):
        """Kill it, so that its port is closed. `start` brings it back."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def freeze(self):
        """Make it silent, with its port open."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def point(self, name, *addresses):
        """Give `name` these addresses, or with none remove it. Returns once they are served."""
        self._names[name] = addresses
        self._write_hosts()
        if self._process:
            self._process.send_signal(signal.SIGHUP)
            self._wait_until_loaded()

    def _write_hosts(self):
        self._generation += 1
        names = {**self._names, f"generation-{self._generation}.test": ["127.0.0.1"]}
        self._hosts.write_text("".join(f"{a} {name}\n" for name in names for a in names[name]))

    def _wait_until_loaded(self):
        query = dns.message.make_query(f"generation-{self._generation}.test.", "A")
        deadline = time.monotonic() + 20
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                if dns.query.udp(query, "127.0.0.1", 0.1, self._port).answer:
                    return
            except (dns.exception.Timeout, OSError):
                continue
        raise AssertionError(f"dnsmasq is not answering:\n{self._log.read_text()}")


@pytest.fixture
def dnsmasq(tmp_path):
    server = Dnsmasq(tmp_path)
    try:
        server.start()
        yield server
    finally:
        server.stop()
