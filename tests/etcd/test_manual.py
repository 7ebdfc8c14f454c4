"""The manual's examples need a server, so they run here."""

import re

import pytest

from tests import ROOT

pytestmark = pytest.mark.servers


def test_the_examples_run(server):
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "etcd.md").read_text("utf-8"), re.S)
    namespace = {}
    exec("\n".join(blocks).replace("http://127.0.0.1:2379", server.urls[0]), namespace)
    assert namespace["polls"] == ["done"]
    assert namespace["fleet"].observers() == {"master-east": True}
