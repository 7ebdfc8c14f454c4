from tests import DATA
from tests.public_api import listing


def test_the_public_names_and_signatures_are_pinned():
    """A program written against a release keeps working: lines may only be added or widened."""
    assert listing() == (DATA / "api.txt").read_text(encoding="utf-8").splitlines()
