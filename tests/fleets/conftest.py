import pytest

from tests.fleets.world import World


@pytest.fixture
async def world(open_database, monkeypatch):
    world = World(await open_database("fleets"), monkeypatch)
    await world.restart()
    return world
