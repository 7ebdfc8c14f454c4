from tests import DATA
from tests.public_api import MODULES, listing


def test_the_public_names_and_signatures_are_pinned():
    """A program written against a release keeps working: lines may only be added or widened."""
    pinned = (DATA / "api.txt").read_text(encoding="utf-8").splitlines()
    if "minionkit.etcd" not in MODULES:
        pinned = [line for line in pinned if not line.startswith("minionkit.etcd.")]
    assert listing() == pinned
