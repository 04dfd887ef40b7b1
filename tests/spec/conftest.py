import pytest
import yaml

from skerry_spec import nodes


@pytest.fixture(params=["default", "pure-python"])
def either_parser(request, monkeypatch):
    """Runs a test again as on a machine whose PyYAML was built without libyaml."""
    if request.param == "pure-python":
        monkeypatch.setattr(nodes, "_Parser", yaml.BaseLoader)
