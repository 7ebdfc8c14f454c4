"""Real etcd clusters on loopback, and a relay that spoils the way to one."""

import base64
import contextlib
import http.client
import http.server
import json
import os
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
import time

from tests import DATA


def etcd_program():
    program = shutil.which(os.environ.get("ETCD", "etcd"))
    assert program, "etcd is needed: install Debian's etcd-server, or set $ETCD"
    return program


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def wait_until(condition, what, timeout=40):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def post(port, path, body, tls=None):
    """One request by a client that shares no code with the one under test."""
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
    options = {"context": tls} if tls else {}
    with contextlib.closing(kind("127.0.0.1", port, timeout=5, **options)) as connection:
        connection.request("POST", path, body)
        response = connection.getresponse()
        return response.status, response.read()


def encode(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


class Cluster:
    def __init__(self, folder, size=1, *, flags=(), tls=None):
        self.folder, self.flags, self.tls = folder, flags, tls
        ports = free_ports(2 * size)
        self.ports = ports[:size]
        self.peers = [f"http://127.0.0.1:{port}" for port in ports[size:]]
        self.urls = [f"{'https' if tls else 'http'}://127.0.0.1:{port}" for port in self.ports]
        self.processes = {}

    def __enter__(self):
        try:
            self.start(*range(len(self.urls)))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.kill(*self.processes)

    def start(self, *members):
        everyone = ",".join(f"m{index}={peer}" for index, peer in enumerate(self.peers))
        for index in members:
            url, peer = self.urls[index], self.peers[index]
            command = [
                *(etcd_program(), f"--name=m{index}", f"--data-dir={self.folder / f'm{index}'}"),
                *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
                *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
                *(f"--initial-cluster={everyone}", *self.flags),
            ]
            with (self.folder / f"m{index}.log").open("ab") as log:
                self.processes[index] = subprocess.Popen(command, stdout=log, stderr=log)
        for index in members:
            wait_until(lambda index=index: self._serves(index), f"etcd; see {self.folder}")

    def kill(self, *members):
        for index in members:
            process = self.processes.pop(index)
            process.kill()
            process.wait()

    def rebuild(self):
        """Begin again with no data."""
        members = list(self.processes)
        self.kill(*members)
        for index in members:
            shutil.rmtree(self.folder / f"m{index}")
        self.start(*members)

    @contextlib.contextmanager
    def frozen(self, index):
        self.processes[index].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.processes[index].send_signal(signal.SIGCONT)

    def leader(self):
        def leaders():
            statuses = {each: self.ask("maintenance/status", on=each) for each in self.processes}
            return [
                each for each, s in statuses.items() if s.get("leader") == s["header"]["member_id"]
            ]

        return wait_until(leaders, "a leader")[0]

    def ask(self, path, *, on=None, **body):
        port = self.ports[min(self.processes) if on is None else on]
        status, answer = post(port, f"/v3/{path}", json.dumps(body), self.tls)
        assert status == 200, answer
        return json.loads(answer)

    def keys(self, folder):
        """The lease of each key in a folder, by the rest of its name."""
        found = self.ask("kv/range", key=encode(folder), range_end=encode(folder[:-1] + "0"))
        return {
            base64.b64decode(each["key"]).decode().removeprefix(folder): each.get("lease")
            for each in found.get("kvs", ())
        }

    def restore(self, folder, sample):
        """Put the keys of a sample in tests/data into a folder."""
        for key, value in json.loads((DATA / sample).read_text("utf-8")).items():
            self.ask("kv/put", key=encode(folder + key), value=value)

    def _serves(self, index):
        with contextlib.suppress(OSError, AssertionError):
            return self.ask("kv/range", on=index, key=encode("any"))


class Relay(http.server.ThreadingHTTPServer):
    """Passes requests on to a member. `spoil(request, forward)` may deal with the writes."""

    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.spoil = lambda request, forward: forward()
        self.spoils = b"request_put"  # what a request must hold to be given to `spoil`
        self.requests, self.answers = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def lose_answers(self, then=lambda: None):
        def spoil(request, forward):
            forward()
            then()

        self.spoil = spoil

    def hold_writes(self):
        """Answer no write. Returns a list that gains a function to deliver each one later."""
        held = []
        self.spoil = lambda request, forward: held.append(forward)
        return held


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))

        def forward():
            return post(self.server.port, self.path, request)

        self.server.requests.append(request)
        answer = self.server.spoil(request, forward) if self.server.spoils in request else forward()
        if answer:
            self.server.answers.append(answer[1])
            self.send_response(answer[0])
            self.end_headers()
            self.wfile.write(answer[1])

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def slow_link(port, bytes_per_second):
    """The URL of a TCP relay that moves data at a steady pace."""

    def pump(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(8192):
                target.sendall(data)
                time.sleep(len(data) / bytes_per_second)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as member:
                threading.Thread(target=pump, args=(member, self.request), daemon=True).start()
                pump(self.request, member)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as link:
        link.daemon_threads = True
        threading.Thread(target=link.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{link.server_address[1]}"
        finally:
            link.shutdown()
