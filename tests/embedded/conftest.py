import pytest

from tests.embedded.homes import server_in


@pytest.fixture
def server(tmp_path):
    with server_in(tmp_path / "home") as server:
        yield server
