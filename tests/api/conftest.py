import pytest


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    """Keep the developer's own server out of reach."""
    for name in ("SKERRY_ADDRESS", "SKERRY_TOKEN", "SKERRY_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SKERRY_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture(autouse=True)
def plain_git(tmp_path, monkeypatch):
    """Keep the developer's own git settings and ignore rules out of reach."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config" / "git" / "config"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
