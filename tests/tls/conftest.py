import pytest

from tests.cli.shell import Shell


@pytest.fixture
def laptop(tmp_path):
    """A shell whose home has no server of its own."""
    return Shell(tmp_path / "laptop", tmp_path)


@pytest.fixture(autouse=True)
def plain_environment(tmp_path, monkeypatch):
    for name in ("ADDRESS", "TOKEN", "PROJECT", "SERVER", "CA_FILE", "ALLOW_PLAINTEXT"):
        monkeypatch.delenv(f"SKERRY_{name}", raising=False)
    monkeypatch.setenv("SKERRY_HOME", str(tmp_path / "laptop"))
