import pytest
import yaml


@pytest.fixture(params=["libyaml", "pure"])
def either_parser(request, monkeypatch):
    """PyYAML may be installed without its C parser, and the two complain differently."""
    if request.param == "pure":
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)
    elif not yaml.__with_libyaml__:
        pytest.skip("PyYAML was built without libyaml")
