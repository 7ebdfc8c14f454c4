import contextlib
import itertools
import json
import os
import socket
import ssl
import subprocess
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from minionkit import UsageError
from minionkit.store import StoreError
from minionkit.testing import ScriptedResolver
from tests.etcd.cluster import Cluster, etcd_program, free_ports, post, slow_link, wait_until
from tests.store.helpers import job, periods, python

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(
    "endpoints",
    [
        [],
        None,
        "",
        "127.0.0.1:2379",
        "ftp://127.0.0.1",
        "http://127.0.0.1:0",
        "http://127.0.0.1:99999",
        "http://[::1",
        "http://127.0.0.1/v3",
        "http://127.0.0.1:1,http://127.0.0.1:2",
        "http://root:hunter2@127.0.0.1",
        "http://root:hunter2",
        "http://127.0.0.1?token=hunter2",
        "http://127.0.0.1\n",
    ],
)
def test_bad_endpoints_are_refused_without_being_repeated(kit, endpoints):
    with pytest.raises(UsageError, match="endpoint") as refusal:
        kit.Etcd(endpoints)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_other_misuse_is_refused(kit, etcd):
    for option in ("timeout", "max_request_bytes", "ca", "cert", "key"):
        for value in (0, "/no/such/hunter2" if option in ("ca", "cert", "key") else None):
            with pytest.raises(UsageError, match=option) as refusal:
                kit.Etcd("https://127.0.0.1", **{option: value})
            assert "hunter2" not in str(refusal.value)
    for adapter in (kit.EtcdBackend, kit.EtcdClaims, kit.EtcdPresence):
        with pytest.raises(UsageError, match="namespace"):
            adapter(etcd, "")
        with pytest.raises(UsageError, match="must be an Etcd"):
            adapter("http://127.0.0.1", "web-1")
    with pytest.raises(UsageError, match="tolerance"):
        kit.EtcdClaims(etcd, "web-1", tolerance=0)


def test_a_silent_endpoint_is_waited_for_once(store_at, server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = store_at([f"http://127.0.0.1:{silent.getsockname()[1]}", *server.urls], timeout=3)
        for seconds in range(1, 6):
            store.put("a", job(seconds))
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_lone_endpoint_is_asked_again_after_a_timeout(kit, connect, relay, name):
    """Behind a load balancer, the request that went to a dying leader is never answered."""
    release, attempts = threading.Event(), itertools.count()
    relay.spoil = lambda request, forward: forward() if next(attempts) else release.wait() and None
    try:
        assert kit.EtcdBackend(connect(relay.url, timeout=3), name).save(b"", expected="0")
    finally:
        release.set()


def test_an_election_is_waited_for(store_at, relay):
    refusals = [(503, b'{"code": 14, "message": "etcdserver: no leader"}')] * 3
    relay.spoil = lambda request, forward: refusals.pop() if refusals else forward()
    assert store_at(relay.url).put("a", job()).added == ("a",)
    assert refusals == []


def test_a_process_that_was_frozen_in_a_call_still_asks_the_next_member(
    store_at, relay, server, monkeypatch
):
    def an_hour_passes():
        monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 3600)

    relay.lose_answers(then=an_hour_passes)
    assert store_at([relay.url, *server.urls]).put("a", job()).added == ("a",)


def test_a_name_is_resolved_and_each_of_its_addresses_is_tried(store_at, server):
    resolver = ScriptedResolver()
    store = store_at(f"http://etcd.test:{server.ports[0]}", resolver=resolver)
    with pytest.raises(StoreError, match=r"etcd\.test has no address"):
        store.read()
    resolver = ScriptedResolver()
    resolver.set("etcd.test", "127.0.0.2", "127.0.0.1")
    assert store_at(f"http://etcd.test:{server.ports[0]}", resolver=resolver).put("a", job()).added


def test_authentication_is_named(store_at, tmp_path):
    with Cluster(tmp_path) as cluster:
        enable_authentication(cluster)
        with pytest.raises(StoreError, match=r"user name is empty.*auth disable"):
            store_at(cluster.urls).read()


def enable_authentication(cluster):
    cluster.ask("auth/user/add", name="root", password="test")
    cluster.ask("auth/role/add", name="root")
    cluster.ask("auth/user/grant", user="root", role="root")
    cluster.ask("auth/enable")


def test_an_answer_that_trickles_in_times_out(store_at):
    def trickle():
        with listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 200\r\n\r\n")
            for _ in range(200):
                peer.sendall(b" ")
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(trickle)
        with pytest.raises(StoreError, match="timed out"):
            store_at(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.5).read()


def test_a_slow_transfer_that_keeps_moving_is_waited_for(kit, connect, server, name):
    data = os.urandom(600_000)  # takes two seconds each way
    with slow_link(server.ports[0], 400_000) as url:
        writer, reader = (kit.EtcdBackend(connect(url, timeout=0.7), name) for _ in range(2))
        assert writer.save(data, expected="0")
        assert reader.load().data == data


