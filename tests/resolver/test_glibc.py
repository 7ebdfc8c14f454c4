"""glibc and minionkit on the same resolv.conf, in a private network and mount namespace."""

import json
import os
import platform
import subprocess
import sys

import pytest

from tests import ROOT
from tests.resolver.side_by_side import CLOSED, GOOD, LAME, NAMES, NO_EDNS, SILENT, TCP_ONLY

pytestmark = pytest.mark.servers

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount", "--propagation", "private"]
QUICK = "options timeout:1 attempts:1"
POD = f"search svc.cluster.local empty.test %s\noptions ndots:5\n{QUICK}"


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc")
    if refusal := subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).stderr:
        pytest.skip(f"needs namespaces: {refusal}")


def case(title, settings, name, found, *, servers=(GOOD,), **environment):
    text = "".join(f"nameserver {server}\n" for server in servers) + settings + "\n"
    return pytest.param(text, environment, name, NAMES.get(found, found), id=title)


CASES = [
    case("edns", "options edns0", "pool.consul", "pool.consul"),
    case("server without edns", "", "salt.a.test", "salt.a.test", servers=[NO_EDNS]),
    case("no nameserver line", "search a.test", "salt", "salt.a.test", servers=[]),
    case("lame first", "", "salt.a.test", "salt.a.test", servers=[LAME, GOOD]),
    case("lame alone", "search .", "salt.a.test", "failed", servers=[LAME]),
    case("silent first", QUICK, "salt.a.test", "salt.a.test", servers=[SILENT, GOOD]),
    case("closed first", "", "salt.a.test", "salt.a.test", servers=[CLOSED, GOOD]),
    case("use-vc", "options use-vc", "salt.a.test", "salt.a.test", servers=[TCP_ONLY]),
    case("pod", POD % "b.test", "salt.dc", "salt.dc.b.test"),
    case("pod, past a domain without addresses", POD % "b.test", "salt", "salt.b.test"),
    case("pod, final dot", POD % "b.test", "salt.dc.", "salt.dc"),
    case("pod, outside name", POD % "b.test", "salt.a.test", "salt.a.test"),
    case("pod, missing name", POD % "b.test", "missing.dc", "not found"),
    case("pod, silent domain", POD % "dead.test b.test", "salt.dc", "salt.dc"),
    case("pod, failing domain", POD % "servfail.test b.test", "salt.dc", "salt.dc.b.test"),
    case("pod, refused domain", POD % "refused.test", "salt.dc", "salt.dc"),
    case("slow domain", "search slow.test a.test", "salt", "salt.slow.test"),
    case("ndots:0", "search b.test\noptions ndots:0", "salt.dc", "salt.dc"),
    case("root in search", "search . b.test\noptions ndots:5", "salt.dc", "salt.dc"),
    case("last search wins", "search a.test\ndomain b.test", "salt", "salt.b.test"),
    case("no-tld-query", "search a.test\noptions no-tld-query", "top", "not found"),
    case("LOCALDOMAIN", "search a.test", "salt", "salt.b.test", LOCALDOMAIN="x.test b.test"),
    case("empty LOCALDOMAIN", "search a.test", "salt", "not found", LOCALDOMAIN=""),
    case("RES_OPTIONS", POD % "b.test", "salt.dc", "salt.dc", RES_OPTIONS="rotate ndots:1"),
]


@pytest.mark.parametrize(("text", "environment", "name", "expected"), CASES)
def test_both_find_the_same(tmp_path, text, environment, name, expected):
    (tmp_path / "resolv.conf").write_text(text)
    output = subprocess.check_output(
        [*UNSHARE, sys.executable, "-m", "tests.resolver.side_by_side", tmp_path, name],
        cwd=ROOT,
        env=os.environ | environment | {"PATH": f"{os.environ['PATH']}:/usr/sbin"},
    )
    assert json.loads(output) == {"glibc": expected, "minionkit": expected}
