import pytest

from tests.access.team import Team
from tests.support.system import System


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """A Skerry of its own, as these tests delete admins and restart it."""
    with System(tmp_path_factory.mktemp("home")) as system:
        team = Team(system)
        yield team
        team.close()
        assert system.logged_errors() == []