def test_requests_wait_their_turn_and_the_wait_is_not_the_servers(kit, connect, relay, name):
    in_flight, counts = set(), []

    def slowly(request, forward):
        in_flight.add(threading.get_ident())
        counts.append(len(in_flight))
        time.sleep(0.2)
        in_flight.remove(threading.get_ident())
        return forward()

    relay.spoils, relay.spoil = b"", slowly
    backend = kit.EtcdBackend(connect(relay.url, timeout=1.5), name)
    with ThreadPoolExecutor(160) as pool:  # the last waits two seconds
        assert {stored.revision for stored in pool.map(lambda _: backend.load(), range(160))} == {
            "0"
        }
    assert len(counts) == 160
    assert 1 < max(counts) <= 16


def test_a_long_queue_does_not_wait_out_an_outage_again_and_again(kit, connect, relay, name):
    release = threading.Event()
    relay.spoils, relay.spoil = b"", lambda request, forward: release.wait() and None
    backend = kit.EtcdBackend(connect(relay.url, timeout=0.5), name)
    with ThreadPoolExecutor(200) as pool:
        errors = [each.exception() for each in [pool.submit(backend.load) for _ in range(200)]]
    release.set()
    assert all("timed out" in str(error) for error in errors)
    assert len(relay.requests) <= 3 * 2 * 16
    relay.spoil = lambda request, forward: forward()
    assert backend.load().revision == "0"


def test_small_and_large_requests_share_a_connection(kit, etcd, name, monkeypatch):
    opened, connect = [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda *args: opened.append(connect(*args)))
    assert kit.EtcdBackend(etcd, name).save(b"#" * 100_000, expected="0")
    assert all(kit.EtcdBackend(etcd, name).load().data for _ in range(3))
    assert len(opened) == 1
    etcd.close()
    assert kit.EtcdBackend(etcd, name).load().data
    assert len(opened) == 2


