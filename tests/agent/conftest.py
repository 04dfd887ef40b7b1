from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.agent.driver import Agent


@pytest.fixture(scope="module")
def agent(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Agent]:
    """One agent for the tests of a module that do it no harm."""
    shared = Agent(tmp_path_factory.mktemp("shared") / "agent")
    shared.up()
    yield shared
    shared.down()
    assert "Traceback" not in (shared.folder / "shim.log").read_text()


@pytest.fixture
def make_agent(tmp_path: Path) -> Iterator[Callable[..., Agent]]:
    made = []

    def make(folder: Path = tmp_path / "agent", **options) -> Agent:
        made.append(Agent(folder, **options))
        return made[-1]

    yield make
    for each in made:
        each.down()
        assert each.processes() == []
        log = each.folder / "shim.log"
        assert not log.exists() or b"Traceback" not in log.read_bytes()


@pytest.fixture
def own_agent(make_agent: Callable[..., Agent]) -> Agent:
    own = make_agent()
    own.up()
    return own
