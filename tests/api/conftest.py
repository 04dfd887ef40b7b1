import pytest


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    """Keep the developer's own server out of reach."""
    for name in ("SKERRY_ADDRESS", "SKERRY_TOKEN", "SKERRY_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SKERRY_HOME", str(tmp_path))
    return tmp_path