@pytest.mark.parametrize("code", [9, 14], ids=["3.6", "3.4"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_learner_is_passed_over(kit, connect, store_at, relay, server, name, code, stream):
    refusal = {"code": code, "message": "etcdserver: rpc not supported for learner"}
    body = json.dumps({"error": refusal} if stream else refusal).encode()
    relay.spoils, relay.spoil = b"", lambda request, forward: (400, body)
    assert store_at([relay.url, *server.urls]).put("a", job()).added == ("a",)
    with pytest.raises(StoreError, match=r"learner.*Nothing was changed"):
        kit.EtcdBackend(connect(relay.url), name).save(b"", expected="0")


@pytest.mark.parametrize(
    "body",
    [
        b'{"header": 1}',
        b'{"header": {"revision": "x"}}',
        b'{"header": {"revision": 1e999}}',
        b'{"header": {}, "responses": 7}',
        b'{"header": {}, "responses": [null]}',
        b'{"header": {}, "kvs": [{"key": "a"}]}',
        b'{"header": {}, "kvs": [{"key": "YQ=="}]}',
        b'{"error": {"message": []}}',
        b"\xff\xfe\xfd",
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_a_malformed_answer_is_one_of_our_errors(store_at, relay, body):
    relay.spoils, relay.spoil = b"", lambda request, forward: (200, body)
    with pytest.raises(StoreError, match="no usable answer"):
        store_at(relay.url).read()


def test_a_gateway_that_is_off_is_named(store_at, tmp_path):
    port, peer = free_ports(2)
    url = f"http://127.0.0.1:{port}"
    settings = {
        "data-dir": str(tmp_path / "data"),
        "listen-client-urls": url,
        "advertise-client-urls": url,
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
        "enable-grpc-gateway": False,  # etcd 3.4's default in a file
    }
    (config := tmp_path / "etcd.yaml").write_text(json.dumps(settings))

    def is_up():
        with contextlib.suppress(OSError):
            return post(port, "/version", "")

    command = [etcd_program(), "--config-file", config]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_up, "etcd")
            with pytest.raises(StoreError, match="enable-grpc-gateway: true"):
                store_at(url).read()
        finally:
            process.kill()


def test_every_members_fault_is_named(store_at):
    urls = [f"http://127.0.0.1:{port}" for port in sorted(free_ports(2))]
    with pytest.raises(StoreError, match=f"{urls[0]}: .*refused; {urls[1]}: .*refused"):
        store_at(urls).read()


@pytest.mark.parametrize("status", [200, 307, 400, 502])
@pytest.mark.parametrize("shape", [b'"hunter2"', b"<p>hunter2", b'{"code":3,"message":"hunter2"}'])
def test_a_server_that_is_not_etcd_is_passed_over_and_not_quoted(
    store_at, relay, server, status, shape
):
    relay.spoil = lambda request, forward: (status, shape)
    with pytest.raises(StoreError, match="no usable answer") as failure:
        store_at(relay.url).put("a", job(args=["hunter2"]))
    told = "".join(traceback.format_exception(failure.value.with_traceback(None)))
    assert "hunter2" not in told
    assert store_at([relay.url, *server.urls]).put("a", job()).added == ("a",)


def test_a_proxy_in_the_environment_is_not_used(store_at, server, relay, monkeypatch):
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(variable, relay.url)
    assert store_at(server.urls).put("a", job())
    assert relay.answers == []


FORKING = """
import os, sys
from minionkit.etcd import Etcd, EtcdBackend
backend = EtcdBackend(Etcd(sys.argv[1], timeout=10), "forking")
backend.load()
opened = []
sys.addaudithook(lambda event, args: event == "socket.connect" and opened.append(args))
if child := os.fork():
    os.waitpid(child, 0)
backend.load()
print("parent" if child else "child", len(opened))
"""


def test_a_forked_child_opens_its_own_connection(server):
    printed, _ = python(FORKING, server.urls[0]).communicate()
    assert printed.splitlines() == ["child 1", "parent 0"]


def make_certificate(folder, name, signer=None, usage="serverAuth,clientAuth"):
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = [
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-days", "2", "-subj", f"/CN={name}", "-out", cert, "-keyout", key),
    ]
    if signer:
        command += ["-CA", signer["cert"], "-CAkey", signer["key"]]
        command += ["-addext", "subjectAltName=IP:127.0.0.1,DNS:etcd.test"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
        command += ["-addext", f"extendedKeyUsage={usage}"]
    else:
        command += ["-addext", "keyUsage=critical,keyCertSign"]
    subprocess.run(command, check=True, capture_output=True)
    return {"cert": cert, "key": key}


def test_tls_with_client_certificates(store_at, tmp_path):
    authority, other = (make_certificate(tmp_path, name) for name in ("ca", "other-ca"))
    member, client = (make_certificate(tmp_path, name, authority) for name in ("member", "client"))
    stranger, ca = make_certificate(tmp_path, "stranger", other), authority["cert"]
    context = ssl.create_default_context(cafile=ca)
    context.load_cert_chain(client["cert"], client["key"])
    flags = [f"--cert-file={member['cert']}", f"--key-file={member['key']}"]
    flags += ["--client-cert-auth", f"--trusted-ca-file={ca}"]
    with Cluster(tmp_path, flags=flags, tls=context) as cluster:
        store_at(cluster.urls, ca=ca, **client).put("a", job())
        both = tmp_path / "both.pem"
        both.write_bytes(client["cert"].read_bytes() + client["key"].read_bytes())
        assert periods(store_at(cluster.urls, ca=ca, cert=both)) == {"a": 60}
        for options in ({}, stranger):
            with pytest.raises(StoreError, match="unavailable"):
                store_at(cluster.urls, ca=ca, **options).read()
        for options in ({}, {"ca": other["cert"]}):
            with pytest.raises(StoreError, match="certificate verify failed"):
                store_at(cluster.urls, **client, **options).read()
        resolver = ScriptedResolver()
        right, wrong = (f"https://{host}.test:{cluster.ports[0]}" for host in ("etcd", "other"))
        for host in ("etcd.test", "other.test"):
            resolver.set(host, "127.0.0.1")
        assert periods(store_at(right, ca=ca, resolver=resolver, **client)) == {"a": 60}
        with pytest.raises(StoreError, match="Hostname mismatch"):
            store_at(wrong, ca=ca, resolver=resolver, **client).read()
        enable_authentication(cluster)
        with pytest.raises(StoreError, match=r"CommonName.*auth disable"):
            store_at(cluster.urls, ca=ca, **client).read()
    with pytest.raises(UsageError, match="https"):
        store_at("http://127.0.0.1", ca=ca, **client)
    locked = tmp_path / "locked.key"
    lock = [
        "openssl",
        "pkey",
        "-in",
        client["key"],
        "-out",
        locked,
        "-aes128",
        "-passout",
        "pass:test",
    ]
    subprocess.run(lock, check=True)
    for key in (stranger["key"], locked):
        with pytest.raises(UsageError, match="must match the certificate and have no passphrase"):
            store_at(cluster.urls, cert=client["cert"], key=key)


def test_a_servers_certificate_without_client_auth_is_named(store_at, tmp_path, monkeypatch):
    authority = make_certificate(tmp_path, "ca")
    member = make_certificate(tmp_path, "member", authority, usage="serverAuth")
    client, ca = make_certificate(tmp_path, "client", authority), authority["cert"]
    context = ssl.create_default_context(cafile=ca)
    context.load_cert_chain(client["cert"], client["key"])
    flags = [f"--cert-file={member['cert']}", f"--key-file={member['key']}"]
    flags += ["--client-cert-auth", f"--trusted-ca-file={ca}"]
    cluster = Cluster(tmp_path, flags=flags, tls=context)

    def is_up(index):
        with contextlib.suppress(OSError):
            return post(cluster.ports[index], "/version", "", context)

    monkeypatch.setattr(cluster, "_serves", is_up)
    with cluster:
        store, unused = (store_at(cluster.urls, ca=ca, **client) for _ in range(2))
        with pytest.raises(StoreError, match="certificate needs clientAuth"):
            store.read()
        client["cert"].unlink()
        with pytest.raises(StoreError, match="No such file"):
            unused.read()
